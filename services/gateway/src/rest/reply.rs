//! Rows as an HTTP reply, in the format that the request asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use axum::body::Body;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use weir_core::{Code, Result, Rows, runtime, types};
use weir_formats::Format;
use weir_formats::write::{Chunks, Numbers, encode};

/// Held back, so that an early failure still gets its own status.
const HELD_BYTES: usize = 1 << 20;

pub(super) struct Wanted {
    format: Format,
    numbers: Numbers,
    started: Instant,
}

pub(super) fn content_type(head: &Parts) -> &str {
    let value = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim()
}

pub(super) fn url_options<T: DeserializeOwned>(head: &Parts) -> Result<T> {
    axum::extract::Query::try_from_uri(&head.uri)
        .map(|options| options.0)
        .map_err(|error| Code::BadRequest.error(error))
}

impl Wanted {
    pub(super) fn of(head: &Parts) -> Result<Self> {
        #[derive(Deserialize)]
        struct Options {
            format: Option<String>,
            #[serde(default)]
            numbers: Numbers,
        }

        let Options { format, numbers } = url_options(head)?;
        let accept =
            head.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).filter(|a| !a.is_empty());
        let format = format.map_or_else(|| negotiate(accept.unwrap_or("*/*")), |name| name.parse())?;
        Ok(Self { format, numbers, started: Instant::now() })
    }

    pub(super) fn with_numbers(self, numbers: Option<Numbers>) -> Self {
        Self { numbers: numbers.unwrap_or(self.numbers), ..self }
    }

    /// A failure after the first megabyte aborts the transfer, so that it can't pass for a whole result.
    pub(super) async fn reply(self, rows: Rows) -> Result<Response> {
        let id = uuid::Uuid::new_v4().to_string();
        let media_type =
            if self.format == Format::Csv { "text/csv; charset=utf-8" } else { self.format.media_type() };
        let headers =
            [("content-type", media_type), ("x-content-type-options", "nosniff"), ("weir-query-id", &id)];
        let mut chunks = match self.format {
            Format::Json => self.envelope(rows, id.clone()),
            format => encode(rows, format, self.numbers),
        };
        let (mut held, mut size) = (Vec::new(), 0);
        while size < HELD_BYTES {
            let Some(chunk) = chunks.try_next().await? else {
                return Ok((headers, held.concat()).into_response());
            };
            size += chunk.len();
            held.push(chunk);
        }
        let failed = id.clone();
        let rest = runtime::offload(chunks)
            .inspect_err(move |error| tracing::warn!("query {failed} failed midway: {error}"));
        Ok((headers, Body::from_stream(stream::iter(held).map(Ok).chain(rest))).into_response())
    }

    fn envelope(&self, rows: Rows, id: String) -> Chunks {
        let start = Bytes::from(format!(r#"{{"columns":{},"data":"#, types::columns_json(&rows.schema)));
        let (count, started) = (Arc::new(AtomicUsize::new(0)), self.started);
        let counter = count.clone();
        let counted =
            rows.batches.inspect_ok(move |batch| _ = counter.fetch_add(batch.num_rows(), Ordering::Relaxed));
        let end = async move {
            let elapsed = started.elapsed().as_micros() as f64 / 1000.0;
            let meta = json!({"query_id": id, "rows": count.load(Ordering::Relaxed), "elapsed_ms": elapsed});
            Ok(Bytes::from(format!(r#","meta":{meta}}}"#)))
        };
        let data = encode(Rows::new(rows.schema, counted), Format::Json, self.numbers);
        stream::iter([Ok(start)]).chain(data).chain(stream::once(end)).boxed()
    }
}

/// The acceptable format with the highest weight. Of equals, a named one beats a wildcard, and then the first wins.
fn negotiate(accept: &str) -> Result<Format> {
    let offer = |range: &str| {
        let mut parts = range.split(';').map(str::trim);
        let name = parts.next()?;
        let weight = parts.find_map(|part| part.strip_prefix("q=")?.parse::<f32>().ok()).unwrap_or(1.0);
        let format = match name {
            "*/*" | "application/*" => Format::Json,
            "text/*" => Format::Csv,
            name => Format::of_media_type(name)?,
        };
        (weight > 0.0).then_some((((weight * 1000.0) as u32, !name.ends_with('*')), format))
    };
    let best = accept.rsplit(',').filter_map(offer).max_by_key(|(rank, _)| *rank);
    best.map(|(_, format)| format).ok_or_else(|| {
        let offered = Format::ALL.map(Format::media_type).join(", ");
        Code::NotAcceptable
            .error("no format matches the Accept header")
            .with_hint(format!("accept one of {offered}"))
    })
}
