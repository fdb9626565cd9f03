//! The steps from a logical plan to one that can run.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use weir_core::Result;
use weir_engine::HotScan;

use crate::access::{Barrier, BarrierPlanner, PassSafeFilters};
use crate::comprehension::FramesPlanner;
use crate::remote::{self, SourceTable};
use crate::session::Session;
use crate::{keys, pushdown};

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

impl Session {
    /// Settles the types. The result has the columns that the caller gets, whatever is done to the plan later.
    pub(crate) fn analyze(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        Ok(self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?)
    }

    pub(crate) fn optimize(&self, analyzed: LogicalPlan) -> Result<LogicalPlan> {
        let optimize = |plan| self.apply_rules(plan);
        if self.services.settings.planner.pushdown
            && let Some(plan) = self.services.templates.optimized(&analyzed, &self.state, optimize)?
        {
            return Ok(plan);
        }
        Ok(optimize(analyzed)?)
    }

    fn apply_rules(&self, analyzed: LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
        let mut rules = self.state.optimizers().to_vec();
        if has_node(
            &analyzed,
            |node| matches!(node, LogicalPlan::Projection(node) if node.expr.iter().any(Expr::is_volatile)),
        ) {
            rules.retain(|rule| !INLINING_RULES.contains(&rule.name()));
        }
        if has_node(&analyzed, |node| Barrier::of(node).is_some()) {
            rules.extend([Arc::new(PassSafeFilters) as _, Arc::new(PushDownFilter::new()) as _]);
        }
        Optimizer::with_rules(rules).optimize(analyzed, &self.state, |_, _| {})
    }

    fn plans_by_cost(&self) -> bool {
        self.services.settings.planner.pushdown && !self.joins_as_written.load(Ordering::Relaxed)
    }

    /// A cheaper plan, which has given the answer if it gives this many rows.
    pub(crate) fn shortcut(&self, optimized: &LogicalPlan) -> Result<Option<(LogicalPlan, usize)>> {
        Ok(if self.plans_by_cost() { self.services.estimator.shortcut(optimized)? } else { None })
    }

    pub(crate) async fn compile(
        &self,
        mut plan: LogicalPlan,
        joins: Joins,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (estimator, pushes) = (&self.services.estimator, self.services.settings.planner.pushdown);
        let mut state = Cow::Borrowed(&self.state);
        let orders = self.plans_by_cost() && has_node(&plan, |node| matches!(node, LogicalPlan::Join(_)));
        let folds = pushes && has_node(&plan, reads_a_source);
        if orders {
            plan = estimator.order_joins(plan)?;
        }
        let spread = self.spread_for(&plan).await;
        if orders && folds {
            plan = estimator.aggregate_early(plan)?;
        }
        if folds {
            plan = pushdown::push_down(plan, estimator, spread.as_ref().map(|spread| spread.rows))?;
        }
        if orders {
            plan = estimator.choose_sides(plan, &mut state.to_mut().config_mut().options_mut().optimizer)?;
        }
        if orders || folds {
            // Columns that only a pushed filter read are no longer needed, and joins in a new order need others.
            let pruning = Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]);
            plan = pruning.optimize(plan, &self.state, |_, _| {})?;
        }
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![
            Arc::new(FramesPlanner),
            Arc::new(BarrierPlanner),
        ]);
        let mut unoptimized = None;
        if let Some(spread) = &spread {
            spread.prepare(state.to_mut().config_mut());
        } else if !has_node(&plan, does_more_than_look_up) {
            let physical =
                planner.create_physical_plan(&plan, self.services.engine.without_physical_rules()).await?;
            if reads_little(&physical) {
                return Ok(physical);
            }
            unoptimized = Some(physical);
        }
        if spread.is_none() && is_small(&plan) {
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
        let mut plan = match unoptimized {
            Some(plan) => planner.optimize_physical_plan(plan, state.as_ref(), |_, _| {})?,
            None => weir_engine::physical_plan(&planner, &plan, state.as_ref()).await?,
        };
        if folds {
            remote::share_repeats(&remote::fragments(&plan));
        }
        if let Some(spread) = spread {
            plan = spread.apply(plan, self).await?;
        }
        Ok(if pushes { keys::ship(plan)? } else { plan })
    }
}

fn has_node(plan: &LogicalPlan, is_wanted: fn(&LogicalPlan) -> bool) -> bool {
    let search = plan.apply_with_subqueries(|node| {
        Ok(if is_wanted(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    search.is_ok_and(|end| end == TreeNodeRecursion::Stop)
}

fn does_more_than_look_up(node: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    !matches!(node, Projection(_) | Filter(_) | SubqueryAlias(_) | TableScan(_))
        && Barrier::of(node).is_none()
}

/// Whether the plan would be done sooner than the physical optimiser.
fn reads_little(plan: &Arc<dyn ExecutionPlan>) -> bool {
    match plan.children()[..] {
        [input] => reads_little(input),
        _ => plan.downcast_ref::<HotScan>().is_some_and(HotScan::is_short),
    }
}

fn reads_a_source(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source).is_ok_and(|table| table.is::<SourceTable>()))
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
