//! Linear, ridge and logistic regression, on smartcore's SVD and L-BFGS. The inputs are standardised for the solver
//! alone: the penalty and the weights are in their own units, as in scikit-learn.

use std::cell::RefCell;

use rayon::prelude::*;
use smartcore::linalg::basic::arrays::Array;
use smartcore::linalg::basic::matrix::DenseMatrix;
use smartcore::linalg::traits::svd::SVDDecomposable;
use smartcore::optimization::first_order::FirstOrderOptimizer;
use smartcore::optimization::first_order::lbfgs::LBFGS;
use smartcore::optimization::line_search::Backtracking;
use weir_core::{Code, Result};

use super::examples::Examples;
use super::{Budget, Fitted};
use crate::features::Matrix;
use crate::model::{Body, Link, dot};

/// Sums are taken in this many fixed parts, so that the number of threads makes no difference.
const PARTS: usize = 16;

pub(super) struct Settings {
    pub(super) penalty: f64,
    pub(super) iterations: usize,
    pub(super) intercept: bool,
}

struct Problem<'a> {
    /// Each row ends in the intercept's 1, or in 0.
    inputs: Matrix,
    targets: &'a [f64],
    /// For each weight.
    penalties: Vec<f64>,
    budget: &'a Budget,
}

impl Problem<'_> {
    /// Of what `add` adds for each row.
    fn sums(&self, length: usize, add: impl Fn(&mut [f64], &[f64], f64) + Sync) -> Result<Vec<f64>> {
        let rows = self.targets.len().div_ceil(PARTS).max(1024);
        let part = |(inputs, targets): (&[f64], &[f64])| {
            let mut sums = vec![0.0; length];
            for (index, (row, target)) in inputs.chunks_exact(self.inputs.width).zip(targets).enumerate() {
                if index % 256 == 0 {
                    self.budget.check()?;
                }
                add(&mut sums, row, *target);
            }
            Ok(sums)
        };
        let _memory = self.budget.reserve((PARTS + 4) * length * 8)?;
        let parts = self
            .inputs
            .values
            .par_chunks(rows * self.inputs.width)
            .zip(self.targets.par_chunks(rows))
            .map(part)
            .collect::<Result<Vec<_>>>()?;
        Ok((0..length).map(|index| parts.iter().map(|sums| sums[index]).sum()).collect())
    }

    fn least_squares(&self) -> Result<Vec<f64>> {
        let width = self.inputs.width;
        let mut products = self.sums(width * (width + 1), |sums, row, target| {
            for (sums, factor) in sums.chunks_exact_mut(width).zip(row.iter().chain([&target])) {
                add_times(sums, row, *factor);
            }
        })?;
        let moments = products.split_off(width * width);
        self.penalties
            .iter()
            .enumerate()
            .for_each(|(index, penalty)| products[index * (width + 1)] += penalty);
        // Inputs that depend on each other, as one-hot ones do, would leave the weights to rounding errors.
        (0..width - 1).for_each(|index| products[index * (width + 1)] *= 1.0 + 1e-12);
        let solve = || {
            DenseMatrix::new(width, width, products, false)?
                .svd_solve_mut(DenseMatrix::new(width, 1, moments, false)?)
        };
        let weights = solve()
            .map_err(|error| Code::InvalidValue.error(format!("the regression has no solution: {error}")))?;
        Ok((0..width).map(|index| *weights.get((index, 0))).collect())
    }

    /// The gradient, and then the loss.
    fn log_loss(&self, weights: &[f64], link: Link) -> Result<Vec<f64>> {
        let (width, count) = (self.inputs.width, self.targets.len() as f64);
        let mut sums = self.sums(weights.len() + 1, |sums, row, target| {
            let mut chances: smallvec::SmallVec<[_; 16]> =
                weights.chunks_exact(width).map(|own| dot(own, row)).collect();
            link.apply(&mut chances);
            let right = if let [second] = chances[..] {
                1.0 - (second - target).abs()
            } else {
                chances[target as usize]
            };
            sums[weights.len()] -= right.max(1e-300).ln();
            for (class, (sums, chance)) in sums.chunks_exact_mut(width).zip(&chances).enumerate() {
                add_times(
                    sums,
                    row,
                    chance - if chances.len() == 1 { target } else { f64::from(target as usize == class) },
                );
            }
        })?;
        for (index, (weight, penalty)) in weights.iter().zip(self.penalties.iter().cycle()).enumerate() {
            sums[index] += penalty * weight;
            sums[weights.len()] += penalty * weight * weight / 2.0;
        }
        Ok(sums.into_iter().map(|sum| sum / count).collect())
    }

    fn logistic(&self, outputs: usize, link: Link, iterations: usize) -> Result<Vec<f64>> {
        let length = outputs * self.inputs.width;
        // The solver asks for the loss and the gradient of one point in turn, and knows no errors.
        let last = RefCell::new((Vec::new(), Ok(Vec::new())));
        let at = |weights: &Vec<f64>| {
            let mut last = last.borrow_mut();
            if last.0 != *weights && last.1.is_ok() {
                *last = (weights.clone(), self.log_loss(weights, link));
            }
            last.1.clone().unwrap_or_else(|_| vec![0.0; length + 1])
        };
        let search = Backtracking { max_iterations: usize::MAX, ..Backtracking::default() };
        let solver = LBFGS { max_iter: iterations, g_atol: 1e-7, ..LBFGS::default() };
        let gradient =
            |gradient: &mut Vec<f64>, weights: &Vec<f64>| gradient.copy_from_slice(&at(weights)[..length]);
        let found = solver
            .optimize(&|weights: &Vec<f64>| at(weights)[length], &gradient, &vec![0.0; length], &search)
            .x;
        last.into_inner().1.map(|_| found)
    }
}

