//! What a SQLite value means in a column of each type. The same rules decode results and, as SQL functions,
//! let SQLite filter and aggregate by them.

use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::*;
use chrono::{DateTime, NaiveTime, Utc};
use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::{ToSql, Value, ValueRef};
use weir_core::{Result, types};

use crate::decode::{
    self, Boxed, Misfit, OUT_OF_RANGE, Wire, decimal_from_text, misfit, primitive, unsupported,
};

pub(super) struct Dynamic;

impl Wire for Dynamic {
    type Value<'a> = ValueRef<'a>;
}

const OTHER_TYPE: Misfit = &"the column holds a value of another type";
const EXACT_IN_A_DOUBLE: f64 = (1u64 << 53) as f64;

pub(super) fn decoder(data_type: &DataType) -> Result<Boxed<Dynamic>> {
    Ok(match data_type {
        DataType::Boolean => decode::boolean::<Dynamic>(boolean),
        DataType::Int32 => primitive::<Dynamic, Int32Type>(data_type, |value| {
            integer(value)?.try_into().map(Some).map_err(|_| OUT_OF_RANGE)
        }),
        DataType::Int64 => primitive::<Dynamic, Int64Type>(data_type, |value| integer(value).map(Some)),
        DataType::Float64 => primitive::<Dynamic, Float64Type>(data_type, |value| double(value).map(Some)),
        &DataType::Decimal128(precision, scale) => {
            primitive::<Dynamic, Decimal128Type>(data_type, move |value| {
                let unscaled = decimal(value, scale)?;
                Decimal128Type::is_valid_decimal_precision(unscaled, precision)
                    .then_some(Some(unscaled))
                    .ok_or(OUT_OF_RANGE)
            })
        }
        DataType::Date32 => primitive::<Dynamic, Date32Type>(data_type, |value| {
            Ok(Some(Date32Type::from_naive_date(date(value)?.date_naive())))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            primitive::<Dynamic, TimestampMicrosecondType>(data_type, |value| {
                Ok(Some(moment(value)?.timestamp_micros()))
            })
        }
        DataType::Utf8 | DataType::Binary => decode::bytes::<Dynamic>(data_type, |value, out| {
            match value {
                ValueRef::Integer(integer) => out.extend(integer.to_string().bytes()),
                ValueRef::Real(real) => out.extend(format!("{real:?}").bytes()),
                _ => out.extend_from_slice(value.as_bytes().map_err(|_| OTHER_TYPE)?),
            }
            Ok(())
        }),
        other => return Err(unsupported(other)),
    })
}

fn text(value: ValueRef<'_>) -> Result<&str, Misfit> {
    value.as_str().map(str::trim).map_err(|_| OTHER_TYPE)
}

fn integer(value: ValueRef) -> Result<i64, Misfit> {
    match value {
        ValueRef::Integer(integer) => Ok(integer),
        ValueRef::Real(real) if real.abs() >= EXACT_IN_A_DOUBLE => Err(OUT_OF_RANGE),
        ValueRef::Text(digits) if digits.len() > 18 && decimal_from_text::<i128>(digits, 0).is_ok() => {
            Err(OUT_OF_RANGE)
        }
        ValueRef::Real(real) if real.fract() == 0.0 => Ok(real as i64),
        _ => Err(OTHER_TYPE),
    }
}

fn double(value: ValueRef) -> Result<f64, Misfit> {
    match value {
        ValueRef::Real(real) => Ok(real),
        ValueRef::Integer(integer) if integer as f64 as i128 == i128::from(integer) => Ok(integer as f64),
        ValueRef::Integer(_) => Err(&"an integer has more digits than a double"),
        _ => Err(OTHER_TYPE),
    }
}

fn boolean(value: ValueRef) -> Result<bool, Misfit> {
    match value {
        ValueRef::Integer(bit @ (0 | 1)) => Ok(bit == 1),
        _ => match text(value)?.to_lowercase().as_str() {
            "true" | "t" => Ok(true),
            "false" | "f" => Ok(false),
            _ => Err(OTHER_TYPE),
        },
    }
}

/// SQLite keeps a decimal as a double, of which 15 digits are the number and the rest is noise.
fn decimal(value: ValueRef, scale: i8) -> Result<i128, Misfit> {
    let digits = match value {
        ValueRef::Integer(integer) => integer.to_string(),
        ValueRef::Real(real) => format!("{real:.14e}").parse().unwrap_or(real).to_string(),
        _ => text(value)?.into(),
    };
    decimal_from_text(digits.as_bytes(), scale)
}

/// SQLite's three forms: ISO 8601 text, seconds since 1970, and a Julian day.
fn moment(value: ValueRef) -> Result<DateTime<Utc>, Misfit> {
    const JULIAN_1970: f64 = 2_440_587.5;
    const JULIAN_10000: f64 = 5_373_484.5;
    let moment = match value {
        ValueRef::Integer(seconds) => DateTime::from_timestamp(seconds, 0),
        ValueRef::Real(day) if day < JULIAN_10000 => {
            DateTime::from_timestamp_millis(((day - JULIAN_1970) * 864e5).round() as i64)
        }
        ValueRef::Real(seconds) => DateTime::from_timestamp_micros((seconds * 1e6).round() as i64),
        _ => {
            let text = text(value)?;
            let parsed =
                string_to_datetime(&Utc, text).or_else(|_| string_to_datetime(&Utc, &format!("{text}:00")));
            Some(parsed.map_err(|_| OTHER_TYPE)?)
        }
    };
    moment.filter(|moment| (0..=9999).contains(&chrono::Datelike::year(moment))).ok_or(OUT_OF_RANGE)
}

fn date(value: ValueRef) -> Result<DateTime<Utc>, Misfit> {
    Some(moment(value)?).filter(|moment| moment.time() == NaiveTime::MIN).ok_or(&"a value has a time of day")
}

/// The function that takes a value and the name of its column, and returns the value in a form that compares rightly.
pub(super) fn function(data_type: &DataType) -> Option<&'static str> {
    match data_type {
        DataType::Boolean => Some("weir_boolean"),
        DataType::Int64 => Some("weir_integer"),
        DataType::Float64 => Some("weir_double"),
        DataType::Date32 => Some("weir_date"),
        DataType::Timestamp(..) => Some("weir_timestamp"),
        _ => None,
    }
}

