//! The choices that rest on estimates. None of them changes an answer.

mod estimate;
mod large;
mod order;
mod partial;
mod selectivity;
mod sides;
mod top;

use std::time::Duration;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, Projection};

pub(crate) use self::estimate::{Estimate, Spread};

/// Works out estimates, and remembers how many rows fragments really had.
pub(crate) struct Estimator {
    seen: moka::sync::Cache<u64, f64>,
}

impl Estimator {
    pub(crate) fn new() -> Self {
        let seen = moka::sync::Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(3600));
        Self { seen: seen.build() }
    }

    pub(crate) fn note_rows(&self, estimate: &Estimate, rows: usize) {
        self.seen.insert(estimate.signature, rows as f64);
    }

    fn corrected(&self, estimate: Estimate) -> Estimate {
        let seen = estimate.home.as_ref().and_then(|_| self.seen.get(&estimate.signature));
        Estimate { rows: seen.unwrap_or(estimate.rows).clamp(1.0, 1e18), ..estimate }
    }

    fn of(&self, plan: &LogicalPlan) -> Estimate {
        self.node(plan, &plan.inputs().into_iter().map(|input| self.of(input)).collect::<Vec<_>>())
    }

    /// Rewrites from the tables up. `change` gets a node and its inputs' estimates, and keeps the node's columns.
    fn rewrite_up(
        &self,
        plan: LogicalPlan,
        change: &mut dyn FnMut(LogicalPlan, &[Estimate]) -> Result<LogicalPlan>,
    ) -> Result<(LogicalPlan, Estimate)> {
        let plan =
            plan.map_subqueries(|subquery| Ok(Transformed::yes(self.rewrite_up(subquery, change)?.0)))?;
        let mut inputs = Vec::new();
        let node = plan.data.map_children(|input| {
            let (input, estimate) = self.rewrite_up(input, change)?;
            inputs.push(estimate);
            Ok(Transformed::yes(input))
        })?;
        let estimate = self.node(&node.data, &inputs);
        Ok((change(node.data, &inputs)?, estimate))
    }
}

pub(crate) fn with_inputs(node: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    Ok(node.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data)
}

/// For the left side and the right: whether each row of the result has its columns from one row of that side, and
/// whether that row is in the result does not depend on the side's other rows.
pub(crate) fn kept_sides(kind: JoinType) -> [bool; 2] {
    use JoinType::*;
    [
        matches!(kind, Inner | Left | LeftSemi | LeftAnti | LeftMark),
        matches!(kind, Inner | Right | RightSemi | RightAnti | RightMark),
    ]
}

fn only_picks_columns(projection: &Projection) -> bool {
    projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_)))
}

/// `plan`, with the columns of `model` in their order.
fn with_columns_of(model: &LogicalPlan, plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = model.schema().columns().into_iter().map(Expr::Column).collect();
    Projection::try_new(columns, plan.into()).map(LogicalPlan::Projection)
}

/// The same join of other inputs.
fn rejoin(join: Join) -> Result<LogicalPlan> {
    let Join { left, right, on, filter, join_type, join_constraint, null_equality, null_aware, .. } = join;
    Join::try_new(left, right, on, filter, join_type, join_constraint, null_equality, null_aware)
        .map(LogicalPlan::Join)
}
