//! Casts that change no value, for what is written to a table.

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef, TimeUnit};
use arrow::util::display::array_value_to_string;
use futures::StreamExt;
use weir_core::types::sql_name;
use weir_core::{Code, Result, Rows};

/// Gives the rows the columns of `schema`, each from its source or else NULL.
pub fn conform(rows: Rows, schema: SchemaRef, sources: Vec<Option<usize>>) -> Rows {
    let (target, mut rows_before) = (schema.clone(), 0);
    let fit = move |batch: Result<RecordBatch>| {
        let batch = batch?;
        let column = |(field, source): (&FieldRef, &Option<usize>)| match source {
            Some(source) => cast_losslessly(batch.column(*source), field, rows_before),
            None => Ok(new_null_array(field.data_type(), batch.num_rows())),
        };
        let columns = target.fields().iter().zip(&sources).map(column).collect::<Result<_>>()?;
        rows_before += batch.num_rows();
        Ok(RecordBatch::try_new(target.clone(), columns)?)
    };
    Rows::new(schema, rows.batches.map(fit))
}

/// Casts to the column's type. `rows_before` is for the error, which names the row.
pub fn cast_losslessly(values: &ArrayRef, column: &Field, rows_before: usize) -> Result<ArrayRef> {
    let to = column.data_type();
    if values.data_type() == to {
        return Ok(values.clone());
    }
    if let Some(converted) = convert(values, to) {
        return Ok(converted);
    }
    // Halving finds the first value that fails.
    let (mut start, mut length) = (0, values.len());
    while length > 1 {
        let half = length / 2;
        (start, length) = if convert(&values.slice(start, half), to).is_none() {
            (start, half)
        } else {
            (start + half, length - half)
        };
    }
    let value =
        if values.is_empty() { sql_name(values.data_type()) } else { array_value_to_string(values, start)? };
    let (row, name, to) = (rows_before + start + 1, column.name(), sql_name(to));
    Err(Code::InvalidValue
        .error(format!("row {row}, column {name}: {value:.100} can't be stored as {to} without loss")))
}

fn convert(values: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    use DataType::*;
    let from = values.data_type();
    // Arrow's cast gives NULL for what it can't convert.
    let whole = |values: &ArrayRef, to: &DataType| {
        cast(values, to).ok().filter(|new| new.logical_null_count() == values.logical_null_count())
    };
    match (from, to) {
        _ if from == to => Some(values.clone()),
        _ if values.logical_null_count() == values.len() => Some(new_null_array(to, values.len())),
        (Dictionary(_, inner), _) => convert(&whole(values, inner)?, to),
        // Text is read at its full precision, which must then fit.
        (_, Decimal128(..)) if from.is_string() => convert(&whole(values, &Decimal256(76, 38))?, to),
        (_, Date32) if from.is_string() => {
            convert(&whole(values, &Timestamp(TimeUnit::Microsecond, None))?, to)
        }
        (_, Timestamp(unit, zone)) if from.is_string() && *unit != TimeUnit::Nanosecond => {
            let finest = [TimeUnit::Nanosecond, TimeUnit::Microsecond]
                .into_iter()
                .find_map(|unit| whole(values, &Timestamp(unit, zone.clone())));
            convert(&finest?, to)
        }
        _ if from.is_string() => {
            whole(values, to).filter(|new| !to.is_floating() || no_new_infinity(values, new))
        }
        _ if to.is_string() => whole(values, to).filter(|_| !from.is_nested()),
        // A float stands for its shortest digits: the double 0.1 is the decimal 0.1.
        _ if from.is_floating() && (to.is_floating() || to.is_decimal())
            || from.is_decimal() && to.is_floating() =>
        {
            let through_text = |values: &ArrayRef, to| whole(&whole(values, &Utf8)?, to);
            through_text(values, to).filter(|new| through_text(new, from).is_some_and(|back| &back == values))
        }
        _ if from.is_numeric() && to.is_temporal() || from.is_temporal() && to.is_numeric() => None,
        _ => whole(values, to).filter(|new| whole(new, from).is_some_and(|back| &back == values)),
    }
}

fn no_new_infinity(texts: &ArrayRef, floats: &ArrayRef) -> bool {
    let is_infinity = |values: &ArrayRef, row| {
        array_value_to_string(values, row).is_ok_and(|text| text.to_lowercase().contains("inf"))
    };
    let Ok(doubles) = cast(floats, &DataType::Float64) else { return false };
    let doubles = arrow::array::AsArray::as_primitive::<arrow::datatypes::Float64Type>(&doubles);
    doubles
        .iter()
        .enumerate()
        .all(|(row, value)| !value.is_some_and(f64::is_infinite) || is_infinity(texts, row))
}
