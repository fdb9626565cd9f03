//! The steps from a plan to its rows.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::StreamExt;
use weir_core::footprint::Tracking;
use weir_core::planner::Query;
use weir_core::{Code, Result, Rows, types};

use crate::access::{BarrierPlanner, PassSafeFilters};
use crate::comprehension::FramesPlanner;
use crate::remote::{self, FragmentExec};
use crate::session::Session;
use crate::statement::Planned;
use crate::writes::Command;
use crate::{explain, pushdown};

/// Below this, handing rows to other threads takes longer than the work on them.
const SMALL_ROWS: usize = 64 * 1024;

/// These copy a projection's expressions into those above it, also the ones that must be computed only once.
const INLINING_RULES: [&str; 3] =
    ["eliminate_outer_join", "extract_leaf_expressions", "push_down_leaf_projections"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Joins {
    Hashed,
    /// Slower, but they spill.
    Sorted,
}

struct CancelOnDrop(Arc<Session>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.evaluators.lock().clear();
    }
}

impl Session {
    pub(crate) async fn execute(self: &Arc<Self>, query: &Query) -> Result<Rows> {
        let evaluators = CancelOnDrop(self.clone());
        let planned = self.in_time(self.plan(query, false)).await?.planned;
        if !matches!(planned, Planned::Query(_) | Planned::Comprehension(_)) {
            self.reads.note_uncacheable();
        }
        let mut rows = match planned {
            Planned::Query(plan) => self.stream_in_time(self.in_time(self.run(plan)).await?),
            Planned::Comprehension(lowered) => {
                self.stream_in_time(self.in_time(self.run_lowered(*lowered)).await?)
            }
            Planned::Explain { query, analyze } => {
                explain::rows(self.in_time(self.explain(*query, analyze)).await?)?
            }
            // Each build has a time limit of its own.
            Planned::Command(build @ Command::Building(_)) => build.run().await?,
            Planned::Command(command) => self.in_time(command.run()).await?,
            Planned::Progress(rows) => rows,
        };
        if query.tracking != Tracking::Off {
            self.reads.footprint().attach(&mut rows);
        }
        Ok(rows.holding(evaluators))
    }

    /// Settles the types. The result has the columns that the caller gets, whatever is done to the plan later.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?)
    }

    pub(crate) async fn compile(
        &self,
        analyzed: LogicalPlan,
        joins: Joins,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut rules = self.state.optimizers().to_vec();
        if has_volatile_projection(&analyzed) {
            rules.retain(|rule| !INLINING_RULES.contains(&rule.name()));
        }
        if self.reads.is_policed() {
            rules.extend([Arc::new(PassSafeFilters) as _, Arc::new(PushDownFilter::new()) as _]);
        }
        let mut plan = Optimizer::with_rules(rules).optimize(analyzed, &self.state, |_, _| {})?;
        if self.services.settings.planner.pushdown {
            plan = pushdown::push_down(plan, &self.state)?;
        }
        let mut state = Cow::Borrowed(&self.state);
        if is_small(&plan) {
            state.to_mut().config_mut().options_mut().execution.target_partitions = 1;
        }
        if self.joins_as_written.load(Ordering::Relaxed) {
            state.to_mut().config_mut().options_mut().optimizer.join_reordering = false;
        }
        if joins == Joins::Sorted {
            let options = state.to_mut().config_mut().options_mut();
            options.optimizer.prefer_hash_join = false;
            // DataFusion plans a sorted join only over several partitions.
            options.execution.target_partitions = options.execution.target_partitions.max(2);
        }
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(FramesPlanner),
            Arc::new(BarrierPlanner),
        ]);
        Ok(planner.create_physical_plan(&plan, state.as_ref()).await?)
    }

    /// A hash join can't spill. If one runs out of memory before the first row, the plan starts again without any.
    pub(crate) async fn run(self: &Arc<Self>, plan: LogicalPlan) -> Result<Rows> {
        let plan = self.analyze(plan)?;
        let schema = types::all_nullable(plan.schema().as_arrow());
        let hashed = self.compile(plan.clone(), Joins::Hashed).await?;
        if !has_hash_join(&hashed) {
            return Ok(self.rows_of(hashed)?.cast(schema));
        }
        let (session, mut batches) = (self.clone(), self.rows_of(hashed)?.batches.fuse());
        let batches = async_stream::try_stream! {
            match batches.next().await {
                Some(Err(error)) if error.code == Code::OutOfMemory => {
                    drop(batches);
                    batches = session.rows_of(session.compile(plan, Joins::Sorted).await?)?.batches.fuse();
                }
                Some(first) => yield first?,
                None => {}
            }
            for await batch in batches {
                yield batch?;
            }
        };
        Ok(Rows::new(schema.clone(), batches).cast(schema))
    }

    pub(crate) fn rows_of(&self, plan: Arc<dyn ExecutionPlan>) -> Result<Rows> {
        remote::fragments(&plan).into_iter().for_each(FragmentExec::start_if_native);
        let rows = Rows::from(execute_stream(plan, self.task_context())?);
        // In a task of its own, a user's function that is in a long loop can't keep the reader from giving up.
        Ok(if self.evaluators.lock().is_empty() {
            rows
        } else {
            Rows::new(rows.schema, weir_core::runtime::offload(rows.batches))
        })
    }
}

fn has_hash_join(plan: &Arc<dyn ExecutionPlan>) -> bool {
    plan.is::<HashJoinExec>() || plan.children().into_iter().any(has_hash_join)
}

fn has_volatile_projection(plan: &LogicalPlan) -> bool {
    let search = plan.apply_with_subqueries(|node| match node {
        LogicalPlan::Projection(node) if node.expr.iter().any(Expr::is_volatile) => {
            Ok(TreeNodeRecursion::Stop)
        }
        _ => Ok(TreeNodeRecursion::Continue),
    });
    search.is_ok_and(|end| end == TreeNodeRecursion::Stop)
}

/// Whether each table of the plan is known to be small, and nothing multiplies their rows.
fn is_small(plan: &LogicalPlan) -> bool {
    let mut small = true;
    let _ = plan.apply_with_subqueries(|node| {
        small &= match node {
            LogicalPlan::TableScan(scan) => source_as_provider(&scan.source)
                .ok()
                .and_then(|table| table.statistics()?.num_rows.get_value().copied())
                .is_some_and(|rows| rows <= SMALL_ROWS),
            LogicalPlan::Unnest(_) => false,
            other => other.inputs().len() < 2,
        };
        Ok(TreeNodeRecursion::Continue)
    });
    small
}
