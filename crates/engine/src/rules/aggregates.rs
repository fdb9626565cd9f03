//! A sum of big integers fails on overflow, where DataFusion wraps around. An average is an exact sum
//! divided by a count, so it is the same double whether a source or Weir adds the values up.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, internal_err, plan_err};
use datafusion::functions_aggregate::{average::avg_udaf, count::count_udaf, sum::sum_udaf};
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{
    Accumulator, Aggregate, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, Operator,
    Projection, Signature, Volatility, Window, WindowFunctionDefinition, cast,
};
use datafusion::optimizer::AnalyzerRule;
use weir_core::types::sql_name;

use super::Checked;

pub(crate) fn avg() -> Arc<AggregateUDF> {
    Arc::new(
        Average { signature: Signature::any(1, Volatility::Immutable), aliases: vec!["mean".into()] }.into(),
    )
}

/// Gives `avg` its type while a query is planned. [`ExactSums`] replaces it before anything runs.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Average {
    signature: Signature,
    aliases: Vec<String>,
}

impl AggregateUDFImpl for Average {
    fn name(&self) -> &str {
        "avg"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match &arguments[0] {
            duration @ DataType::Duration(_) => Ok(duration.clone()),
            number if number.is_numeric() || number.is_null() => Ok(DataType::Float64),
            other => plan_err!("avg needs numbers, not {}", sql_name(other)),
        }
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        internal_err!("avg was not rewritten as a sum and a count")
    }
}

#[derive(Debug)]
pub(super) struct ExactSums;

impl AnalyzerRule for ExactSums {
    fn name(&self) -> &str {
        "exact_sums"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(rewrite)?.data)
    }
}

/// Gives an aggregate or window node new calls, and a projection that restores its columns from them.
fn rewrite(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let (old_calls, input) = match &plan {
        LogicalPlan::Aggregate(node) => (&node.aggr_expr, &node.input),
        LogicalPlan::Window(node) => (&node.window_expr, &node.input),
        _ => return Ok(Transformed::no(plan)),
    };
    let mut columns = plan.schema().columns();
    let call_columns = columns.split_off(columns.len() - old_calls.len());
    let mut outputs: Vec<_> = columns.into_iter().map(Expr::Column).collect();
    let mut calls = Vec::new();
    let mut changed = false;
    for (call, column) in old_calls.iter().zip(call_columns) {
        let mut add = |part: &str, call: Expr| {
            let name = format!("{part} of {}", column.name);
            calls.push(call.alias(&name));
            datafusion::prelude::ident(name)
        };
        match exact_form(call.clone().unalias(), input.schema(), &mut add)? {
            Some(output) => {
                changed = true;
                outputs.push(output.alias_qualified(column.relation, column.name));
            }
            None => {
                calls.push(call.clone());
                outputs.push(Expr::Column(column));
            }
        }
    }
    if !changed {
        return Ok(Transformed::no(plan));
    }
    let node = match &plan {
        LogicalPlan::Aggregate(node) => {
            LogicalPlan::Aggregate(Aggregate::try_new(input.clone(), node.group_expr.clone(), calls)?)
        }
        _ => LogicalPlan::Window(Window::try_new(calls, input.clone())?),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(node))?)))
}

fn exact_form(
    mut call: Expr,
    input: &DFSchema,
    add: &mut impl FnMut(&str, Expr) -> Expr,
) -> Result<Option<Expr>> {
    let Some((function, [argument])) = parts(&mut call) else { return Ok(None) };
    let (name, argument) = (function.name().to_owned(), argument.clone());
    let with = |function: Arc<AggregateUDF>, argument: &Expr| {
        let mut call = call.clone();
        if let Some((old_function, [old_argument])) = parts(&mut call) {
            (*old_function, *old_argument) = (function, argument.clone());
        }
        call
    };
    let data_type = argument.get_type(input)?;
    let big = matches!(data_type, DataType::Int64 | DataType::UInt64);
    let wide = if big { cast(argument.clone(), DataType::Decimal128(20, 0)) } else { argument.clone() };
    Ok(match name.as_str() {
        "sum" if big => Some(cast(add("sum", with(sum_udaf(), &wide)), data_type)),
        "avg" if data_type.is_numeric() => {
            let (sum, count) =
                (add("sum", with(sum_udaf(), &wide)), add("count", with(count_udaf(), &argument)));
            Some(Checked::call(Operator::Divide, sum, count))
        }
        "avg" => Some(add("avg", with(avg_udaf(), &argument))),
        _ => None,
    })
}

fn parts(call: &mut Expr) -> Option<(&mut Arc<AggregateUDF>, &mut [Expr])> {
    match call {
        Expr::AggregateFunction(call) => Some((&mut call.func, &mut call.params.args)),
        Expr::WindowFunction(call) => match &mut call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((function, &mut call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}
