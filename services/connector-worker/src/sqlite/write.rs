//! Writes rows by one prepared INSERT, in one transaction.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type};
use futures::TryStreamExt;
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, TransactionBehavior, params_from_iter};
use weir_core::{Code, Result, Rows};
use weir_engine::cast_losslessly;

use super::failure;
use crate::output::{Plan, repeated_key};

/// Blocks. `wanted` turns false when the caller has left, and then nothing is committed.
pub(super) fn write(
    mut connection: Connection,
    plan: Plan,
    mut rows: Rows,
    wanted: impl Fn() -> bool,
) -> Result<u64> {
    // Otherwise, a view of the old table would stop the new one from taking its name.
    connection.execute_batch("PRAGMA legacy_alter_table = ON").map_err(failure)?;
    let transaction =
        connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failure)?;
    transaction.execute_batch(&plan.before.join(";")).map_err(failure)?;
    let slots = vec!["?"; rows.schema.fields().len()].join(",");
    let mut insert = transaction
        .prepare(&format!("INSERT INTO {} ({}) VALUES ({slots})", plan.loaded, plan.columns))
        .map_err(failure)?;
    let mut count = 0;
    while let Some(batch) =
        tokio::runtime::Handle::current().block_on(rows.batches.try_next())?.filter(|_| wanted())
    {
        let columns = batch
            .columns()
            .iter()
            .zip(rows.schema.fields())
            .map(|(values, field)| storable(values, field, count));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            insert
                .execute(params_from_iter(
                    columns.iter().map(|column| ToSqlOutput::Borrowed(value(column, row))),
                ))
                .map_err(failure)?;
        }
        count += batch.num_rows();
    }
    drop(insert);
    if let Some(repeats) = &plan.repeats
        && transaction.prepare(repeats).and_then(|mut repeats| repeats.exists([])).map_err(failure)?
    {
        return Err(repeated_key());
    }
    transaction.execute_batch(&plan.after(|_| String::new()).join(";")).map_err(failure)?;
    if !wanted() {
        return Err(Code::Cancelled.error("the write was cancelled"));
    }
    transaction.commit().map_err(failure).map(|()| count as u64)
}

/// In one of SQLite's four types.
fn storable(values: &ArrayRef, field: &Field, rows_before: usize) -> Result<ArrayRef> {
    let as_type = |data_type| cast_losslessly(values, &field.clone().with_data_type(data_type), rows_before);
    match values.data_type() {
        DataType::Float64 if values.as_primitive::<Float64Type>().iter().flatten().any(f64::is_nan) => {
            Err(Code::InvalidValue.error(format!("column {}: sqlite would store NaN as NULL", field.name())))
        }
        DataType::Boolean | DataType::Decimal128(_, 0) => as_type(DataType::Int64),
        DataType::Decimal128(..) | DataType::Decimal256(..) => as_type(DataType::Float64),
        DataType::Date32 => as_type(DataType::Utf8),
        // With a space and no zone, as SQLite's own functions write it, so that the two compare.
        DataType::Timestamp(..) => {
            let texts = cast(
                &cast(&cast(values, &DataType::Int64)?, &weir_core::types::TIMESTAMP)?,
                &DataType::Utf8,
            )?;
            let spaced: arrow::array::StringArray =
                texts.as_string::<i32>().iter().map(|text| text.map(|text| text.replace('T', " "))).collect();
            Ok(std::sync::Arc::new(spaced))
        }
        _ => Ok(values.clone()),
    }
}

fn value(column: &ArrayRef, row: usize) -> ValueRef<'_> {
    match column.data_type() {
        _ if column.is_null(row) => ValueRef::Null,
        DataType::Int64 => ValueRef::Integer(column.as_primitive::<Int64Type>().value(row)),
        DataType::Float64 => ValueRef::Real(column.as_primitive::<Float64Type>().value(row)),
        DataType::Binary => ValueRef::Blob(column.as_binary::<i32>().value(row)),
        _ => ValueRef::Text(column.as_string::<i32>().value(row).as_bytes()),
    }
}
