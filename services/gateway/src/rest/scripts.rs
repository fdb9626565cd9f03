//! `/v1/refresh` and `/v1/pipelines`.

use std::num::NonZero;
use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Body;
use axum::http::header;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;
use weir_core::connectors::Connection;
use weir_core::planner::{Language, Query};
use weir_core::{Code, Result, Rows, runtime};
use weir_formats::write::Numbers;
use weir_pipeline::{Executor, Pipeline};

use super::Reply;
use super::call::Call;
use crate::Gateway;
use crate::admission::Turn;
use crate::request::{QueryRequest, from_json};

pub(super) async fn refresh(mut call: Call) -> Reply {
    let request = QueryRequest::from_call(&call.bytes().await?, |options| json!({"refresh": options}))?;
    call.answer_request(request).await
}

/// Either `rows` or `from`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PipelineRequest {
    template: String,
    #[serde(default)]
    #[schema(value_type = String)]
    language: Language,
    #[schema(value_type = Option<Vec<Object>>)]
    rows: Option<Vec<Map<String, Value>>>,
    /// A query for the rows, in SQL or with fragments.
    from: Option<String>,
    #[schema(value_type = Option<Value>)]
    params: Option<Box<RawValue>>,
    #[serde(default)]
    #[schema(value_type = String)]
    numbers: Numbers,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    keep_going: bool,
    #[schema(value_type = Option<u32>, minimum = 1)]
    parallel: Option<NonZero<usize>>,
}

/// A whole pipeline takes one turn, so that none of its rows is sent away midway.
struct InOneTurn {
    gateway: Arc<Gateway>,
    _turn: Turn,
}

#[async_trait]
impl Executor for InOneTurn {
    async fn execute(&self, query: Query) -> Result<Rows> {
        self.gateway.execute_in_turn(query).await.map(|(_, rows, _)| rows)
    }

    async fn connections(&self) -> Result<Vec<Connection>> {
        self.gateway.planner.connections().await
    }
}

pub(super) async fn pipeline(mut call: Call) -> Reply {
    let body = call.bytes().await?;
    let Call { gateway, caller, .. } = call;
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
        let executor = Arc::new(InOneTurn { _turn: gateway.admission.admit(&caller).await?, gateway });
        let query = Query { caller, text: template, language, params: params.into(), ..Query::default() };
        let rows = match (rows, from) {
            (Some(rows), None) => rows.into_iter().map(Value::Object).collect(),
            (None, Some(text)) => {
                weir_pipeline::rows_of(
                    executor.execute(Query { text, language: Language::Mql, ..query.clone() }).await?,
                )
                .await?
            }
            _ => return Err(Code::BadRequest.error("a pipeline takes either rows or from")),
        };
        let pipeline =
            Pipeline { query, dry_run, keep_going, parallel: parallel.unwrap_or(NonZero::<usize>::MIN) };
        Ok(runtime::offload(weir_pipeline::json(pipeline.run(rows, executor).await?, numbers)))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks.await?)).into_response())
}

#[derive(serde::Serialize, ToSchema)]
pub(super) struct Materializations {
    /// Each comes after those that it reads.
    scripts: Vec<weir_core::planner::Materialization>,
}

pub(super) async fn materializations(call: Call) -> Reply {
    let scripts = call
        .manage(
            crate::audit::Event::new("materializations", None),
            weir_core::planner::Request::Materializations,
        )
        .await?;
    let scripts = serde_json::from_value(scripts).map_err(|error| weir_core::Code::Internal.error(error))?;
    super::call::json(Materializations { scripts })
}
