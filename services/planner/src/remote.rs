//! The plan nodes that read a source: its table, a fragment of SQL over its tables, and that fragment's run.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics, project_schema};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, StatisticsArgs,
};
use futures::TryStreamExt;
use weir_core::Rows;
use weir_core::connectors::{Fragment, Table};
use weir_core::names::HOME_CONNECTION;
use weir_core::planner::{FragmentReport, LocalWork};

use crate::pushdown::{Aliases, Select};
use crate::session::Session;

/// A source's table, before pushdown.
#[derive(Debug)]
pub(crate) struct SourceTable {
    pub(crate) session: Arc<Session>,
    pub(crate) table: Table,
    schema: SchemaRef,
}

impl SourceTable {
    /// The table's own provider, if it is in this process, and else one that sends fragments.
    pub(crate) fn provider(session: &Arc<Session>, mut table: Table) -> Arc<dyn TableProvider> {
        table
            .provider
            .take()
            .unwrap_or_else(|| Arc::new(Self { session: session.clone(), schema: table.schema(), table }))
    }
}

#[async_trait]
impl TableProvider for SourceTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Reached only when nothing was pushed down.
    async fn scan(
        &self,
        state: &dyn DataFusionSession,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let local =
            vec![LocalWork { operation: "everything".into(), reason: "planner.pushdown is false".into() }];
        let select = Select::table(self, &mut Aliases::default());
        FragmentTable { select, schema: self.schema(), local }.scan(state, projection, &[], None).await
    }
}

/// A table, so that columns which nothing reads are still pruned from it.
#[derive(Debug)]
pub(crate) struct FragmentTable {
    pub(crate) select: Select,
    pub(crate) schema: SchemaRef,
    pub(crate) local: Vec<LocalWork>,
}

#[async_trait]
impl TableProvider for FragmentTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn DataFusionSession,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let select = self.select.clone().keep(projection.map(Vec::as_slice));
        let fragment = select.fragment();
        let report = FragmentReport {
            connection: fragment.connection.clone(),
            runs_on: select.dialect.name().into(),
            sql: fragment.sql.clone(),
            estimated_rows: select.rows.ceil() as u64,
            local: self.local.clone(),
        };
        let one_stream = Partitioning::UnknownPartitioning(1);
        let properties = EquivalenceProperties::new(schema.clone());
        Ok(Arc::new(FragmentExec {
            statistics: Arc::new(statistics(&select, &schema)),
            properties: Arc::new(PlanProperties::new(
                properties,
                one_stream,
                EmissionType::Incremental,
                Boundedness::Bounded,
            )),
            session: select.session,
            metrics: ExecutionPlanMetricsSet::new(),
            fragment,
            report,
        }))
    }
}

/// They choose which side of a local join is built into a hash table.
fn statistics(select: &Select, schema: &SchemaRef) -> Statistics {
    const TEXT_BYTES: usize = 32;
    let rows = select.rows.ceil() as usize;
    let width: usize =
        schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(TEXT_BYTES)).sum();
    let mut statistics = Statistics::new_unknown(schema)
        .with_num_rows(Precision::Inexact(rows))
        .with_total_byte_size(Precision::Inexact(rows.saturating_mul(width)));
    for (column, term) in statistics.column_statistics.iter_mut().zip(&select.terms) {
        column.distinct_count =
            term.distinct.map_or(Precision::Absent, |count| Precision::Inexact(count as usize));
    }
    statistics
}

#[derive(Debug)]
pub(crate) struct FragmentExec {
    session: Arc<Session>,
    fragment: Fragment,
    pub(crate) report: FragmentReport,
    properties: Arc<PlanProperties>,
    statistics: Arc<Statistics>,
    metrics: ExecutionPlanMetricsSet,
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

    /// The source is asked at the first poll, so the probe side of a join holds no connection while it waits.
    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (session, fragment, schema) = (self.session.clone(), self.fragment.clone(), self.schema());
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let batches = async_stream::try_stream! {
            let _waiting = session.wait_for(&fragment.connection);
            let mut batches = if fragment.connection == HOME_CONNECTION {
                session.services.storage.scan(fragment).await?.cast(schema).batches
            } else {
                session.services.connectors.scan(fragment).await?.cast(schema).batches
            };
            while let Some(batch) = batches.try_next().await? {
                metrics.record_output(batch.num_rows());
                yield batch;
            }
        };
        Ok(Rows::new(self.schema(), batches).into())
    }
}
