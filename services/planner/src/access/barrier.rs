//! Stands above a row filter, so that nothing of the caller's that can fail is evaluated on a hidden row.
//! An error would tell that the row is there, or what it holds.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DFSchemaRef, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, Filter, LogicalPlan, Operator, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore,
};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, StatisticsArgs,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};

use crate::pushdown::widens;

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Barrier {
    input: LogicalPlan,
    /// Whether conditions that can't fail may pass.
    open: bool,
}

impl Barrier {
    pub(super) fn plan(input: LogicalPlan, open: bool) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(Self { input, open }) })
    }

    pub(crate) fn of(plan: &LogicalPlan) -> Option<&Self> {
        if let LogicalPlan::Extension(extension) = plan {
            extension.node.as_any().downcast_ref()
        } else {
            None
        }
    }
}

impl UserDefinedLogicalNodeCore for Barrier {
    fn name(&self) -> &str {
        "Policy"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Policy")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self { input: inputs.swap_remove(0), open: self.open })
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![wanted.to_vec()])
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }
}

fn cannot_fail(condition: &Expr, schema: &DFSchema) -> bool {
    let may_fail = |node: &Expr| {
        Ok(!match node {
            Expr::Column(_)
            | Expr::Literal(..)
            | Expr::Placeholder(_)
            | Expr::Not(_)
            | Expr::IsNull(_)
            | Expr::IsNotNull(_)
            | Expr::InList(_) => true,
            Expr::BinaryExpr(test) => {
                test.op.negate().is_some() || matches!(test.op, Operator::And | Operator::Or)
            }
            // Postgres refuses a pattern that ends in a backslash only once a value gets that far.
            Expr::Like(like) => like
                .pattern
                .as_literal()
                .and_then(|text| text.try_as_str()?)
                .is_some_and(|text| !text.ends_with('\\')),
            Expr::Cast(cast) => widens(&cast.expr.get_type(schema)?, cast.field.data_type()),
            _ => false,
        })
    };
    condition.exists(may_fail).is_ok_and(|found| !found)
}

/// Lets plain comparisons through, so that they still reach indexes and prune files.
#[derive(Debug)]
pub(crate) struct PassSafeFilters;

impl OptimizerRule for PassSafeFilters {
    fn name(&self) -> &str {
        "pass_safe_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(filter) = &plan else { return Ok(Transformed::no(plan)) };
        let Some(barrier) = Barrier::of(&filter.input).filter(|barrier| barrier.open) else {
            return Ok(Transformed::no(plan));
        };
        let conditions = split_conjunction_owned(filter.predicate.clone()).into_iter();
        let (safe, rest): (Vec<_>, Vec<_>) =
            conditions.partition(|condition| cannot_fail(condition, filter.input.schema()));
        if safe.is_empty() {
            return Ok(Transformed::no(plan));
        }
        let filtered = |input: LogicalPlan, conditions| match conjunction(conditions) {
            Some(condition) => Filter::try_new(condition, input.into()).map(LogicalPlan::Filter),
            None => Ok(input),
        };
        filtered(Barrier::plan(filtered(barrier.input.clone(), safe)?, true), rest).map(Transformed::yes)
    }
}

pub(crate) struct BarrierPlanner;

#[async_trait]
impl ExtensionPlanner for BarrierPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        Ok(node.as_any().is::<Barrier>().then(|| Arc::new(BarrierExec(inputs[0].clone())) as _))
    }
}

/// Does nothing, but the physical optimiser moves no expression through an operator that it does not know.
#[derive(Debug)]
pub(crate) struct BarrierExec(Arc<dyn ExecutionPlan>);

impl DisplayAs for BarrierExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for BarrierExec {
    fn name(&self) -> &str {
        "Policy"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.0]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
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

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(inputs[0].clone())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
