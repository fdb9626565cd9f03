//! `/v1/endpoints`: the saved queries.

use weir_core::planner::{Endpoint, EndpointCall, Query, Request};
use weir_core::{Code, Result};

use super::Reply;
use super::call::{Call, json};
use crate::audit::Event;

pub(super) async fn granted(call: &Call) -> Result<Vec<Endpoint>> {
    let listed = call.manage(Event::new("endpoints", None), Request::Endpoints).await?;
    serde_json::from_value(listed).map_err(|error| Code::Internal.error(error))
}

pub(super) async fn list(call: Call) -> Reply {
    json(serde_json::json!({"endpoints": granted(&call).await?}))
}

pub(super) async fn run(mut call: Call) -> Reply {
    let (name, mut values): (_, Vec<(String, String)>) = (call.path().await?, call.options()?);
    // The order of the names makes no other cache entry.
    values.sort_by(|a, b| a.0.cmp(&b.0));
    let query = Query {
        caller: call.caller.clone(),
        endpoint: Some(EndpointCall { name, values }),
        ..Query::default()
    };
    call.answer(query, None).await
}
