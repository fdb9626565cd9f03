//! Training, with a score from rows that the model has not seen. An experiment cross-validates several candidates first.

mod boosting;
mod budget;
mod cart;
mod classes;
mod clusters;
mod examples;
mod linear;

use arrow::array::RecordBatch;
use serde_json::{Map, Value};
use weir_core::ml::{Score, Training, Trial};
use weir_core::{Code, Result};

pub(crate) use self::budget::Budget;
use self::classes::{Candidate, Trainer};
use self::examples::{Examples, Prepared};
use crate::model::{Body, Facts, Model, best, nearest};

const MAX_CANDIDATES: usize = 1000;
/// With fewer rows, a score would say nothing.
const MIN_SCORED_ROWS: usize = 10;
/// So many held-out rows give a steady score. Of twenty times as many, they are not missed, and the model is not fitted again.
const HELD_OUT_ROWS: usize = 5000;

/// With how much each input mattered.
type Fitted = (Body, Vec<f64>);

/// One for each combination of the values to tune.
pub(crate) fn candidates(training: &Training) -> Result<Vec<Candidate>> {
    let mut all = vec![training.parameters.clone()];
    for (name, values) in &training.grid {
        let with = |others: &Map<_, _>, value: &Value| {
            others.clone().into_iter().chain([(name.clone(), value.clone())]).collect()
        };
        if !(1..=MAX_CANDIDATES).contains(&(all.len() * values.len())) {
            return Err(Code::InvalidQuery
                .error(format!("tune_parameters must make from 1 to {MAX_CANDIDATES} combinations")));
        }
        all = all.iter().flat_map(|others| values.iter().map(|value| with(others, value))).collect();
    }
    all.into_iter().map(|parameters| Candidate::new(&training.class, parameters)).collect()
}

fn fit(candidate: &Candidate, examples: &Examples, budget: &Budget) -> Result<Fitted> {
    let (seed, _working_copies) =
        (candidate.seed, budget.reserve(2 * size_of_val(&examples.inputs.values[..]))?);
    match &candidate.trainer {
        Trainer::Boosting(settings) => boosting::fit(settings, examples, seed, budget),
        Trainer::Trees(settings) => cart::fit(settings, examples, seed, budget),
        Trainer::Linear(settings) => linear::fit(settings, examples, budget),
        Trainer::Clusters(settings) => clusters::fit(settings, &examples.inputs, seed, budget),
    }
}

/// Higher is better.
fn score(body: &Body, Examples { inputs, targets, classes }: &Examples) -> Score {
    let (outputs, count) = (body.outputs(inputs, *classes), inputs.len() as f64);
    let (metric, value) = if let Body::Centroids(centroids) = body {
        (
            "neg_mean_squared_distance",
            -inputs.rows().map(|row| nearest(centroids, row).1).sum::<f64>() / count,
        )
    } else if *classes > 0 {
        (
            "accuracy",
            outputs.rows().zip(targets).filter(|(row, class)| best(row) as f64 == **class).count() as f64
                / count,
        )
    } else {
        let mean = targets.iter().sum::<f64>() / count;
        let missed: f64 =
            outputs.values.iter().zip(targets).map(|(found, wanted)| (found - wanted).powi(2)).sum();
        let spread: f64 = targets.iter().map(|wanted| (wanted - mean).powi(2)).sum();
        ("r2", if spread > 0.0 { 1.0 - missed / spread } else { f64::from(missed < 1e-12) })
    };
    Score { metric: metric.into(), value: if value.is_finite() { value } else { f64::MIN } }
}

/// Fits on all rows but one of each `folds`, and scores on those.
fn validate(
    candidate: &Candidate,
    all: &Examples,
    (fold, folds): (usize, usize),
    budget: &Budget,
) -> Result<(Fitted, Score)> {
    let _copy = budget.reserve(size_of_val(&all.inputs.values[..]))?;
    let fitted = fit(candidate, &all.pick(|row| row % folds != fold), budget)?;
    let score = score(&fitted.0, &all.pick(|row| row % folds == fold));
    Ok((fitted, score))
}

pub(crate) fn train(
    training: &Training,
    candidates: &[Candidate],
    table: Vec<RecordBatch>,
    budget: &Budget,
) -> Result<(Model, Vec<Trial>)> {
    let Prepared { features, labels, examples } =
        examples::prepare(table, training.target.as_deref(), &candidates[0], budget)?;
    let (rows, mut trials) = (examples.inputs.len(), Vec::new());
    if let Some(folds) = training.folds {
        if !(2..=rows).contains(&folds) {
            return Err(Code::InvalidValue
                .error(format!("cv is {folds}, and must be from 2 to the number of rows, {rows}")));
        }
        for candidate in candidates {
            let scores = (0..folds)
                .map(|fold| Ok(validate(candidate, &examples, (fold, folds), budget)?.1))
                .collect::<Result<Vec<_>>>()?;
            let mean = scores.iter().map(|score| score.value / folds as f64).sum::<f64>();
            let deviation = scores
                .iter()
                .map(|score| (score.value - mean).powi(2) / folds as f64)
                .sum::<f64>()
                .sqrt()
                .min(f64::MAX);
            trials.push(Trial {
                parameters: candidate.given.clone(),
                score: Score { value: mean, ..scores[0].clone() },
                deviation,
            });
        }
    }
    let winner = best(&trials.iter().map(|trial| trial.score.value).collect::<Vec<_>>());
    let (candidate, folds) = (&candidates[winner], (rows / HELD_OUT_ROWS).max(5));
    let ((body, by_input), score) = match trials.get(winner) {
        None if folds >= 20 => {
            validate(candidate, &examples, (0, folds), budget).map(|(fitted, score)| (fitted, Some(score)))?
        }
        None if rows >= MIN_SCORED_ROWS => {
            let score = validate(candidate, &examples, (0, folds), budget).ok().map(|(_, score)| score);
            (fit(candidate, &examples, budget)?, score)
        }
        trial => (fit(candidate, &examples, budget)?, trial.map(|trial| trial.score.clone())),
    };
    let (total, mut by_input) = (by_input.iter().sum::<f64>(), by_input.into_iter());
    let share = |feature: &crate::features::Feature| {
        by_input.by_ref().take(feature.width()).sum::<f64>() / total + 0.0
    };
    let importances = if total.is_normal() { features.iter().map(share).collect() } else { Vec::new() };
    let (class, parameters) = (candidate.class.into(), candidate.effective.clone());
    let facts = Facts {
        class,
        parameters,
        features,
        by_position: false,
        labels,
        training_rows: Some(rows as u64),
        score,
        importances,
    };
    Ok((Model::new(facts, body)?, trials))
}