fn add_times(sums: &mut [f64], row: &[f64], factor: f64) {
    if factor != 0.0 {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value * factor);
    }
}

pub(super) fn fit(
    settings: &Settings,
    Examples { inputs, targets, classes }: &Examples,
    budget: &Budget,
) -> Result<Fitted> {
    let (count, width) = (inputs.len() as f64, inputs.width);
    let standard = |input| {
        let mean = if settings.intercept { inputs.column(input).sum::<f64>() / count } else { 0.0 };
        let deviation =
            (inputs.column(input).map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt();
        // The penalty counts in, or it would dwarf all else for an input of small values.
        let scale = (deviation * deviation + settings.penalty / count).sqrt();
        (mean, if deviation > mean.abs() * 1e-12 { 1.0 / scale } else { 0.0 }, deviation)
    };
    let standards: Vec<_> = (0..width).into_par_iter().map(standard).collect();
    let rows = inputs.rows().flat_map(|row| {
        row.iter()
            .zip(&standards)
            .map(|(value, (mean, factor, _))| (value - mean) * factor)
            .chain([settings.intercept.into()])
    });
    let penalties =
        standards.iter().map(|(_, factor, _)| settings.penalty * factor * factor).chain([0.0]).collect();
    let problem =
        Problem { inputs: Matrix { values: rows.collect(), width: width + 1 }, targets, penalties, budget };
    let (found, link) = match classes {
        0 => (problem.least_squares()?, Link::Identity),
        2 => (problem.logistic(1, Link::Sigmoid(1.0), settings.iterations)?, Link::Sigmoid(1.0)),
        _ => (problem.logistic(*classes, Link::Softmax, settings.iterations)?, Link::Softmax),
    };
    if found.iter().any(|weight| !weight.is_finite()) {
        return Err(Code::InvalidValue.error("the regression did not converge"));
    }
    let in_own_units = |found: &[f64]| {
        let mut weights: Vec<_> =
            found.iter().zip(&standards).map(|(weight, (_, factor, _))| weight * factor).collect();
        weights.push(
            found[width]
                - weights.iter().zip(&standards).map(|(weight, (mean, ..))| weight * mean).sum::<f64>(),
        );
        weights
    };
    let weights: Vec<_> = found.chunks_exact(width + 1).map(in_own_units).collect();
    let importances = (0..width)
        .map(|input| weights.iter().map(|own| own[input].abs() * standards[input].2).sum())
        .collect();
    Ok((Body::Linear(weights, link), importances))
}
