//! A running gateway, over REST.

use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use weir_core::connectors::Connection;
use weir_core::planner::Query;
use weir_core::{Arguments, Code, Error, Result, Rows};
use weir_pipeline::Executor;

pub(crate) struct Server {
    url: String,
    token: Option<String>,
}

fn unreachable(error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = weir_core::causes(&error).last();
    Code::Unavailable.error(format!("the server's reply did not arrive: {}", cause.unwrap_or(&error)))
}

impl Server {
    pub(crate) fn new(url: &str, token: Option<String>) -> Self {
        let scheme = if url.contains("://") { "" } else { "http://" };
        Self { url: format!("{scheme}{}", url.trim_end_matches('/')), token }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = reqwest::Client::new().request(method, format!("{}{path}", self.url));
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    pub(crate) async fn send(request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(response
            .json()
            .await
            .unwrap_or_else(|_| Code::Unavailable.error(format!("the server answered {status}"))))
    }

    pub(crate) async fn json(request: RequestBuilder) -> Result<Value> {
        Self::send(request).await?.json().await.map_err(unreachable)
    }
}

#[async_trait::async_trait]
impl Executor for Server {
    async fn connections(&self) -> Result<Vec<Connection>> {
        let mut catalog = Self::json(self.request(Method::GET, "/v1/catalog")).await?;
        serde_json::from_value(catalog["connections"].take()).map_err(crate::io_failure)
    }

    /// Fetches Arrow, so that the output is written by the same code as an embedded query's.
    async fn execute(&self, query: Query) -> Result<Rows> {
        let timeout = query.timeout.map(|timeout| humantime::format_duration(timeout).to_string());
        let (text, language, timeout) = (json!(query.text), json!(query.language), json!(timeout));
        let file = json!(query.file);
        // The commands take parameters only as JSON.
        let params = if let Arguments::Json(json) = &query.params { json } else { "null" };
        let body = format!(
            r#"{{"query":{text},"file":{file},"language":{language},"params":{params},"timeout":{timeout}}}"#
        );
        let request =
            self.request(Method::POST, "/v1/query?format=arrow").header("content-type", "application/json");
        let mut chunks = Self::send(request.body(body)).await?.bytes_stream().map_err(unreachable);

        let (mut decoder, mut first) = (StreamDecoder::new(), Vec::new());
        let schema = loop {
            if let Some(schema) = decoder.schema() {
                break schema;
            }
            let chunk = chunks
                .try_next()
                .await?
                .ok_or_else(|| Code::Unavailable.error("the server's reply is not Arrow"))?;
            first.extend(decode(&mut decoder, chunk.into()));
        };
        let rest = chunks.map_ok(move |chunk| stream::iter(decode(&mut decoder, chunk.into()))).try_flatten();
        Ok(Rows::new(schema, stream::iter(first).chain(rest)))
    }
}

fn decode(decoder: &mut StreamDecoder, mut chunk: Buffer) -> Vec<Result<arrow::array::RecordBatch>> {
    let mut batches = Vec::new();
    while !chunk.is_empty() && batches.last().is_none_or(Result::is_ok) {
        batches.extend(decoder.decode(&mut chunk).map_err(Error::from).transpose());
    }
    batches
}
