//! Writes rows by binary COPY, in one transaction.

use std::collections::HashMap;

use arrow::array::{Array, ArrowNativeTypeOp, AsArray, RecordBatch};
use arrow::datatypes::*;
use futures::TryStreamExt;
use sqlx::AssertSqlSafe;
use sqlx::postgres::PgConnection;
use weir_core::connectors::Dialect;
use weir_core::{Code, Result, Rows, runtime};

use super::decode::{DAY_MICROS, EPOCH_DAYS};
use crate::output::{Plan, repeated_key};
use crate::sqlx_errors::failure;

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const TRAILER: &[u8] = b"\xff\xff";

pub(super) async fn write(connection: &mut PgConnection, plan: Plan, rows: Rows) -> Result<u64> {
    let run = async |connection: &mut PgConnection, sql: String| {
        sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(connection).await.map_err(failure)
    };
    run(connection, format!("BEGIN READ WRITE; {}", plan.before.join("; "))).await?;
    let mut encoded =
        runtime::offload(rows.batches.and_then(async |batch| Ok((batch.num_rows() as u64, encode(&batch)?))));
    let mut copy = connection
        .copy_in_raw(&format!("COPY {} ({}) FROM STDIN (FORMAT binary)", plan.loaded, plan.columns))
        .await
        .map_err(failure)?;
    copy.send(HEADER).await.map_err(failure)?;
    let mut count = 0;
    while let Some((rows, bytes)) = encoded.try_next().await? {
        count += rows;
        copy.send(bytes).await.map_err(failure)?;
    }
    copy.send(TRAILER).await.map_err(failure)?;
    copy.finish().await.map_err(failure)?;

    if let Some(repeats) = &plan.repeats {
        // Without the lock, two writers could both add a key that neither sees.
        let check =
            format!("LOCK {} IN SHARE ROW EXCLUSIVE MODE; ANALYZE {}; {repeats}", plan.table, plan.loaded);
        if !run(connection, check).await?.is_empty() {
            return Err(repeated_key());
        }
    }
    let types = sqlx::query_as(
        "SELECT attname::text, format_type(atttypid, -1) FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0",
    );
    let types: Vec<(String, String)> =
        types.bind(&plan.table).fetch_all(&mut *connection).await.map_err(failure)?;
    let casts: HashMap<_, _> = types
        .into_iter()
        .map(|(name, sql)| (Dialect::Postgres.quote_name(&name), format!("::{sql}")))
        .collect();
    let after = plan.after(|name| casts.get(name).cloned().unwrap_or_default());
    run(connection, format!("{}; DISCARD TEMP; COMMIT", after.join("; "))).await.map(|_| count)
}

/// Appends one value, which is not NULL, without its length.
type Append<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let columns = batch
        .columns()
        .iter()
        .map(|array| Ok((array.as_ref(), appender(array)?.1)))
        .collect::<Result<Vec<_>>>()?;
    let mut out = Vec::with_capacity(weir_core::size_of(batch) * 3 / 2);
    for row in 0..batch.num_rows() {
        out.extend((columns.len() as i16).to_be_bytes());
        columns.iter().for_each(|(array, append)| value(*array, append, row, &mut out));
    }
    Ok(out)
}

fn value(array: &dyn Array, append: &Append, row: usize, out: &mut Vec<u8>) {
    out.extend((-1i32).to_be_bytes());
    if array.is_valid(row) {
        let start = out.len();
        append(row, out);
        let length = (out.len() - start) as i32;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }
}

