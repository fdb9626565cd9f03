//! Gradient boosting. Forust bins the inputs and grows each tree. The rounds are ours, because its own can't be
//! cancelled and know only two classes.

use forust_ml::binning::{TiledBins, bin_matrix};
use forust_ml::gradientbooster::GrowPolicy;
use forust_ml::sampler::SampleMethod;
use forust_ml::splitter::MissingImputerSplitter;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rayon::prelude::*;
use weir_core::{Code, Result};

use super::examples::Examples;
use super::{Budget, Fitted};
use crate::forest::{Forest, Step, Test, Tree};
use crate::model::{Body, Link};

/// Below this many values, other threads cost more than they give.
const PARALLEL_VALUES: usize = 200_000;
/// Each leaf that may still split holds a histogram.
const MAX_LEAVES: usize = 4096;

pub(super) struct Settings {
    pub(super) rounds: usize,
    pub(super) learning_rate: f64,
    pub(super) max_depth: usize,
    pub(super) max_leaves: usize,
    pub(super) min_rows: usize,
    pub(super) min_weight: f64,
    pub(super) min_gain: f64,
    pub(super) l1: f64,
    pub(super) l2: f64,
    pub(super) row_share: f64,
    pub(super) input_share: f64,
    pub(super) bins: u16,
}

/// The scores that are best for every row alike.
fn base(Examples { targets, classes, .. }: &Examples) -> (Vec<f64>, Link) {
    let count = targets.len() as f64;
    let log_share = |class: usize| {
        ((targets.iter().filter(|target| **target as usize == class).count() as f64).max(0.1) / count).ln()
    };
    match classes {
        0 => (vec![targets.iter().sum::<f64>() / count], Link::Identity),
        2 => (vec![log_share(1) - log_share(0)], Link::Sigmoid(1.0)),
        _ => ((0..*classes).map(log_share).collect(), Link::Softmax),
    }
}

fn steps(grown: &forust_ml::tree::Tree, scale: f64) -> Vec<Step> {
    let mut steps: Vec<_> =
        grown.nodes.iter().map(|node| Step::Leaf(vec![f64::from(node.weight_value) * scale])).collect();
    for (step, node) in steps.iter_mut().zip(&grown.nodes).filter(|(_, node)| !node.is_leaf) {
        let (test, missing_left) =
            (Test::AtMost(node.split_value.next_down()), node.missing_node == node.left_child);
        *step = Step::Split {
            input: node.split_feature,
            test,
            missing_left,
            left: node.left_child,
            right: node.right_child,
        };
    }
    steps
}

