//! The values that flow through a graph.

use ndarray::{ArrayD, ArrayViewD, IxDyn};
use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};

use super::proto;
use crate::features::Matrix;
use crate::model::{corrupt, unsupported};

const MAX_ELEMENTS: usize = 1 << 26;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Single,
    Double,
    Integer,
    Boolean,
    Text,
}

/// Numbers of every kind are held as doubles, rounded to their kind.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Tensor {
    Numbers(#[serde(with = "stored")] ArrayD<f64>, Kind),
    Texts(#[serde(with = "stored")] ArrayD<String>),
}

/// A shape and its values, so that a model's format doesn't follow a library's.
mod stored {
    use ndarray::ArrayD;
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

    pub(super) fn serialize<T: Serialize, S: Serializer>(
        array: &ArrayD<T>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        (array.shape(), array.iter().collect::<Vec<_>>()).serialize(to)
    }

    pub(super) fn deserialize<'a, T: Deserialize<'a>, D: Deserializer<'a>>(
        from: D,
    ) -> Result<ArrayD<T>, D::Error> {
        let (shape, values) = <(Vec<usize>, Vec<T>)>::deserialize(from)?;
        super::array(&shape, values).map_err(D::Error::custom)
    }
}

impl Kind {
    pub(super) fn of(code: i64) -> Result<Self> {
        Ok(match code {
            1 => Self::Single,
            11 => Self::Double,
            6 | 7 => Self::Integer,
            9 => Self::Boolean,
            8 => Self::Text,
            other => return Err(unsupported(format!("tensors of type {other}"))),
        })
    }
}

pub(super) fn misfit(_: impl Sized) -> Error {
    corrupt("its shapes don't fit each other")
}

/// The number of elements, if that is within the limit.
pub(super) fn checked(shape: &[usize]) -> Result<usize> {
    let bound = shape
        .iter()
        .try_fold(1usize, |count, length| count.checked_mul((*length).max(1)))
        .filter(|count| *count <= MAX_ELEMENTS);
    bound
        .map(|_| shape.iter().product())
        .ok_or_else(|| unsupported(format!("a tensor of the shape {shape:?}")))
}

pub(super) fn array<T>(shape: &[usize], values: Vec<T>) -> Result<ArrayD<T>> {
    ArrayD::from_shape_vec(IxDyn(shape), values).map_err(misfit)
}

/// Both in the shape that they have together.
pub(super) fn broadcast<'a, A, B>(
    a: &'a ArrayD<A>,
    b: &'a ArrayD<B>,
) -> Result<(ArrayViewD<'a, A>, ArrayViewD<'a, B>)> {
    let length = |shape: &[usize], back: usize| shape.len().checked_sub(back).map_or(1, |axis| shape[axis]);
    let longer =
        |back| Some(length(a.shape(), back)).filter(|length| *length != 1).unwrap_or(length(b.shape(), back));
    let shape: Vec<_> = (1..=a.ndim().max(b.ndim())).rev().map(longer).collect();
    checked(&shape)?;
    a.broadcast(&shape[..]).zip(b.broadcast(&shape[..])).ok_or_else(|| misfit(()))
}

impl Tensor {
    pub(super) fn new(mut numbers: ArrayD<f64>, kind: Kind) -> Self {
        match kind {
            Kind::Single => numbers.mapv_inplace(|number| f64::from(number as f32)),
            Kind::Integer => numbers.mapv_inplace(f64::trunc),
            Kind::Boolean => numbers.mapv_inplace(|number| f64::from(number != 0.0)),
            Kind::Double => {}
            Kind::Text => return Self::Texts(numbers.map(f64::to_string)),
        }
        Self::Numbers(numbers, kind)
    }

    pub(super) fn of_matrix(Matrix { values, width }: Matrix, kind: Kind) -> Result<Self> {
        Ok(Self::new(array(&[values.len() / width, width], values)?, kind))
    }

