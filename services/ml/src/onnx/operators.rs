//! The operators of ONNX's own domain.

use ndarray::{ArrayD, Ix2, Zip, concatenate};
use weir_core::Result;

use super::Node;
use super::tensor::{Kind, Tensor, array, broadcast, checked, misfit, position};
use crate::model::{Link, best, corrupt};

fn unary(operator: &str) -> Option<fn(f64) -> f64> {
    Some(match operator {
        "Abs" => f64::abs,
        "Neg" => |x| -x,
        "Exp" => f64::exp,
        "Log" => f64::ln,
        "Sqrt" => f64::sqrt,
        "Tanh" => f64::tanh,
        "Floor" => f64::floor,
        "Reciprocal" => f64::recip,
        "Relu" => |x| if x < 0.0 { 0.0 } else { x },
        "Sigmoid" => |x| 1.0 / (1.0 + (-x).exp()),
        "Not" => |x| f64::from(x == 0.0),
        _ => return None,
    })
}

/// With whether it gives a truth value.
type Binary = (fn(f64, f64) -> f64, bool);

fn binary(operator: &str) -> Option<Binary> {
    Some(match operator {
        "Add" | "Sum" => (|a, b| a + b, false),
        "Sub" => (|a, b| a - b, false),
        "Mul" | "And" => (|a, b| a * b, false),
        "Div" => (|a, b| a / b, false),
        "Pow" => (f64::powf, false),
        "Min" => (f64::min, false),
        "Max" | "Or" => (f64::max, false),
        "Equal" => (|a, b| f64::from(a == b), true),
        "Less" => (|a, b| f64::from(a < b), true),
        "Greater" => (|a, b| f64::from(a > b), true),
        _ => return None,
    })
}

fn reduction(operator: &str) -> Option<fn(&[f64]) -> f64> {
    fn highest(lane: &[f64]) -> f64 {
        lane.iter().copied().fold(f64::NEG_INFINITY, f64::max)
    }

    Some(match operator {
        "ArgMax" => |lane| best(lane) as f64,
        "ArgMin" => |lane| best(&lane.iter().map(|x| -x).collect::<Vec<_>>()) as f64,
        "ReduceSum" => |lane| lane.iter().sum(),
        "ReduceMean" => |lane| lane.iter().sum::<f64>() / lane.len() as f64,
        "ReduceMax" => highest,
        "ReduceSumSquare" => |lane| lane.iter().map(|x| x * x).sum(),
        "ReduceL2" => |lane| lane.iter().map(|x| x * x).sum::<f64>().sqrt(),
        "ReduceLogSumExp" => |lane| {
            let highest = highest(lane);
            highest + lane.iter().map(|x| (x - highest).exp()).sum::<f64>().ln()
        },
        _ => return None,
    })
}

pub(super) fn combine(
    a: &ArrayD<f64>,
    b: &ArrayD<f64>,
    operation: impl Fn(f64, f64) -> f64,
) -> Result<ArrayD<f64>> {
    broadcast(a, b).map(|(a, b)| Zip::from(a).and(b).map_collect(|a, b| operation(*a, *b)))
}

fn product(a: &Tensor, b: &Tensor, transposed: [bool; 2]) -> Result<ArrayD<f64>> {
    let [a, b] = [(a, transposed[0]), (b, transposed[1])].map(|(tensor, is_transposed)| {
        let matrix = tensor.numbers()?.view().into_dimensionality::<Ix2>().map_err(misfit)?;
        Ok::<_, weir_core::Error>(if is_transposed { matrix.reversed_axes() } else { matrix })
    });
    let (a, b) = (a?, b?);
    checked(&[a.nrows(), b.ncols()])?;
    if a.ncols() == b.nrows() { Ok(a.dot(&b).into_dyn()) } else { Err(misfit(())) }
}

impl Node {
    /// Older versions have them as an attribute, and newer ones as the second input.
    fn axes(&self, inputs: &[&Tensor]) -> Result<Vec<f64>> {
        let given = inputs.get(1).map(|axes| axes.numbers()).transpose()?.into_iter().flatten();
        Ok(given.chain(self.numbers("axes")).chain(self.numbers("axis")).copied().collect())
    }

