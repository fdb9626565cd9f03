//! `/v1/tables`: stored tables, and the calls on them.

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;
use weir_core::names::Name;
use weir_core::planner::{Load, Request};
use weir_core::storage::{Action, Layout, Mode};
use weir_core::{Code, Result};
use weir_formats::Format;

use super::call::{self, Call};
use super::{Reply, upload};
use crate::Gateway;
use crate::audit::Event;
use crate::request::{QueryRequest, from_json};

pub(super) fn routes() -> Router<Arc<Gateway>> {
    let list = |action, request: Request| {
        async move |call: Call| call::json(call.manage(Event::new(action, None), request.clone()).await?)
    };
    let describe = async |call| call::json(act_on_path(call, "describe", Action::Describe).await?);
    let columns = async |call| call::json(&act_on_path(call, "describe", Action::Describe).await?["columns"]);
    let drop = async |call| call::json(act_on_path(call, "drop", Action::Drop).await?);
    Router::new()
        .route("/v1/tables", get(list("tables", Request::Tables)))
        .route("/v1/registrable", get(list("registrable", Request::Registrable)))
        .route("/v1/tables/{name}", get(describe).delete(drop))
        .route("/v1/tables/{name}/columns", get(columns))
        .route("/v1/tables/{name}/rows", post(upload::rows))
        .route("/v1/tables/{name}/{call}", post(table_call))
        .route("/v1/load", post(load))
}

async fn act_on_path(mut call: Call, verb: &str, action: Action) -> Result<Value> {
    let name: String = call.path().await?;
    call.manage(Event::new(verb, Some(&name)), Request::Table(Name::path(&name), action)).await
}

async fn load(mut call: Call) -> Reply {
    let request = QueryRequest::from_call(&call.bytes().await?, |options| json!({"load": options}))?;
    call.answer_request(request).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Compact {
    compression: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Register {
    location: Option<String>,
    keys: Option<Vec<String>>,
}

/// Either `rows` or `query`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Attach {
    #[schema(value_type = Option<Vec<Object>>)]
    rows: Option<Box<RawValue>>,
    query: Option<String>,
    #[serde(default)]
    materialize: bool,
    replace: Option<bool>,
}

async fn table_call(mut call: Call) -> Reply {
    let ((name, verb), body): ((String, String), _) = (call.path().await?, call.bytes().await?);
    let body = if body.is_empty() { b"{}" } else { &body[..] };
    let on = |action| Request::Table(Name::path(&name), action);
    let request = match verb.as_str() {
        "select" | "pivot" => {
            return call
                .answer_request(QueryRequest::from_call(body, |options| json!({&verb: [name, options]}))?)
                .await;
        }
        "compact" => on(Action::Compact {
            compression: from_json::<Compact>(body)?.compression.map(|name| name.parse()).transpose()?,
        }),
        "refresh" => on(Action::Refresh),
        "export" => on(Action::Export),
        "register" => {
            let Register { location, keys } = from_json(body)?;
            on(Action::Register { location, layout: Layout { keys, ..Layout::default() } })
        }
        "attach" => match from_json(body)? {
            Attach { rows: None, query: Some(query), materialize, replace } => Request::Attach {
                name: Name::unquoted(&name),
                query,
                materialize,
                replace: replace.unwrap_or(true),
            },
            Attach { rows: Some(rows), query: None, replace, .. } => {
                let mode = if replace.unwrap_or(true) { Mode::Replace } else { Mode::Create };
                let load = Load {
                    table: vec![Name::unquoted(&name)],
                    mode,
                    layout: Layout::default(),
                    must_exist: false,
                    temporary: true,
                };
                return call::json(
                    upload::write(
                        &call,
                        &name,
                        load,
                        rows.get().to_owned().into(),
                        Format::Json,
                        Default::default(),
                    )
                    .await?,
                );
            }
            _ => return Err(Code::BadRequest.error("attach takes either rows or query").into()),
        },
        _ => return Err(Code::NotFound.error(format!("no route {}", call.head.uri.path())).into()),
    };
    call::json(call.manage(Event::new(&verb, Some(&name)), request).await?)
}
