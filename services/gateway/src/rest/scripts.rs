//! `/v1/refresh` and `/v1/pipelines`.

use std::num::NonZero;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use weir_core::planner::{Language, Query};
use weir_core::{Code, runtime};
use weir_formats::write::Numbers;
use weir_pipeline::Pipeline;

use super::problem::Problem;
use super::query::answer;
use super::read_body;
use crate::Gateway;
use crate::request::{QueryRequest, caller, from_json};

pub(super) async fn refresh(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Problem> {
    answer(gateway, request, |_, body| QueryRequest::from_call(body, |options| json!({"refresh": options})))
        .await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PipelineRequest {
    template: String,
    #[serde(default)]
    language: Language,
    rows: Option<Vec<Map<String, Value>>>,
    /// A query for the rows, in SQL or with fragments.
    from: Option<String>,
    params: Option<Box<RawValue>>,
    #[serde(default)]
    numbers: Numbers,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    keep_going: bool,
    parallel: Option<NonZero<usize>>,
}

pub(super) async fn pipeline(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let body = read_body(body, gateway.body_limit).await?;
    let chunks = runtime::run(async move {
        let PipelineRequest {
            template,
            language,
            rows,
            from,
            params,
            numbers,
            dry_run,
            keep_going,
            parallel,
        } = from_json(&body)?;
        let params = params.into();
        let query =
            Query { caller: caller(&head.headers)?, text: template, language, params, ..Query::default() };
        let rows = match (rows, from) {
            (Some(rows), None) => rows.into_iter().map(Value::Object).collect(),
            (None, Some(text)) => {
                weir_pipeline::rows_of(
                    gateway.planner.execute(Query { text, language: Language::Mql, ..query.clone() }).await?,
                )
                .await?
            }
            _ => return Err(Code::BadRequest.error("a pipeline takes either rows or from")),
        };
        let pipeline =
            Pipeline { query, dry_run, keep_going, parallel: parallel.unwrap_or(NonZero::<usize>::MIN) };
        Ok(runtime::offload(weir_pipeline::json(
            pipeline.run(rows, Arc::new(gateway.planner.clone())).await?,
            numbers,
        )))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks.await?)).into_response())
}
