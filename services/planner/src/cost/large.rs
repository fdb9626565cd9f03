//! Whether a query is worth spreading over the workers.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use super::{Estimate, Estimator};
use crate::remote::SourceTable;

/// If filters and joins keep less of a table than this, pruning and key shipping beat reading it all.
const LOOK_UP_SHARE: f64 = 0.001;

impl Estimator {
    /// Whether it works through a source's table that has at least `rows`.
    pub(crate) fn is_large(&self, plan: &LogicalPlan, rows: u64) -> bool {
        let mut found = false;
        let (_, unsettled) = self.largest_table(plan, rows as f64, &mut found);
        found || unsettled.is_some()
    }

    /// Also gives the size of a large table whose rows a later step may yet narrow down.
    fn largest_table(&self, plan: &LogicalPlan, least: f64, found: &mut bool) -> (Estimate, Option<f64>) {
        let _ = plan.apply_subqueries(|subquery| {
            *found |= self.is_large(subquery, least as u64);
            Ok(TreeNodeRecursion::Continue)
        });
        let (inputs, sizes): (Vec<_>, Vec<_>) =
            plan.inputs().into_iter().map(|input| self.largest_table(input, least, found)).unzip();
        let (estimate, below) = (self.node(plan, &inputs), sizes.into_iter().flatten().reduce(f64::max));
        let size = match plan {
            LogicalPlan::TableScan(scan) => {
                let is_source = source_as_provider(&scan.source).is_ok_and(|table| table.is::<SourceTable>());
                Some(estimate.rows).filter(|rows| is_source && *rows >= least)
            }
            LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_) => {
                *found |= below.is_some();
                None
            }
            _ => below.filter(|size| least == 0.0 || estimate.rows >= size * LOOK_UP_SHARE),
        };
        (estimate, size)
    }
}
