//! The run of one fragment in its source.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;
use parking_lot::Mutex;
use weir_core::connectors::{Dialect, Fragment};
use weir_core::names::HOME_CONNECTION;
use weir_core::planner::FragmentReport;
use weir_core::{Error, Rows, runtime};

use crate::session::Session;

/// How many batches a fragment that was started early may hold. A small one ends, and frees its connection.
const EARLY_BATCHES: usize = 32;

/// Gives an error its place in a script.
type Blame = Arc<dyn Fn(Error) -> Error + Send + Sync>;

pub(crate) struct FragmentExec {
    session: Arc<Session>,
    fragment: Fragment,
    pub(crate) report: FragmentReport,
    properties: Arc<PlanProperties>,
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
    blame: Blame,
    started: Mutex<Option<Rows>>,
}

pub(crate) fn fragments(plan: &Arc<dyn ExecutionPlan>) -> Vec<&FragmentExec> {
    match plan.downcast_ref() {
        Some(fragment) => vec![fragment],
        None => plan.children().into_iter().flat_map(fragments).collect(),
    }
}

pub(crate) fn with_columns(
    plan: Arc<dyn ExecutionPlan>,
    wanted: Option<&Vec<usize>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (Some(wanted), schema) = (wanted, plan.schema()) else { return Ok(plan) };
    let column = |index: &usize| {
        (
            Arc::new(Column::new(schema.field(*index).name(), *index)) as Arc<dyn PhysicalExpr>,
            schema.field(*index).name().clone(),
        )
    };
    Ok(Arc::new(ProjectionExec::try_new(wanted.iter().map(column).collect::<Vec<_>>(), plan)?))
}

impl FragmentExec {
    pub(super) fn new(
        session: Arc<Session>,
        fragment: Fragment,
        report: FragmentReport,
        statistics: Statistics,
        schema: SchemaRef,
    ) -> Self {
        let one_stream = Partitioning::UnknownPartitioning(1);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            one_stream,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            session,
            fragment,
            report,
            properties: Arc::new(properties),
            statistics: Arc::new(statistics),
            metrics: ExecutionPlanMetricsSet::new(),
            blame: Arc::new(|error| error),
            started: Mutex::default(),
        }
    }

    pub(crate) fn native(session: Arc<Session>, fragment: Fragment, dialect: Dialect, blame: Blame) -> Self {
        let (connection, sql, schema) =
            (fragment.connection.clone(), fragment.sql.clone(), fragment.schema.clone());
        let report = FragmentReport {
            connection,
            runs_on: dialect.name().into(),
            sql,
            estimated_rows: 0,
            local: Vec::new(),
        };
        Self { blame, ..Self::new(session, fragment, report, Statistics::new_unknown(&schema), schema) }
    }

    /// A script's fragments run at once, and not each when a join first asks for it.
    pub(crate) fn start_if_native(&self) {
        if self.fragment.native {
            let Rows { schema, batches } = self.rows();
            *self.started.lock() = Some(Rows { schema, batches: runtime::prefetch(batches, EARLY_BATCHES) });
        }
    }

    /// The source is asked at the first poll, so the probe side of a join holds no connection while it waits.
    fn rows(&self) -> Rows {
        let (session, fragment, schema, blame) =
            (self.session.clone(), self.fragment.clone(), self.schema(), self.blame.clone());
        let metrics = BaselineMetrics::new(&self.metrics, 0);
        let batches = async_stream::try_stream! {
            let (services, _waiting) = (&session.services, session.wait_for(&fragment.connection));
            let scan = if fragment.connection == HOME_CONNECTION { services.storage.scan(fragment) } else { services.connectors.scan(fragment) };
            let mut batches = scan.await?.cast(schema).batches;
            while let Some(batch) = batches.try_next().await? {
                metrics.record_output(batch.num_rows());
                yield batch;
            }
        };
        Rows::new(self.schema(), batches).map_err(move |error| blame(error))
    }
}

impl fmt::Debug for FragmentExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for FragmentExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<_> =
            self.properties.eq_properties.schema().fields().iter().map(|f| f.name().as_str()).collect();
        let FragmentReport { connection, estimated_rows, .. } = &self.report;
        write!(
            f,
            "Fragment: connection={connection}, columns=[{}], estimated_rows={estimated_rows}",
            columns.join(", ")
        )
    }
}

impl ExecutionPlan for FragmentExec {
    fn name(&self) -> &str {
        "Fragment"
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

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(self.statistics.clone())
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn execute(&self, _partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        Ok(self.started.lock().take().unwrap_or_else(|| self.rows()).into())
    }
}
