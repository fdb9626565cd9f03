//! The text of single values, which JSON, CSV and the terminal table share.

use std::io::Write;

use arrow::array::{Array, AsArray, PrimitiveArray, downcast_integer_array};
use arrow::datatypes::*;
use arrow::temporal_conversions::{as_datetime, date32_to_datetime};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{Datelike, NaiveDate, Timelike};
use weir_core::{Code, Result};

/// Appends the value in a row.
pub(super) type Append<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Result<()> + 'a>;

/// How a column's values that are not NULL become text. Chosen once for each column of a batch.
pub(super) enum Scalar<'a> {
    Text(Box<dyn Fn(usize) -> &'a str + 'a>),
    Boolean(Append<'a>),
    Integer(Append<'a>),
    Decimal(Append<'a>),
    Float(Append<'a>),
    /// Text that no format has to escape.
    Token(Append<'a>),
    Nested,
}

/// A decimal of this scale stands for a number that has none, so its trailing zeros mean nothing.
const UNDECLARED_SCALE: i8 = 20;

pub(super) fn scalar(array: &dyn Array) -> Result<Scalar<'_>> {
    use DataType::*;
    Ok(downcast_integer_array!(
        array => Scalar::Integer(each(array, |value, out| out.extend(itoa::Buffer::new().format(value).bytes()))),
        Utf8 => text(array.as_string::<i32>()),
        LargeUtf8 => text(array.as_string::<i64>()),
        Utf8View => text(array.as_string_view()),
        Boolean => Scalar::Boolean(displayed(array)?),
        Float16 => Scalar::Float(each(array.as_primitive::<Float16Type>(), |value, out| float(value.to_f32(), out))),
        Float32 => Scalar::Float(each(array.as_primitive::<Float32Type>(), float)),
        Float64 => Scalar::Float(each(array.as_primitive::<Float64Type>(), float)),
        Decimal128(_, scale) => Scalar::Decimal(each(array.as_primitive::<Decimal128Type>(), |value, out| {
            let mut digits = itoa::Buffer::new();
            decimal(if let Ok(small) = i64::try_from(value) { digits.format(small) } else { digits.format(value) }, *scale, out)
        })),
        Decimal256(_, scale) => Scalar::Decimal(each(array.as_primitive::<Decimal256Type>(), |value, out| {
            decimal(&value.to_string(), *scale, out)
        })),
        Decimal32(..) | Decimal64(..) => Scalar::Decimal(displayed(array)?),
        Date32 => {
            let days = array.as_primitive::<Date32Type>();
            Scalar::Token(Box::new(move |row, out| {
                date(date32_to_datetime(days.value(row)).ok_or_else(out_of_range)?.date(), out);
                Ok(())
            }))
        }
        Timestamp(unit, zone) => Scalar::Token(match unit {
            TimeUnit::Second => timestamps::<TimestampSecondType>(array, zone.is_some()),
            TimeUnit::Millisecond => timestamps::<TimestampMillisecondType>(array, zone.is_some()),
            TimeUnit::Microsecond => timestamps::<TimestampMicrosecondType>(array, zone.is_some()),
            TimeUnit::Nanosecond => timestamps::<TimestampNanosecondType>(array, zone.is_some()),
        }),
        Interval(_) => {
            let intervals = arrow::compute::cast(array, &Interval(IntervalUnit::MonthDayNano))?;
            Scalar::Token(Box::new(move |row, out| {
                interval(intervals.as_primitive::<IntervalMonthDayNanoType>().value(row), out);
                Ok(())
            }))
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            let values = arrow::compute::cast(array, &LargeBinary)?;
            Scalar::Token(Box::new(move |row, out| {
                out.extend(BASE64_STANDARD.encode(values.as_binary::<i64>().value(row)).bytes());
                Ok(())
            }))
        }
        Null | Date64 | Time32(_) | Time64(_) | Duration(_) => Scalar::Token(displayed(array)?),
        _ => Scalar::Nested,
    ))
}

fn text<'a>(array: impl arrow::array::ArrayAccessor<Item = &'a str> + 'a) -> Scalar<'a> {
    Scalar::Text(Box::new(move |row| array.value(row)))
}

fn each<'a, T: ArrowPrimitiveType>(
    array: &'a PrimitiveArray<T>,
    append: impl Fn(T::Native, &mut Vec<u8>) + 'a,
) -> Append<'a> {
    Box::new(move |row, out| {
        append(array.value(row), out);
        Ok(())
    })
}

fn displayed(array: &dyn Array) -> Result<Append<'_>> {
    const OPTIONS: FormatOptions = FormatOptions::new().with_display_error(false);
    let formatter = ArrayFormatter::try_new(array, &OPTIONS)?;
    Ok(Box::new(move |row, out| {
        out.extend(formatter.value(row).try_to_string()?.bytes());
        Ok(())
    }))
}

