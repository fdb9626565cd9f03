//! Columns as the numbers that a model computes with.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Float64Type};
use serde::{Deserialize, Serialize};
use weir_core::Result;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Feature {
    pub(crate) name: String,
    pub(crate) encoding: Encoding,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Encoding {
    /// What stands in for NULL. Without it, NULL is NaN, for which each split of a tree has a side.
    Number(Option<f64>),
    /// Rounded to single precision, as the library that trained the model does.
    Single,
    /// A column for each of these texts. Any other, and NULL, sets none.
    OneHot(Vec<String>),
    /// The position of the text, or NaN.
    Code(Vec<String>),
}

impl Feature {
    pub(crate) fn width(&self) -> usize {
        if let Encoding::OneHot(texts) = &self.encoding { texts.len() } else { 1 }
    }

    pub(crate) fn data_type(&self) -> DataType {
        if let Encoding::Number(_) | Encoding::Single = self.encoding {
            DataType::Float64
        } else {
            DataType::Utf8
        }
    }

    pub(crate) fn example(&self) -> ArrayRef {
        match &self.encoding {
            Encoding::OneHot(texts) | Encoding::Code(texts) => {
                Arc::new(StringArray::from(vec![texts.first().cloned()]))
            }
            _ => Arc::new(Float64Array::from(vec![0.0])),
        }
    }
}

/// Row by row.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub(crate) values: Vec<f64>,
    pub(crate) width: usize,
}

impl Matrix {
    /// `columns` are the features', each of its [`Feature::data_type`].
    pub(crate) fn encode(features: &[Feature], columns: &RecordBatch) -> Result<Self> {
        let width = features.iter().map(Feature::width).sum();
        let (mut values, mut start) = (vec![0.0; width * columns.num_rows()], 0);
        for (feature, column) in features.iter().zip(columns.columns()) {
            let (column, rows) =
                (arrow::compute::cast(column, &feature.data_type())?, values.chunks_exact_mut(width));
            match &feature.encoding {
                Encoding::Number(fill) => {
                    for (row, value) in rows.zip(column.as_primitive::<Float64Type>()) {
                        row[start] = value.filter(|value| !value.is_nan()).or(*fill).unwrap_or(f64::NAN);
                    }
                }
                Encoding::Single => {
                    for (row, value) in rows.zip(column.as_primitive::<Float64Type>()) {
                        row[start] = value.map_or(f64::NAN, |value| f64::from(value as f32));
                    }
                }
                Encoding::OneHot(texts) | Encoding::Code(texts) => {
                    let codes: HashMap<_, _> = texts.iter().map(String::as_str).zip(0..).collect();
                    for (row, text) in rows.zip(column.as_string::<i32>()) {
                        match (&feature.encoding, text.and_then(|text| codes.get(text))) {
                            (Encoding::Code(_), code) => {
                                row[start] = code.map_or(f64::NAN, |code| *code as f64)
                            }
                            (_, Some(code)) => row[start + code] = 1.0,
                            _ => {}
                        }
                    }
                }
            }
            start += feature.width();
        }
        Ok(Self { values, width })
    }

    pub(crate) fn len(&self) -> usize {
        self.values.len() / self.width
    }

    pub(crate) fn rows(&self) -> std::slice::ChunksExact<'_, f64> {
        self.values.chunks_exact(self.width)
    }

    pub(crate) fn row(&self, index: usize) -> &[f64] {
        &self.values[index * self.width..][..self.width]
    }

    pub(crate) fn column(&self, index: usize) -> impl Iterator<Item = f64> + Clone {
        self.values.iter().skip(index).step_by(self.width).copied()
    }
}
