//! Values to Arrow arrays.

use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Date32Type, Field, Fields, TimeUnit, i256};
use chrono::NaiveTime;
use weir_comprehension::{Error, Exception, Result, Type, Value};
use weir_core::shape::{self, Row};
use weir_core::types;

/// The most items in the lists of one batch.
const MAX_ITEMS: usize = 40_000_000;
/// From this scale on, a decimal has room for 76 digits.
const WIDE_SCALE: u8 = 20;

/// How dynamic values are held.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Layout {
    /// Packed, so that the evaluator gets them back as they were.
    Plan,
    /// As JSON text, for the caller.
    Result,
    /// As bytes that are equal if the values are.
    Key,
    /// The same, for values that must also have an order.
    SortKey,
}

/// A tuple's fields have their positions as names.
pub(crate) fn field_names(record: &Type) -> Vec<String> {
    let name =
        |index: usize| record.names().map_or_else(|| index.to_string(), |names| names[index].to_string());
    (0..record.parts().len()).map(name).collect()
}

pub(crate) fn field_of(name: &str, known: &Type, layout: Layout) -> Field {
    let field = |data_type| Field::new(name, data_type, true);
    field(match known {
        _ if matches!(layout, Layout::Key | Layout::SortKey) => DataType::LargeBinary,
        Type::Any | Type::Json if layout == Layout::Result => {
            return field(DataType::Utf8).with_metadata([shape::json_entry(), Row::Value.entry()].into());
        }
        Type::Any | Type::Json => DataType::LargeBinary,
        Type::None => DataType::Null,
        Type::Bool => DataType::Boolean,
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal(scale) => types::decimal(if *scale < WIDE_SCALE { 38 } else { 76 }, *scale as i8),
        Type::Str => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::DateTime(true) => types::instant(),
        Type::DateTime(false) => types::TIMESTAMP,
        Type::Time => types::TIME,
        Type::Delta => DataType::Duration(TimeUnit::Microsecond),
        Type::List(item) | Type::Set(item) => DataType::List(field_of("item", item, layout).into()),
        Type::Tuple(parts, _) | Type::Dict(parts, _) => {
            let fields: Fields = field_names(known)
                .iter()
                .zip(parts)
                .map(|(name, part)| field_of(name, part, layout))
                .collect();
            let is_array = known.names().is_none() && layout == Layout::Result;
            return field(DataType::Struct(fields))
                .with_metadata(is_array.then(|| Row::Array.entry()).into_iter().collect());
        }
    })
}

fn too_large() -> Error {
    Exception::TooLarge
        .error("the values of one batch of rows are too large")
        .with_hint("aggregate the lists, or go through them with for")
}

fn misfit(value: &Value) -> Error {
    Exception::Overflow.error(format!("{} does not fit the type of its column", value.described()))
}

fn each<A: FromIterator<Option<T>>, T>(values: &[Value], convert: impl Fn(&Value) -> Option<T>) -> Result<A> {
    let mut failed = None;
    let array = values
        .iter()
        .map(|value| convert(value).or_else(|| (!value.is_none()).then(|| failed = Some(value)).and(None)))
        .collect();
    failed.map_or(Ok(array), |value| Err(misfit(value)))
}

fn nulls(values: &[Value]) -> Option<NullBuffer> {
    values.iter().any(Value::is_none).then(|| values.iter().map(|value| !value.is_none()).collect())
}

fn written(
    values: &[Value],
    write: impl Fn(&Value, &mut Vec<u8>) -> Result<()>,
    nulls: Option<NullBuffer>,
) -> Result<LargeBinaryArray> {
    let (mut bytes, mut ends) = (Vec::new(), vec![0]);
    for (row, value) in values.iter().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(value, &mut bytes)?;
        }
        ends.push(bytes.len() as i64);
    }
    Ok(LargeBinaryArray::new(OffsetBuffer::new(ends.into()), bytes.into(), nulls))
}

/// `items` are those of all the lists, end to end.
pub(super) fn encode_lists(
    items: &[Value],
    lengths: impl IntoIterator<Item = usize>,
    nulls: Option<NullBuffer>,
    known: &Type,
    layout: Layout,
) -> Result<ArrayRef> {
    if items.len() > MAX_ITEMS {
        return Err(too_large());
    }
    Ok(Arc::new(ListArray::new(
        field_of("item", known, layout).into(),
        OffsetBuffer::from_lengths(lengths),
        encode(items, known, layout)?,
        nulls,
    )))
}

