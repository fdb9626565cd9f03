//! A model, trained or imported, and its file.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Float64Type};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weir_core::ml::{Card, Predictor, Score, TARGET};
use weir_core::{Code, Error, Result, types};

use crate::features::{Feature, Matrix};
use crate::forest::Forest;
use crate::onnx::Graph;

pub(crate) const MAGIC: &[u8] = b"weir model\n";
/// Of the bytes after the magic: itself, a line of JSON with the [`Facts`], and the [`Body`] in postcard's encoding.
const FORMAT: u8 = 1;

pub(crate) struct Model {
    pub(crate) facts: Facts,
    pub(crate) body: Body,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub(crate) class: String,
    pub(crate) parameters: Map<String, Value>,
    pub(crate) features: Vec<Feature>,
    /// Set where the features have no names.
    pub(crate) by_position: bool,
    pub(crate) labels: Option<Labels>,
    pub(crate) training_rows: Option<u64>,
    pub(crate) score: Option<Score>,
    pub(crate) importances: Vec<f64>,
}

/// The classes, in order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Labels {
    #[serde(with = "types::field_as_text")]
    pub(crate) field: arrow::datatypes::FieldRef,
    pub(crate) texts: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Body {
    Forest(Forest, Link),
    /// For each output, a weight for each input and then the intercept.
    Linear(Vec<Vec<f64>>, Link),
    Centroids(Vec<Vec<f64>>),
    Onnx(Graph),
}

/// Turns a row's raw scores into its value or its probabilities.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Link {
    Identity,
    Exp,
    /// Of each score times this.
    Sigmoid(f64),
    Softmax,
}

pub(crate) fn corrupt(why: impl std::fmt::Display) -> Error {
    Code::InvalidValue.error(format!("the model file is corrupt: {why}"))
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("the model uses {what}, which Weir can't run"))
}

impl Link {
    pub(crate) fn apply(self, scores: &mut [f64]) {
        match self {
            Self::Identity => {}
            Self::Exp => scores.iter_mut().for_each(|score| *score = score.exp()),
            Self::Sigmoid(scale) => {
                scores.iter_mut().for_each(|score| *score = 1.0 / (1.0 + (-scale * *score).exp()))
            }
            Self::Softmax => {
                let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
                scores.iter_mut().for_each(|score| *score = (*score - highest).exp());
                let total: f64 = scores.iter().sum();
                scores.iter_mut().for_each(|score| *score /= total);
            }
        }
    }
}

/// The first of the highest.
pub(crate) fn best(scores: &[f64]) -> usize {
    (0..scores.len())
        .reduce(|best, index| if scores[index] > scores[best] { index } else { best })
        .unwrap_or(0)
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Its index, and the square of the distance.
pub(crate) fn nearest(centroids: &[Vec<f64>], row: &[f64]) -> (usize, f64) {
    let distances = centroids
        .iter()
        .map(|centroid| centroid.iter().zip(row).map(|(a, b)| (a - b) * (a - b)).sum::<f64>());
    distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default()
}

impl Labels {
    pub(crate) fn numbered(count: usize) -> Self {
        Self {
            field: arrow::datatypes::Field::new(TARGET, DataType::Int64, true).into(),
            texts: (0..count).map(|class| class.to_string()).collect(),
        }
    }

    fn at(&self, indices: impl Iterator<Item = usize>) -> Result<ArrayRef> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let all =
            cast_with_options(&StringArray::from_iter_values(&self.texts), self.field.data_type(), &strict)?;
        Ok(take(&all, &UInt32Array::from_iter_values(indices.map(|index| index as u32)), None)?)
    }
}

impl Body {
    /// For each row, its value, its cluster, or the probability of each of `classes`.
    pub(crate) fn outputs(&self, inputs: &Matrix, classes: usize) -> Matrix {
        let (mut scores, link) = match self {
            Self::Forest(forest, link) => (forest.scores(inputs), *link),
            Self::Linear(weights, link) => {
                let scores =
                    inputs.rows().flat_map(|row| weights.iter().map(|own| dot(own, row) + own[row.len()]));
                (Matrix { values: scores.collect(), width: weights.len() }, *link)
            }
            Self::Centroids(centroids) => {
                return Matrix {
                    values: inputs.rows().map(|row| nearest(centroids, row).0 as f64).collect(),
                    width: 1,
                };
            }
            Self::Onnx(_) => return Matrix { values: Vec::new(), width: 1 },
        };
        scores.values.chunks_exact_mut(scores.width).for_each(|row| link.apply(row));
        if (classes, scores.width) == (2, 1) {
            return Matrix {
                values: scores.values.iter().flat_map(|second| [1.0 - second, *second]).collect(),
                width: 2,
            };
        }
        scores
    }

