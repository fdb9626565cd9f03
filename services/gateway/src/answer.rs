//! A query's result as the bytes that a client gets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use weir_core::footprint::Footprint;
use weir_core::{Result, Rows, types};
use weir_formats::write::{Chunks, Numbers, encode};
use weir_formats::{Format, flight};

/// Held back, so that an early failure still gets its own status.
const HELD_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Http(Format, Numbers),
    /// Two chunks for each message: its header and its body.
    Flight,
}

pub(crate) struct Answer {
    /// Of the run that made it.
    pub(crate) id: String,
    /// As RFC 9211 has it.
    pub(crate) cache_status: String,
    pub(crate) age: Duration,
    pub(crate) etag: Option<String>,
    pub(crate) is_gzipped: bool,
    pub(crate) start: Vec<Bytes>,
    /// `None` if the start is all of it.
    pub(crate) rest: Option<Chunks>,
}

/// Weak, because the same rows may come in another order or compression.
pub(crate) fn etag(hash: blake3::Hash) -> String {
    format!("W/\"{}\"", &hash.to_hex()[..32])
}

impl Form {
    /// Leaves out the `meta` of JSON, which differs for each run.
    pub(crate) fn etag_of(self, whole: &[Bytes]) -> String {
        let mut hasher = blake3::Hasher::new();
        for chunk in &whole[..whole.len().saturating_sub(matches!(self, Self::Http(Format::Json, _)).into())]
        {
            hasher.update(chunk);
        }
        etag(hasher.finalize())
    }
}

impl Answer {
    pub(crate) async fn begin(
        id: String,
        rows: Rows,
        footprint: &Footprint,
        form: Form,
        started: Instant,
    ) -> Result<Self> {
        let (chunks, held_bytes) = match form {
            Form::Http(Format::Json, numbers) => (envelope(rows, numbers, id.clone(), started), HELD_BYTES),
            Form::Http(format, numbers) => (encode(rows, format, numbers), HELD_BYTES),
            Form::Flight => (flight_chunks(rows), 0),
        };
        let (mut start, mut rest, mut size) = (Vec::new(), Some(chunks), 0);
        while size < held_bytes
            && let Some(chunks) = &mut rest
        {
            match chunks.try_next().await? {
                Some(chunk) => {
                    size += chunk.len();
                    start.push(chunk);
                }
                None => rest = None,
            }
        }
        let etag = (rest.is_none() && footprint.written.is_empty()).then(|| form.etag_of(&start));
        Ok(Self {
            id,
            cache_status: "weir; fwd=bypass".into(),
            age: Duration::ZERO,
            etag,
            is_gzipped: false,
            start,
            rest,
        })
    }

    pub(crate) fn into_chunks(self) -> Chunks {
        stream::iter(self.start).map(Ok).chain(stream::iter(self.rest).flatten()).boxed()
    }
}

pub(crate) fn flight_chunks(rows: Rows) -> Chunks {
    flight::messages(rows)
        .map_ok(|message| stream::iter([message.data_header, message.data_body].map(Ok)))
        .try_flatten()
        .boxed()
}

fn envelope(rows: Rows, numbers: Numbers, id: String, started: Instant) -> Chunks {
    let start = Bytes::from(format!(r#"{{"columns":{},"data":"#, types::columns_json(&rows.schema)));
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let counted =
        rows.batches.inspect_ok(move |batch| _ = counter.fetch_add(batch.num_rows(), Ordering::Relaxed));
    let end = async move {
        let elapsed = started.elapsed().as_micros() as f64 / 1000.0;
        let meta = json!({"query_id": id, "rows": count.load(Ordering::Relaxed), "elapsed_ms": elapsed});
        Ok(Bytes::from(format!(r#","meta":{meta}}}"#)))
    };
    let data = encode(Rows::new(rows.schema, counted), Format::Json, numbers);
    stream::iter([Ok(start)]).chain(data).chain(stream::once(end)).boxed()
}
