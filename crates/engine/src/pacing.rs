//! Makes joins without an equality give up their thread now and then, so that a deadline or a cancel can end them and
//! other queries get their turn. One batch against a million rows would otherwise be a single step of many seconds.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use futures::TryStreamExt;

use crate::Through;

const TURN: Duration = Duration::from_millis(20);
const FIRST_ROWS: usize = 8;

#[derive(Debug)]
pub(crate) struct PaceJoins;

impl PhysicalOptimizerRule for PaceJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let pace = |node: Arc<dyn ExecutionPlan>| {
            let join = match node.downcast_ref::<NestedLoopJoinExec>() {
                Some(join) => {
                    let mut sides = [join.left().clone(), paced(join.right().clone())].into_iter();
                    node.map_children(|old| Ok(Transformed::yes(sides.next().unwrap_or(old))))?.data
                }
                None if node.is::<CrossJoinExec>() => node,
                None => return Ok(Transformed::no(node)),
            };
            Ok(Transformed::yes(Arc::new(CooperativeExec::new(join)) as _))
        };
        Ok(plan.transform_up(pace)?.data)
    }

    fn name(&self) -> &str {
        "pace_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Hands on as many rows at a time as its reader gets through in one turn.
fn paced(input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    Through::plan("Paced", input, |input, partition, context| {
        Box::pin(async_stream::try_stream! {
            let (mut input, mut rows) = (input.execute(partition, context)?, FIRST_ROWS);
            while let Some(mut batch) = input.try_next().await? {
                while batch.num_rows() > 0 {
                    let (started, taken) = (Instant::now(), rows.min(batch.num_rows()));
                    yield batch.slice(0, taken);
                    batch = batch.slice(taken, batch.num_rows() - taken);
                    rows = if started.elapsed() > TURN { taken.div_ceil(2) } else { rows.max(taken * 2) };
                    tokio::task::yield_now().await;
                }
            }
        })
    })
}
