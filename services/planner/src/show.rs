//! SHOW and DESCRIBE.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::prelude::{ident, lit};
use datafusion::sql::sqlparser::ast::{
    ShowCreateObject, ShowStatementFilter, ShowStatementFilterPosition, ShowStatementOptions, Statement,
};
use weir_catalog::{Content, Object};
use weir_core::names::HOME_CONNECTION;
use weir_core::planner::CatalogFilter;
use weir_core::{Code, Result, types};

use crate::information_schema::{self, batch, texts};
use crate::listing::Listing;
use crate::session::Session;
use crate::tables::name_parts;

impl Session {
    /// `None` for any other kind of statement.
    pub(crate) async fn show(self: &Arc<Self>, statement: &Statement) -> Result<Option<LogicalPlan>> {
        let plan = match statement {
            Statement::ExplainTable { table_name, .. } => {
                columns(&self.table(table_name, &[]).await?.schema())?
            }
            Statement::ShowColumns { show_options: options, .. } => {
                let name = options.show_in.as_ref().and_then(|within| within.parent_name.as_ref());
                let name =
                    name.ok_or_else(|| Code::SyntaxError.error("SHOW COLUMNS needs FROM and a table"))?;
                matching(columns(&self.table(name, &[]).await?.schema())?, "column_name", filter(options))?
            }
            Statement::ShowTables { show_options: options, .. } => {
                let tables = information_schema::tables(&self.tables_in(options).await?)?;
                matching(rows(tables)?, "table_name", filter(options))?
            }
            Statement::ShowSchemas { show_options: options, .. } => {
                let schemas = information_schema::schemata(&self.tables_in(options).await?)?;
                matching(rows(schemas)?, "schema_name", filter(options))?
            }
            Statement::ShowDatabases { show_options: options, .. }
            | Statement::ShowCatalogs { show_options: options, .. } => {
                let all = self.visible_connections().await?;
                let connections =
                    batch([("catalog_name", texts(&all, |c| &c.name)), ("kind", texts(&all, |c| &c.kind))])?;
                matching(rows(connections)?, "catalog_name", filter(options))?
            }
            Statement::ShowFunctions { filter } => {
                matching(rows(self.functions().await?)?, "function_name", filter.as_ref())?
            }
            Statement::ShowCreate { obj_type: ShowCreateObject::View, obj_name } => {
                let view = self.existing(&self.home_address(&name_parts(obj_name)).await?, true).await?;
                self.require_read(&view)?;
                let Object { name, content: Content::View(text), .. } = view else {
                    return Err(Code::UnknownTable.error(format!("unknown view {obj_name}")));
                };
                rows(batch([
                    ("table_name", texts(&[name], |name| &name.name)),
                    ("definition", texts(&[text], |text| text)),
                ])?)?
            }
            _ => return Ok(None),
        };
        self.reads.note_uncacheable();
        Ok(Some(plan))
    }

    /// FROM names a connection, a connection's schema, or a schema of the built-in connection.
    async fn tables_in(self: &Arc<Self>, options: &ShowStatementOptions) -> Result<Listing> {
        let parts = options.show_in.as_ref().and_then(|within| within.parent_name.as_ref()).map(name_parts);
        let Some([first, rest @ ..]) = parts.as_deref() else {
            return self.list_reachable(&CatalogFilter::default()).await;
        };
        let (connection, schema) = match self.connection(first).await? {
            Some(connection) => (connection, rest.first()),
            None if self.find_schema(first).await?.is_some() => (HOME_CONNECTION.into(), Some(first)),
            None => return Err(self.unknown_connection(first).await),
        };
        let mut listing = self
            .list_reachable(&CatalogFilter { connection: Some(connection), ..CatalogFilter::default() })
            .await?;
        listing.tables.retain(|table| schema.is_none_or(|schema| schema.matches(&table.name.schema)));
        Ok(listing)
    }

    async fn functions(&self) -> Result<RecordBatch> {
        let own = self.user_functions().await?;
        let mut all: Vec<(&String, &str)> = own.iter().map(|(name, kind)| (name, *kind)).collect();
        all.extend(self.state.scalar_functions().keys().map(|name| (name, "scalar")));
        all.extend(self.state.higher_order_functions().keys().map(|name| (name, "scalar")));
        all.extend(self.state.aggregate_functions().keys().map(|name| (name, "aggregate")));
        all.extend(self.state.window_functions().keys().map(|name| (name, "window")));
        all.extend(self.state.table_functions().keys().map(|name| (name, "table")));
        all.sort_unstable();
        batch([
            ("function_name", texts(&all, |function| function.0)),
            ("function_type", texts(&all, |function| function.1)),
        ])
    }
}

pub(crate) fn columns(schema: &Schema) -> Result<LogicalPlan> {
    let fields: Vec<_> =
        schema.fields().iter().map(|field| (field, types::sql_name(field.data_type()))).collect();
    rows(batch([
        ("column_name", texts(&fields, |(field, _)| field.name())),
        ("data_type", texts(&fields, |(_, data_type)| data_type)),
        ("is_nullable", texts(&fields, |(field, _)| if field.is_nullable() { "YES" } else { "NO" })),
    ])?)
}

pub(crate) fn rows(batch: RecordBatch) -> Result<LogicalPlan> {
    let table = Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?);
    Ok(LogicalPlanBuilder::scan("rows", provider_as_source(table), None)?.build()?)
}

fn filter(options: &ShowStatementOptions) -> Option<&ShowStatementFilter> {
    let (ShowStatementFilterPosition::Infix(filter) | ShowStatementFilterPosition::Suffix(filter)) =
        options.filter_position.as_ref()?;
    Some(filter)
}

fn matching(plan: LogicalPlan, column: &str, filter: Option<&ShowStatementFilter>) -> Result<LogicalPlan> {
    let condition = match filter {
        None => return Ok(plan),
        Some(ShowStatementFilter::Like(pattern) | ShowStatementFilter::NoKeyword(pattern)) => {
            ident(column).like(lit(pattern))
        }
        Some(ShowStatementFilter::ILike(pattern)) => ident(column).ilike(lit(pattern)),
        Some(ShowStatementFilter::Where(_)) => {
            return Err(Code::Unsupported
                .error("SHOW takes LIKE, not WHERE")
                .with_hint("query information_schema"));
        }
    };
    Ok(LogicalPlanBuilder::from(plan).filter(condition)?.build()?)
}
