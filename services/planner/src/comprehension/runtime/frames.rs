//! The operator for windows of a fixed size. It streams, and gives each window's first row with what was computed for it.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::{Field, Schema};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, ExprSchemable, Extension, LogicalPlan, SortExpr, UserDefinedLogicalNode, UserDefinedLogicalNodeCore,
};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr, PhysicalSortExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use datafusion::physical_planner::{ExtensionPlanner, PhysicalPlanner};
use futures::TryStreamExt;

use super::sliding::{Call, Frame, Windows};

/// The most items in the lists of one batch of windows.
const LISTED_ITEMS: usize = 1 << 20;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Frames {
    input: LogicalPlan,
    frame: Frame,
    order: Vec<SortExpr>,
    /// Each with its column's name and its argument.
    calls: Vec<(String, Call, Expr)>,
    schema: DFSchemaRef,
}

impl Frames {
    pub(crate) fn plan(
        input: LogicalPlan,
        frame: Frame,
        order: Vec<SortExpr>,
        calls: Vec<(String, Call, Expr)>,
    ) -> Result<LogicalPlan> {
        Self::new(input, frame, order, calls)
            .map(|node| LogicalPlan::Extension(Extension { node: Arc::new(node) }))
    }

    fn new(
        input: LogicalPlan,
        frame: Frame,
        order: Vec<SortExpr>,
        calls: Vec<(String, Call, Expr)>,
    ) -> Result<Self> {
        let field = |(name, call, argument): &(String, Call, Expr)| {
            Ok(Field::new(name, call.data_type(&argument.get_type(input.schema())?), *call != Call::Position))
        };
        let added = DFSchema::try_from(Schema::new(calls.iter().map(field).collect::<Result<Vec<_>>>()?))?;
        Ok(Self { schema: input.schema().join(&added)?.into(), input, frame, order, calls })
    }
}

impl PartialOrd for Frames {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self == other).then_some(Ordering::Equal)
    }
}

fn describe(
    frame: Frame,
    calls: impl Iterator<Item = (Call, impl fmt::Display)>,
    f: &mut fmt::Formatter,
) -> fmt::Result {
    let calls: Vec<_> = calls.map(|(call, argument)| format!("{call:?}({argument})")).collect();
    write!(f, "FixedWindows: size={}, step={}, [{}]", frame.size, frame.step, calls.join(", "))
}

impl UserDefinedLogicalNodeCore for Frames {
    fn name(&self) -> &str {
        "FixedWindows"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.order
            .iter()
            .map(|key| &key.expr)
            .chain(self.calls.iter().map(|(.., argument)| argument))
            .cloned()
            .collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        describe(self.frame, self.calls.iter().map(|(_, call, argument)| (*call, argument)), f)
    }

    fn with_exprs_and_inputs(&self, exprs: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> Result<Self> {
        let mut exprs = exprs.into_iter().map(Expr::unalias);
        let order = self.order.iter().zip(&mut exprs).map(|(key, expr)| key.with_expr(expr)).collect();
        let calls =
            self.calls.iter().zip(exprs).map(|((name, call, _), argument)| (name.clone(), *call, argument));
        Self::new(inputs.swap_remove(0), self.frame, order, calls.collect())
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![
            wanted.iter().copied().filter(|index| *index < self.input.schema().fields().len()).collect(),
        ])
    }
}

pub(crate) struct FramesPlanner;

#[async_trait]
impl ExtensionPlanner for FramesPlanner {
    async fn plan_extension(
        &self,
        planner: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Arc<dyn ExecutionPlan>],
        session: &dyn Session,
        planning: &PhysicalPlanningContext,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let Some(node) = node.as_any().downcast_ref::<Frames>() else { return Ok(None) };
        let physical = |expr| planner.create_physical_expr(expr, node.input.schema(), session, planning);
        let key = |key: &SortExpr| {
            let options = arrow::compute::SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
            planner
                .create_physical_expr(&key.expr, node.input.schema(), session, planning)
                .map(|expr| PhysicalSortExpr::new(expr, options))
        };
        let order = LexOrdering::new(node.order.iter().map(key).collect::<Result<Vec<_>>>()?);
        let calls =
            node.calls.iter().map(|(name, call, argument)| Ok((name.clone(), *call, physical(argument)?)));
        Ok(Some(Arc::new(FramesExec::new(
            inputs[0].clone(),
            node.frame,
            order,
            calls.collect::<Result<_>>()?,
        )?)))
    }
}

