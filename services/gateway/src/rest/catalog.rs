//! `/v1/catalog`.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::{Value, json};
use weir_core::planner::{CatalogFilter, ConnectionListing, TableListing};
use weir_core::runtime;

use super::problem::Problem;
use super::reply::url_options;
use crate::Gateway;
use crate::request::caller;

#[derive(Deserialize)]
struct Options {
    connection: Option<String>,
    #[serde(default)]
    columns: bool,
}

pub(super) async fn catalog(
    State(gateway): State<Arc<Gateway>>,
    head: Parts,
) -> Result<Json<Value>, Problem> {
    let Options { connection, columns } = url_options(&head)?;
    let filter = CatalogFilter { connection, with_columns: columns, ..CatalogFilter::default() };
    let listings =
        runtime::run(async move { gateway.planner.catalog(caller(&head.headers)?, filter).await }).await?;
    Ok(Json(json!({"connections": listings.into_iter().map(connection_json).collect::<Value>()})))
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
