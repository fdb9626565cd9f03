//! The JSON of `/v1/query`, which is also a Flight ticket.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use weir_core::planner::{Caller, Language, Query};
use weir_core::{Code, Result};
use weir_formats::write::Numbers;

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueryRequest {
    #[schema(example = "SELECT 1 AS one")]
    query: Option<String>,
    /// A saved query to run instead or, with `query`, the file that it stands for.
    file: Option<String>,
    /// `sql`, `comprehension` or `mql`.
    language: Option<String>,
    /// An object of named values, or an array of positional ones.
    #[schema(value_type = Option<Value>)]
    params: Option<Box<RawValue>>,
    /// `auto`, `string` or `number`.
    #[schema(value_type = Option<String>)]
    pub(crate) numbers: Option<Numbers>,
    /// Such as `30s`.
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "humantime_serde")]
    timeout: Option<Duration>,
}

impl QueryRequest {
    pub(crate) fn from_sql(text: &[u8]) -> Result<Self> {
        let query = str::from_utf8(text)
            .map_err(|error| Code::BadRequest.error(format!("the query is not UTF-8: {error}")))?;
        Ok(Self { query: Some(query.into()), ..Self::default() })
    }

    /// The body of select, load or pivot. `wrap` makes the call from what is not about every query.
    pub(crate) fn from_call(body: &[u8], wrap: impl FnOnce(Value) -> Value) -> Result<Self> {
        let mut fields: BTreeMap<String, &RawValue> = from_json(if body.is_empty() { b"{}" } else { body })?;
        let mut take = |name: &str| fields.remove(name).map_or("null", RawValue::get).as_bytes();
        let (params, numbers) = (from_json(take("params"))?, from_json(take("numbers"))?);
        let timeout = from_json::<humantime_serde::Serde<Option<Duration>>>(take("timeout"))?.into_inner();
        let options = serde_json::to_value(fields).map_err(|error| Code::BadRequest.error(error))?;
        Ok(Self {
            query: Some(wrap(options).to_string()),
            file: None,
            language: Some(Language::TableCall.name().into()),
            params,
            numbers,
            timeout,
        })
    }

    pub(crate) fn into_query(self, caller: Caller) -> Result<Query> {
        if self.query.is_none() && self.file.is_none() {
            return Err(Code::BadRequest.error("the request needs a query, or the file of a saved one"));
        }
        Ok(Query {
            caller,
            text: self.query.unwrap_or_default(),
            file: self.file,
            language: self.language.as_deref().map(str::parse).transpose()?.unwrap_or_default(),
            params: self.params.into(),
            timeout: self.timeout,
            ..Query::default()
        })
    }
}

pub(crate) fn from_json<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body)
        .map_err(|error| Code::BadRequest.error(format!("the request's JSON is not valid: {error}")))
}