#[derive(Debug, Clone)]
struct FramesExec {
    input: Arc<dyn ExecutionPlan>,
    frame: Frame,
    order: Option<LexOrdering>,
    calls: Vec<(String, Call, Arc<dyn PhysicalExpr>)>,
    properties: Arc<PlanProperties>,
}

impl FramesExec {
    fn new(
        input: Arc<dyn ExecutionPlan>,
        frame: Frame,
        order: Option<LexOrdering>,
        calls: Vec<(String, Call, Arc<dyn PhysicalExpr>)>,
    ) -> Result<Self> {
        let (mut fields, mut orders) = (input.schema().fields().to_vec(), Vec::new());
        for (name, call, argument) in &calls {
            if *call == Call::Position {
                orders.push([
                    PhysicalSortExpr::new_default(Arc::new(Column::new(name, fields.len()))).nulls_last()
                ]);
            }
            fields.push(
                Field::new(
                    name,
                    call.data_type(&argument.data_type(&input.schema())?),
                    *call != Call::Position,
                )
                .into(),
            );
        }
        let known = EquivalenceProperties::new_with_orderings(Schema::new(fields).into(), orders);
        let properties = PlanProperties::new(
            known,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self { input, frame, order, calls, properties: properties.into() })
    }

    /// The windows that start at `starts`, which count from the first of `rows`.
    fn windows(&self, rows: &RecordBatch, starts: &[usize], passed: usize) -> Result<RecordBatch> {
        let (size, from) = (self.frame.size, starts[0].saturating_sub(1));
        let rows = rows.slice(from, (starts[starts.len() - 1] + size + 1).min(rows.num_rows()) - from);
        let bounds =
            starts.iter().map(|start| (start - from, (start - from + size).min(rows.num_rows()) - 1));
        let windows = Windows { bounds: bounds.collect(), size, passed: passed + from };
        let mut columns = match self.frame.step {
            1 => rows.slice(starts[0] - from, starts.len()).columns().to_vec(),
            _ => take_arrays(
                rows.columns(),
                &UInt32Array::from_iter_values(windows.bounds.iter().map(|(first, _)| *first as u32)),
                None,
            )?,
        };
        for (_, call, argument) in &self.calls {
            columns.push(call.compute(&argument.evaluate(&rows)?.into_array(rows.num_rows())?, &windows)?);
        }
        Ok(RecordBatch::try_new_with_options(
            self.schema(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(starts.len())),
        )?)
    }
}

impl DisplayAs for FramesExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        describe(self.frame, self.calls.iter().map(|(_, call, argument)| (*call, argument)), f)
    }
}

impl ExecutionPlan for FramesExec {
    fn name(&self) -> &str {
        "FixedWindows"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.order.clone().map(Into::into)]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(inputs.swap_remove(0), self.frame, self.order.clone(), self.calls.clone())?))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.calls.iter().try_fold(TreeNodeRecursion::Continue, |state, (.., argument)| {
            state.visit_sibling(|| visit(argument))
        })
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let memory = MemoryConsumer::new("windows").register(context.memory_pool());
        let (mut input, this, Frame { size, step, only_closed }) =
            (self.input.execute(0, context)?, self.clone(), self.frame);
        let has_lists = self.calls.iter().any(|(_, call, _)| *call == Call::Items);
        let per_batch = if has_lists { LISTED_ITEMS.div_ceil(size) } else { usize::MAX };
        let batches = async_stream::try_stream! {
            // `held` starts `passed` rows into the input, and the next window starts at its row `next`.
            let (mut held, mut length, mut passed, mut next, mut ended) = (Vec::new(), 0, 0, 0, false);
            while !ended {
                match input.try_next().await? {
                    Some(batch) => {
                        length += batch.num_rows();
                        memory.try_grow(weir_core::size_of(&batch))?;
                        held.push(batch);
                    }
                    None => ended = true,
                }
                // With at least twice the size at hand, no row is gone over more than twice.
                if !ended && length <= next + 2 * size {
                    continue;
                }
                let rows = concat_batches(&input.schema(), &held)?;
                let needed = if !ended { size + 1 } else if only_closed { size } else { 1 };
                let starts: Vec<_> = (next..(length + 1).saturating_sub(needed)).step_by(step).collect();
                for starts in starts.chunks(per_batch) {
                    yield this.windows(&rows, starts, passed)?;
                }
                next += starts.len() * step;
                let done = next.saturating_sub(1).min(length);
                (held, length, passed, next) = (vec![rows.slice(done, length - done)], length - done, passed + done, next - done);
                memory.try_resize(weir_core::size_of(&held[0]))?;
            }
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
