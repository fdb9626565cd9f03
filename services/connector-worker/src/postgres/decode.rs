//! Postgres's binary format to Arrow.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowNativeTypeOp, ListArray, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::*;
use weir_core::Result;

use crate::decode::{
    Boxed, Decoder, Misfit, OUT_OF_RANGE, Raw, WRONG_WIDTH, boolean, fixed, primitive, raw_bytes, unsupported,
};

pub(super) const DAY_MICROS: i64 = 86_400_000_000;
/// Days from 1970, where Arrow counts from, to 2000, where Postgres does.
pub(super) const EPOCH_DAYS: i32 = 10_957;
/// `-infinity` reads as 0001-01-01 and `infinity` as the end of 9999-12-31.
const FIRST_DAY: i32 = -719_162;
const LAST_DAY: i32 = 2_932_896;

pub(super) fn decoder(data_type: &DataType) -> Result<Boxed<Raw>> {
    macro_rules! big_endian {
        ($arrow:ty, $native:ty) => {
            primitive::<Raw, $arrow>(data_type, |bytes| Ok(Some(<$native>::from_be_bytes(fixed(bytes)?))))
        };
    }
    Ok(match data_type {
        DataType::Boolean => boolean::<Raw>(|bytes| Ok(fixed(bytes)? != [0])),
        DataType::Int16 => big_endian!(Int16Type, i16),
        DataType::Int32 => big_endian!(Int32Type, i32),
        DataType::Int64 => big_endian!(Int64Type, i64),
        DataType::Float32 => big_endian!(Float32Type, f32),
        DataType::Float64 => big_endian!(Float64Type, f64),
        DataType::Utf8 | DataType::Binary => raw_bytes(data_type),
        &DataType::Decimal128(precision, scale) => numeric::<Decimal128Type>(data_type, precision, scale),
        &DataType::Decimal256(precision, scale) => numeric::<Decimal256Type>(data_type, precision, scale),
        DataType::Date32 => primitive::<Raw, Date32Type>(data_type, |bytes| {
            Ok(Some(match i32::from_be_bytes(fixed(bytes)?) {
                i32::MIN => FIRST_DAY,
                i32::MAX => LAST_DAY,
                days => days.checked_add(EPOCH_DAYS).ok_or(OUT_OF_RANGE)?,
            }))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            primitive::<Raw, TimestampMicrosecondType>(data_type, |bytes| {
                Ok(Some(match i64::from_be_bytes(fixed(bytes)?) {
                    i64::MIN => i64::from(FIRST_DAY) * DAY_MICROS,
                    i64::MAX => i64::from(LAST_DAY + 1) * DAY_MICROS - 1,
                    micros => micros.checked_add(i64::from(EPOCH_DAYS) * DAY_MICROS).ok_or(OUT_OF_RANGE)?,
                }))
            })
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            primitive::<Raw, Time64MicrosecondType>(data_type, |bytes| {
                match i64::from_be_bytes(fixed(bytes)?) {
                    DAY_MICROS => Err(&"24:00:00 is not a time of day"),
                    micros => Ok(Some(micros)),
                }
            })
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            primitive::<Raw, IntervalMonthDayNanoType>(data_type, |mut bytes| {
                let nanoseconds =
                    i64::from_be_bytes(take(&mut bytes)?).checked_mul(1000).ok_or(OUT_OF_RANGE)?;
                let (days, months) =
                    (i32::from_be_bytes(take(&mut bytes)?), i32::from_be_bytes(take(&mut bytes)?));
                Ok(Some(IntervalMonthDayNano { months, days, nanoseconds }))
            })
        }
        DataType::List(item) => Box::new(List {
            items: decoder(item.data_type())?,
            field: item.clone(),
            lengths: Vec::new(),
            nulls: NullBufferBuilder::new(0),
        }),
        other => return Err(unsupported(other)),
    })
}

#[inline]
pub(super) fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Misfit> {
    let (head, rest) = bytes.split_first_chunk().ok_or(WRONG_WIDTH)?;
    *bytes = rest;
    Ok(*head)
}

/// A length, which is -1 for NULL, and then that many bytes.
#[inline]
pub(super) fn take_value<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, Misfit> {
    let Ok(length) = usize::try_from(i32::from_be_bytes(take(bytes)?)) else { return Ok(None) };
    bytes.split_off(..length).ok_or(WRONG_WIDTH).map(Some)
}

/// A NUMERIC is digits in base 10,000, with the weight of the first and a sign.
fn numeric<T: DecimalType>(data_type: &DataType, precision: u8, scale: i8) -> Boxed<Raw> {
    let ten = T::Native::usize_as(10);
    let powers: Vec<T::Native> =
        (0..=u32::from(T::MAX_PRECISION)).map(|power| ten.pow_wrapping(power)).collect();
    primitive::<Raw, T>(data_type, move |mut bytes| {
        let [_, _, w0, w1, s0, s1, _, _] = take(&mut bytes)?;
        let negative = match [s0, s1] {
            [0x00, 0] => false,
            [0x40, 0] => true,
            _ => return Err(&"a value is NaN or infinite"),
        };
        let (digits, _) = bytes.as_chunks::<2>();
        let Some((last, leading)) = digits.split_last() else { return Ok(Some(T::Native::ZERO)) };
        // Where the first and the last digit stand, in decimal places above the unit of the result.
        let top = i32::from(i16::from_be_bytes([w0, w1])) * 4 + i32::from(scale);
        let bottom = top - 4 * leading.len() as i32;
        let last = u16::from_be_bytes(*last);
        let (last, last_width) = match bottom {
            0.. => (last, 10_000),
            -1 if last % 10 == 0 => (last / 10, 1000),
            -2 if last % 100 == 0 => (last / 100, 100),
            -3 if last % 1000 == 0 => (last / 1000, 10),
            _ => {
                return Err(
                    &"a value has more decimal places; the option numeric_scale raises them for a bare NUMERIC",
                );
            }
        };
        let first_width = u16::from_be_bytes(digits[0]).checked_ilog10().unwrap_or(0) as i32 + 1;
        if top + first_width > i32::from(precision) {
            return Err(OUT_OF_RANGE);
        }
        // The value fits the precision, so nothing below overflows.
        let append = |value: T::Native, width: usize, digit: u16| {
            value.mul_wrapping(T::Native::usize_as(width)).add_wrapping(T::Native::usize_as(digit.into()))
        };
        let value = leading
            .iter()
            .fold(T::Native::ZERO, |value, digit| append(value, 10_000, u16::from_be_bytes(*digit)));
        let value = append(value, last_width, last).mul_wrapping(powers[bottom.max(0) as usize]);
        Ok(Some(if negative { value.neg_wrapping() } else { value }))
    })
}

struct List {
    field: FieldRef,
    items: Boxed<Raw>,
    lengths: Vec<usize>,
    nulls: NullBufferBuilder,
}

impl Decoder<Raw> for List {
    fn push(&mut self, value: Option<&[u8]>) -> Result<(), Misfit> {
        self.nulls.append(value.is_some());
        let mut length = 0;
        if let Some(mut bytes) = value {
            // After the count of dimensions: flags, the items' type, and each dimension's length and first index.
            let header = match u32::from_be_bytes(take(&mut bytes)?) {
                0 => 8,
                1 => 16,
                _ => return Err(&"an array has more than one dimension"),
            };
            bytes.split_off(..header).ok_or(WRONG_WIDTH)?;
            while !bytes.is_empty() {
                self.items.push(take_value(&mut bytes)?)?;
                length += 1;
            }
        }
        self.lengths.push(length);
        Ok(())
    }

    fn finish(&mut self) -> Result<ArrayRef, Misfit> {
        let offsets = OffsetBuffer::from_lengths(self.lengths.drain(..));
        Ok(Arc::new(ListArray::new(self.field.clone(), offsets, self.items.finish()?, self.nulls.finish())))
    }
}