    pub(super) fn run(&self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let operator = self.operator.as_str();
        let Some((x, others)) = inputs.split_first() else {
            return self
                .starting("value")
                .filter(|_| operator == "Constant")
                .map(|value| vec![value.clone()])
                .ok_or_else(|| corrupt("it has no input"));
        };
        let (kind, shape) = (x.kind(), x.shape());
        let output = match (operator, others) {
            ("Identity" | "ZipMap" | "Dropout", _) => (*x).clone(),
            (_, []) if let Some(function) = unary(operator) => Tensor::new(x.numbers()?.mapv(function), kind),
            ("IsNaN", []) => Tensor::Numbers(x.numbers()?.mapv(|x| f64::from(x.is_nan())), Kind::Boolean),
            ("Equal", [Tensor::Texts(b)]) if let Tensor::Texts(a) = x => Tensor::Numbers(
                broadcast(a, b).map(|(a, b)| Zip::from(a).and(b).map_collect(|a, b| f64::from(a == b)))?,
                Kind::Boolean,
            ),
            _ if let Some((function, is_test)) = binary(operator) => {
                let all = others
                    .iter()
                    .try_fold(x.numbers()?.clone(), |all, next| combine(&all, next.numbers()?, function))?;
                Tensor::new(all, if is_test { Kind::Boolean } else { kind })
            }
            _ if let Some(function) = reduction(operator) => {
                let axis = match self.axes(inputs)?[..] {
                    [] if operator.starts_with("Arg") => x.axis(0.0)?,
                    [axis] => x.axis(axis)?,
                    _ => return Err(crate::model::unsupported("a reduction over several axes")),
                };
                let reduced = x.numbers()?.map_axis(axis, |lane| function(&lane.to_vec()));
                let reduced =
                    if self.number("keepdims", 1.0) == 1.0 { reduced.insert_axis(axis) } else { reduced };
                Tensor::new(reduced, if operator.starts_with("Arg") { Kind::Integer } else { kind })
            }
            ("Where", [then, otherwise]) => {
                let kept = combine(
                    x.numbers()?,
                    then.numbers()?,
                    |holds, value| if holds != 0.0 { value } else { 0.0 },
                )?;
                let rest =
                    combine(
                        x.numbers()?,
                        otherwise.numbers()?,
                        |holds, value| if holds == 0.0 { value } else { 0.0 },
                    )?;
                Tensor::new(combine(&kept, &rest, |a, b| a + b)?, then.kind())
            }
            ("Clip", [low, high]) => {
                let raised = combine(x.numbers()?, low.numbers()?, |x, low| if x < low { low } else { x })?;
                Tensor::new(
                    combine(&raised, high.numbers()?, |x, high| if x > high { high } else { x })?,
                    kind,
                )
            }
            ("Cast", []) => match (x, Kind::of(self.number("to", 0.0) as i64)?) {
                (Tensor::Texts(_), Kind::Text) => (*x).clone(),
                (Tensor::Texts(texts), kind) => {
                    Tensor::new(texts.map(|text| text.parse().unwrap_or(f64::NAN)), kind)
                }
                (Tensor::Numbers(numbers, _), kind) => Tensor::new(numbers.clone(), kind),
            },
            ("Softmax", []) => {
                let mut scores = x.numbers()?.clone();
                for mut lane in scores.lanes_mut(x.axis(self.number("axis", -1.0))?) {
                    let mut chances = lane.to_vec();
                    Link::Softmax.apply(&mut chances);
                    lane.iter_mut().zip(chances).for_each(|(score, chance)| *score = chance);
                }
                Tensor::new(scores, kind)
            }
            ("MatMul", [b]) if b.shape().len() == 1 => {
                Tensor::new(product(x, &b.reshaped(&[b.shape()[0], 1])?, [false; 2])?, kind)
                    .reshaped(&shape[..1])?
            }
            ("MatMul", [b]) => Tensor::new(product(x, b, [false; 2])?, kind),
            ("Gemm", [b, bias @ ..]) => {
                let scaled = product(x, b, ["transA", "transB"].map(|name| self.number(name, 0.0) != 0.0))?
                    * self.number("alpha", 1.0);
                let beta = self.number("beta", 1.0);
                Tensor::new(
                    bias.iter()
                        .try_fold(scaled, |all, bias| combine(&all, bias.numbers()?, |a, b| a + beta * b))?,
                    kind,
                )
            }
            ("Concat", _) => {
                let axis = x.axis(self.number("axis", 0.0))?;
                checked(&[inputs.iter().map(|input| input.shape().iter().product::<usize>()).sum()])?;
                if inputs.iter().any(|input| input.shape().len() != shape.len()) {
                    return Err(misfit(()));
                }
                let texts: Vec<_> = inputs
                    .iter()
                    .filter_map(
                        |input| if let Tensor::Texts(texts) = input { Some(texts.view()) } else { None },
                    )
                    .collect();
                match texts.len() == inputs.len() {
                    true => Tensor::Texts(concatenate(axis, &texts).map_err(misfit)?),
                    false => Tensor::Numbers(
                        concatenate(
                            axis,
                            &inputs
                                .iter()
                                .map(|input| Ok(input.numbers()?.view()))
                                .collect::<Result<Vec<_>>>()?,
                        )
                        .map_err(misfit)?,
                        kind,
                    ),
                }
            }
            ("Reshape", [lengths]) => {
                let length = |(axis, length): (usize, &f64)| {
                    if *length == 0.0 { shape.get(axis).copied().unwrap_or(0) } else { length.abs() as usize }
                };
                let mut new: Vec<_> = lengths.numbers()?.iter().enumerate().map(length).collect();
                if let Some(open) = lengths.numbers()?.iter().position(|length| *length == -1.0) {
                    new[open] = checked(shape)? / checked(&new)?.max(1);
                }
                x.reshaped(&new)?
            }
            ("Flatten", []) => {
                let (outer, inner) = shape.split_at(position(self.number("axis", 1.0), shape.len() + 1)?);
                x.reshaped(&[outer.iter().product(), inner.iter().product()])?
            }
            ("Squeeze", _) => {
                let axes = self
                    .axes(inputs)?
                    .into_iter()
                    .map(|axis| position(axis, shape.len()))
                    .collect::<Result<Vec<_>>>()?;
                let stays = |axis: &usize| {
                    if axes.is_empty() { *axis == 0 || shape[*axis] != 1 } else { !axes.contains(axis) }
                };
                x.reshaped(&(0..shape.len()).filter(stays).map(|axis| shape[axis]).collect::<Vec<_>>())?
            }
            ("Unsqueeze", _) => {
                let mut new = shape.to_vec();
                for axis in self.axes(inputs)? {
                    new.insert(position(axis, new.len() + 1)?, 1);
                }
                x.reshaped(&new)?
            }
            ("Transpose", []) if shape.len() == 2 && self.numbers("perm") != [0.0, 1.0] => {
                Tensor::Numbers(x.numbers()?.t().to_owned(), kind)
            }
            ("Shape", []) => Tensor::Numbers(
                array(&[shape.len()], shape.iter().map(|length| *length as f64).collect())?,
                Kind::Integer,
            ),
            ("Gather", [indices]) => {
                let axis = x.axis(self.number("axis", 0.0))?;
                x.select(axis, indices.numbers()?.iter().copied())?
                    .reshaped(&[&shape[..axis.0], indices.shape(), &shape[axis.0 + 1..]].concat())?
            }
            ("Slice", [starts, ends, axes @ ..]) if axes.len() < 2 => {
                let axes: Vec<_> = axes
                    .first()
                    .map(|axes| axes.numbers())
                    .transpose()?
                    .into_iter()
                    .flatten()
                    .copied()
                    .collect();
                let mut sliced = (*x).clone();
                for (index, (start, end)) in starts.numbers()?.iter().zip(ends.numbers()?).enumerate() {
                    let axis = x.axis(axes.get(index).copied().unwrap_or(index as f64))?;
                    let length = shape[axis.0] as f64;
                    let within =
                        |at: f64| (if at < 0.0 { at + length } else { at }).clamp(0.0, length) as u32;
                    sliced = sliced.select(axis, (within(*start)..within(*end)).map(f64::from))?;
                }
                sliced
            }
            _ => return self.run_estimator(x, others),
        };
        Ok(vec![output])
    }
}
