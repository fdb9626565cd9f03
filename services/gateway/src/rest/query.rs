//! `/v1/query` and `/v1/explain`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::response::Response;
use weir_core::planner::Explanation;
use weir_core::{Result, runtime};

use super::problem::Problem;
use super::read_body;
use super::reply::{Wanted, content_type};
use crate::Gateway;
use crate::request::{QueryRequest, caller, from_json};

pub(super) async fn query(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Response, Problem> {
    answer(gateway, request, parse).await
}

/// Replies with the rows of the query that `parse` finds in a request.
pub(super) async fn answer(
    gateway: Arc<Gateway>,
    request: Request,
    parse: impl FnOnce(&Parts, &[u8]) -> Result<QueryRequest> + Send + 'static,
) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let body = read_body(body, gateway.body_limit).await?;
    let reply = runtime::run(async move {
        let request = parse(&head, &body)?;
        let wanted = Wanted::of(&head)?.with_numbers(request.numbers);
        wanted.reply(gateway.planner.execute(request.into_query(caller(&head.headers)?)?).await?).await
    });
    Ok(reply.await?)
}

pub(super) async fn explain(
    State(gateway): State<Arc<Gateway>>,
    request: Request,
) -> Result<Json<Explanation>, Problem> {
    let (head, body) = request.into_parts();
    let body = read_body(body, gateway.body_limit).await?;
    Ok(Json(
        runtime::run(async move {
            gateway.planner.explain(parse(&head, &body)?.into_query(caller(&head.headers)?)?).await
        })
        .await?,
    ))
}

fn parse(head: &Parts, body: &[u8]) -> Result<QueryRequest> {
    if content_type(head).eq_ignore_ascii_case("application/sql") {
        return QueryRequest::from_sql(body);
    }
    from_json(body)
        .map_err(|error| error.with_hint(r#"send {"query": "..."}, or bare SQL as application/sql"#))
}
