//! Builds batches from a source's values, with a decoder that is chosen once for each column.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanBuilder, NullBufferBuilder, PrimitiveArray, RecordBatch, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Field, SchemaRef};
use weir_core::{BATCH_ROWS, Code, Error, Result, types};

/// Wide rows make smaller batches, which bounds the memory of a stream.
const BATCH_BYTES: usize = 2 << 20;

/// How a source hands over one value.
pub(crate) trait Wire: 'static {
    type Value<'a>;
}

/// The value's bytes in the server's binary protocol.
pub(crate) struct Raw;

impl Wire for Raw {
    type Value<'a> = &'a [u8];
}

/// Why a value can't be held by its column's type. A reference to a reference keeps results in registers.
pub(crate) type Misfit = &'static &'static str;

pub(crate) const WRONG_WIDTH: Misfit = &"the column's type changed while it was read";
pub(crate) const OUT_OF_RANGE: Misfit = &"a value is out of range";

pub(crate) trait Decoder<W: Wire>: Send {
    fn push(&mut self, value: Option<W::Value<'_>>) -> Result<(), Misfit>;
    fn finish(&mut self) -> Result<ArrayRef, Misfit>;
}

pub(crate) type Boxed<W> = Box<dyn Decoder<W>>;

/// `decode` may turn a value into NULL.
pub(crate) fn primitive<W: Wire, T: ArrowPrimitiveType>(
    data_type: &DataType,
    decode: impl Fn(W::Value<'_>) -> Result<Option<T::Native>, Misfit> + Send + 'static,
) -> Boxed<W> {
    struct Primitive<T: ArrowPrimitiveType, F> {
        data_type: DataType,
        values: Vec<T::Native>,
        nulls: NullBufferBuilder,
        decode: F,
    }

    impl<W: Wire, T: ArrowPrimitiveType, F> Decoder<W> for Primitive<T, F>
    where
        F: Fn(W::Value<'_>) -> Result<Option<T::Native>, Misfit> + Send,
    {
        fn push(&mut self, value: Option<W::Value<'_>>) -> Result<(), Misfit> {
            let value = value.map_or(Ok(None), &self.decode)?;
            self.nulls.append(value.is_some());
            self.values.push(value.unwrap_or_default());
            Ok(())
        }

        fn finish(&mut self) -> Result<ArrayRef, Misfit> {
            let array = PrimitiveArray::<T>::new(take_filled(&mut self.values).into(), self.nulls.finish());
            Ok(Arc::new(array.with_data_type(self.data_type.clone())))
        }
    }

    let (data_type, nulls) = (data_type.clone(), NullBufferBuilder::new(BATCH_ROWS));
    Box::new(Primitive::<T, _> { data_type, values: Vec::new(), nulls, decode })
}

/// Leaves room for a next batch of about the same size.
fn take_filled<T>(values: &mut Vec<T>) -> Vec<T> {
    let room = values.len() + values.len() / 16;
    std::mem::replace(values, Vec::with_capacity(room))
}

pub(crate) fn boolean<W: Wire>(
    decode: impl Fn(W::Value<'_>) -> Result<bool, Misfit> + Send + 'static,
) -> Boxed<W> {
    struct Boolean<F>(BooleanBuilder, F);

    impl<W: Wire, F: Fn(W::Value<'_>) -> Result<bool, Misfit> + Send> Decoder<W> for Boolean<F> {
        fn push(&mut self, value: Option<W::Value<'_>>) -> Result<(), Misfit> {
            self.0.append_option(value.map(&self.1).transpose()?);
            Ok(())
        }

        fn finish(&mut self) -> Result<ArrayRef, Misfit> {
            Ok(Arc::new(self.0.finish()))
        }
    }

    Box::new(Boolean(BooleanBuilder::new(), decode))
}

/// Text or binary. Text is checked once for each batch, not for each value.
pub(crate) fn bytes<W: Wire>(
    data_type: &DataType,
    append: impl Fn(W::Value<'_>, &mut Vec<u8>) -> Result<(), Misfit> + Send + 'static,
) -> Boxed<W> {
    struct Bytes<F> {
        text: bool,
        offsets: Vec<i32>,
        values: Vec<u8>,
        nulls: NullBufferBuilder,
        append: F,
    }

    impl<W: Wire, F: Fn(W::Value<'_>, &mut Vec<u8>) -> Result<(), Misfit> + Send> Decoder<W> for Bytes<F> {
        fn push(&mut self, value: Option<W::Value<'_>>) -> Result<(), Misfit> {
            self.nulls.append(value.is_some());
            if let Some(value) = value {
                (self.append)(value, &mut self.values)?;
            }
            self.offsets.push(self.values.len().try_into().map_err(|_| &"a value is larger than 2 GB")?);
            Ok(())
        }

        fn finish(&mut self) -> Result<ArrayRef, Misfit> {
            let offsets = OffsetBuffer::new(take_filled(&mut self.offsets).into());
            self.offsets.push(0);
            let (values, nulls) = (take_filled(&mut self.values).into(), self.nulls.finish());
            Ok(if self.text {
                Arc::new(StringArray::try_new(offsets, values, nulls).map_err(|_| &"a value is not UTF-8")?)
            } else {
                Arc::new(BinaryArray::new(offsets, values, nulls))
            })
        }
    }

    let (text, nulls) = (data_type.is_string(), NullBufferBuilder::new(BATCH_ROWS));
    Box::new(Bytes { text, offsets: vec![0], values: Vec::new(), nulls, append })
}

pub(crate) fn raw_bytes(data_type: &DataType) -> Boxed<Raw> {
    bytes::<Raw>(data_type, |value, out| {
        out.extend_from_slice(value);
        Ok(())
    })
}

pub(crate) fn fixed<const N: usize>(bytes: &[u8]) -> Result<[u8; N], Misfit> {
    bytes.try_into().map_err(|_| WRONG_WIDTH)
}

pub(crate) fn unsupported(data_type: &DataType) -> Error {
    Code::Internal.error(format!("no decoder gives {data_type}"))
}

/// `column` names the table too.
pub(crate) fn misfit(column: &str, data_type: &DataType, why: Misfit) -> Error {
    Code::InvalidValue.error(format!("can't read {column} as {}: {why}", types::sql_name(data_type)))
}

pub(crate) struct BatchBuilder<W: Wire> {
    schema: SchemaRef,
    decoders: Vec<Boxed<W>>,
    rows: usize,
    bytes: usize,
}

impl<W: Wire> BatchBuilder<W> {
    pub(crate) fn new(
        schema: SchemaRef,
        decoder: impl Fn(usize, &DataType) -> Result<Boxed<W>>,
    ) -> Result<Self> {
        let decoders =
            schema.fields().iter().enumerate().map(|(index, field)| decoder(index, field.data_type()));
        Ok(Self { decoders: decoders.collect::<Result<_>>()?, schema, rows: 0, bytes: 0 })
    }

    /// Takes each column's value from `next`, which also adds to the count of bytes. Returns a batch that is full.
    #[inline]
    pub(crate) fn push_row<'a>(
        &mut self,
        mut next: impl FnMut(usize, &mut usize) -> Result<Option<W::Value<'a>>, Misfit>,
    ) -> Result<Option<RecordBatch>> {
        for (index, decoder) in self.decoders.iter_mut().enumerate() {
            if let Err(why) = next(index, &mut self.bytes).and_then(|value| decoder.push(value)) {
                return Err(field_misfit(self.schema.field(index), why));
            }
        }
        self.rows += 1;
        if self.rows == BATCH_ROWS || self.bytes >= BATCH_BYTES { self.finish() } else { Ok(None) }
    }

    /// The rows that are left, if there are any.
    pub(crate) fn finish(&mut self) -> Result<Option<RecordBatch>> {
        if self.rows == 0 {
            return Ok(None);
        }
        (self.rows, self.bytes) = (0, 0);
        let columns = (self.decoders.iter_mut().zip(self.schema.fields()))
            .map(|(decoder, field)| decoder.finish().map_err(|why| field_misfit(field, why)))
            .collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}

#[cold]
fn field_misfit(field: &Field, why: Misfit) -> Error {
    misfit(field.name(), field.data_type(), why)
}

/// Digits such as `-12.5` as a count of units of the `scale`th place. Nothing is rounded.
pub(crate) fn decimal_from_text<N: arrow::array::ArrowNativeTypeOp>(
    text: &[u8],
    scale: i8,
) -> Result<N, Misfit> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let point = digits.iter().position(|byte| *byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    let places = scale.max(0) as usize;
    if fraction.iter().skip(places).any(|digit| *digit != b'0') {
        return Err(&"a value has more decimal places");
    }
    let padded = fraction.iter().chain(std::iter::repeat(&b'0')).take(places);
    let value = whole.iter().chain(padded).try_fold(N::ZERO, |value, digit| {
        let digit = digit.checked_sub(b'0').filter(|digit| *digit < 10).ok_or(&"a value is not a number")?;
        let shifted =
            value.mul_checked(N::usize_as(10)).and_then(|value| value.add_checked(N::usize_as(digit.into())));
        shifted.map_err(|_| OUT_OF_RANGE)
    })?;
    Ok(if digits.len() < text.len() { value.neg_wrapping() } else { value })
}
