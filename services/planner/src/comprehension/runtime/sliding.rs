//! What is computed for each window of a fixed size, in time that does not grow with the size.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, Int64Array, ListArray, PrimitiveArray, UInt32Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast, cast_with_options, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float64Type};
use datafusion::common::Result;

/// Which windows there are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Frame {
    pub(crate) size: usize,
    /// From the start of one to the start of the next.
    pub(crate) step: usize,
    /// Leaves out those that the rows' end cuts short.
    pub(crate) only_closed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Call {
    Position,
    Length,
    /// The row that is this far from the window's first.
    FromStart(i8),
    /// The row that is this far from its last.
    FromEnd(i8),
    Items,
    Measure(Measure),
}

/// Each one passes over NULLs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum Measure {
    Sum,
    Min,
    Max,
}

/// Some windows over a run of rows.
pub(super) struct Windows {
    /// The first and the last row of each.
    pub(super) bounds: Vec<(usize, usize)>,
    pub(super) size: usize,
    /// How many rows came before the run.
    pub(super) passed: usize,
}

impl Call {
    pub(super) fn data_type(self, argument: &DataType) -> DataType {
        match (self, argument) {
            (Self::Position | Self::Length, _) => DataType::Int64,
            (Self::Items, _) => DataType::new_list(argument.clone(), true),
            (Self::Measure(Measure::Sum), DataType::Decimal128(_, scale)) => DataType::Decimal128(38, *scale),
            (Self::Measure(Measure::Sum), _) if argument.is_integer() => DataType::Int64,
            (Self::Measure(Measure::Sum), _) => DataType::Float64,
            _ => argument.clone(),
        }
    }

    pub(super) fn compute(self, values: &ArrayRef, windows: &Windows) -> Result<ArrayRef> {
        let bounds = || windows.bounds.iter().copied();
        let shifted = |row: usize, by: i8| {
            row.checked_add_signed(by.into()).filter(|row| *row < values.len()).map(|row| row as u32)
        };
        Ok(match self {
            Self::Position => Arc::new(Int64Array::from_iter_values(
                bounds().map(|(first, _)| (windows.passed + first) as i64),
            )),
            Self::Length => Arc::new(Int64Array::from_iter_values(
                bounds().map(|(first, last)| (last + 1 - first) as i64),
            )),
            Self::FromStart(by) => {
                take(values, &bounds().map(|(first, _)| shifted(first, by)).collect::<UInt32Array>(), None)?
            }
            Self::FromEnd(by) => {
                take(values, &bounds().map(|(_, last)| shifted(last, by)).collect::<UInt32Array>(), None)?
            }
            Self::Items => {
                let rows = UInt32Array::from_iter_values(
                    bounds().flat_map(|(first, last)| first as u32..=last as u32),
                );
                let offsets = OffsetBuffer::from_lengths(bounds().map(|(first, last)| last + 1 - first));
                let item = Field::new_list_field(values.data_type().clone(), true);
                Arc::new(ListArray::try_new(item.into(), offsets, take(values, &rows, None)?, None)?)
            }
            Self::Measure(measure) => {
                let strict = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(
                    &measure.over(values, windows)?,
                    &self.data_type(values.data_type()),
                    &strict,
                )?
            }
        })
    }
}

impl Measure {
    /// In the widest type of its kind.
    fn over(self, values: &ArrayRef, windows: &Windows) -> Result<ArrayRef> {
        if values.data_type().is_floating() {
            let values = cast(values, &DataType::Float64)?;
            return Ok(Arc::new(match self {
                Self::Sum => combined::<Float64Type>(&values, windows, 0.0, |a, b| a + b),
                Self::Min => combined(&values, windows, f64::INFINITY, f64::min),
                Self::Max => combined(&values, windows, f64::NEG_INFINITY, f64::max),
            }));
        }
        let wide = DataType::Decimal128(
            38,
            weir_core::types::decimal_digits(values.data_type()).map_or(0, |(_, scale)| scale),
        );
        let values = cast(values, &wide)?;
        let measured = match self {
            Self::Sum => combined::<Decimal128Type>(&values, windows, 0, i128::saturating_add),
            Self::Min => combined(&values, windows, i128::MAX, i128::min),
            Self::Max => combined(&values, windows, i128::MIN, i128::max),
        };
        measured.validate_decimal_precision(38)?;
        Ok(Arc::new(measured.with_data_type(wide)))
    }
}

/// Cuts the rows into blocks of the windows' size. A window is then the end of one block and the start of the next.
/// Nothing is ever subtracted, so one huge float does not spoil the sums after it.
fn combined<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    windows: &Windows,
    neutral: T::Native,
    combine: impl Fn(T::Native, T::Native) -> T::Native,
) -> PrimitiveArray<T> {
    let (size, values) = (windows.size, values.as_primitive::<T>());
    let mut heads: Vec<_> = values.iter().map(|value| value.unwrap_or(neutral)).collect();
    let mut tails = heads.clone();
    for (head, tail) in heads.chunks_mut(size).zip(tails.chunks_mut(size)) {
        (1..head.len()).for_each(|at| head[at] = combine(head[at - 1], head[at]));
        (1..tail.len()).rev().for_each(|at| tail[at - 1] = combine(tail[at - 1], tail[at]));
    }
    // A window that stays within a block reaches the block's end, or that of the rows.
    let each = windows.bounds.iter().map(|&(first, last)| {
        if first as u32 / size as u32 == last as u32 / size as u32 {
            tails[first]
        } else {
            combine(tails[first], heads[last])
        }
    });
    let nulls = values.nulls().map(|nulls| {
        let counts =
            nulls.iter().scan(0, |count, valid| Some(std::mem::replace(count, *count + usize::from(valid))));
        let before: Vec<_> = counts.chain([nulls.len() - nulls.null_count()]).collect();
        windows.bounds.iter().map(|(first, last)| before[last + 1] > before[*first]).collect()
    });
    PrimitiveArray::new(each.collect(), nulls)
}
