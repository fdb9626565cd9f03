//! The plan nodes that read a source: its table, and a fragment of SQL over its tables.

mod division;
mod exec;
mod repeats;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Result, Statistics, project_schema};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use weir_core::connectors::{Column, Table};
use weir_core::planner::LocalWork;

pub(crate) use self::division::Division;
pub(crate) use self::exec::{FragmentExec, fragments, with_columns};
pub(crate) use self::repeats::{MAX_SHARED_ROWS, share_repeats};
use crate::access::PolicedTable;
use crate::cost::Estimate;
use crate::pushdown::{Aliases, Select};
use crate::session::Session;
use crate::spread::Spread;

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

pub(crate) fn columns_of(table: &dyn TableProvider) -> Vec<Column> {
    let of_source = table.downcast_ref::<SourceTable>().map(|source| &source.table.columns);
    let of_policy = table.downcast_ref::<PolicedTable>().map(|policed| &policed.columns);
    of_source.or(of_policy).cloned().unwrap_or_else(|| Column::all_of(table))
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
        FragmentTable {
            select,
            estimate: Estimate::of_table(self),
            schema: self.schema(),
            local,
            keeps_all_columns: false,
        }
        .scan(state, projection, &[], None)
        .await
    }
}

/// A table, so that columns which nothing reads are still pruned from it.
#[derive(Debug)]
pub(crate) struct FragmentTable {
    pub(crate) select: Select,
    pub(crate) estimate: Estimate,
    pub(crate) schema: SchemaRef,
    pub(crate) local: Vec<LocalWork>,
    /// So that it stays the same statement as its copies.
    pub(crate) keeps_all_columns: bool,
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
        state: &dyn DataFusionSession,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (projection, here) = if self.keeps_all_columns { (None, projection) } else { (projection, None) };
        let schema = project_schema(&self.schema, projection)?;
        let kept = projection.map(Vec::as_slice);
        let (select, estimate) = (self.select.clone().keep(kept), self.estimate.clone().keep(kept));
        let statistics = statistics(&estimate, &schema);
        // A plan that had to be made again for one partition stays on one node.
        let spread =
            state.config().get_extension::<Spread>().filter(|_| state.config().target_partitions() > 1);
        let division = match spread {
            Some(spread) => Division::of(&select, estimate.rows, spread.rows).await?,
            None => None,
        };
        let fragment = FragmentExec::planned(select, estimate, self.local.clone(), statistics, schema);
        with_columns(Arc::new(fragment.divided(division)), here)
    }
}

/// For the joins whose sides are left to DataFusion.
fn statistics(estimate: &Estimate, schema: &SchemaRef) -> Statistics {
    const TEXT_BYTES: usize = 32;
    let rows = estimate.rows.ceil() as usize;
    let width: usize =
        schema.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(TEXT_BYTES)).sum();
    Statistics::new_unknown(schema)
        .with_num_rows(Precision::Inexact(rows))
        .with_total_byte_size(Precision::Inexact(rows.saturating_mul(width)))
}
