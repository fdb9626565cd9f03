//! `/v1/jobs`: queries that run on after their request.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;
use weir_core::planner::{Language, Query, Request};

use super::Reply;
use super::call::{self, Call};
use crate::audit::Event;

pub(super) async fn submit(mut call: Call) -> Reply {
    let query = call.query_request().await?.into_query(call.caller.clone())?;
    let (gateway, caller) = (&call.gateway, &call.caller);
    let job = gateway
        .ask(caller, Event::new("submit", None), async |planner, _| planner.submit(query).await)
        .await?;
    let tables = |kind: &str| Deserialize::deserialize(&job[kind]).ok();
    let (id, read, written) = (job["id"].as_str().unwrap_or_default(), tables("reads"), tables("writes"));
    gateway.record(
        caller,
        Event { read: read.as_ref(), written: written.as_ref(), ..Event::new("job", Some(id)) },
    )?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/v1/jobs/{id}"))], Json(&job)).into_response())
}

pub(super) async fn report(mut call: Call) -> Reply {
    let id = call.path().await?;
    call::json(call.manage_at_once(Request::Job(id)).await?)
}

pub(super) async fn cancel(mut call: Call) -> Reply {
    let id: String = call.path().await?;
    let job = call.manage_at_once(Request::CancelJob(id.clone())).await?;
    call.gateway.record(&call.caller, Event::new("cancel", Some(&id)))?;
    call::json(job)
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Page {
    /// How many rows to pass over.
    offset: Option<u64>,
    /// How many rows to send at most. By default, all.
    limit: Option<u64>,
}

pub(super) async fn results(mut call: Call) -> Reply {
    let (id, page): (String, Page) = (call.path().await?, call.options()?);
    let (offset, limit) = (page.offset.unwrap_or(0), page.limit.unwrap_or(u64::MAX));
    let (total, next) = (
        call.manage_at_once(Request::Job(id.clone())).await?["progress"]["rows"].as_u64(),
        offset.saturating_add(limit),
    );
    let text = json!({"results": [id, offset, limit]}).to_string();
    let mut reply = call
        .answer(
            Query { caller: call.caller.clone(), text, language: Language::TableCall, ..Query::default() },
            None,
        )
        .await?;
    if limit > 0 && total > Some(next) {
        let others =
            call.head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.starts_with("offset="));
        let link = format!(
            "</v1/jobs/{id}/results?offset={next}&{}>; rel=\"next\"",
            others.collect::<Vec<_>>().join("&")
        );
        reply.headers_mut().extend(HeaderValue::try_from(link).map(|link| (header::LINK, link)));
    }
    Ok(reply)
}
