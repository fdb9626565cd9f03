//! CSV. This is its second pass, which reads each block column by column.

mod blocks;
mod cells;
mod layout;
mod plain;
mod survey;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, NullBufferBuilder, PrimitiveArray, RecordBatch, RecordBatchOptions, StringBuilder,
    new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, FieldRef, Float64Type, Int64Type, SchemaRef, TimeUnit,
    TimestampMicrosecondType,
};
use weir_core::{Code, Result};

use self::blocks::Grid;
pub(super) use self::survey::{Spellings, survey};
use super::spelling::{Convention, standard_form};
use super::{Batches, Input, Options};

pub(super) fn read(
    input: Input,
    options: Options,
    spellings: Arc<Spellings>,
    columns: SchemaRef,
    is_wanted: impl Fn(usize) -> bool + Send + 'static,
) -> Batches {
    blocks::each(input, options, is_wanted, move |grid| {
        let places: HashMap<_, _> = grid.layout.names.iter().zip(0..).collect();
        let array = |field: &FieldRef| match spellings.get(field.name()) {
            Some((name, convention)) => {
                let array =
                    places.get(name).and_then(|place| column(&grid, *place, field.data_type(), *convention));
                array.ok_or_else(|| {
                    Code::InvalidValue.error(format!("column {name}: the file changed while it was read"))
                })?
            }
            None => Ok(new_null_array(field.data_type(), grid.rows())),
        };
        let arrays = columns.fields().iter().map(array).collect::<Result<_>>()?;
        let rows = RecordBatchOptions::new().with_row_count(Some(grid.rows()));
        Ok(RecordBatch::try_new_with_options(columns.clone(), arrays, &rows)?)
    })
}

/// `None` if a value is not of the type.
fn column(
    grid: &Grid,
    place: usize,
    data_type: &DataType,
    convention: Convention,
) -> Option<Result<ArrayRef>> {
    let integer =
        |text: &[u8]| plain::number(text).filter(|number| number.places == 0).map(|number| number.digits);
    let quick = match data_type {
        DataType::Int64 => all_plain::<Int64Type>(grid, place, data_type, integer),
        DataType::Float64 if convention == Convention::American => {
            all_plain::<Float64Type>(grid, place, data_type, plain::double)
        }
        DataType::Date32 => all_plain::<Date32Type>(grid, place, data_type, plain::date),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            all_plain::<TimestampMicrosecondType>(grid, place, data_type, |text| {
                Some(plain::timestamp(text)?.0)
            })
        }
        _ => None,
    };
    if quick.is_some() {
        return quick.map(Ok);
    }
    let bytes = grid.column(place).map(|cell| cell.raw(grid.text.as_bytes()).len()).sum();
    let (mut texts, is_text) =
        (StringBuilder::with_capacity(grid.rows(), bytes), *data_type == DataType::Utf8);
    for cell in grid.column(place) {
        match cell.value(grid.text) {
            Some(text) if !is_text => {
                texts.append_option(
                    Some(standard_form(&text, data_type, convention)?).filter(|text| !text.is_empty()),
                );
            }
            text => texts.append_option(text),
        }
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Some(cast_with_options(&texts.finish(), data_type, &strict).map_err(Into::into))
}

fn all_plain<T: ArrowPrimitiveType>(
    grid: &Grid,
    place: usize,
    data_type: &DataType,
    parse: impl Fn(&[u8]) -> Option<T::Native>,
) -> Option<ArrayRef> {
    let (mut values, mut nulls) = (Vec::with_capacity(grid.rows()), NullBufferBuilder::new(grid.rows()));
    for cell in grid.column(place) {
        let text = match cell.raw(grid.text.as_bytes()) {
            [b'"', inner @ .., b'"'] => inner,
            bare => bare,
        };
        nulls.append(!text.is_empty());
        values.push(if text.is_empty() { Default::default() } else { parse(text)? });
    }
    Some(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(data_type.clone())))
}
