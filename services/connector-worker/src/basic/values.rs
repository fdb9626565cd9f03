//! Decodes the values of drivers that give them one by one.

use std::borrow::Cow;

use arrow::array::{ArrowNativeTypeOp, RecordBatch};
use arrow::datatypes::*;
use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};
use weir_core::Result;
use weir_core::runtime::Output;

use crate::decode::{
    BatchBuilder, Boxed, Misfit, OUT_OF_RANGE, WRONG_WIDTH, Wire, boolean, bytes, decimal_from_text,
    primitive, unsupported,
};

pub(super) enum Value<'a> {
    Integer(i64),
    Float(f64),
    /// Also any other value, as its text.
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    /// In UTC, if it is an instant.
    Timestamp(NaiveDateTime),
    Time(NaiveTime),
}

pub(super) struct Values;

impl Wire for Values {
    type Value<'a> = Value<'a>;
}

impl<'a> Value<'a> {
    /// CHAR(n) is read without its padding.
    pub(super) fn text(text: &'a str, is_padded: bool) -> Self {
        Self::Text(if is_padded { text.trim_end_matches(' ') } else { text }.into())
    }

    /// For the count of a batch's bytes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 8,
        }
    }

    fn scaled<N: ArrowNativeTypeOp>(self, scale: i8) -> Result<N, Misfit> {
        match self {
            Self::Text(text) => decimal_from_text(text.as_bytes(), scale),
            Self::Integer(number) => decimal_from_text(number.to_string().as_bytes(), scale),
            _ => Err(WRONG_WIDTH),
        }
    }

    fn integer<N: TryFrom<i64>>(self) -> Result<Option<N>, Misfit> {
        let wide = if let Self::Integer(number) = self {
            number
        } else {
            self.scaled::<i128>(0)?.try_into().map_err(|_| OUT_OF_RANGE)?
        };
        wide.try_into().map(Some).map_err(|_| OUT_OF_RANGE)
    }

    fn float(self) -> Result<f64, Misfit> {
        match self {
            Self::Float(number) => Ok(number),
            Self::Text(text) => text.parse().map_err(|_| WRONG_WIDTH),
            _ => Err(WRONG_WIDTH),
        }
    }

    fn timestamp(self) -> Result<NaiveDateTime, Misfit> {
        let text = match self {
            Self::Timestamp(time) => return Ok(time),
            Self::Text(text) => text,
            _ => return Err(WRONG_WIDTH),
        };
        if !text.contains(' ') {
            return text.parse::<NaiveDate>().map(Into::into).map_err(|_| OUT_OF_RANGE);
        }
        (NaiveDateTime::parse_from_str(&text, "%Y-%m-%d %H:%M:%S%.f"))
            .or_else(|_| {
                DateTime::parse_from_str(&text, "%Y-%m-%d %H:%M:%S%.f%#z").map(|time| time.naive_utc())
            })
            .map_err(|_| OUT_OF_RANGE)
    }

    fn nanoseconds_of_day(self) -> Result<i64, Misfit> {
        let time = match self {
            Self::Time(time) => time,
            Self::Text(text) => text.parse().map_err(|_| OUT_OF_RANGE)?,
            _ => return Err(WRONG_WIDTH),
        };
        (time - NaiveTime::MIN).num_nanoseconds().ok_or(OUT_OF_RANGE)
    }
}

fn decimal<T: DecimalType>(data_type: &DataType, precision: u8, scale: i8) -> Boxed<Values> {
    primitive::<Values, T>(data_type, move |value| {
        Some(value.scaled(scale)?)
            .filter(|number| T::is_valid_decimal_precision(*number, precision))
            .map(Some)
            .ok_or(OUT_OF_RANGE)
    })
}

fn decoder(data_type: &DataType) -> Result<Boxed<Values>> {
    const BEYOND_NANOSECONDS: Misfit =
        &"a value is outside the years 1678 to 2261; set truncate_timestamps for the connection";
    Ok(match *data_type {
        DataType::Boolean => boolean::<Values>(|value| match value {
            Value::Text(text) => Ok(["t", "true", "1"].contains(&&*text)),
            other => Ok(other.integer::<i64>()? != Some(0)),
        }),
        DataType::Int16 => primitive::<Values, Int16Type>(data_type, |value| value.integer()),
        DataType::Int32 => primitive::<Values, Int32Type>(data_type, |value| value.integer()),
        DataType::Int64 => primitive::<Values, Int64Type>(data_type, |value| value.integer()),
        DataType::Float32 => {
            primitive::<Values, Float32Type>(data_type, |value| Ok(Some(value.float()? as f32)))
        }
        DataType::Float64 => primitive::<Values, Float64Type>(data_type, |value| value.float().map(Some)),
        DataType::Decimal128(precision, scale) => decimal::<Decimal128Type>(data_type, precision, scale),
        DataType::Decimal256(precision, scale) => decimal::<Decimal256Type>(data_type, precision, scale),
        DataType::Date32 => primitive::<Values, Date32Type>(data_type, |value| {
            Ok(Some(value.timestamp()?.date().to_epoch_days()))
        }),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            primitive::<Values, TimestampMicrosecondType>(data_type, |value| {
                Ok(Some(value.timestamp()?.and_utc().timestamp_micros()))
            })
        }
        DataType::Timestamp(TimeUnit::Nanosecond, _) => {
            primitive::<Values, TimestampNanosecondType>(data_type, |value| {
                value.timestamp()?.and_utc().timestamp_nanos_opt().map(Some).ok_or(BEYOND_NANOSECONDS)
            })
        }
        DataType::Time64(TimeUnit::Microsecond) => {
            primitive::<Values, Time64MicrosecondType>(data_type, |value| {
                Ok(Some(value.nanoseconds_of_day()? / 1000))
            })
        }
        DataType::Time64(_) => {
            primitive::<Values, Time64NanosecondType>(data_type, |value| value.nanoseconds_of_day().map(Some))
        }
        DataType::Utf8 | DataType::Binary => bytes::<Values>(data_type, |value, out| {
            match value {
                Value::Text(text) => out.extend_from_slice(text.as_bytes()),
                Value::Bytes(bytes) => out.extend_from_slice(bytes),
                Value::Integer(number) => out.extend(number.to_string().bytes()),
                _ => return Err(WRONG_WIDTH),
            }
            Ok(())
        }),
        _ => return Err(unsupported(data_type)),
    })
}

pub(super) struct Batches(BatchBuilder<Values>);

impl Batches {
    pub(super) fn new(schema: SchemaRef) -> Result<Self> {
        BatchBuilder::new(schema, |_, data_type| decoder(data_type)).map(Self)
    }

    /// Returns a batch that is full.
    pub(super) fn push<'a>(
        &mut self,
        value: impl Fn(usize) -> Result<Option<Value<'a>>, Misfit>,
    ) -> Result<Option<RecordBatch>> {
        self.0.push_row(|index, bytes| {
            value(index).inspect(|value| *bytes += value.as_ref().map_or(0, Value::size))
        })
    }

    pub(super) fn rest(mut self) -> Result<Option<RecordBatch>> {
        self.0.finish()
    }
}

pub(super) async fn send(output: &Output<RecordBatch>, batch: Option<RecordBatch>) -> Result<()> {
    match batch {
        Some(batch) => output.send(batch).await,
        None => Ok(()),
    }
}
