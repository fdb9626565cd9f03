//! The few vectorised functions that Python's meaning needs and SQL lacks.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use serde::{Deserialize, Serialize};
use weir_comprehension::value::{floor_divide, floor_modulo};
use weir_core::{Code, Error};

use super::Context;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Function {
    /// `//` and `%` on integers. A divisor of zero gives NULL.
    FloorDivide,
    FloorModulo,
    /// Fails with the first fault among its argument, and else is true.
    #[serde(skip)]
    Raise(Arc<Context>),
    /// The same on a worker, which has the JSON of the error for each fault.
    RaiseOneOf(Vec<String>),
    /// Its argument.
    Hold,
    /// The value or the fault of an outcome.
    Value,
    Fault,
    /// A number that rises from row to row.
    Position,
    /// An empty list in place of NULL.
    OrEmpty,
}

impl Function {
    pub(crate) fn call(self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(self).call(arguments)
    }

    /// `function` as a worker can run it. Nothing below it there is the evaluator, so all of its faults are known.
    pub(crate) fn of(function: &ScalarUDF) -> Option<Self> {
        match &function.inner().downcast_ref::<Declared>()?.function {
            Self::Position => None,
            Self::Raise(context) => Some(Self::RaiseOneOf(
                context.errors().map(|error| serde_json::json!(error).to_string()).collect(),
            )),
            other => Some(other.clone()),
        }
    }
}

impl From<Function> for ScalarUDF {
    fn from(function: Function) -> Self {
        use Function::*;
        // What is volatile stays where it is. A filter that the optimiser moved would evaluate twice, or raise too early.
        let signature = match function {
            Hold | Value | Fault => Signature::any(1, Volatility::Volatile),
            FloorDivide | FloorModulo => Signature::exact(vec![DataType::Int64; 2], Volatility::Immutable),
            Raise(_) | RaiseOneOf(_) => Signature::exact(vec![DataType::Int32], Volatility::Volatile),
            Position => Signature::nullary(Volatility::Volatile),
            OrEmpty => Signature::any(1, Volatility::Immutable),
        };
        Declared { function, signature }.into()
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Declared {
    function: Function,
    signature: Signature,
}

impl ScalarUDFImpl for Declared {
    fn name(&self) -> &str {
        match self.function {
            Function::FloorDivide => "floor_divide",
            Function::FloorModulo => "floor_modulo",
            Function::Raise(_) | Function::RaiseOneOf(_) => "raise",
            Function::Hold => "hold",
            Function::Value => "value",
            Function::Fault => "fault",
            Function::Position => "position",
            Function::OrEmpty => "or_empty",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(match (&self.function, arguments) {
            (Function::Raise(_) | Function::RaiseOneOf(_), _) => DataType::Boolean,
            (Function::Fault, _) => DataType::Int32,
            (Function::Value, [DataType::Struct(outcome)]) => outcome[0].data_type().clone(),
            (Function::OrEmpty | Function::Hold, [argument]) => argument.clone(),
            _ => DataType::Int64,
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        static POSITION: AtomicI64 = AtomicI64::new(0);
        let (rows, args) = (call.number_rows, &call.args);
        let array: ArrayRef = match &self.function {
            Function::FloorDivide => Arc::new(divided(args, floor_divide, |left, shift, _| left >> shift)?),
            Function::FloorModulo => Arc::new(divided(args, floor_modulo, |left, _, mask| left & mask)?),
            Function::Raise(context) => {
                return raise(&args[0], rows, |fault| context.convert(context.fault(fault)));
            }
            Function::RaiseOneOf(errors) => {
                let known = |fault| serde_json::from_str(errors.get(fault as usize)?).ok();
                return raise(&args[0], rows, |fault| {
                    known(fault).unwrap_or_else(|| Code::Internal.error("unknown fault"))
                });
            }
            Function::Hold => return Ok(args[0].clone()),
            part @ (Function::Value | Function::Fault) => {
                // A left join leaves NULL in place of an outcome.
                let outcome = args[0].to_array(size(args))?;
                let column = outcome.as_struct().column(usize::from(*part == Function::Fault));
                if outcome.null_count() == 0 {
                    column.clone()
                } else {
                    arrow::compute::nullif(column, &arrow::compute::is_null(&outcome)?)?
                }
            }
            Function::Position => {
                let first = POSITION.fetch_add(rows as i64, Ordering::Relaxed);
                Arc::new(Int64Array::from_iter_values(first..first + rows as i64))
            }
            Function::OrEmpty => {
                let (item, offsets, items, _) =
                    args[0].to_array(size(args))?.as_list::<i32>().clone().into_parts();
                Arc::new(ListArray::try_new(item, offsets, items, None)?)
            }
        };
        let is_scalar = !args.is_empty() && args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        Ok(if is_scalar { ScalarValue::try_from_array(&array, 0)?.into() } else { array.into() })
    }
}

fn raise(faults: &ColumnarValue, rows: usize, error: impl Fn(i32) -> Error) -> Result<ColumnarValue> {
    let faults = faults.to_array(rows)?;
    let faults = faults.as_primitive::<Int32Type>();
    match (faults.null_count() < rows).then(|| faults.iter().flatten().next()).flatten() {
        Some(fault) => Err(error(fault).into()),
        None => Ok(ColumnarValue::Scalar(true.into())),
    }
}

/// How many rows the arguments have, where constants alone have one.
fn size(args: &[ColumnarValue]) -> usize {
    args.iter()
        .find_map(|arg| if let ColumnarValue::Array(array) = arg { Some(array.len()) } else { None })
        .unwrap_or(1)
}

/// `by_power_of_two` takes the number, and the divisor as a shift and as a mask.
fn divided(
    args: &[ColumnarValue],
    operation: impl Fn(i64, i64) -> Option<i64>,
    by_power_of_two: impl Fn(i64, u32, i64) -> i64,
) -> Result<Int64Array> {
    let left = args[0].to_array(size(args))?;
    let left = left.as_primitive::<Int64Type>();
    if let ColumnarValue::Scalar(ScalarValue::Int64(Some(divisor @ 1..))) = args[1] {
        return Ok(match divisor.count_ones() {
            1 => left.unary(|number| by_power_of_two(number, divisor.trailing_zeros(), divisor - 1)),
            _ => left.unary(|number| operation(number, divisor).unwrap_or_default()),
        });
    }
    let right = args[1].to_array(left.len())?;
    let one = |pair| match pair {
        (Some(left), Some(right)) if right != 0 => operation(left, right)
            .map(Some)
            .ok_or_else(|| ArrowError::ArithmeticOverflow(format!("{left} // {right}")).into()),
        _ => Ok(None),
    };
    left.iter().zip(right.as_primitive::<Int64Type>()).map(one).collect()
}
