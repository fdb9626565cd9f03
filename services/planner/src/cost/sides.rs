//! Puts the smaller side of each local join on the left, which is read first and held in memory.

use datafusion::common::Result;
use datafusion::common::config::OptimizerOptions;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};

use super::{Estimator, rejoin, with_columns_of};

/// Up to here, one thread builds a hash table sooner than all of them can split both sides by their keys.
const ROWS_FOR_ONE_TABLE: f64 = 4e6;

impl Estimator {
    /// Also sets `options` so that DataFusion keeps to the choice, if every join had estimates to go by.
    pub(crate) fn choose_sides(
        &self,
        plan: LogicalPlan,
        options: &mut OptimizerOptions,
    ) -> Result<LogicalPlan> {
        let (mut all_chosen, mut largest) = (true, 0.0f64);
        let (plan, _) = self.rewrite_up(plan, &mut |node, inputs| {
            let (LogicalPlan::Join(join), [left, right]) = (&node, inputs) else { return Ok(node) };
            let is_mark = matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark);
            all_chosen &= !is_mark && !left.is_guess && !right.is_guess;
            let swaps = right.rows < left.rows && !is_mark && !join.null_aware;
            largest = largest.max(if swaps { right.rows } else { left.rows });
            if !swaps {
                return Ok(node);
            }
            let swapped = rejoin(Join {
                left: join.right.clone(),
                right: join.left.clone(),
                on: join.on.iter().map(|(left, right)| (right.clone(), left.clone())).collect(),
                join_type: join.join_type.swap(),
                ..join.clone()
            })?;
            with_columns_of(&node, swapped)
        })?;
        options.join_reordering = !all_chosen;
        if all_chosen && largest <= ROWS_FOR_ONE_TABLE {
            options.hash_join_single_partition_threshold = usize::MAX;
            options.hash_join_single_partition_threshold_rows = usize::MAX;
        }
        Ok(plan)
    }
}
