//! Puts the values of a list of (slot, value) pairs into their slots, in a list of a given length.

use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::{Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(super) fn call(pairs: Expr, width: usize) -> Expr {
    ScalarUDF::new_from_impl(Spread { width, signature: Signature::any(1, Volatility::Immutable) })
        .call(vec![pairs])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Spread {
    width: usize,
    signature: Signature,
}

impl ScalarUDFImpl for Spread {
    fn name(&self) -> &str {
        "spread"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if let DataType::List(pair) = &arguments[0]
            && let DataType::Struct(parts) = pair.data_type()
        {
            return Ok(DataType::new_list(parts[1].data_type().clone(), true));
        }
        internal_err!("spread needs a list of pairs")
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let lists = args.args[0].to_array(args.number_rows)?;
        let (lists, rows) = (lists.as_list::<i32>(), lists.len());
        let pairs = lists.values().as_struct();
        let slots = pairs.column(0).as_primitive::<Int64Type>();
        let Some(cells) = rows.checked_mul(self.width).filter(|cells| i32::try_from(*cells).is_ok()) else {
            return internal_err!("a batch of the pivot is too large");
        };
        let mut sources = vec![None; cells];
        for (row, bounds) in lists.value_offsets().windows(2).enumerate() {
            for pair in (bounds[0] as usize..bounds[1] as usize).filter(|pair| slots.is_valid(*pair)) {
                sources[row * self.width + slots.value(pair) as usize] = Some(pair as u64);
            }
        }
        let values = arrow::compute::take(pairs.column(1), &UInt64Array::from(sources), None)?;
        let (field, offsets) = (
            Field::new_list_field(values.data_type().clone(), true),
            OffsetBuffer::from_repeated_length(self.width, rows),
        );
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(field.into(), offsets, values, None)?)))
    }
}
