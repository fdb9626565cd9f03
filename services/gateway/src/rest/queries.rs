//! `/v1/queries`: what is running, and what ran last.

use serde::Serialize;
use utoipa::ToSchema;
use weir_core::planner::{QueryReport, Request};
use weir_core::{Code, Result};

use super::Reply;
use super::call::{Call, json};
use crate::audit::Event;

#[derive(Serialize, ToSchema)]
pub(super) struct Queries {
    /// The running ones first, and then the newest.
    queries: Vec<QueryReport>,
}

async fn reports(call: &Call, request: Request) -> Result<Vec<QueryReport>> {
    serde_json::from_value(call.manage_at_once(request).await?).map_err(|error| Code::Internal.error(error))
}

pub(super) async fn list(call: Call) -> Reply {
    let mut queries = reports(&call, Request::Queries).await?;
    queries
        .sort_by_cached_key(|query| std::cmp::Reverse((query.status == "running", query.started_at.clone())));
    json(Queries { queries })
}

pub(super) async fn cancel(mut call: Call) -> Reply {
    let id: String = call.path().await?;
    let found = reports(&call, Request::CancelQuery(id.clone())).await?.pop();
    let query = found.ok_or_else(|| Code::NotFound.error(format!("unknown query {id}")))?;
    call.gateway.record(&call.caller, Event::new("cancel", Some(&id)))?;
    json(query)
}