pub(super) fn fit(settings: &Settings, examples: &Examples, seed: u64, budget: &Budget) -> Result<Fitted> {
    let Examples { inputs, targets, classes } = examples;
    let (rows, width, parallel) = (inputs.len(), inputs.width, inputs.values.len() >= PARALLEL_VALUES);
    let by_column: Vec<_> = (0..width)
        .into_par_iter()
        .map(|input| inputs.column(input).collect::<Vec<_>>())
        .collect::<Vec<_>>()
        .concat();
    let binned = bin_matrix(
        &forust_ml::Matrix::new(&by_column, rows, width),
        &vec![1.0; rows],
        settings.bins,
        f64::NAN,
        parallel,
    );
    let binned = binned.map_err(|error| Code::InvalidValue.error(error))?;
    drop(by_column);
    let bins = forust_ml::Matrix::new(&binned.binned_data, rows, width);
    let tiles = TiledBins::new(&bins, &binned.cuts, parallel);

    let (base, link) = base(examples);
    let outputs = base.len();
    let max_leaves = settings.max_leaves.min(1 << settings.max_depth.min(20)).min(MAX_LEAVES);
    let memory =
        budget.reserve(rows * (outputs * 16 + 32) + max_leaves.min(rows) * binned.cuts.data.len() * 8)?;
    // Forust squares sums in single precision, so a regression's errors are scaled to about one.
    let spread = targets.iter().map(|target| (target - base[0]).abs()).fold(0.0, f64::max);
    let scale = if *classes == 0 && spread > 0.0 { spread.log2().ceil().exp2() } else { 1.0 };
    let (mut scores, mut predicted, mut draw) =
        (base.repeat(rows), base.repeat(rows), StdRng::seed_from_u64(seed));
    let (mut gradients, mut curvatures) = (vec![0f32; rows], vec![1f32; rows]);
    let (mut forest, mut gains) = (Forest { base, trees: Vec::new() }, vec![0.0; width]);
    for _ in 0..settings.rounds {
        predicted.par_chunks_mut(outputs).zip(scores.par_chunks(outputs)).with_min_len(16_384).for_each(
            |(predicted, scores)| {
                predicted.iter_mut().zip(scores).for_each(|(predicted, score)| *predicted = *score);
                link.apply(predicted);
            },
        );
        for output in 0..outputs {
            budget.check()?;
            let slopes = gradients.par_iter_mut().zip(&mut curvatures).enumerate().with_min_len(16_384);
            let (weight, unit) = (outputs as f64 / (outputs - 1).max(1) as f64, scale.recip());
            slopes.for_each(|(row, (gradient, curvature))| {
                let found = predicted[row * outputs + output];
                let wanted =
                    if outputs == 1 { targets[row] } else { f64::from(targets[row] as usize == output) };
                let bend = if *classes == 0 { 1.0 } else { (found * (1.0 - found) * weight).max(1e-16) };
                (*gradient, *curvature) = (((found - wanted) * unit) as f32, bend as f32);
            });
            let total: f64 = curvatures.iter().copied().map(f64::from).sum();
            let is_sampled = settings.row_share < 1.0;
            let sample: Vec<_> = (0..rows)
                .filter(|row| !is_sampled || *row == 0 || draw.random_bool(settings.row_share))
                .collect();
            let mut tried = rand::seq::index::sample(
                &mut draw,
                width,
                (width as f64 * settings.input_share).ceil() as usize,
            )
            .into_vec();
            tried.sort_unstable();
            let splitter = MissingImputerSplitter {
                l1: (settings.l1 / scale) as f32,
                l2: settings.l2 as f32,
                max_delta_step: if *classes == 0 { 0.0 } else { 10.0 },
                gamma: (settings.min_gain / scale / scale) as f32,
                // As in LightGBM, a leaf's rows are estimated from its share of the curvature.
                min_leaf_weight: settings
                    .min_weight
                    .max((settings.min_rows as f64 - 0.5) * total / rows as f64)
                    .max(1e-6) as f32,
                learning_rate: settings.learning_rate as f32,
                allow_missing_splits: true,
                constraints_map: Default::default(),
            };
            let method = if is_sampled { SampleMethod::Random } else { SampleMethod::None };
            let policy =
                if settings.max_leaves == usize::MAX { GrowPolicy::DepthWise } else { GrowPolicy::LossGuide };
            let mut grown = forust_ml::tree::Tree::new();
            let placed = grown.fit_with_tiles(
                &bins,
                sample,
                &tried,
                &binned.cuts,
                &gradients,
                &curvatures,
                &splitter,
                max_leaves,
                settings.max_depth.min(MAX_LEAVES),
                parallel,
                &method,
                &policy,
                Some(&tiles),
            );
            let tree = Tree::new(&steps(&grown, scale), output)?;
            match placed.filter(|_| !is_sampled) {
                Some(placed) => placed.leaves(&grown).for_each(|(rows, value)| {
                    rows.iter().for_each(|row| scores[row * outputs + output] += value * scale)
                }),
                None => tree.add(&inputs.values, width, &mut scores, outputs),
            }
            grown
                .nodes
                .iter()
                .filter(|node| !node.is_leaf)
                .for_each(|node| gains[node.split_feature] += f64::from(node.split_gain));
            memory.try_grow(tree.bytes())?;
            forest.trees.push(tree);
        }
    }
    Ok((Body::Forest(forest, link), gains))
}