    pub(super) fn read(tensor: &proto::Tensor) -> Result<Self> {
        let (shape, raw): (Vec<_>, _) =
            (tensor.shape.iter().map(|length| *length as usize).collect(), &tensor.raw);
        checked(&shape)?;
        let listed =
            tensor.floats.iter().map(|number| f64::from(*number)).chain(tensor.doubles.iter().copied());
        let mut numbers: Vec<_> = listed
            .chain(tensor.small_ints.iter().map(|number| f64::from(*number)))
            .chain(tensor.ints.iter().map(|number| *number as f64))
            .collect();
        match tensor.kind {
            1 => numbers.extend(raw.as_chunks().0.iter().map(|bytes| f64::from(f32::from_le_bytes(*bytes)))),
            6 => numbers.extend(raw.as_chunks().0.iter().map(|bytes| f64::from(i32::from_le_bytes(*bytes)))),
            7 => numbers.extend(raw.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes) as f64)),
            11 => numbers.extend(raw.as_chunks().0.iter().map(|bytes| f64::from_le_bytes(*bytes))),
            _ => numbers.extend(raw.iter().map(|byte| f64::from(*byte))),
        }
        Ok(match Kind::of(tensor.kind.into())? {
            Kind::Text => Self::Texts(array(&shape, tensor.texts.clone())?),
            kind => Self::Numbers(array(&shape, numbers)?, kind),
        })
    }

    pub(super) fn kind(&self) -> Kind {
        if let Self::Numbers(_, kind) = self { *kind } else { Kind::Text }
    }

    pub(super) fn shape(&self) -> &[usize] {
        match self {
            Self::Numbers(numbers, _) => numbers.shape(),
            Self::Texts(texts) => texts.shape(),
        }
    }

    pub(super) fn numbers(&self) -> Result<&ArrayD<f64>> {
        if let Self::Numbers(numbers, _) = self { Ok(numbers) } else { Err(corrupt("it computes with text")) }
    }

    pub(super) fn texts(&self) -> Vec<String> {
        match self {
            Self::Numbers(numbers, _) => numbers.iter().map(|number| (number + 0.0).to_string()).collect(),
            Self::Texts(texts) => texts.iter().cloned().collect(),
        }
    }

    /// A row for each index of the first axis.
    pub(super) fn matrix(&self) -> Result<Matrix> {
        let (numbers, width) = (self.numbers()?, self.shape().iter().skip(1).product());
        if width == 0 {
            Err(misfit(()))
        } else {
            Ok(Matrix { values: numbers.iter().copied().collect(), width })
        }
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Result<Self> {
        checked(shape)?;
        Ok(match self {
            Self::Numbers(numbers, kind) => {
                Self::Numbers(array(shape, numbers.iter().copied().collect())?, *kind)
            }
            Self::Texts(texts) => Self::Texts(array(shape, texts.iter().cloned().collect())?),
        })
    }

    /// A negative one counts from the end.
    pub(super) fn axis(&self, axis: f64) -> Result<ndarray::Axis> {
        position(axis, self.shape().len()).map(ndarray::Axis)
    }

    pub(super) fn select(&self, axis: ndarray::Axis, indices: impl IntoIterator<Item = f64>) -> Result<Self> {
        let indices = indices
            .into_iter()
            .map(|index| position(index, self.shape()[axis.0]))
            .collect::<Result<Vec<_>>>()?;
        checked(&[&self.shape()[..axis.0], &[indices.len()], &self.shape()[axis.0 + 1..]].concat())?;
        Ok(match self {
            Self::Numbers(numbers, kind) => Self::Numbers(numbers.select(axis, &indices), *kind),
            Self::Texts(texts) => Self::Texts(texts.select(axis, &indices)),
        })
    }
}

pub(super) fn position(index: f64, length: usize) -> Result<usize> {
    let from_start = if index < 0.0 { index + length as f64 } else { index };
    if (0.0..length as f64).contains(&from_start) { Ok(from_start as usize) } else { Err(misfit(())) }
}
