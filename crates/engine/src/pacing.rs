//! Makes joins without an equality give up their thread now and then, so that a deadline or a cancel can end them and
//! other queries get their turn. One batch against a million rows would otherwise be a single step of many seconds.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;

const TURN: Duration = Duration::from_millis(20);
const FIRST_ROWS: usize = 8;

#[derive(Debug)]
pub(crate) struct PaceJoins;

impl PhysicalOptimizerRule for PaceJoins {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let pace = |node: Arc<dyn ExecutionPlan>| {
            let join = match node.downcast_ref::<NestedLoopJoinExec>() {
                Some(join) => {
                    let mut sides = [join.left().clone(), Arc::new(Paced(join.right().clone()))].into_iter();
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
#[derive(Debug)]
struct Paced(Arc<dyn ExecutionPlan>);

impl DisplayAs for Paced {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Paced {
    fn name(&self) -> &str {
        "Paced"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self(inputs.swap_remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let mut input = self.0.execute(partition, context)?;
        let slices = async_stream::try_stream! {
            let mut rows = FIRST_ROWS;
            while let Some(mut batch) = input.try_next().await? {
                while batch.num_rows() > 0 {
                    let (started, taken) = (Instant::now(), rows.min(batch.num_rows()));
                    yield batch.slice(0, taken);
                    batch = batch.slice(taken, batch.num_rows() - taken);
                    rows = if started.elapsed() > TURN { taken.div_ceil(2) } else { rows.max(taken * 2) };
                    tokio::task::yield_now().await;
                }
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), slices)))
    }
}
