//! `/v1/tables`: stored tables, and the calls on them.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use weir_core::names::Name;
use weir_core::planner::{self, Load};
use weir_core::storage::{Action, Layout, Mode};
use weir_core::{Code, Result, runtime};
use weir_formats::Format;

use super::problem::Problem;
use super::query::answer;
use super::{read_body, upload};
use crate::Gateway;
use crate::request::{QueryRequest, caller, from_json};

type Shared = State<Arc<Gateway>>;
type Reply = Result<Json<Value>, Problem>;

pub(super) fn routes() -> Router<Arc<Gateway>> {
    let act = |action: Action| {
        async move |gateway, head, Path(name): Path<String>| {
            manage(gateway, head, on(&name, action.clone())).await
        }
    };
    let part = |key: &'static str| {
        async move |gateway, head, Path(name): Path<String>| {
            Ok::<_, Problem>(Json(manage(gateway, head, on(&name, Action::Describe)).await?[key].clone()))
        }
    };
    Router::new()
        .route("/v1/tables", get(async |gateway, head| manage(gateway, head, planner::Request::Tables).await))
        .route(
            "/v1/registrable",
            get(async |gateway, head| manage(gateway, head, planner::Request::Registrable).await),
        )
        .route("/v1/tables/{name}", get(act(Action::Describe)).delete(act(Action::Drop)))
        .route("/v1/tables/{name}/columns", get(part("columns")))
        .route("/v1/tables/{name}/rows", post(upload::rows))
        .route("/v1/tables/{name}/{call}", post(call))
        .route("/v1/load", post(load))
}

fn on(name: &str, action: Action) -> planner::Request {
    planner::Request::Table(Name::path(name), action)
}

async fn manage(State(gateway): Shared, head: Parts, request: planner::Request) -> Reply {
    Ok(Json(
        runtime::run(async move { gateway.planner.manage(caller(&head.headers)?, request).await }).await?,
    ))
}

async fn load(State(gateway): Shared, request: Request) -> Result<Response, Problem> {
    answer(gateway, request, |_, body| QueryRequest::from_call(body, |options| json!({"load": options})))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Compact {
    compression: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Register {
    location: Option<String>,
    keys: Option<Vec<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Attach<'a> {
    #[serde(borrow)]
    rows: Option<&'a RawValue>,
    query: Option<String>,
    #[serde(default)]
    materialize: bool,
    replace: Option<bool>,
}

async fn call(
    gateway: Shared,
    Path((name, call)): Path<(String, String)>,
    request: Request,
) -> Result<Response, Problem> {
    if let "select" | "pivot" = call.as_str() {
        return answer(gateway.0, request, move |_, body| {
            QueryRequest::from_call(body, |options| json!({call: [name, options]}))
        })
        .await;
    }
    let (head, body) = request.into_parts();
    let body = read_body(body, gateway.body_limit).await?;
    let body = if body.is_empty() { b"{}" } else { &body[..] };
    let request = match call.as_str() {
        "compact" => on(
            &name,
            Action::Compact {
                compression: from_json::<Compact>(body)?.compression.map(|name| name.parse()).transpose()?,
            },
        ),
        "refresh" => on(&name, Action::Refresh),
        "export" => on(&name, Action::Export),
        "register" => {
            let Register { location, keys } = from_json(body)?;
            on(&name, Action::Register { location, layout: Layout { keys, ..Layout::default() } })
        }
        "attach" => match from_json(body)? {
            Attach { rows: None, query: Some(query), materialize, replace } => planner::Request::Attach {
                name: Name::unquoted(name),
                query,
                materialize,
                replace: replace.unwrap_or(true),
            },
            Attach { rows: Some(rows), query: None, replace, .. } => {
                let mode = if replace.unwrap_or(true) { Mode::Replace } else { Mode::Create };
                let load = Load {
                    table: vec![Name::unquoted(name)],
                    mode,
                    layout: Layout::default(),
                    must_exist: false,
                    temporary: true,
                };
                let written = upload::write(
                    gateway.0,
                    &head,
                    load,
                    rows.get().to_owned().into(),
                    Format::Json,
                    Default::default(),
                )
                .await?;
                return Ok(Json(written).into_response());
            }
            _ => return Err(Code::BadRequest.error("attach takes either rows or query").into()),
        },
        _ => return Err(Code::NotFound.error(format!("no route {}", head.uri.path())).into()),
    };
    Ok(manage(gateway, head, request).await.into_response())
}
