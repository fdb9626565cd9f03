//! A tree ensemble's parallel arrays as a forest.

use std::collections::{BTreeMap, HashMap};

use weir_core::Result;

use super::Node;
use super::tensor::{Tensor, checked};
use crate::forest::{Forest, Step, Test, Tree};
use crate::model::{corrupt, unsupported};

const MAX_OUTPUTS: usize = 10_000;

impl Node {
    pub(super) fn grow(&self) -> Result<Forest> {
        let start = match (self.operator.as_str(), self.text("aggregate_function").as_str()) {
            ("TreeEnsembleClassifier", _) => "class",
            ("TreeEnsembleRegressor", "" | "SUM" | "AVERAGE") => "target",
            (operator, aggregate) => return Err(unsupported(format!("{operator} {aggregate}").trim())),
        };
        let [trees, nodes, inputs, thresholds, ifs, elses] =
            ["treeids", "nodeids", "featureids", "values", "truenodeids", "falsenodeids"]
                .map(|name| self.numbers(&format!("nodes_{name}")));
        let [leaf_trees, leaves, outputs, weights] =
            ["treeids", "nodeids", "ids", "weights"].map(|name| self.numbers(&format!("{start}_{name}")));
        let (modes, missing) = (
            self.attributes.get("nodes_modes").map(Tensor::texts).unwrap_or_default(),
            self.numbers("nodes_missing_value_tracks_true"),
        );
        let highest = outputs.iter().fold(0.0, |highest: f64, output| highest.max(*output));
        let are_alike =
            [nodes, inputs, thresholds, ifs, elses].iter().all(|array| array.len() == trees.len())
                && [leaves, outputs, weights].iter().all(|array| array.len() == leaf_trees.len());
        if !are_alike || modes.len() != trees.len() || highest >= MAX_OUTPUTS as f64 {
            return Err(corrupt("the arrays of its trees don't fit each other"));
        }
        let (width, mut members) = (highest as usize + 1, BTreeMap::<u64, Vec<usize>>::new());
        (0..trees.len()).for_each(|index| members.entry(trees[index] as u64).or_default().push(index));
        let share =
            if self.text("aggregate_function") == "AVERAGE" { 1.0 / members.len() as f64 } else { 1.0 };
        // A boosted tree adds to one output, and a forest's to all.
        let (mut spans, mut values) =
            (HashMap::<u64, (usize, usize)>::new(), HashMap::<(u64, u64), Vec<(usize, f64)>>::new());
        for index in 0..leaves.len() {
            let (tree, output) = (leaf_trees[index] as u64, outputs[index] as usize);
            spans
                .entry(tree)
                .and_modify(|span| *span = (span.0.min(output), span.1.max(output)))
                .or_insert((output, output));
            values.entry((tree, leaves[index] as u64)).or_default().push((output, weights[index] * share));
        }
        let tree = |(tree, members): (u64, Vec<usize>)| {
            let (places, (first, last)): (HashMap<_, _>, _) = (
                members.iter().map(|index| nodes[*index] as u64).zip(0..).collect(),
                spans.get(&tree).copied().unwrap_or_default(),
            );
            checked(&[members.len(), last - first + 1])?;
            let step = |index: usize| {
                let place = |ids: &[f64]| places.get(&(ids[index] as u64)).copied().unwrap_or(usize::MAX);
                let (test, holds_left) = match (modes[index].as_str(), thresholds[index]) {
                    ("LEAF", _) => {
                        let mut leaf = vec![0.0; last - first + 1];
                        values
                            .get(&(tree, nodes[index] as u64))
                            .into_iter()
                            .flatten()
                            .for_each(|(output, weight)| leaf[output - first] += weight);
                        return Ok(Step::Leaf(leaf));
                    }
                    (mode @ ("BRANCH_LEQ" | "BRANCH_GT"), threshold) => {
                        (Test::AtMost(threshold), mode == "BRANCH_LEQ")
                    }
                    (mode @ ("BRANCH_LT" | "BRANCH_GTE"), threshold) => {
                        (Test::AtMost(threshold.next_down()), mode == "BRANCH_LT")
                    }
                    (mode @ ("BRANCH_EQ" | "BRANCH_NEQ"), value) => {
                        (Test::Equals(value), mode == "BRANCH_EQ")
                    }
                    (other, _) => return Err(unsupported(format!("the split {other}"))),
                };
                let (left, right) =
                    if holds_left { (place(ifs), place(elses)) } else { (place(elses), place(ifs)) };
                let holds_if_missing = missing.get(index) == Some(&1.0) || modes[index] == "BRANCH_NEQ";
                Ok(Step::Split {
                    input: inputs[index] as usize,
                    test,
                    missing_left: holds_if_missing == holds_left,
                    left,
                    right,
                })
            };
            Tree::new(&members.iter().copied().map(step).collect::<Result<Vec<_>>>()?, first)
        };
        let mut base = self.numbers("base_values").to_vec();
        base.resize(width, 0.0);
        Ok(Forest { base, trees: members.into_iter().map(tree).collect::<Result<_>>()? })
    }
}
