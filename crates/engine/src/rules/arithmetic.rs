//! Integer arithmetic has 64 bits and fails on overflow, where DataFusion wraps around.
//! A quotient of decimals is a double, where DataFusion cuts it off after four more places.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Datum, Float64Array};
use arrow::compute::kernels::{arity, numeric};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, cast,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

#[derive(Debug)]
pub(crate) struct Arithmetic;

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let (Ok(left), Ok(right)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let integers = left.is_integer() && right.is_integer();
        let planned = if operator == Operator::Divide {
            if integers || !left.is_numeric() || !right.is_numeric() {
                return Ok(PlannerResult::Original(raw));
            }
            Checked::call(operator, raw.left, raw.right)
        } else if !integers {
            return Ok(PlannerResult::Original(raw));
        } else if left == DataType::UInt64 || right == DataType::UInt64 {
            let widen = |operand| cast(operand, DataType::Decimal128(20, 0));
            binary_expr(widen(raw.left), operator, widen(raw.right))
        } else {
            Checked::call(operator, raw.left, raw.right)
        };
        Ok(PlannerResult::Planned(planned))
    }
}

/// `+`, `-` or `*` on integers, or `/` on doubles.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Checked {
    pub operator: Operator,
    signature: Signature,
}

impl Checked {
    pub fn call(operator: Operator, left: Expr, right: Expr) -> Expr {
        Self::function(operator).call(vec![left, right])
    }

    fn function(operator: Operator) -> ScalarUDF {
        Self { operator, signature: Signature::user_defined(Volatility::Immutable) }.into()
    }

    pub fn named(name: &str) -> Option<ScalarUDF> {
        let all = [Operator::Plus, Operator::Minus, Operator::Multiply, Operator::Divide].map(Self::function);
        all.into_iter().find(|function| function.name() == name)
    }

    fn data_type(&self) -> DataType {
        if self.operator == Operator::Divide { DataType::Float64 } else { DataType::Int64 }
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Multiply => "multiply",
            _ => "divide",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, _: &[DataType]) -> Result<Vec<DataType>> {
        Ok(vec![self.data_type(); 2])
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.data_type())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), self.data_type(), nullable)))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            Operator::Multiply => numeric::mul,
            _ => divide,
        };
        apply(&args.args[0], &args.args[1], kernel)
    }
}

/// Division by zero is an error for doubles too, and not an infinity.
fn divide(left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let quotients = numeric::div(left, right)?;
    let (divisors, constant) = right.get();
    let divisors = divisors.as_primitive::<Float64Type>();
    if divisors.values().contains(&0.0) {
        let divisors = if constant { &Float64Array::from_value(0.0, quotients.len()) } else { divisors };
        let refuse_zero = |_, divisor| if divisor == 0.0 { Err(ArrowError::DivideByZero) } else { Ok(0.0) };
        arity::try_binary::<_, _, _, Float64Type>(
            quotients.as_primitive::<Float64Type>(),
            divisors,
            refuse_zero,
        )?;
    }
    Ok(quotients)
}
