//! The run of one fragment in its source.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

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
use datafusion_distributed::DistributedLeafExec;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use weir_core::connectors::{Dialect, Fragment};
use weir_core::names::HOME_CONNECTION;
use weir_core::planner::{FragmentReport, FragmentRun, LocalWork};
use weir_core::{Error, Rows, runtime};

use super::Division;
use super::repeats::{MAX_SHARED_BYTES, Shared};
use crate::cost::Estimate;
use crate::keys::Offer;
use crate::pushdown::Select;
use crate::session::Session;

/// How many batches a fragment that was started early may hold. A small one ends, and frees its connection.
const EARLY_BATCHES: usize = 32;

/// Gives an error its place in a script.
type Blame = Arc<dyn Fn(Error) -> Error + Send + Sync>;

#[derive(Clone)]
pub(crate) struct FragmentExec {
    session: Arc<Session>,
    pub(crate) fragment: Fragment,
    pub(crate) division: Option<Division>,
    /// What the planner made the fragment from, unless a user wrote it.
    pub(super) written: Option<(Select, Estimate)>,
    pub(crate) report: FragmentReport,
    properties: Arc<PlanProperties>,
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
    blame: Blame,
    started: Arc<Mutex<Option<Rows>>>,
    offers: Arc<Mutex<Vec<Offer>>>,
    pub(super) shared: OnceLock<Shared>,
    actual: Arc<Mutex<FragmentRun>>,
}

pub(crate) fn fragments(plan: &Arc<dyn ExecutionPlan>) -> Vec<&FragmentExec> {
    let plan = plan.downcast_ref().map_or(plan, DistributedLeafExec::original);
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
    pub(crate) fn new(
        session: Arc<Session>,
        fragment: Fragment,
        dialect: Dialect,
        schema: SchemaRef,
    ) -> Self {
        let report = FragmentReport {
            connection: fragment.connection.clone(),
            runs_on: dialect.name().into(),
            sql: fragment.sql.clone(),
            estimated_rows: 0,
            local: Vec::new(),
            actual: None,
        };
        let statistics = Arc::new(Statistics::new_unknown(&schema));
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            session,
            fragment,
            division: None,
            written: None,
            report,
            properties: Arc::new(properties),
            statistics,
            metrics: ExecutionPlanMetricsSet::new(),
            blame: Arc::new(|error| error),
            started: Arc::default(),
            offers: Arc::default(),
            shared: OnceLock::new(),
            actual: Arc::default(),
        }
    }

    pub(super) fn planned(
        select: Select,
        estimate: Estimate,
        local: Vec<LocalWork>,
        statistics: Statistics,
        schema: SchemaRef,
    ) -> Self {
        let mut exec =
            Self::new(select.session.clone(), select.fragment(estimate.rows), select.dialect, schema);
        (exec.report.estimated_rows, exec.report.local) = (estimate.rows.ceil() as u64, local);
        Self { written: Some((select, estimate)), statistics: Arc::new(statistics), ..exec }
    }

    pub(crate) fn native(session: Arc<Session>, fragment: Fragment, dialect: Dialect, blame: Blame) -> Self {
        let schema = fragment.schema.clone();
        Self { blame, ..Self::new(session, fragment, dialect, schema) }
    }

    pub(crate) fn divided(mut self, division: Option<Division>) -> Self {
        if division.is_some() {
            let partitions = Partitioning::UnknownPartitioning(Division::PARTITIONS);
            self.properties = Arc::new(self.properties.as_ref().clone().with_partitioning(partitions));
            // No share has the rows that an estimate, a join's keys or a copy of the fragment is about.
            self.written = None;
        }
        Self { division, ..self }
    }

    pub(crate) fn accept(&self, offers: Vec<Offer>) {
        if self.written.is_some() {
            self.offers.lock().extend(offers);
        }
    }

    pub(crate) fn actual(&self) -> FragmentRun {
        self.actual.lock().clone()
    }

    /// A script's fragments run at once, and not each when a join first asks for it.
    pub(crate) fn start_if_native(&self) {
        if self.fragment.native {
            let Rows { schema, batches } = Self { started: Arc::default(), ..self.clone() }.rows();
            *self.started.lock() = Some(Rows { schema, batches: runtime::prefetch(batches, EARLY_BATCHES) });
        }
    }

    /// The source is asked at the first poll, so the probe side of a join holds no connection while it waits.
    fn rows(self) -> Rows {
        let (schema, blame, metrics) =
            (self.schema(), self.blame.clone(), BaselineMetrics::new(&self.metrics, 0));
        let batches = async_stream::try_stream! {
            let (started, _waiting) = (Instant::now(), self.session.wait_for(&self.fragment.connection));
            let note = |rows: usize, bytes: usize| {
                let mut actual = self.actual.lock();
                actual.rows += rows as u64;
                actual.bytes += bytes as u64;
                actual.elapsed_ms = started.elapsed().as_micros() as f64 / 1000.0;
            };
            let (keyed, mut rows) = (self.with_keys()?, 0);
            let is_whole = keyed.is_none();
            for fragment in keyed.unwrap_or_else(|| vec![self.fragment.clone()]) {
                let mut batches = if is_whole { self.scan_once(fragment).await? } else { self.scan(fragment).await? }.batches;
                while let Some(batch) = batches.try_next().await? {
                    rows += batch.num_rows();
                    metrics.record_output(batch.num_rows());
                    note(batch.num_rows(), weir_core::size_of(&batch));
                    yield batch;
                }
            }
            note(0, 0);
            if let Some((_, estimate)) = self.written.as_ref().filter(|_| is_whole) {
                self.session.services.estimator.note_rows(estimate, rows);
            }
        };
        Rows::new(schema, batches).map_err(move |error| blame(error))
    }

    fn with_keys(&self) -> weir_core::Result<Option<Vec<Fragment>>> {
        let Some((select, estimate)) = &self.written else { return Ok(None) };
        let sets =
            self.offers.lock().iter().filter_map(|offer| Some((offer.column, offer.keys()?))).collect();
        let Some(keyed) = select.with_keys(estimate, sets)? else { return Ok(None) };
        self.actual.lock().keys += keyed.keys as u64;
        Ok(Some(keyed.selects.iter().map(|select| select.fragment(estimate.rows)).collect()))
    }

    async fn scan(&self, fragment: Fragment) -> weir_core::Result<Rows> {
        self.actual.lock().statements += 1;
        let services = &self.session.services;
        let is_stored = fragment.connection == HOME_CONNECTION;
        let scan =
            if is_stored { services.storage.scan(fragment) } else { services.connectors.scan(fragment) };
        Ok(scan.await?.cast(self.schema()))
    }

    async fn scan_once(&self, fragment: Fragment) -> weir_core::Result<Rows> {
        let read = async || self.scan(fragment.clone()).await?.collect_within(MAX_SHARED_BYTES).await;
        if let Some(shared) = self.shared.get()
            && let Some(batches) = shared.get_or_try_init(read).await?.clone()
        {
            return Ok(Rows::new(self.schema(), futures::stream::iter(batches).map(Ok)).cast(self.schema()));
        }
        self.scan(fragment).await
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

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let rows = || {
            let mut own = self.clone();
            own.fragment.share = self.division.as_ref().map(|division| division.share(partition));
            own.rows()
        };
        Ok(self.started.lock().take().unwrap_or_else(rows).into())
    }
}