pub(crate) fn encode(values: &[Value], known: &Type, layout: Layout) -> Result<ArrayRef> {
    let field = field_of("", known, layout);
    let micros = |value: &Value| value.as_moment().map(|moment| moment.and_utc().timestamp_micros());
    let digits = |value: &Value, scale: i8| {
        let exact = value.as_decimal()?;
        let unit =
            i256::from(10).checked_pow(u32::try_from(i16::from(scale) - i16::from(exact.scale())).ok()?)?;
        i256::from_i128(exact.unscaled()).checked_mul(unit)
    };
    let key = |value: &Value, out: &mut Vec<u8>| {
        value.write_key(out);
        Ok(())
    };
    Ok(match field.data_type() {
        DataType::LargeBinary if layout == Layout::Plan => {
            Arc::new(written(values, Value::pack, nulls(values))?)
        }
        DataType::LargeBinary => Arc::new(written(values, key, None)?),
        DataType::Utf8 if known.is_dynamic() => {
            arrow::compute::cast(&written(values, Value::write_json, nulls(values))?, &DataType::Utf8)
                .map_err(|_| too_large())?
        }
        DataType::Utf8 => {
            let mut texts = StringBuilder::with_capacity(values.len(), 0);
            for value in values {
                match value {
                    Value::Str(text) if texts.values_slice().len() + text.len() > i32::MAX as usize => {
                        return Err(too_large());
                    }
                    Value::Str(text) => texts.append_value(text),
                    Value::None => texts.append_null(),
                    other => return Err(misfit(other)),
                }
            }
            Arc::new(texts.finish())
        }
        DataType::Boolean => {
            Arc::new(each::<BooleanArray, _>(values, |value| value.as_int().map(|bit| bit != 0))?)
        }
        DataType::Int64 => Arc::new(each::<Int64Array, _>(values, Value::as_int)?),
        DataType::Float64 => Arc::new(each::<Float64Array, _>(values, Value::as_float)?),
        own @ DataType::Decimal128(_, scale) => {
            let exact = |value: &Value| {
                value.as_decimal().filter(|exact| exact.scale() == *scale as u8).map(|exact| exact.unscaled())
            };
            let array: Decimal128Array =
                each(values, |value| exact(value).or_else(|| digits(value, *scale)?.to_i128()))?;
            Arc::new(array.with_data_type(own.clone()))
        }
        own @ DataType::Decimal256(_, scale) => Arc::new(
            each::<Decimal256Array, _>(values, |value| digits(value, *scale))?.with_data_type(own.clone()),
        ),
        DataType::Binary => Arc::new(each::<BinaryArray, _>(values, |value| {
            if let Value::Bytes(bytes) = value { Some(bytes.clone()) } else { None }
        })?),
        DataType::Date32 => Arc::new(each::<Date32Array, _>(values, |value| {
            Some(Date32Type::from_naive_date(value.as_moment()?.date()))
        })?),
        own @ DataType::Timestamp(..) => {
            Arc::new(each::<TimestampMicrosecondArray, _>(values, micros)?.with_data_type(own.clone()))
        }
        DataType::Time64(_) => Arc::new(each::<Time64MicrosecondArray, _>(values, |value| {
            if let Value::Time(time) = value { (*time - NaiveTime::MIN).num_microseconds() } else { None }
        })?),
        DataType::Duration(_) => Arc::new(each::<DurationMicrosecondArray, _>(values, |value| {
            if let Value::Delta(length) = value { Some(*length) } else { None }
        })?),
        DataType::List(_) => {
            let lengths = values.iter().map(|value| value.length().unwrap_or(0));
            let total = lengths.clone().fold(0, usize::saturating_add);
            if total > MAX_ITEMS {
                return Err(too_large());
            }
            let mut items = Vec::with_capacity(total);
            for value in values.iter().filter(|value| !value.is_none()) {
                items.extend(value.items()?);
            }
            encode_lists(&items, lengths, nulls(values), &known.item(), layout)?
        }
        DataType::Struct(fields) => {
            let column = |(index, part)| {
                let field = |value: &Value| match value {
                    Value::Tuple(items, _) => items.get(index).cloned(),
                    Value::Dict(entries) => entries.get_index(index).map(|(_, value)| value.clone()),
                    _ => None,
                };
                encode(&values.iter().map(|value| field(value).into()).collect::<Vec<_>>(), part, layout)
            };
            let columns = known.parts().iter().enumerate().map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::new(fields.clone(), columns, nulls(values)))
        }
        _ => Arc::new(NullArray::new(values.len())),
    })
}