fn out_of_range() -> weir_core::Error {
    Code::InvalidValue.error("a date is too far away to be written")
}

fn float<F: Into<f64> + serde::Serialize + Copy>(value: F, out: &mut Vec<u8>) {
    match value.into() {
        f64::INFINITY => out.extend(b"Infinity"),
        f64::NEG_INFINITY => out.extend(b"-Infinity"),
        nan if nan.is_nan() => out.extend(b"NaN"),
        _ => drop(serde_json::to_writer(out, &value)),
    }
}

fn decimal(unscaled: &str, scale: i8, out: &mut Vec<u8>) {
    let digits = unscaled.trim_start_matches('-').as_bytes();
    if digits.len() < unscaled.len() {
        out.push(b'-');
    }
    let places = usize::from(scale.unsigned_abs());
    if scale <= 0 {
        out.extend(digits);
        out.extend(std::iter::repeat_n(b'0', if digits == b"0" { 0 } else { places }));
        return;
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(places));
    out.extend(if whole.is_empty() { b"0" } else { whole });
    out.push(b'.');
    out.extend(std::iter::repeat_n(b'0', places - fraction.len()));
    out.extend(fraction);
    if scale >= UNDECLARED_SCALE {
        while out.pop_if(|last| *last == b'0').is_some() {}
        out.pop_if(|last| *last == b'.');
    }
}

fn padded<const WIDTH: usize>(mut value: u32, out: &mut Vec<u8>) {
    let mut digits = [0; WIDTH];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
    out.extend(digits);
}

fn date(date: NaiveDate, out: &mut Vec<u8>) {
    match u32::try_from(date.year()) {
        Ok(year @ ..10_000) => padded::<4>(year, out),
        _ => drop(write!(out, "{:+05}", date.year())),
    }
    for part in [date.month(), date.day()] {
        out.push(b'-');
        padded::<2>(part, out);
    }
}

fn timestamps<T: ArrowTimestampType>(array: &dyn Array, instant: bool) -> Append<'_> {
    let values = array.as_primitive::<T>();
    Box::new(move |row, out| {
        let moment = as_datetime::<T>(values.value(row)).ok_or_else(out_of_range)?;
        date(moment.date(), out);
        for (separator, part) in [(b'T', moment.hour()), (b':', moment.minute()), (b':', moment.second())] {
            out.push(separator);
            padded::<2>(part, out);
        }
        fraction(moment.nanosecond(), out);
        out.extend(instant.then_some(b'Z'));
        Ok(())
    })
}

fn fraction(nanoseconds: u32, out: &mut Vec<u8>) {
    if nanoseconds > 0 {
        out.push(b'.');
        padded::<9>(nanoseconds, out);
        while out.ends_with(b"000") {
            out.truncate(out.len() - 3);
        }
    }
}

/// ISO 8601, with a sign on each part, as Postgres writes it.
fn interval(value: IntervalMonthDayNano, out: &mut Vec<u8>) {
    let parts = |out: &mut Vec<u8>, parts: &[(i64, char)]| {
        for (count, unit) in parts.iter().filter(|(count, _)| *count != 0) {
            let _ = write!(out, "{count}{unit}");
        }
    };
    let (months, seconds) = (i64::from(value.months), value.nanoseconds / 1_000_000_000);
    out.push(b'P');
    parts(out, &[(months / 12, 'Y'), (months % 12, 'M'), (value.days.into(), 'D')]);
    let empty = value == IntervalMonthDayNano::ZERO;
    if value.nanoseconds != 0 || empty {
        out.push(b'T');
        parts(out, &[(seconds / 3600, 'H'), (seconds / 60 % 60, 'M')]);
    }
    if value.nanoseconds % 60_000_000_000 != 0 || empty {
        let _ = write!(out, "{}{}", if value.nanoseconds < 0 { "-" } else { "" }, seconds.abs() % 60);
        fraction((value.nanoseconds % 1_000_000_000).unsigned_abs() as u32, out);
        out.push(b'S');
    }
}
