//! `/v1/catalog`.

use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::IntoParams;
use weir_core::planner::{CatalogFilter, ConnectionListing, TableListing};

use super::Reply;
use super::call::{self, Call};
use crate::audit::Event;

#[derive(Deserialize, IntoParams)]
pub(super) struct Options {
    connection: Option<String>,
    /// Whether to list each table's columns.
    #[serde(default)]
    columns: bool,
}

pub(super) async fn catalog(call: Call) -> Reply {
    let Options { connection, columns } = call.options()?;
    let filter = CatalogFilter { connection, with_columns: columns, ..CatalogFilter::default() };
    let listings = call.gateway.ask(&call.caller, Event::new("catalog", None), async |planner, caller| {
        planner.catalog(caller, filter).await
    });
    call::json(json!({"connections": listings.await?.into_iter().map(connection_json).collect::<Value>()}))
}

fn connection_json(ConnectionListing { name, kind, tables, .. }: ConnectionListing) -> Value {
    match tables {
        Ok(tables) => {
            json!({"name": name, "kind": kind, "tables": tables.into_iter().map(table_json).collect::<Value>()})
        }
        Err(error) => json!({"name": name, "kind": kind, "tables": [], "error": error}),
    }
}

fn table_json(table: TableListing) -> Value {
    let mut json = json!({"schema": table.name.schema, "name": table.name.name, "kind": table.kind});
    if let Some(schema) = table.columns {
        json["columns"] = weir_core::types::columns_json(&schema);
    }
    json
}
