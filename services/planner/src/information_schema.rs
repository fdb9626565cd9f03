//! The standard views of the catalog, over all connections. Each asks only the sources that its filters leave.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session as DataFusionSession, TableProvider};
use datafusion::common::Result as DataFusionResult;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, Operator, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use weir_core::connectors::TableKind;
use weir_core::names::Name;
use weir_core::planner::{CatalogFilter, TableListing};
use weir_core::{Code, Result, types};

use crate::listing::{Listing, exactly};
use crate::session::Session;

const MAX_RUNS: i64 = 100_000;

type Build = fn(&Listing) -> Result<RecordBatch>;

const VIEWS: [(&str, Build); 4] =
    [("schemata", schemata), ("tables", tables), ("views", views), ("columns", columns)];

pub(crate) async fn table(
    session: Arc<Session>,
    connection: Option<String>,
    name: &Name,
) -> Result<Arc<dyn TableProvider>> {
    session.reads.note_uncacheable();
    if name.matches("script_runs") {
        session.require_admin("read the history of scripts")?;
        let runs = crate::scripts::history(&session.services.catalog.runs(None, MAX_RUNS).await?)?;
        return Ok(Arc::new(datafusion::datasource::MemTable::try_new(runs.schema(), vec![vec![runs]])?));
    }
    let Some((name, build)) = VIEWS.into_iter().find(|(view, _)| name.matches(view)) else {
        let error = Code::UnknownTable.error(format!("unknown table information_schema.{name}"));
        return Err(error.suggest(&name.text, VIEWS.map(|(view, _)| view)));
    };
    let filter = CatalogFilter { connection, with_columns: name == "columns", ..CatalogFilter::default() };
    Ok(Arc::new(View { session, filter, schema: build(&Listing::default())?.schema(), build }))
}

pub(crate) fn texts<'a, T>(rows: &'a [T], text: impl Fn(&'a T) -> &'a str) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(text)))
}

pub(crate) fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

pub(crate) fn schemata(Listing { schemas, .. }: &Listing) -> Result<RecordBatch> {
    batch([
        ("catalog_name", texts(schemas, |schema| &schema.0)),
        ("schema_name", texts(schemas, |schema| &schema.1)),
    ])
}

pub(crate) fn tables(Listing { tables, .. }: &Listing) -> Result<RecordBatch> {
    batch([
        ("table_catalog", texts(tables, |table| &table.name.connection)),
        ("table_schema", texts(tables, |table| &table.name.schema)),
        ("table_name", texts(tables, |table| &table.name.name)),
        (
            "table_type",
            texts(tables, |table| if table.kind == TableKind::View { "VIEW" } else { "BASE TABLE" }),
        ),
    ])
}

fn views(all: &Listing) -> Result<RecordBatch> {
    let is_view = all.tables.iter().map(|table| table.kind == TableKind::View).collect::<Vec<_>>();
    Ok(arrow::compute::filter_record_batch(&tables(all)?, &is_view.into())?.project(&[0, 1, 2])?)
}

fn columns(Listing { tables, .. }: &Listing) -> Result<RecordBatch> {
    let mut rows: Vec<(&TableListing, i64, &FieldRef, String)> = Vec::new();
    for table in tables {
        let fields = (1..).zip(table.columns.iter().flat_map(|schema| schema.fields()));
        rows.extend(
            fields.map(|(position, field)| (table, position, field, types::sql_name(field.data_type()))),
        );
    }
    batch([
        ("table_catalog", texts(&rows, |row| &row.0.name.connection)),
        ("table_schema", texts(&rows, |row| &row.0.name.schema)),
        ("table_name", texts(&rows, |row| &row.0.name.name)),
        ("column_name", texts(&rows, |row| row.2.name())),
        ("ordinal_position", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
        ("is_nullable", texts(&rows, |row| if row.2.is_nullable() { "YES" } else { "NO" })),
        ("data_type", texts(&rows, |row| &row.3)),
    ])
}

#[derive(Debug)]
struct View {
    session: Arc<Session>,
    filter: CatalogFilter,
    schema: SchemaRef,
    build: Build,
}

#[async_trait]
impl TableProvider for View {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DataFusionResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn DataFusionSession,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> DataFusionResult<Arc<dyn ExecutionPlan>> {
        let mut filter = self.filter.clone();
        for (column, text) in filters.iter().filter_map(equals_text) {
            match column {
                "table_catalog" | "catalog_name" => {
                    filter.connection = filter.connection.or(Some(text.into()))
                }
                "table_schema" | "schema_name" => filter.schema = Some(exactly(text)),
                "table_name" => filter.table = Some(exactly(text)),
                _ => {}
            }
        }
        let rows = (self.build)(&self.session.list_reachable(&filter).await?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}

fn equals_text(filter: &Expr) -> Option<(&str, &str)> {
    let Expr::BinaryExpr(comparison) = filter else { return None };
    let (column, text) = (comparison.left.try_as_col()?, comparison.right.as_literal()?.try_as_str()??);
    (comparison.op == Operator::Eq).then_some((&column.name, text))
}
