//! `/v1/query` and `/v1/explain`.

use weir_core::Result;

use super::Reply;
use super::call::{Call, json};
use crate::audit::Event;
use crate::request::{QueryRequest, from_json};

pub(super) async fn query(mut call: Call) -> Reply {
    let request = call.query_request().await?;
    call.answer_request(request).await
}

pub(super) async fn explain(mut call: Call) -> Reply {
    let query = call.query_request().await?.into_query(call.caller.clone())?;
    json(
        call.gateway
            .ask(&call.caller, Event::new("explain", None), async |planner, _| planner.explain(query).await)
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
