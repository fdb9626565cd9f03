//! The JSON of `/v1/query`, which is also a Flight ticket.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use weir_core::planner::Query;
use weir_core::{Code, Params, Result};
use weir_formats::write::Numbers;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueryRequest {
    query: String,
    language: Option<String>,
    params: Option<Box<RawValue>>,
    pub(crate) numbers: Option<Numbers>,
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
}

impl QueryRequest {
    pub(crate) fn from_sql(text: &[u8]) -> Result<Self> {
        let query = str::from_utf8(text)
            .map_err(|error| Code::BadRequest.error(format!("the query is not UTF-8: {error}")))?;
        Ok(Self { query: query.into(), ..Self::default() })
    }

    pub(crate) fn into_query(self) -> Result<Query> {
        Ok(Query {
            text: self.query,
            language: self.language.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
            params: self.params.as_deref().map(Params::from_json).transpose()?.unwrap_or_default(),
            timeout: self.timeout,
        })
    }
}

pub(crate) fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| Code::BadRequest.error(format!("the request's JSON is not valid: {error}")))
}
