//! Arrow arrays to values.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use arrow::temporal_conversions::{date32_to_datetime, time64us_to_time, timestamp_us_to_datetime};
use datafusion::common::ScalarValue;
use weir_comprehension::value::{Decimal, Demand, Dict, Names, Set};
use weir_comprehension::{Error, Exception, Result, Type, Value};
use weir_core::{shape, types};

/// The type of a table's column.
pub(crate) fn type_of(data_type: &DataType) -> Type {
    use DataType::*;
    let inner =
        |field: &FieldRef| if shape::is_json(field) { Type::Json } else { type_of(field.data_type()) };
    match types::plain(data_type) {
        Null => Type::None,
        Boolean => Type::Bool,
        UInt64 => Type::Decimal(0),
        integer if integer.is_integer() => Type::Int,
        float if float.is_floating() => Type::Float,
        Decimal128(_, scale) | Decimal256(_, scale) => Type::Decimal(scale.max(0) as u8),
        Utf8 => Type::Str,
        Binary | FixedSizeBinary(_) => Type::Bytes,
        Date32 | Date64 => Type::Date,
        Timestamp(_, zone) => Type::DateTime(zone.is_some()),
        Time32(_) | Time64(_) => Type::Time,
        Duration(_) | Interval(_) => Type::Delta,
        List(item) | FixedSizeList(item, _) => Type::list(inner(&item)),
        Struct(fields) => Type::tuple(fields.iter().map(inner).collect(), Some(row_names(&fields))),
        _ => Type::Any,
    }
}

fn row_names(fields: &Fields) -> Names {
    Names::of_row(fields.iter().map(|field| field.name().as_str().into()).collect())
}

pub(crate) fn decode_scalar(value: &ScalarValue) -> Result<Value> {
    let array = value.to_array().map_err(unreadable)?;
    Ok(decode(&array, &type_of(array.data_type()))?.swap_remove(0))
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    Exception::Value.error(format!("a column can't be read: {cause}"))
}

fn out_of_range() -> Error {
    Exception::Overflow.error("a column's value is out of range")
}

