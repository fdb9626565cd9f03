//! Reads decoded columns, without the chunks that a filter rules out.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};

use super::Chunks;

/// Fewer are not worth a thread.
const BATCHES_FOR_A_PARTITION: usize = 4;

type Bounds<'a> = &'a (ScalarValue, ScalarValue);

/// False only if no row within the bounds can meet the condition.
fn may_hold<'a>(condition: &Expr, bounds: &impl Fn(&Expr) -> Option<Bounds<'a>>) -> bool {
    let compare = |column, op, value: &Expr| {
        let (Some((least, most)), Some(value)) = (bounds(column), value.as_literal()) else { return true };
        if least.is_null() || value.is_null() || least.data_type() != value.data_type() {
            return true;
        }
        match op {
            Operator::Eq => least <= value && value <= most,
            Operator::Lt => least < value,
            Operator::LtEq => least <= value,
            Operator::Gt => most > value,
            Operator::GtEq => most >= value,
            _ => true,
        }
    };
    match condition {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => may_hold(left, bounds) && may_hold(right, bounds),
            Operator::Or => may_hold(left, bounds) || may_hold(right, bounds),
            _ => compare(left, *op, right),
        },
        Expr::InList(list) if !list.negated => {
            list.list.iter().any(|value| compare(&list.expr, Operator::Eq, value))
        }
        _ => true,
    }
}

/// Those of one file that may have rows for the filters.
pub(crate) fn batches(schema: &SchemaRef, columns: &[Chunks], filters: &[Expr]) -> Result<Vec<RecordBatch>> {
    let is_wanted = |chunk: &usize| {
        let bounds = |column: &Expr| {
            columns[schema.fields().find(&column.try_as_col()?.name)?.0][*chunk].bounds.as_ref()
        };
        filters.iter().all(|filter| may_hold(filter, &bounds))
    };
    let batch = |chunk: usize| {
        Ok(RecordBatch::try_new(
            schema.clone(),
            columns.iter().map(|column| column[chunk].values.clone()).collect(),
        )?)
    };
    (0..columns.iter().map(|column| column.len()).min().unwrap_or(0)).filter(is_wanted).map(batch).collect()
}

pub struct HotScan {
    batches: Arc<[RecordBatch]>,
    properties: Arc<PlanProperties>,
    statistics: Arc<Statistics>,
}

impl HotScan {
    pub fn is_short(&self) -> bool {
        self.batches.len() <= BATCHES_FOR_A_PARTITION
    }

    pub(crate) fn new(
        schema: SchemaRef,
        batches: Vec<RecordBatch>,
        statistics: Statistics,
        threads: usize,
    ) -> Self {
        let partitions = (batches.len() / BATCHES_FOR_A_PARTITION).min(threads).max(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            batches: batches.into(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            statistics: Arc::new(statistics),
        }
    }
}

impl fmt::Debug for HotScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for HotScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        let columns: Vec<_> = schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "HotScan: columns=[{}], batches={}", columns.join(", "), self.batches.len())
    }
}

impl ExecutionPlan for HotScan {
    fn name(&self) -> &str {
        "HotScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(match args.partition() {
            None => self.statistics.clone(),
            Some(_) => Arc::new(self.statistics.as_ref().clone().to_inexact()),
        })
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (batches, step) = (self.batches.clone(), self.properties.partitioning.partition_count());
        let own = (partition..batches.len()).step_by(step).map(move |index| Ok(batches[index].clone()));
        Ok(Box::pin(cooperative(RecordBatchStreamAdapter::new(self.schema(), futures::stream::iter(own)))))
    }
}
