//! The one evaluator of trees, whoever grew them.

use serde::{Deserialize, Serialize};
use weir_core::Result;

use crate::features::Matrix;
use crate::model::corrupt;

/// So many rows go down a tree side by side, so that the processor overlaps their loads.
const LANES: usize = 8;
/// So many rows stay in the fastest cache while each tree takes them.
const BLOCK_ROWS: usize = 128;

/// A row's scores are the base and the values of the leaf that it reaches in each tree.
#[derive(Serialize, Deserialize)]
pub(crate) struct Forest {
    pub(crate) base: Vec<f64>,
    pub(crate) trees: Vec<Tree>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Tree {
    nodes: Vec<Node>,
    /// The nodes whose test is not their threshold, by index.
    special: Vec<(u32, Test)>,
    /// The first score that it adds to.
    output: u32,
    /// `width` for each node.
    values: Vec<f64>,
    width: u32,
}

/// A leaf leads to itself, so that a walk needs no branch.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Node {
    threshold: f64,
    /// Twice the input's index, and one more if a missing value goes right.
    input: u32,
    /// The right child follows it.
    left: u32,
}

/// Where it holds, a row goes left.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Test {
    AtMost(f64),
    /// The same, but zero counts as missing.
    AtMostUnlessZero(f64),
    Equals(f64),
    /// Of the whole part, in sorted codes.
    In(Vec<i64>),
}

/// A node as a trainer or a file has it.
#[derive(Clone)]
pub(crate) enum Step {
    Split { input: usize, test: Test, missing_left: bool, left: usize, right: usize },
    Leaf(Vec<f64>),
}

impl Tree {
    /// The first step is the root.
    pub(crate) fn new(steps: &[Step], output: usize) -> Result<Self> {
        let width = steps
            .iter()
            .map(|step| if let Step::Leaf(values) = step { values.len() } else { 0 })
            .max()
            .unwrap_or(0);
        let mut tree = Self {
            nodes: Vec::new(),
            special: Vec::new(),
            output: output.min(1 << 30) as u32,
            values: Vec::new(),
            width: width as u32,
        };
        let mut order = vec![0];
        while let Some(source) = order.get(tree.nodes.len()).copied() {
            let index = tree.nodes.len() as u32;
            match steps
                .get(source)
                .filter(|_| order.len() <= steps.len())
                .ok_or_else(|| corrupt("the nodes of a tree don't form one"))?
            {
                Step::Leaf(values) => {
                    tree.nodes.push(Node { threshold: f64::INFINITY, input: 0, left: index });
                    tree.values.extend(values);
                }
                Step::Split { input, test, missing_left, left, right } => {
                    let threshold = if let Test::AtMost(threshold) = test { *threshold } else { 0.0 };
                    tree.special.extend((!matches!(test, Test::AtMost(_))).then(|| (index, test.clone())));
                    tree.nodes.push(Node {
                        threshold,
                        input: (*input).min(1 << 30) as u32 * 2 + u32::from(!missing_left),
                        left: order.len() as u32,
                    });
                    order.extend([*left, *right]);
                }
            }
            tree.values.resize(tree.nodes.len() * width, 0.0);
        }
        Ok(tree)
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.nodes[..]) + size_of_val(&self.values[..])
    }

    #[inline(always)]
    fn next(&self, at: u32, row: &[f64]) -> u32 {
        let node = self.nodes[at as usize];
        let value = row[(node.input >> 1) as usize];
        node.left + (u32::from(value > node.threshold) | (u32::from(value.is_nan()) & node.input))
    }

    fn leaf(&self, row: &[f64]) -> u32 {
        let mut at = 0;
        loop {
            let Node { input, left, .. } = self.nodes[at as usize];
            let (value, if_missing) = (row[(input >> 1) as usize], input & 1 == 0);
            let next = match self
                .special
                .binary_search_by_key(&at, |(index, _)| *index)
                .map(|found| &self.special[found].1)
            {
                Ok(test) if !value.is_nan() => {
                    let goes_left = match test {
                        Test::AtMostUnlessZero(_) if value.abs() <= 1e-35 => if_missing,
                        Test::AtMost(threshold) | Test::AtMostUnlessZero(threshold) => value <= *threshold,
                        Test::Equals(wanted) => value == *wanted,
                        Test::In(codes) => codes.binary_search(&(value as i64)).is_ok(),
                    };
                    left + u32::from(!goes_left)
                }
                _ => self.next(at, row),
            };
            if left == at {
                return at;
            }
            at = next;
        }
    }

    /// `inputs` and `scores` hold the same rows.
    pub(crate) fn add(&self, inputs: &[f64], input_width: usize, scores: &mut [f64], score_width: usize) {
        let (output, width) = (self.output as usize, self.width as usize);
        let add = |scores: &mut [f64], leaf: u32| match width {
            1 => scores[output] += self.values[leaf as usize],
            _ => scores[output..]
                .iter_mut()
                .zip(&self.values[leaf as usize * width..][..width])
                .for_each(|(score, value)| *score += value),
        };
        for (rows, scores) in inputs.chunks(LANES * input_width).zip(scores.chunks_mut(LANES * score_width)) {
            let scores = scores.chunks_exact_mut(score_width);
            if rows.len() < LANES * input_width || !self.special.is_empty() {
                scores
                    .zip(rows.chunks_exact(input_width))
                    .for_each(|(scores, row)| add(scores, self.leaf(row)));
                continue;
            }
            let (mut at, mut moved) = ([0; LANES], 1);
            while moved != 0 {
                moved = 0;
                for (lane, at) in at.iter_mut().enumerate() {
                    let next = self.next(*at, &rows[lane * input_width..]);
                    (moved, *at) = (moved | (next ^ *at), next);
                }
            }
            scores.zip(at).for_each(|(scores, leaf)| add(scores, leaf));
        }
    }
}

impl Forest {
    pub(crate) fn scores(&self, inputs: &Matrix) -> Matrix {
        let (mut values, width) = (self.base.repeat(inputs.len()), self.base.len());
        for (rows, scores) in
            inputs.values.chunks(BLOCK_ROWS * inputs.width).zip(values.chunks_mut(BLOCK_ROWS * width))
        {
            self.trees.iter().for_each(|tree| tree.add(rows, inputs.width, scores, width));
        }
        Matrix { values, width }
    }

    /// Whether every walk ends, and stays within its arrays.
    pub(crate) fn is_sound(&self, inputs: usize) -> bool {
        let is_sound = |Tree { nodes, output, values, width, .. }: &Tree| {
            let leads_on = |(node, index): (&Node, u32)| {
                let is_leaf = node.left == index && node.threshold == f64::INFINITY && node.input == 0;
                ((node.input >> 1) as usize) < inputs
                    && (is_leaf || (node.left > index && (node.left as usize) < nodes.len() - 1))
            };
            let adds_within = values.len() == nodes.len() * *width as usize
                && *output as usize + *width as usize <= self.base.len();
            !nodes.is_empty() && adds_within && nodes.iter().zip(0..).all(leads_on)
        };
        !self.base.is_empty() && self.trees.iter().all(is_sound)
    }
}