/// Only `known` tells a dict from a tuple, or a packed value from bytes. The rest is in the array's own type.
pub(crate) fn decode(array: &dyn Array, known: &Type) -> Result<Vec<Value>> {
    use DataType::*;
    let cast = |to: &DataType| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).map_err(unreadable)
    };
    let text = |text: &str| {
        if *known == Type::Json { Value::from_json(text, &Demand::All) } else { Ok(text.into()) }
    };
    let part = |index: usize| known.parts().get(index).unwrap_or(&Type::Any);
    match array.data_type() {
        Null => Ok(vec![Value::None; array.len()]),
        Boolean => each(array.as_boolean(), |truth| Ok(truth.into())),
        Int64 => each(array.as_primitive::<Int64Type>(), |number| Ok(number.into())),
        Float64 => each(array.as_primitive::<Float64Type>(), |number| Ok(number.into())),
        Utf8 => each(array.as_string::<i32>(), text),
        LargeUtf8 => each(array.as_string::<i64>(), text),
        Utf8View => each(array.as_string_view(), text),
        LargeBinary if *known != Type::Bytes => each(array.as_binary::<i64>(), |bytes| {
            Value::unpack(bytes).ok_or_else(|| unreadable("it is not a packed value"))
        }),
        Binary => each(array.as_binary::<i32>(), |bytes| Ok(Value::Bytes(bytes.into()))),
        Decimal128(_, scale) => {
            each(array.as_primitive::<Decimal128Type>(), |digits| decimal(digits, *scale))
        }
        Decimal256(_, scale) => each(array.as_primitive::<Decimal256Type>(), |mut digits| {
            // A number without a declared scale has many zeros at its end.
            let (mut scale, ten) = (*scale, i256::from(10));
            while scale > 0 && digits % ten == i256::ZERO {
                (digits, scale) = (digits / ten, scale - 1);
            }
            decimal(digits.to_i128().ok_or_else(out_of_range)?, scale)
        }),
        Date32 => each(array.as_primitive::<Date32Type>(), |days| {
            Ok(Value::Date(date32_to_datetime(days).ok_or_else(out_of_range)?.date()))
        }),
        Timestamp(TimeUnit::Microsecond, zone) => {
            each(array.as_primitive::<TimestampMicrosecondType>(), |micros| {
                Ok(Value::DateTime(
                    timestamp_us_to_datetime(micros).ok_or_else(out_of_range)?,
                    zone.is_some(),
                ))
            })
        }
        Time64(TimeUnit::Microsecond) => each(array.as_primitive::<Time64MicrosecondType>(), |micros| {
            time64us_to_time(micros).map(Value::Time).ok_or_else(out_of_range)
        }),
        Duration(TimeUnit::Microsecond) => {
            each(array.as_primitive::<DurationMicrosecondType>(), |micros| Ok(Value::Delta(micros)))
        }
        // As Python's drivers do, this takes a month as 30 days.
        Interval(IntervalUnit::MonthDayNano) => {
            each(array.as_primitive::<IntervalMonthDayNanoType>(), |length| {
                let days = i64::from(length.months) * 30 + i64::from(length.days);
                let micros = days
                    .checked_mul(86_400_000_000)
                    .and_then(|micros| micros.checked_add(length.nanoseconds / 1000));
                micros.map(Value::Delta).ok_or_else(out_of_range)
            })
        }
        List(_) => {
            let list = array.as_list::<i32>();
            let mut items = within(list.values(), list.value_offsets(), part(0))?;
            Ok(runs(array, list.value_offsets(), |length| {
                let items = items.by_ref().take(length);
                if let Type::Set(_) = known { Set::from_iter(items).into() } else { items.collect() }
            }))
        }
        Map(..) => {
            let (map, offsets) = (array.as_map(), array.as_map().value_offsets());
            let untyped = |array: &ArrayRef| within(array, offsets, &type_of(array.data_type()));
            let mut entries = untyped(map.keys())?.zip(untyped(map.values())?);
            Ok(runs(array, offsets, |length| Dict::from_iter(entries.by_ref().take(length)).into()))
        }
        Struct(fields) => {
            let columns = array.as_struct().columns().iter().enumerate();
            let mut columns = columns
                .map(|(index, column)| decode(column, part(index)).map(Vec::into_iter))
                .collect::<Result<Vec<_>>>()?;
            let names =
                if let Type::Tuple(_, names) = known { names.clone() } else { Some(row_names(fields)) };
            let row = |row| {
                let values: Vec<_> = columns.iter_mut().filter_map(Iterator::next).collect();
                match known {
                    _ if array.is_null(row) => Value::None,
                    Type::Dict(_, keys) => {
                        keys.iter().cloned().map(Value::Str).zip(values).collect::<Dict>().into()
                    }
                    _ => Value::tuple(values, names.clone()),
                }
            };
            Ok((0..array.len()).map(row).collect())
        }
        other => {
            let simpler = match other {
                UInt64 => Decimal128(20, 0),
                _ if other.is_integer() => Int64,
                _ if other.is_floating() => Float64,
                Date64 => Date32,
                Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.clone()),
                Time32(_) | Time64(_) => types::TIME,
                Duration(_) => Duration(TimeUnit::Microsecond),
                Interval(_) => Interval(IntervalUnit::MonthDayNano),
                FixedSizeBinary(_) => Binary,
                FixedSizeList(item, _) => List(item.clone()),
                _ => types::plain(other),
            };
            if simpler == *other {
                Err(unreadable(format!("it is a {}", types::sql_name(other))))
            } else {
                decode(&cast(&simpler)?, known)
            }
        }
    }
}

fn decimal(digits: i128, scale: i8) -> Result<Value> {
    Decimal::new(digits, scale.into()).map(Value::from)
}

fn each<T>(
    items: impl IntoIterator<Item = Option<T>>,
    convert: impl Fn(T) -> Result<Value>,
) -> Result<Vec<Value>> {
    let items = items.into_iter();
    let mut values = Vec::with_capacity(items.size_hint().0);
    for item in items {
        values.push(item.map_or(Ok(Value::None), &convert)?);
    }
    Ok(values)
}

/// The part of a child array that `offsets` cover.
fn within(values: &ArrayRef, offsets: &[i32], known: &Type) -> Result<std::vec::IntoIter<Value>> {
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    decode(&values.slice(first, last - first), known).map(Vec::into_iter)
}

fn runs(array: &dyn Array, offsets: &[i32], mut take: impl FnMut(usize) -> Value) -> Vec<Value> {
    let run = |(row, ends): (usize, &[i32])| {
        Some(take((ends[1] - ends[0]) as usize)).filter(|_| array.is_valid(row)).into()
    };
    offsets.windows(2).enumerate().map(run).collect()
}
