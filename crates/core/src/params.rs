//! The values that a query's parameters are bound to.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::binary::type_union_resolution;
use serde_json::value::RawValue;

use crate::{Code, Result};

/// The parameters as a client sent them. Each language reads JSON in its own way.
#[derive(Debug, Clone)]
pub enum Arguments {
    Json(Arc<str>),
    Typed(Params),
}

impl Default for Arguments {
    fn default() -> Self {
        Self::Typed(Params::default())
    }
}

impl From<Option<Box<RawValue>>> for Arguments {
    fn from(json: Option<Box<RawValue>>) -> Self {
        json.map(|json| Self::Json(json.get().into())).unwrap_or_default()
    }
}

impl Arguments {
    /// With the types that SQL gives them.
    pub fn typed(&self) -> Result<Params> {
        let read = |(name, json): (String, &RawValue)| {
            let value = value(json, 0).map_err(|error| error.within(format!("parameter {name}")))?;
            Ok((name, value))
        };
        match self {
            Self::Json(json) => Self::entries(json)?.into_iter().map(read).collect(),
            Self::Typed(params) => Ok(params.clone()),
        }
    }

    /// Reads a JSON object of named values, or an array of positional ones.
    pub fn entries(json: &str) -> Result<Vec<(String, &RawValue)>> {
        if let Ok(list) = serde_json::from_str::<Vec<&RawValue>>(json) {
            return Ok((1..).map(|position: u32| position.to_string()).zip(list).collect());
        }
        let named = serde_json::from_str::<BTreeMap<String, _>>(json)
            .map_err(|_| Code::InvalidParameter.error("params must be an object or an array"))?;
        Ok(named.into_iter().map(|(name, json)| (name.trim_start_matches(['$', '@']).into(), json)).collect())
    }
}

/// Values by name. Positional parameters are named `1`, `2` and so on.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Params(BTreeMap<String, ScalarValue>);

impl Params {
    pub fn get(&self, name: &str) -> Option<&ScalarValue> {
        self.0.get(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn value_of(json: &RawValue) -> Result<ScalarValue> {
        value(json, 0)
    }

    pub fn list(items: Vec<ScalarValue>) -> Result<ScalarValue> {
        list(items)
    }

    /// The values in one row of a batch, named by its columns.
    pub fn from_row(batch: &RecordBatch, row: usize) -> Result<Self> {
        if row >= batch.num_rows() {
            return Err(Code::InvalidParameter.error("the parameters have no row"));
        }
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns
            .map(|(field, column)| Ok((field.name().clone(), ScalarValue::try_from_array(column, row)?)))
            .collect()
    }

    /// The values in one row that a client bound: by their positions and, where columns have names, by those too.
    pub fn from_columns(batch: &RecordBatch, row: usize) -> Result<Self> {
        let mut values = BTreeMap::new();
        for (position, (field, column)) in
            (1u32..).zip(batch.schema_ref().fields().iter().zip(batch.columns()))
        {
            let value = ScalarValue::try_from_array(column, row)?;
            let name = field.name().trim_start_matches('$');
            if name.starts_with(|first: char| !first.is_ascii_digit()) {
                values.insert(name.to_owned(), value.clone());
            }
            values.insert(position.to_string(), value);
        }
        Ok(Self(values))
    }

    pub fn to_row(&self) -> Result<RecordBatch> {
        let fields = self.0.iter().map(|(name, value)| Field::new(name, value.data_type(), true));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        let columns = self.0.values().map(ScalarValue::to_array).collect::<Result<_, _>>()?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        Ok(RecordBatch::try_new_with_options(schema.into(), columns, &one_row)?)
    }
}

impl FromIterator<(String, ScalarValue)> for Params {
    fn from_iter<I: IntoIterator<Item = (String, ScalarValue)>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

const MAX_LIST_DEPTH: usize = 16;

fn value(json: &RawValue, depth: usize) -> Result<ScalarValue> {
    let text = json.get();
    let invalid = |error: serde_json::Error| Code::InvalidParameter.error(error);
    Ok(match text.bytes().next() {
        Some(b'n') => ScalarValue::Null,
        Some(b't' | b'f') => ScalarValue::from(text == "true"),
        Some(b'"') => ScalarValue::Utf8(serde_json::from_str(text).map_err(invalid)?),
        Some(b'{') => ScalarValue::from(text),
        Some(b'[') if depth == MAX_LIST_DEPTH => {
            return Err(Code::TooComplex.error(format!("lists nest more than {MAX_LIST_DEPTH} deep")));
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text).map_err(invalid)?;
            list(items.into_iter().map(|item| value(item, depth + 1)).collect::<Result<_>>()?)?
        }
        _ => number(text)?,
    })
}

/// A number gets the type that the same digits have in SQL, so that none of them is lost.
fn number(text: &str) -> Result<ScalarValue> {
    if let Ok(integer) = text.parse::<i64>() {
        return Ok(integer.into());
    }
    let digits = text.bytes().filter(u8::is_ascii_digit).count();
    if digits <= 38 && !text.contains(['e', 'E']) {
        let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len()) as i8;
        let unscaled = parse_decimal::<Decimal128Type>(text, digits as u8, scale)?;
        return Ok(ScalarValue::Decimal128(Some(unscaled), digits as u8, scale));
    }
    match text.parse::<f64>() {
        Ok(float) if float.is_finite() => Ok(float.into()),
        _ => Err(Code::InvalidParameter.error("the number is out of range")),
    }
}

fn list(items: Vec<ScalarValue>) -> Result<ScalarValue> {
    let mut types: Vec<_> = items.iter().map(ScalarValue::data_type).filter(|t| !t.is_null()).collect();
    types.dedup();
    let one_kind = types.iter().all(DataType::is_numeric) || !types.iter().any(DataType::is_numeric);
    let common = if types.is_empty() { Some(DataType::Null) } else { type_union_resolution(&types) };
    let common = common
        .filter(|_| one_kind)
        .ok_or_else(|| Code::InvalidParameter.error("the list mixes values of different types"))?;
    let items = items.iter().map(|item| item.cast_to(&common)).collect::<Result<Vec<_>, _>>()?;
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(&items, &common)))
}