const PURE: FunctionFlags = FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC);

pub(super) fn add_functions(connection: &mut Connection) -> rusqlite::Result<()> {
    add(connection, DataType::Boolean, boolean)?;
    add(connection, DataType::Int64, integer)?;
    add(connection, DataType::Float64, double)?;
    add(connection, DataType::Date32, |value| Ok(date(value)?.date_naive().to_string()))?;
    add(connection, types::TIMESTAMP, |value| Ok(moment(value)?.naive_utc().to_string()))?;
    connection.create_aggregate_function("weir_sum", 1, PURE, WideSum)
}

fn add<T: ToSql + 'static>(
    connection: &mut Connection,
    data_type: DataType,
    decode: fn(ValueRef) -> Result<T, Misfit>,
) -> rusqlite::Result<()> {
    connection.create_scalar_function(function(&data_type).unwrap_or_default(), 2, PURE, move |call| {
        let value = Some(call.get_raw(0)).filter(|value| !matches!(value, ValueRef::Null));
        value.map(decode).transpose().map_err(|why| {
            let error = misfit(call.get_raw(1).as_str().unwrap_or_default(), &data_type, why);
            rusqlite::Error::UserFunctionError(error.into())
        })
    })
}

/// Adds integers in 128 bits, and returns the digits of a sum that needs more than 64.
struct WideSum;

impl Aggregate<Option<i128>, Value> for WideSum {
    fn init(&self, _: &mut Context) -> rusqlite::Result<Option<i128>> {
        Ok(None)
    }

    fn step(&self, call: &mut Context, sum: &mut Option<i128>) -> rusqlite::Result<()> {
        if let Some(value) = call.get::<Option<i64>>(0)? {
            *sum.get_or_insert(0) += i128::from(value);
        }
        Ok(())
    }

    fn finalize(&self, _: &mut Context, sum: Option<Option<i128>>) -> rusqlite::Result<Value> {
        Ok(sum.flatten().map_or(Value::Null, |sum| {
            i64::try_from(sum).map_or_else(|_| sum.to_string().into(), Value::from)
        }))
    }
}
