//! `/v1/query` and `/v1/explain`.

use serde::Deserialize;
use utoipa::IntoParams;
use weir_core::Result;

use super::Reply;
use super::call::{Call, json};
use crate::audit::Event;
use crate::request::{QueryRequest, from_json};

pub(super) async fn query(mut call: Call) -> Reply {
    let request = call.query_request().await?;
    call.answer_request(request).await
}

#[derive(Deserialize, IntoParams)]
pub(super) struct Explain {
    /// Runs the query, for its real rows and times.
    #[serde(default)]
    analyze: bool,
}

pub(super) async fn explain(mut call: Call) -> Reply {
    let Explain { analyze } = call.options()?;
    let query = call.query_request().await?.into_query(call.caller.clone())?;
    json(
        call.gateway
            .ask(&call.caller, Event::new("explain", None), async move |planner, _| {
                planner.explain(query, analyze).await
            })
            .await?,
    )
}

impl Call {
    pub(super) async fn query_request(&mut self) -> Result<QueryRequest> {
        let body = self.bytes().await?;
        if self.content_type().eq_ignore_ascii_case("application/sql") {
            return QueryRequest::from_sql(&body);
        }
        from_json(&body)
            .map_err(|error| error.with_hint(r#"send {"query": "..."}, or bare SQL as application/sql"#))
    }
}
