//! The operators of the domain `ai.onnx.ml`: scikit-learn's transformers and estimators.

use std::collections::HashMap;

use ndarray::Axis;
use weir_core::{Code, Result};

use super::Node;
use super::operators::combine;
use super::tensor::{Kind, Tensor, array, checked, misfit};
use crate::features::Matrix;
use crate::model::{Link, best, corrupt, dot, unsupported};

impl Node {
    fn required(&self, start: &str) -> Result<&Tensor> {
        self.starting(start).ok_or_else(|| corrupt(format!("it has no {start}")))
    }

    fn transformed(&self, mut scores: Matrix) -> Result<Matrix> {
        let link = match self.text("post_transform").as_str() {
            "" | "NONE" => Link::Identity,
            "LOGISTIC" => Link::Sigmoid(1.0),
            "SOFTMAX" => Link::Softmax,
            other => return Err(unsupported(format!("the transform {other}"))),
        };
        scores.values.chunks_exact_mut(scores.width).for_each(|row| link.apply(row));
        Ok(scores)
    }

    /// The label of each row's best score, and the scores transformed.
    fn classified(&self, scores: Matrix) -> Result<Vec<Tensor>> {
        let labels = self.required("classlabels")?;
        let labels = labels.select(labels.axis(0.0)?, scores.rows().map(|row| best(row) as f64))?;
        Ok(vec![labels, Tensor::of_matrix(self.transformed(scores)?, Kind::Single)?])
    }

    fn linear(&self, x: &Matrix) -> Result<Matrix> {
        let (weights, intercepts) = (self.numbers("coefficients"), self.numbers("intercepts"));
        let width = Some(weights.len() / x.width)
            .filter(|width| *width > 0 && weights.len() % x.width == 0)
            .ok_or_else(|| misfit(()))?;
        checked(&[x.len(), width])?;
        let scores = x.rows().flat_map(|row| {
            weights
                .chunks_exact(x.width)
                .enumerate()
                .map(|(output, own)| dot(own, row) + intercepts.get(output).unwrap_or(&0.0))
        });
        Ok(Matrix { values: scores.collect(), width })
    }

    fn forest_scores(&self, x: &Matrix) -> Result<Matrix> {
        let forest =
            self.forest.as_ref().filter(|forest| forest.is_sound(x.width)).ok_or_else(|| misfit(()))?;
        checked(&[x.len(), forest.base.len()]).map(|_| forest.scores(x))
    }

    /// Each row's likeness to each support vector.
    fn kernels(&self, x: &Matrix) -> Result<Matrix> {
        let (vectors, kernel) = (self.numbers("support_vectors"), self.text("kernel_type"));
        let (&[gamma, offset, degree], width @ 1..) =
            (self.numbers("kernel_params"), vectors.len() / x.width)
        else {
            return Err(misfit(()));
        };
        checked(&[x.len(), width])?;
        let likeness = |row: &[f64], vector: &[f64]| match kernel.as_str() {
            "RBF" => (-gamma * row.iter().zip(vector).map(|(a, b)| (a - b) * (a - b)).sum::<f64>()).exp(),
            "POLY" => (gamma * dot(row, vector) + offset).powf(degree),
            "SIGMOID" => (gamma * dot(row, vector) + offset).tanh(),
            _ => dot(row, vector),
        };
        Ok(Matrix {
            values: x
                .rows()
                .flat_map(|row| vectors.chunks_exact(x.width).map(|vector| likeness(row, vector)))
                .collect(),
            width,
        })
    }

    /// Each pair of classes votes for one of them.
    fn votes(&self, kernels: &Matrix) -> Option<Matrix> {
        let (counts, weights) = (self.numbers("vectors_per_class"), self.numbers("coefficients"));
        let span = |class: usize| {
            counts[..class].iter().sum::<f64>() as usize..counts[..=class].iter().sum::<f64>() as usize
        };
        let spans: Vec<_> = (0..counts.len()).map(span).collect();
        let mut votes = vec![0.0; checked(&[kernels.len(), spans.len()]).ok().filter(|_| spans.len() > 1)?];
        for (row, votes) in kernels.rows().zip(votes.chunks_exact_mut(spans.len())) {
            let part = |class: usize, against: usize| {
                Some(dot(
                    weights.get(against * row.len()..)?.get(spans[class].clone())?,
                    row.get(spans[class].clone())?,
                ))
            };
            let pairs = (0..spans.len())
                .flat_map(|first| (first + 1..spans.len()).map(move |second| (first, second)));
            for ((first, second), offset) in pairs.zip(self.numbers("rho")) {
                votes[if part(first, second - 1)? + part(second, first)? + offset > 0.0 {
                    first
                } else {
                    second
                }] += 1.0;
            }
        }
        Some(Matrix { values: votes, width: spans.len() })
    }

    fn one_hot(&self, x: &Tensor) -> Result<Tensor> {
        let known: HashMap<_, _> = self.required("cats")?.texts().into_iter().zip(0..).collect();
        let shape = [x.shape(), &[self.required("cats")?.shape().iter().product()]].concat();
        let mut flags = vec![0.0; checked(&shape)?];
        for (text, flags) in x.texts().iter().zip(flags.chunks_exact_mut(shape[shape.len() - 1].max(1))) {
            match known.get(text) {
                Some(position) => flags[*position] = 1.0,
                // The trial run of an import has no category to try.
                None if self.number("zeros", 1.0) == 0.0 && !["", "0"].contains(&text.as_str()) => {
                    return Err(Code::InvalidValue
                        .error(format!("the model was not trained on the category {text:.60}")));
                }
                None => {}
            }
        }
        Ok(Tensor::Numbers(array(&shape, flags)?, Kind::Single))
    }

