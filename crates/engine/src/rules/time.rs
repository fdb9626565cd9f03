//! Timestamps count microseconds, as the databases' do. DataFusion's nanoseconds end in 2262,
//! which would make the common "valid until 9999-12-31" an error.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::sql::sqlparser::ast::{DataType as SqlType, TimezoneInfo};
use weir_core::types;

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
        let rewrite = |plan: LogicalPlan| {
            let schema = merge_schema(&plan.inputs());
            let names = NamePreserver::new(&plan);
            plan.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr
                    .transform_up(|expr| Ok(narrow(expr, &schema)))?
                    .update_data(|expr| name.restore(expr)))
            })
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn narrow(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let operands: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => vec![&mut binary.left, &mut binary.right],
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect(),
        _ => return Transformed::no(expr),
    };
    let Some(narrowed) =
        operands.iter().map(|operand| in_microseconds(operand, schema)).collect::<Option<Vec<_>>>()
    else {
        return Transformed::no(expr);
    };
    operands.into_iter().zip(narrowed).for_each(|(operand, narrowed)| *operand = narrowed);
    Transformed::yes(expr)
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
