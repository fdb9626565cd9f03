//! The ml service: training, importing and running models.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Code, Result, Rows, types};

/// The column that a prediction adds.
pub const TARGET: &str = "target";
pub const MAX_MODEL_BYTES: usize = 256 << 20;

/// It knows a model only by its file, which never changes.
#[async_trait]
pub trait Ml: Send + Sync {
    async fn train(&self, training: Training, rows: Rows) -> Result<Trained>;

    /// `columns` names the model's inputs, in order.
    async fn import(&self, file: Bytes, columns: Option<Vec<String>>) -> Result<Card>;

    async fn export(&self, file: &str) -> Result<Bytes>;

    async fn open(&self, file: &str) -> Result<Arc<dyn Predictor>>;

    async fn remove(&self, file: &str) -> Result<()>;
}

pub trait Predictor: Send + Sync {
    /// Takes the inputs of its [`Card`], and gives the first of its outputs or all. It may block.
    fn predict(&self, inputs: &RecordBatch, with_probabilities: bool) -> Result<RecordBatch>;
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Training {
    pub class: String,
    pub target: Option<String>,
    pub parameters: Map<String, Value>,
    /// For an experiment: the values to try for each parameter, and in how many folds.
    pub grid: Vec<(String, Vec<Value>)>,
    pub folds: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trained {
    pub card: Card,
    pub scores: Vec<Trial>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Trial {
    pub parameters: Map<String, Value>,
    pub score: Score,
    pub deviation: f64,
}

/// Higher is better.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Score {
    pub metric: String,
    pub value: f64,
}

/// What there is to know of a model. Part of the catalog's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Card {
    pub file: String,
    pub class: String,
    pub parameters: Map<String, Value>,
    #[serde(with = "types::schema_as_text")]
    pub inputs: SchemaRef,
    /// Set where the inputs have no names of their own.
    pub by_position: bool,
    /// [`TARGET`], and then the probability of each class.
    #[serde(with = "types::schema_as_text")]
    pub outputs: SchemaRef,
    pub training_rows: Option<u64>,
    pub score: Option<Score>,
    /// Each input's share, if that is known.
    pub importances: Vec<f64>,
}

/// A column as a model's input, which is a double or a text. A date or an instant is its seconds since 1970.
pub fn as_input(name: &str, column: &ArrayRef, wanted: &DataType) -> Result<ArrayRef> {
    let cast = |column: &ArrayRef, to: &DataType| {
        cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })
    };
    let converted = match column.data_type() {
        DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) if wanted.is_numeric() => {
            let micros =
                cast(column, &types::instant()).and_then(|instants| cast(&instants, &DataType::Int64));
            micros.and_then(|micros| {
                arrow::compute::kernels::numeric::div(
                    &cast(&micros, wanted)?,
                    &arrow::array::Float64Array::new_scalar(1e6),
                )
            })
        }
        nested if nested.is_nested() => {
            Err(arrow::error::ArrowError::CastError(format!("it is a {}", types::sql_name(nested))))
        }
        _ => cast(column, wanted),
    };
    converted.map_err(|error| {
        Code::InvalidValue.error(format!("the column {name} can't be a model's input: {error}"))
    })
}
