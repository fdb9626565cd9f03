//! Where Weir's SQL differs from stock DataFusion, each time so that no value changes silently.

mod aggregates;
mod arithmetic;
mod floats;
pub(crate) mod series;
mod time;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::{Analyzer, AnalyzerRule};

pub(crate) use aggregates::avg;
pub(crate) use arithmetic::Arithmetic;
pub use arithmetic::Checked;
pub(crate) use time::{SqlTypes, now};

pub(crate) fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    let mut rules = Analyzer::new().rules;
    rules.insert(0, Arc::new(aggregates::ExactSums));
    rules.insert(0, Arc::new(floats::FloatsWin));
    rules.push(Arc::new(time::CompareInMicroseconds));
    rules
}

/// Applies `change`, which returns whether it changed anything, to each of a node's expressions from the leaves up.
fn rewrite_expressions(
    plan: LogicalPlan,
    change: fn(&mut Expr, &DFSchema) -> bool,
) -> Result<Transformed<LogicalPlan>> {
    let (schema, names) = (merge_schema(&plan.inputs()), NamePreserver::new(&plan));
    let apply = |mut expr| {
        let changed = change(&mut expr, &schema);
        Ok(Transformed::new(expr, changed, TreeNodeRecursion::Continue))
    };
    plan.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(apply)?.update_data(|expr| name.restore(expr)))
    })
}

/// The values that an expression compares with each other.
pub fn compared_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::BinaryExpr(binary) if binary.op.negate().is_some() => vec![&mut binary.left, &mut binary.right],
        Expr::Between(between) => vec![&mut between.expr, &mut between.low, &mut between.high],
        Expr::InList(list) => std::iter::once(list.expr.as_mut()).chain(&mut list.list).collect(),
        _ => Vec::new(),
    }
}
