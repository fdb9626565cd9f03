//! Decision trees and random forests, by exact splits. Those of linfa and smartcore go through all of the rows at
//! each node, so their time grows with the square of the rows.

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use weir_core::Result;

use super::examples::Examples;
use super::{Budget, Fitted};
use crate::forest::{Forest, Step, Test, Tree};
use crate::model::{Body, Link};

pub(super) struct Settings {
    pub(super) trees: usize,
    pub(super) bootstrap: bool,
    pub(super) entropy: bool,
    pub(super) max_depth: usize,
    pub(super) min_split: usize,
    pub(super) min_leaf: usize,
    pub(super) tried: Tried,
}

/// How many of the inputs each split tries.
pub(super) enum Tried {
    SquareRoot,
    Logarithm,
    Count(usize),
    Share(f64),
}

struct Grower<'a> {
    settings: &'a Settings,
    examples: &'a Examples,
    /// The inputs by column. A missing value is the lowest.
    columns: &'a [Vec<f64>],
    draw: StdRng,
}

struct Split {
    input: usize,
    threshold: f64,
    gain: f64,
}

impl Grower<'_> {
    /// `totals` has the count of each class, or the sum of the targets.
    fn tally(&self, totals: &mut [f64], target: f64, sign: f64) {
        if self.examples.classes > 0 { totals[target as usize] += sign } else { totals[0] += sign * target }
    }

    fn purity(&self, totals: &[f64], rows: usize) -> f64 {
        match self.settings.entropy {
            true => totals
                .iter()
                .filter(|count| **count > 0.0)
                .map(|count| count * (count / rows as f64).ln())
                .sum(),
            false => totals.iter().map(|total| total * total).sum::<f64>() / rows as f64,
        }
    }

    fn best_split(&mut self, rows: &[u32], totals: &[f64]) -> Option<Split> {
        let width = self.columns.len() as f64;
        let mut left_to_try = match self.settings.tried {
            Tried::SquareRoot => width.sqrt() as usize,
            Tried::Logarithm => width.log2() as usize,
            Tried::Count(count) => count,
            Tried::Share(share) => (width * share) as usize,
        }
        .max(1);
        let mut inputs: Vec<_> = (0..self.columns.len()).collect();
        inputs.shuffle(&mut self.draw);
        // Sums of values far from zero would lose their differences.
        let center = if self.examples.classes == 0 { totals[0] / rows.len() as f64 } else { 0.0 };
        let totals = if self.examples.classes == 0 { &[0.0] } else { totals };
        let (before, mut best, mut sorted) =
            (self.purity(totals, rows.len()), None::<Split>, Vec::with_capacity(rows.len()));
        let (mut left, mut right) = (totals.to_vec(), totals.to_vec());
        for input in inputs {
            sorted.clear();
            sorted.extend(rows.iter().map(|row| {
                (self.columns[input][*row as usize], self.examples.targets[*row as usize] - center)
            }));
            sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
            if sorted[0].0 == sorted[sorted.len() - 1].0 {
                continue;
            }
            left.fill(0.0);
            right.copy_from_slice(totals);
            for (pair, count) in sorted.windows(2).zip(1..) {
                let ((value, target), (next, _)) = (pair[0], pair[1]);
                self.tally(&mut left, target, 1.0);
                self.tally(&mut right, target, -1.0);
                if value == next || count.min(rows.len() - count) < self.settings.min_leaf {
                    continue;
                }
                let gain = self.purity(&left, count) + self.purity(&right, rows.len() - count) - before;
                if best.as_ref().is_none_or(|best| gain > best.gain) {
                    best = Some(Split { input, threshold: value.midpoint(next).min(next.next_down()), gain });
                }
            }
            left_to_try -= 1;
            if left_to_try == 0 {
                break;
            }
        }
        best
    }

    fn grow(&mut self, budget: &Budget) -> Result<(Tree, Vec<f64>)> {
        let (Settings { trees, bootstrap, max_depth, min_split, .. }, targets) =
            (self.settings, &self.examples.targets);
        let (count, outputs) = (targets.len() as u32, self.examples.classes.max(1));
        let memory = budget.reserve(targets.len() * 24)?;
        let mut rows: Vec<_> =
            (0..count).map(|row| if *bootstrap { self.draw.random_range(0..count) } else { row }).collect();
        rows.sort_unstable();
        let (mut steps, mut gains, mut open) =
            (vec![Step::Leaf(Vec::new())], vec![0.0; self.columns.len()], vec![(0, rows, 0)]);
        while let Some((index, rows, depth)) = open.pop() {
            budget.check()?;
            if steps.len() * (size_of::<Step>() + outputs * 16) > memory.size() {
                memory.try_grow(memory.size())?;
            }
            let mut totals = vec![0.0; outputs];
            rows.iter().for_each(|row| self.tally(&mut totals, targets[*row as usize], 1.0));
            let is_mixed = rows.iter().any(|row| targets[*row as usize] != targets[rows[0] as usize]);
            let split = (is_mixed && depth < *max_depth && rows.len() >= *min_split)
                .then(|| self.best_split(&rows, &totals))
                .flatten();
            let Some(Split { input, threshold, gain }) = split else {
                steps[index] =
                    Step::Leaf(totals.iter().map(|total| total / (rows.len() * trees) as f64).collect());
                continue;
            };
            gains[input] += gain.max(0.0);
            let (low, high) =
                rows.into_iter().partition(|row| self.columns[input][*row as usize] <= threshold);
            let (left, right) = (steps.len(), steps.len() + 1);
            steps[index] =
                Step::Split { input, test: Test::AtMost(threshold), missing_left: true, left, right };
            steps.resize(right + 1, Step::Leaf(Vec::new()));
            open.extend([(left, low, depth + 1), (right, high, depth + 1)]);
        }
        Ok((Tree::new(&steps, 0)?, gains))
    }
}

pub(super) fn fit(settings: &Settings, examples: &Examples, seed: u64, budget: &Budget) -> Result<Fitted> {
    let column = |input| {
        examples
            .inputs
            .column(input)
            .map(|value| if value.is_nan() { f64::NEG_INFINITY } else { value })
            .collect()
    };
    let (columns, memory) =
        ((0..examples.inputs.width).into_par_iter().map(column).collect::<Vec<_>>(), budget.reserve(0)?);
    let grow = |number: usize| {
        let draw = StdRng::seed_from_u64(seed.wrapping_mul(1_000_003).wrapping_add(number as u64));
        let (tree, gains) = Grower { settings, examples, columns: &columns, draw }.grow(budget)?;
        // Twice, for its copy in the file.
        memory.try_grow(2 * tree.bytes())?;
        Ok((tree, gains))
    };
    let (trees, gains): (_, Vec<_>) =
        (0..settings.trees).into_par_iter().map(grow).collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let total = |input: usize| gains.iter().map(|gains| gains[input]).sum();
    Ok((
        Body::Forest(Forest { base: vec![0.0; examples.classes.max(1)], trees }, Link::Identity),
        (0..columns.len()).map(total).collect(),
    ))
}
