//! MySQL's binary format to Arrow.

use arrow::array::ArrowNativeTypeOp;
use arrow::datatypes::*;
use chrono::NaiveDate;
use weir_core::Result;

use crate::decode::{
    Boxed, Misfit, OUT_OF_RANGE, Raw, WRONG_WIDTH, boolean, decimal_from_text, fixed, primitive, raw_bytes,
    unsupported,
};

const DAY_MICROS: i64 = 86_400_000_000;

/// `wire` is the type that the server chose for the result, which for an expression may be wider than ours.
pub(super) fn decoder(wire: &str, data_type: &DataType) -> Result<Boxed<Raw>> {
    let digits = wire == "DECIMAL";
    let is_integer = digits || wire.contains("INT") || matches!(wire, "BOOLEAN" | "YEAR");
    let is_dated = matches!(wire, "DATE" | "DATETIME" | "TIMESTAMP");
    Ok(match data_type {
        DataType::Utf8 | DataType::Binary => raw_bytes(data_type),
        _ if wire == "NULL" => Box::new(Nulls(data_type.clone(), 0)),
        DataType::UInt64 if wire == "BIT" => primitive::<Raw, UInt64Type>(data_type, |bytes| {
            Ok(Some(bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte))))
        }),
        DataType::Boolean if is_integer => {
            boolean::<Raw>(move |bytes| Ok(wide_integer(bytes, digits, true)? != 0))
        }
        DataType::Int8 if is_integer => integer::<Int8Type>(digits),
        DataType::Int16 if is_integer => integer::<Int16Type>(digits),
        DataType::Int32 if is_integer => integer::<Int32Type>(digits),
        DataType::Int64 if is_integer => integer::<Int64Type>(digits),
        DataType::UInt8 if is_integer => integer::<UInt8Type>(digits),
        DataType::UInt16 if is_integer => integer::<UInt16Type>(digits),
        DataType::UInt32 if is_integer => integer::<UInt32Type>(digits),
        DataType::UInt64 if is_integer => integer::<UInt64Type>(digits),
        DataType::Float32 if wire == "FLOAT" => {
            primitive::<Raw, Float32Type>(data_type, |bytes| Ok(Some(f32::from_le_bytes(fixed(bytes)?))))
        }
        DataType::Float64 if wire == "DOUBLE" => {
            primitive::<Raw, Float64Type>(data_type, |bytes| Ok(Some(f64::from_le_bytes(fixed(bytes)?))))
        }
        &DataType::Decimal128(_, scale) if is_integer => decimal::<Decimal128Type>(data_type, scale, digits),
        &DataType::Decimal256(_, scale) if is_integer => decimal::<Decimal256Type>(data_type, scale, digits),
        DataType::Date32 if is_dated => {
            primitive::<Raw, Date32Type>(data_type, |bytes| Ok(days(&padded(bytes))))
        }
        DataType::Timestamp(TimeUnit::Microsecond, _) if is_dated => {
            primitive::<Raw, TimestampMicrosecondType>(data_type, |bytes| {
                let fields = padded(bytes);
                Ok(days(&fields).map(|days| i64::from(days) * DAY_MICROS + micros_of_day(&fields[5..])))
            })
        }
        DataType::Time64(TimeUnit::Microsecond) if wire == "TIME" => {
            primitive::<Raw, Time64MicrosecondType>(data_type, |bytes| match padded(bytes) {
                // The sign and the whole days.
                [_, 0, 0, 0, 0, 0, time @ ..] => Ok(Some(micros_of_day(&time))),
                _ => Err(&"a value is negative or not below 24:00:00"),
            })
        }
        other => return Err(unsupported(other).within(wire)),
    })
}

fn wide_integer(bytes: &[u8], digits: bool, signed: bool) -> Result<i128, Misfit> {
    if digits {
        return decimal_from_text(bytes, 0);
    }
    let negative = signed && bytes.last().is_some_and(|last| *last >= 0x80);
    let mut wide = [if negative { 0xff } else { 0 }; 16];
    wide.get_mut(..bytes.len()).ok_or(WRONG_WIDTH)?.copy_from_slice(bytes);
    Ok(i128::from_le_bytes(wide))
}

fn integer<T: ArrowPrimitiveType<Native: TryFrom<i128>>>(digits: bool) -> Boxed<Raw> {
    let signed = T::DATA_TYPE.is_signed_integer();
    primitive::<Raw, T>(&T::DATA_TYPE, move |bytes| {
        wide_integer(bytes, digits, signed)?.try_into().map(Some).map_err(|_| OUT_OF_RANGE)
    })
}

fn decimal<T: ArrowPrimitiveType<Native: ArrowNativeTypeOp>>(
    data_type: &DataType,
    scale: i8,
    digits: bool,
) -> Boxed<Raw> {
    primitive::<Raw, T>(data_type, move |bytes| {
        if digits {
            decimal_from_text(bytes, scale).map(Some)
        } else {
            decimal_from_text(wide_integer(bytes, false, true)?.to_string().as_bytes(), scale).map(Some)
        }
    })
}

/// A date or time is its length and then its fields, of which trailing zeros are left out.
fn padded(bytes: &[u8]) -> [u8; 13] {
    std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0))
}

fn days(fields: &[u8; 13]) -> Option<i32> {
    let year = u16::from_le_bytes([fields[1], fields[2]]);
    NaiveDate::from_ymd_opt(year.into(), fields[3].into(), fields[4].into()).map(Date32Type::from_naive_date)
}

fn micros_of_day(fields: &[u8]) -> i64 {
    let seconds = fields[..3].iter().fold(0, |total, part| total * 60 + i64::from(*part));
    seconds * 1_000_000 + i64::from(u32::from_le_bytes([fields[3], fields[4], fields[5], fields[6]]))
}

/// For an expression that the server knows to be NULL in every row.
struct Nulls(DataType, usize);

impl crate::decode::Decoder<Raw> for Nulls {
    fn push(&mut self, _: Option<&[u8]>) -> Result<(), Misfit> {
        self.1 += 1;
        Ok(())
    }

    fn finish(&mut self) -> Result<arrow::array::ArrayRef, Misfit> {
        Ok(arrow::array::new_null_array(&self.0, std::mem::take(&mut self.1)))
    }
}