/// Also returns the type's OID, which an array names its items by.
fn appender(array: &dyn Array) -> Result<(u32, Append<'_>)> {
    fn each<'a, T: ArrowPrimitiveType, const N: usize>(
        array: &'a dyn Array,
        bytes: impl Fn(T::Native) -> [u8; N] + 'a,
    ) -> Append<'a> {
        let values = array.as_primitive::<T>().values();
        Box::new(move |row, out| out.extend(bytes(values[row])))
    }
    let epoch_micros = i64::from(EPOCH_DAYS) * DAY_MICROS;
    Ok(match array.data_type() {
        DataType::Boolean => (16, Box::new(|row, out| out.push(array.as_boolean().value(row).into()))),
        DataType::Binary => (17, Box::new(|row, out| out.extend(array.as_binary::<i32>().value(row)))),
        DataType::Utf8 => {
            let texts = array.as_string::<i32>();
            (25, Box::new(|row, out| out.extend(texts.value(row).as_bytes())))
        }
        DataType::Int16 => (21, each::<Int16Type, _>(array, i16::to_be_bytes)),
        DataType::Int32 => (23, each::<Int32Type, _>(array, i32::to_be_bytes)),
        DataType::Int64 => (20, each::<Int64Type, _>(array, i64::to_be_bytes)),
        DataType::Float32 => (700, each::<Float32Type, _>(array, f32::to_be_bytes)),
        DataType::Float64 => (701, each::<Float64Type, _>(array, f64::to_be_bytes)),
        DataType::Date32 => {
            (1082, each::<Date32Type, _>(array, |days| days.wrapping_sub(EPOCH_DAYS).to_be_bytes()))
        }
        DataType::Time64(_) => (1083, each::<Time64MicrosecondType, _>(array, i64::to_be_bytes)),
        DataType::Timestamp(_, zone) => (
            if zone.is_some() { 1184 } else { 1114 },
            each::<TimestampMicrosecondType, _>(array, move |micros| {
                micros.wrapping_sub(epoch_micros).to_be_bytes()
            }),
        ),
        DataType::Interval(_) => {
            let spans = array.as_primitive::<IntervalMonthDayNanoType>();
            if spans.iter().flatten().any(|span| span.nanoseconds % 1000 != 0) {
                return Err(Code::InvalidValue
                    .error("an interval is finer than the microseconds that postgres holds"));
            }
            let parts = |span: IntervalMonthDayNano| {
                [
                    &(span.nanoseconds / 1000).to_be_bytes()[..],
                    &span.days.to_be_bytes(),
                    &span.months.to_be_bytes(),
                ]
                .concat()
            };
            (1186, Box::new(move |row, out| out.extend(parts(spans.value(row)))))
        }
        &DataType::Decimal128(_, scale) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            (
                1700,
                Box::new(move |row, out| match i64::try_from(values[row]) {
                    Ok(small) if small != i64::MIN => numeric(small, scale, false, out),
                    _ => numeric(values[row], scale, false, out),
                }),
            )
        }
        &DataType::Decimal256(precision, scale) => (
            1700,
            Box::new(move |row, out| {
                numeric(array.as_primitive::<Decimal256Type>().value(row), scale, precision == 76, out)
            }),
        ),
        DataType::List(_) => {
            let (lists, items) = (array.as_list::<i32>(), array.as_list::<i32>().values().as_ref());
            let (item_type, append) = appender(items)?;
            (
                0,
                Box::new(move |row, out| {
                    let range = lists.value_offsets()[row] as usize..lists.value_offsets()[row + 1] as usize;
                    // One dimension that may hold NULLs, the items' type, the length, and the first index.
                    [1, 1, item_type, range.len() as u32, 1]
                        .iter()
                        .for_each(|word| out.extend(word.to_be_bytes()));
                    range.for_each(|index| value(items, &append, index, out));
                }),
            )
        }
        other => return Err(Code::Internal.error(format!("no encoder takes {other}"))),
    })
}

/// Digits in base 10,000. With `trim`, the number has no declared scale, and shows no trailing zeros.
fn numeric<N: ArrowNativeTypeOp>(unscaled: N, mut scale: i8, trim: bool, out: &mut Vec<u8>) {
    let (negative, ten) = (unscaled.is_lt(N::ZERO), N::usize_as(10));
    let mut rest = if negative { unscaled.neg_wrapping() } else { unscaled };
    while trim && scale > 0 && rest.mod_wrapping(ten).is_zero() {
        (rest, scale) = (rest.div_wrapping(ten), scale - 1);
    }
    let places = scale.max(0) as u32;
    let (mut digits, mut count) = ([0u16; 21], 0);
    // The last digit is padded to four places.
    let mut width = 10usize.pow((places + 3) % 4 + 1);
    while !rest.is_zero() {
        digits[count] = (rest.mod_wrapping(N::usize_as(width)).as_usize() * (10_000 / width)) as u16;
        (rest, count, width) = (rest.div_wrapping(N::usize_as(width)), count + 1, 10_000);
    }
    let weight = count as i16 - 1 - places.div_ceil(4) as i16;
    let header = [count as u16, weight as u16, if negative { 0x4000 } else { 0 }, places as u16];
    header.iter().chain(digits[..count].iter().rev()).for_each(|word| out.extend(word.to_be_bytes()));
}
