//! Where a float meets a decimal, the decimal becomes a float. DataFusion would round the float to 15 places,
//! so that `f > 0.0` missed 1e-20, and fail on a large one.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Union, cast};
use datafusion::optimizer::AnalyzerRule;

use super::{compared_operands, rewrite_expressions};

/// The functions whose arguments all get one type.
const UNIFYING: [&str; 6] = ["coalesce", "greatest", "least", "nullif", "nvl", "make_array"];

#[derive(Debug)]
pub(super) struct FloatsWin;

impl AnalyzerRule for FloatsWin {
    fn name(&self) -> &str {
        "floats_win"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut changed = false;
        let rewrite = |plan: LogicalPlan| {
            let mut plan = rewrite_expressions(plan, expression)?;
            changed |= plan.transformed;
            match &mut plan.data {
                LogicalPlan::Union(union) => changed |= unite(union)?,
                LogicalPlan::Join(join) => {
                    let schema = join.left.schema().join(join.right.schema())?;
                    join.on.iter_mut().for_each(|(left, right)| changed |= unify(vec![left, right], &schema));
                }
                _ => {}
            }
            // The types of the nodes above may have changed too.
            if changed { plan.data.recompute_schema().map(Transformed::yes) } else { Ok(plan) }
        };
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

fn expression(expr: &mut Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::ScalarFunction(call) if UNIFYING.contains(&call.name()) => {
            unify(call.args.iter_mut().collect(), schema)
        }
        Expr::Case(case) => {
            let (whens, thens): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(w, t)| (w.as_mut(), t.as_mut())).unzip();
            let tests = unify(whens.into_iter().chain(case.expr.as_deref_mut()).collect(), schema);
            unify(thens.into_iter().chain(case.else_expr.as_deref_mut()).collect(), schema) | tests
        }
        Expr::InSubquery(test) => {
            let (inner, Ok(outer)) = (&mut test.subquery.subquery, test.expr.get_type(schema)) else {
                return false;
            };
            let Some(float) =
                inner.schema().fields().first().and_then(|f| common_float(&[f.data_type().clone(), outer]))
            else {
                return false;
            };
            let Ok(plan) = with_types(inner, &[Some(float.clone())]) else { return false };
            (*inner, *test.expr) = (plan, cast(std::mem::take(&mut *test.expr), float));
            true
        }
        _ => read_texts(compared_operands(expr), schema) | unify(compared_operands(expr), schema),
    }
}

/// DataFusion would round a text to the places of the decimal that it is compared with. A constant keeps its own
/// places, and any other text is read as a double.
fn read_texts(mut operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let scale_of = |operand: &&mut Expr| match operand.get_type(schema) {
        Ok(DataType::Decimal128(_, scale) | DataType::Decimal256(_, scale)) => Some(scale),
        _ => None,
    };
    let Some(scale) = operands.iter().filter_map(scale_of).min() else { return false };
    operands.retain(|operand| operand.get_type(schema).is_ok_and(|found| found.is_string()));
    let widen = |operand: &mut Expr| {
        let wider = match operand.as_literal() {
            None => DataType::Float64,
            Some(value) => {
                let text = value.try_as_str()??.trim();
                let places =
                    i8::try_from(text.split_once('.')?.1.len()).ok().filter(|places| *places > scale)?;
                DataType::Decimal128(u8::try_from(text.len()).ok().filter(|digits| *digits <= 38)?, places)
            }
        };
        *operand = cast(std::mem::take(operand), wider);
        Some(())
    };
    operands.into_iter().filter_map(widen).count() > 0
}

/// The widest float among `types`, if there is also a decimal.
fn common_float(types: &[DataType]) -> Option<DataType> {
    let widest = types.iter().filter(|found| found.is_floating()).max_by_key(|float| float.primitive_width());
    widest.filter(|_| types.iter().any(DataType::is_decimal)).cloned()
}

fn unify(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let types: Vec<_> =
        operands.iter().map(|operand| operand.get_type(schema).unwrap_or(DataType::Null)).collect();
    let Some(float) = common_float(&types) else { return false };
    for (operand, _) in operands.into_iter().zip(types).filter(|(_, found)| found.is_decimal()) {
        *operand = cast(std::mem::take(operand), float.clone());
    }
    true
}

fn unite(union: &mut Union) -> Result<bool> {
    let column = |index| {
        union.inputs.iter().map(|input| input.schema().field(index).data_type().clone()).collect::<Vec<_>>()
    };
    let floats: Vec<_> = (0..union.schema.fields().len()).map(|index| common_float(&column(index))).collect();
    if floats.iter().all(Option::is_none) {
        return Ok(false);
    }
    *union = Union::try_new_with_loose_types(
        union.inputs.iter().map(|input| with_types(input, &floats)).collect::<Result<_>>()?,
    )?;
    Ok(true)
}

fn with_types(plan: &LogicalPlan, types: &[Option<DataType>]) -> Result<Arc<LogicalPlan>> {
    let fields = plan.schema().iter().zip(types).map(|((table, field), new)| {
        let data_type = new.as_ref().unwrap_or(field.data_type()).clone();
        (table.cloned(), Arc::new(field.as_ref().clone().with_data_type(data_type)))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), Default::default())?;
    coerce_plan_expr_for_schema(plan.clone(), &schema).map(Arc::new)
}
