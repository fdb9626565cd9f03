//! Timestamps count microseconds, as the databases' do. DataFusion's nanoseconds end in 2262,
//! which would make the common "valid until 9999-12-31" an error.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{DataType as SqlType, TimezoneInfo};
use weir_core::types;

use super::{compared_operands, rewrite_expressions};

/// The SQL type names that DataFusion lacks or reads differently.
#[derive(Debug)]
pub(crate) struct SqlTypes;

impl TypePlanner for SqlTypes {
    fn plan_type_field(&self, sql_type: &SqlType) -> Result<Option<FieldRef>> {
        let data_type = match sql_type {
            SqlType::Timestamp(None, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => types::instant(),
            SqlType::Timestamp(None, _) | SqlType::Datetime(_) => types::TIMESTAMP,
            SqlType::Uuid | SqlType::JSON | SqlType::JSONB => DataType::Utf8,
            SqlType::Binary(_) | SqlType::Varbinary(_) | SqlType::Blob(_) => DataType::Binary,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

pub(crate) fn now() -> Arc<ScalarUDF> {
    Arc::new(
        Now { signature: Signature::nullary(Volatility::Stable), aliases: vec!["current_timestamp".into()] }
            .into(),
    )
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Now {
    signature: Signature,
    aliases: Vec<String>,
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(types::instant())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(start) => ExprSimplifyResult::Simplified(lit(ScalarValue::TimestampMicrosecond(
                Some(start.timestamp_micros()),
                Some("UTC".into()),
            ))),
            None => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("now() was not folded to a constant")
    }
}

/// Undoes DataFusion's widening of both sides of a comparison to nanoseconds, where neither has any.
#[derive(Debug)]
pub(super) struct CompareInMicroseconds;

impl AnalyzerRule for CompareInMicroseconds {
    fn name(&self) -> &str {
        "compare_in_microseconds"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan
            .transform_up_with_subqueries(|plan| {
                rewrite_expressions(plan, |e, schema| add_seconds(e) | narrow(e, schema))
            })?
            .data)
    }
}

/// Arrow reads `2026-01-02 03:04` only with its seconds.
fn add_seconds(expr: &mut Expr) -> bool {
    const MINUTES_END: usize = "2026-01-02 03:04".len();
    if let Expr::Cast(cast) = expr
        && let (DataType::Timestamp(..), Expr::Literal(value, _)) =
            (cast.field.data_type(), cast.expr.as_mut())
        && let Some((minutes, rest)) =
            value.try_as_str().flatten().and_then(|text| text.split_at_checked(MINUTES_END))
        && minutes.as_bytes()[MINUTES_END - 3] == b':'
        && !rest.starts_with(':')
    {
        *value = ScalarValue::from(format!("{minutes}:00{rest}"));
        return true;
    }
    false
}

fn narrow(expr: &mut Expr, schema: &DFSchema) -> bool {
    let operands = compared_operands(expr);
    let narrowed: Option<Vec<_>> = operands.iter().map(|operand| in_microseconds(operand, schema)).collect();
    let Some(narrowed) = narrowed.filter(|narrowed| !narrowed.is_empty()) else { return false };
    operands.into_iter().zip(narrowed).for_each(|(operand, narrowed)| *operand = narrowed);
    true
}

fn in_microseconds(operand: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::Cast(widened) = operand else { return None };
    let DataType::Timestamp(TimeUnit::Nanosecond, zone) = widened.field.data_type() else { return None };
    let (inner, target) = (widened.expr.as_ref(), DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
    let lossless = match (inner, inner.get_type(schema).ok()?) {
        (_, same) if same == target => return Some(inner.clone()),
        (_, DataType::Timestamp(unit, _)) => unit != TimeUnit::Nanosecond,
        (_, DataType::Date32 | DataType::Date64 | DataType::Null) => true,
        (Expr::Literal(value, _), _) => {
            let fraction = value.try_as_str()?.and_then(|text| text.split_once('.')).unwrap_or_default().1;
            fraction.bytes().take_while(u8::is_ascii_digit).count() <= 6
        }
        _ => false,
    };
    lossless.then(|| cast(inner.clone(), target))
}
