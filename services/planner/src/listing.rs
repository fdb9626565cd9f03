//! Lists the tables of every connection, for SHOW, information_schema, REST and Flight SQL.

use std::sync::Arc;

use arrow::array::StringArray;
use futures::future::join_all;
use futures::{StreamExt, stream};
use weir_core::Result;
use weir_core::connectors::{Connection, TableKind};
use weir_core::names::{HOME_CONNECTION, TableName};
use weir_core::planner::{CatalogFilter, ConnectionListing, TableListing};

use crate::session::Session;

const CONCURRENT_DESCRIBES: usize = 4;

#[derive(Default)]
pub(crate) struct Listing {
    /// Each with its connection.
    pub(crate) schemas: Vec<(String, String)>,
    pub(crate) tables: Vec<TableListing>,
}

fn like(text: &str, pattern: Option<&str>) -> bool {
    pattern.is_none_or(|pattern| {
        let matched = arrow::compute::like(&StringArray::new_scalar(text), &StringArray::new_scalar(pattern));
        matched.is_ok_and(|matched| matched.value(0))
    })
}

/// The LIKE pattern that matches only `text`.
pub(crate) fn exactly(text: &str) -> String {
    text.replace('\\', "\\\\").replace('%', "\\%").replace('_', "\\_")
}

impl Session {
    pub(crate) async fn connections(&self) -> Result<Vec<Connection>> {
        let mut connections = self.services.connectors.connections().await?;
        connections.insert(0, Connection { name: HOME_CONNECTION.into(), kind: HOME_CONNECTION.into() });
        Ok(connections)
    }

    pub(crate) async fn visible_connections(&self) -> Result<Vec<Connection>> {
        let mut connections = self.connections().await?;
        connections.retain(|connection| {
            connection.name == HOME_CONNECTION || self.may_see_connection(&connection.name)
        });
        Ok(connections)
    }

    pub(crate) async fn list(self: &Arc<Self>, filter: &CatalogFilter) -> Result<Vec<ConnectionListing>> {
        let mut connections = self.visible_connections().await?;
        connections
            .retain(|connection| filter.connection.as_ref().is_none_or(|name| *name == connection.name));
        let list = |Connection { name, kind }| async move {
            let tables = self.list_connection(&name, filter).await;
            let mut schemas: Vec<_> =
                tables.iter().flatten().map(|table| table.name.schema.clone()).collect();
            if name == HOME_CONNECTION && self.is_admin() {
                schemas.extend(self.services.catalog.schemas().await.unwrap_or_default());
            }
            schemas.sort();
            schemas.dedup();
            ConnectionListing { name, kind, schemas, tables }
        };
        Ok(join_all(connections.into_iter().map(list)).await)
    }

    /// A source that is down is left out, and is an error only if the filter names it.
    pub(crate) async fn list_reachable(self: &Arc<Self>, filter: &CatalogFilter) -> Result<Listing> {
        let mut all = Listing::default();
        for ConnectionListing { name, schemas, tables, .. } in self.list(filter).await? {
            all.schemas.extend(schemas.into_iter().map(|schema| (name.clone(), schema)));
            match tables {
                Ok(found) => all.tables.extend(found),
                Err(error) if filter.connection.is_some() => return Err(error),
                Err(error) => tracing::warn!("left out of a listing: {error}"),
            }
        }
        Ok(all)
    }

    async fn list_connection(
        self: &Arc<Self>,
        connection: &str,
        filter: &CatalogFilter,
    ) -> Result<Vec<TableListing>> {
        let mut tables = if connection == HOME_CONNECTION {
            self.visible_objects()
                .await?
                .into_iter()
                .map(|object| (self.shown_name(&object), object.kind()))
                .collect()
        } else {
            let _waiting = self.wait_for(connection);
            let mut readable = Vec::new();
            for (name, kind) in self.services.connectors.tables(connection).await? {
                if self.may_read(&self.source_subject(name.clone(), false).await) {
                    readable.push((name, kind));
                }
            }
            readable
        };
        tables.retain(|(table, _)| {
            like(&table.schema, filter.schema.as_deref()) && like(&table.name, filter.table.as_deref())
        });
        tables.sort_by(|a, b| a.0.cmp(&b.0));
        let with_columns = filter.with_columns;
        let listings =
            stream::iter(tables).map(|(name, kind)| self.clone().listing(name, kind, with_columns));
        Ok(listings.buffered(CONCURRENT_DESCRIBES).collect().await)
    }

    /// A table that can't be read is listed without columns; a query of it gets the reason.
    async fn listing(self: Arc<Self>, name: TableName, kind: TableKind, with_columns: bool) -> TableListing {
        let columns = if with_columns {
            self.table_at((&name).into(), &[]).await.ok().map(|table| table.schema())
        } else {
            None
        };
        TableListing { name, kind, columns }
    }
}