    fn fits(&self, width: usize, classes: usize) -> bool {
        let gives = |outputs: usize| {
            outputs > 0 && (classes == 0 || outputs == classes || (classes, outputs) == (2, 1))
        };
        match self {
            Self::Forest(forest, _) => forest.is_sound(width) && gives(forest.base.len()),
            Self::Linear(weights, _) => {
                weights.iter().all(|own| own.len() == width + 1) && gives(weights.len())
            }
            Self::Centroids(_) => classes == 0,
            Self::Onnx(_) => true,
        }
    }
}

impl Model {
    /// Whatever made the parts, a model that this returns can't read out of bounds.
    pub(crate) fn new(facts: Facts, body: Body) -> Result<Self> {
        let (width, classes) = (
            facts.features.iter().map(Feature::width).sum(),
            facts.labels.as_ref().map_or(0, |labels| labels.texts.len()),
        );
        if width > 0 && body.fits(width, classes) {
            Ok(Self { facts, body })
        } else {
            Err(corrupt("its parts don't fit each other"))
        }
    }

    pub(crate) fn to_bytes(&self) -> Result<Vec<u8>> {
        let facts = serde_json::to_vec(&self.facts).map_err(|error| Code::Internal.error(error))?;
        postcard::to_extend(&self.body, [MAGIC, &[FORMAT], &facts, b"\n"].concat())
            .map_err(|error| Code::Internal.error(error))
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let (format, rest) = bytes
            .strip_prefix(MAGIC)
            .and_then(<[u8]>::split_first)
            .ok_or_else(|| corrupt("it is not Weir's"))?;
        if *format != FORMAT {
            return Err(Code::Unsupported
                .error(format!("the model has format {format}, and this Weir reads {FORMAT}"))
                .with_hint("upgrade Weir"));
        }
        let mut parts = rest.splitn(2, |byte| *byte == b'\n');
        let facts = serde_json::from_slice(parts.next().unwrap_or_default()).map_err(corrupt)?;
        Self::new(facts, postcard::from_bytes(parts.next().unwrap_or_default()).map_err(corrupt)?)
    }

    /// Learns its outputs from a trial run.
    pub(crate) fn card(&self, file: String) -> Result<Card> {
        let Facts { class, parameters, features, by_position, training_rows, score, importances, .. } =
            &self.facts;
        let inputs = types::schema_of(features.iter().map(|feature| (&feature.name, feature.data_type())));
        let trial = RecordBatch::try_new(inputs.clone(), features.iter().map(Feature::example).collect())?;
        Ok(Card {
            file,
            class: class.clone(),
            parameters: parameters.clone(),
            outputs: self.predict(&trial, true)?.schema(),
            inputs,
            by_position: *by_position,
            training_rows: *training_rows,
            score: score.clone(),
            importances: importances.clone(),
        })
    }
}

pub(crate) fn as_values(outputs: &Matrix) -> ArrayRef {
    match outputs.width {
        1 => Arc::new(Float64Array::from(outputs.values.clone())),
        _ => Arc::new(ListArray::from_iter_primitive::<Float64Type, _, _>(
            outputs.rows().map(|row| Some(row.iter().copied().map(Some))),
        )),
    }
}

impl Predictor for Model {
    fn predict(&self, inputs: &RecordBatch, with_probabilities: bool) -> Result<RecordBatch> {
        weir_core::telemetry::Step::new("ml predict")
            .run_blocking(|| self.outputs(inputs, with_probabilities))
    }
}

impl Model {
    fn outputs(&self, inputs: &RecordBatch, with_probabilities: bool) -> Result<RecordBatch> {
        let Facts { features, labels, .. } = &self.facts;
        let classes = labels.as_ref().map_or(&[][..], |labels| &labels.texts);
        let (target, probabilities) = match &self.body {
            Body::Onnx(graph) => graph.predict(inputs, with_probabilities)?,
            body => {
                let outputs = body.outputs(&Matrix::encode(features, inputs)?, classes.len());
                match (labels, body) {
                    (Some(labels), _) => (labels.at(outputs.rows().map(best))?, Some(outputs)),
                    (_, Body::Centroids(_)) => (
                        Arc::new(Int64Array::from_iter_values(
                            outputs.values.iter().map(|cluster| *cluster as i64),
                        )) as _,
                        None,
                    ),
                    _ => (as_values(&outputs), None),
                }
            }
        };
        let mut columns = vec![(TARGET.to_owned(), target, true)];
        if let Some(all) = probabilities.filter(|_| with_probabilities) {
            columns.extend((0..all.width).map(|class| {
                let name = classes.get(class).map_or_else(|| class.to_string(), String::clone);
                (
                    format!("probability_{name}"),
                    Arc::new(Float64Array::from_iter_values(all.rows().map(|row| row[class]))) as _,
                    true,
                )
            }));
        }
        Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
    }
}
