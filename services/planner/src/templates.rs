//! The plan cache. Queries that differ only in the values that their filters compare with are optimised once.
//!
//! The key is the query's own plan, with views and policies in it, and without those values and its tables' providers.
//! So nothing here can be out of date, or give a caller a table that they did not open themselves.

use std::sync::Arc;

use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, TableProviderFilterPushDown, TableSource, Volatility, lit,
};
use datafusion::optimizer::OptimizerRule;
use datafusion::optimizer::simplify_expressions::SimplifyExpressions;
use weir_engine::rules::Checked;

use crate::access::Barrier;

/// Larger plans take long to compare, and seldom come twice.
const MAX_EXPRESSIONS: usize = 500;
const MAX_VALUES: usize = 32;
const MAX_LITERAL_BYTES: usize = 1024;

pub(crate) struct Templates(moka::sync::Cache<Arc<Shape>, Option<Arc<LogicalPlan>>>);

#[derive(PartialEq, Eq, Hash)]
struct Shape {
    plan: LogicalPlan,
    /// A plan's own equality does not look at these.
    slots: Vec<Arc<Slot>>,
}

/// Stands for a table while the plan is optimised.
#[derive(PartialEq, Eq, Hash)]
struct Slot {
    index: usize,
    schema: SchemaRef,
    takes_filters: bool,
}

impl TableSource for Slot {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        use TableProviderFilterPushDown::*;
        Ok(vec![if self.takes_filters { Inexact } else { Unsupported }; filters.len()])
    }
}

/// What was taken out of a plan.
#[derive(Default)]
struct Parts {
    values: Vec<Expr>,
    tables: Vec<Arc<dyn TableSource>>,
    slots: Vec<Arc<Slot>>,
}

impl Templates {
    pub(crate) fn new() -> Self {
        Self(moka::sync::Cache::new(1000))
    }

    /// `None` if the plan must be optimised as it is. `optimize` does the same for equal plans.
    pub(crate) fn optimized(
        &self,
        analyzed: &LogicalPlan,
        state: &SessionState,
        optimize: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<Option<LogicalPlan>> {
        if !is_timeless(analyzed, state) {
            return Ok(None);
        }
        let mut parts = Parts::default();
        let plan = analyzed.clone().transform_up_with_subqueries(|node| parts.take_from(node))?.data;
        let shape = Arc::new(Shape { plan, slots: std::mem::take(&mut parts.slots) });
        let template = self.0.get(&shape).unwrap_or_else(|| {
            // Some rules evaluate a filter, which they can't without its values.
            let template = optimize(shape.plan.clone()).ok().map(Arc::new);
            self.0.insert(shape, template.clone());
            template
        });
        let fill = |template: Arc<LogicalPlan>| {
            template.as_ref().clone().transform_up_with_subqueries(|node| parts.put_into(node, state))
        };
        Ok(template.map(fill).transpose()?.map(|plan| plan.data))
    }
}

/// Whether the plan is small, and has nothing that depends on the time or belongs to one query.
fn is_timeless(plan: &LogicalPlan, state: &SessionState) -> bool {
    use LogicalPlan::*;
    let mut count = 0;
    let mut is_plain = |expr: &Expr| {
        count += 1;
        count <= MAX_EXPRESSIONS
            && match expr {
                Expr::ScalarFunction(call) => {
                    call.func.inner().is::<Checked>()
                        || call.func.signature().volatility == Volatility::Immutable
                            && state.scalar_functions().get(call.name()) == Some(&call.func)
                }
                Expr::AggregateFunction(call) => {
                    state.aggregate_functions().get(call.func.name()) == Some(&call.func)
                }
                Expr::Literal(value, _) => value.size() <= MAX_LITERAL_BYTES,
                Expr::WindowFunction(_) | Expr::Placeholder(_) | Expr::HigherOrderFunction(_) => false,
                _ => true,
            }
    };
    let go_on = |fits| Ok(if fits { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop });
    let search = plan.apply_with_subqueries(|node| match node {
        Projection(_) | Filter(_) | Aggregate(_) | Sort(_) | Join(_) | Limit(_) | TableScan(_)
        | SubqueryAlias(_) | Subquery(_) | Distinct(_) | Union(_) => {
            node.apply_expressions(|expr| expr.apply(|expr| go_on(is_plain(expr))))
        }
        other => go_on(Barrier::of(other).is_some()),
    });
    search.is_ok_and(|end| end != TreeNodeRecursion::Stop)
}

fn is_value(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(value, None) => {
            !value.is_null() && !matches!(value, datafusion::common::ScalarValue::Boolean(_))
        }
        Expr::Cast(cast) => is_value(&cast.expr),
        _ => false,
    }
}

impl Parts {
    fn take_from(&mut self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        match node {
            LogicalPlan::TableScan(mut scan) => {
                let support = scan.source.supports_filters_pushdown(&[&lit(true)])?;
                let slot = Arc::new(Slot {
                    index: self.tables.len(),
                    schema: scan.source.schema(),
                    takes_filters: support.first() != Some(&TableProviderFilterPushDown::Unsupported),
                });
                self.slots.push(slot.clone());
                self.tables.push(std::mem::replace(&mut scan.source, slot));
                Ok(Transformed::yes(LogicalPlan::TableScan(scan)))
            }
            LogicalPlan::Filter(_) => {
                node.map_expressions(|filter| filter.transform_up(|expr| self.take_values(expr)))
            }
            _ => Ok(Transformed::no(node)),
        }
    }

    fn take_values(&mut self, mut expr: Expr) -> Result<Transformed<Expr>> {
        let operands = weir_engine::rules::compared_operands(&mut expr);
        if !operands.iter().any(|operand| operand.any_column_refs())
            || self.values.len() + operands.len() > MAX_VALUES
        {
            return Ok(Transformed::no(expr));
        }
        for operand in operands.into_iter().filter(|operand| is_value(operand)) {
            let field = Field::new("", operand.get_type(&datafusion::common::DFSchema::empty())?, false);
            // Equal values stay equal, so that a condition that each side of an OR has is still found.
            let index = self.values.iter().position(|known| known == operand).unwrap_or_else(|| {
                self.values.push(operand.clone());
                self.values.len() - 1
            });
            *operand =
                Expr::Placeholder(Placeholder::new_with_field(format!("${index}"), Some(field.into())));
        }
        Ok(Transformed::yes(expr))
    }

    fn put_into(&self, mut node: LogicalPlan, state: &SessionState) -> Result<Transformed<LogicalPlan>> {
        if let LogicalPlan::TableScan(scan) = &mut node
            && let Some(slot) = scan.source.downcast_ref::<Slot>()
        {
            scan.source = self.tables[slot.index].clone();
        }
        let value = |expr: Expr| {
            let Expr::Placeholder(hole) = &expr else { return Ok(Transformed::no(expr)) };
            let value = hole.id[1..].parse().ok().and_then(|index: usize| self.values.get(index));
            Ok(value.cloned().map_or(Transformed::no(expr), Transformed::yes))
        };
        let names = datafusion::logical_expr::expr_rewriter::NamePreserver::new(&node);
        let filled = node.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(value)?.update_data(|expr| name.restore(expr)))
        })?;
        let node = if filled.transformed {
            SimplifyExpressions::new().rewrite(filled.data, state)?.data
        } else {
            filled.data
        };
        Ok(Transformed::yes(node))
    }
}