    fn relabelled(&self, x: &Tensor) -> Result<Tensor> {
        let known: HashMap<_, _> = self.required("keys")?.texts().into_iter().zip(0..).collect();
        let (values, texts) = (self.required("values")?, x.texts());
        let positions = texts.iter().map(|text| known.get(text).copied());
        Ok(if let Tensor::Numbers(numbers, kind) = values {
            let (numbers, default) = (
                Vec::from_iter(numbers),
                self.starting("default").and_then(|value| value.numbers().ok()?.first()).unwrap_or(&-1.0),
            );
            Tensor::Numbers(
                array(
                    x.shape(),
                    positions
                        .map(|at| *at.and_then(|at: usize| numbers.get(at).copied()).unwrap_or(default))
                        .collect(),
                )?,
                *kind,
            )
        } else {
            let (values, default) = (values.texts(), self.text("default_string"));
            Tensor::Texts(array(
                x.shape(),
                positions
                    .map(|at| at.and_then(|at: usize| values.get(at)).unwrap_or(&default).clone())
                    .collect(),
            )?)
        })
    }

    pub(super) fn run_estimator(&self, x: &Tensor, others: &[&Tensor]) -> Result<Vec<Tensor>> {
        let kind = if x.kind() == Kind::Double { Kind::Double } else { Kind::Single };
        let output = match (self.operator.as_str(), others) {
            ("Scaler", []) => {
                let centered = Tensor::new(
                    combine(x.numbers()?, self.required("offset")?.numbers()?, |x, offset| x - offset)?,
                    kind,
                );
                Tensor::new(
                    combine(centered.numbers()?, self.required("scale")?.numbers()?, |x, scale| x * scale)?,
                    Kind::Single,
                )
            }
            ("Imputer", []) => {
                let missing = self.number("replaced_value_float", self.number("replaced_value_int64", 0.0));
                let fill = |x: f64, fill| if x == missing || x.is_nan() { fill } else { x };
                Tensor::new(
                    combine(x.numbers()?, self.required("imputed_value")?.numbers()?, fill)?,
                    x.kind(),
                )
            }
            ("Binarizer", []) => {
                let threshold = self.number("threshold", 0.0);
                Tensor::new(x.numbers()?.mapv(|x| f64::from(x > threshold)), x.kind())
            }
            ("Normalizer", []) => {
                let (mut rows, norm) = (x.matrix()?, self.text("norm"));
                for row in rows.values.chunks_exact_mut(rows.width) {
                    let size = match norm.as_str() {
                        "L1" => row.iter().map(|x| x.abs()).sum(),
                        "L2" => dot(row, row).sqrt(),
                        _ => row.iter().map(|x| x.abs()).fold(0.0, f64::max),
                    };
                    row.iter_mut().filter(|_| size != 0.0).for_each(|x| *x /= size);
                }
                Tensor::of_matrix(rows, Kind::Single)?
            }
            ("OneHotEncoder", []) => self.one_hot(x)?,
            ("LabelEncoder", []) => self.relabelled(x)?,
            ("ArrayFeatureExtractor", [indices]) => {
                let x = if let [length] = x.shape() { &x.reshaped(&[1, *length])? } else { x };
                x.select(Axis(x.axis(-1.0)?.0), indices.numbers()?.iter().copied())?
            }
            ("FeatureVectorizer", _) => {
                let parts = [x]
                    .into_iter()
                    .chain(others.iter().copied())
                    .map(Tensor::matrix)
                    .collect::<Result<Vec<_>>>()?;
                let rows = parts.iter().map(Matrix::len).min().unwrap_or(0);
                let values = (0..rows)
                    .flat_map(|row| parts.iter().flat_map(move |part| part.row(row)))
                    .copied()
                    .collect();
                Tensor::of_matrix(
                    Matrix { values, width: parts.iter().map(|part| part.width).sum() },
                    Kind::Single,
                )?
            }
            ("LinearRegressor", []) => {
                Tensor::of_matrix(self.transformed(self.linear(&x.matrix()?)?)?, kind)?
            }
            ("TreeEnsembleRegressor", []) => {
                Tensor::of_matrix(self.transformed(self.forest_scores(&x.matrix()?)?)?, kind)?
            }
            ("SVMRegressor", []) => {
                let (x, offset) = (x.matrix()?, self.number("rho", 0.0));
                let rows = if self.numbers("support_vectors").is_empty() { x } else { self.kernels(&x)? };
                Tensor::of_matrix(
                    Matrix {
                        values: rows
                            .rows()
                            .map(|row| dot(row, self.numbers("coefficients")) + offset)
                            .collect(),
                        width: 1,
                    },
                    kind,
                )?
            }
            ("SVMClassifier", []) => {
                return self.classified(self.votes(&self.kernels(&x.matrix()?)?).ok_or_else(|| misfit(()))?);
            }
            ("LinearClassifier" | "TreeEnsembleClassifier", []) => {
                let scores = if self.forest.is_some() {
                    self.forest_scores(&x.matrix()?)
                } else {
                    self.linear(&x.matrix()?)
                }?;
                if scores.width > 1 {
                    return self.classified(scores);
                }
                // One score is the second class's: its probability, or its margin.
                let is_chance = self.forest.is_some()
                    && self.text("post_transform") == "NONE"
                    && self.numbers("class_weights").iter().all(|weight| *weight >= 0.0);
                let both = scores
                    .values
                    .iter()
                    .map(|second| f64::from(*second as f32))
                    .flat_map(|second| [f64::from(is_chance) - second, second]);
                return self.classified(Matrix { values: both.collect(), width: 2 });
            }
            _ => return Err(unsupported("this operator")),
        };
        Ok(vec![output])
    }
}
