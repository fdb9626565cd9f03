//! Rows as an HTTP reply, in the format that the request asks for.

use axum::body::Body;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::Response;
use futures::TryStreamExt;
use serde::Deserialize;
use utoipa::IntoParams;
use weir_core::planner::Query;
use weir_core::{Code, Result, runtime};
use weir_formats::Format;
use weir_formats::write::Numbers;

use super::Reply;
use super::call::Call;
use crate::answer::{Answer, Form};
use crate::cache::{Freshness, Question};
use crate::request::QueryRequest;

pub(super) const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
pub(super) const QUERY_ID: HeaderName = HeaderName::from_static("weir-query-id");

#[derive(Deserialize, IntoParams)]
pub(super) struct Options {
    /// `json`, `ndjson`, `csv`, `excel-csv`, `xlsx`, `arrow` or `parquet`, in place of `Accept`.
    format: Option<String>,
    /// `auto`, `string` or `number`.
    #[param(value_type = Option<String>)]
    numbers: Option<Numbers>,
}

impl Call {
    pub(super) async fn answer_request(&self, request: QueryRequest) -> Reply {
        let numbers = request.numbers;
        self.answer(request.into_query(self.caller.clone())?, numbers).await
    }

    pub(super) async fn answer(&self, query: Query, numbers: Option<Numbers>) -> Reply {
        let options: Options = self.options()?;
        let accept = Some(self.header(header::ACCEPT)).filter(|accept| !accept.is_empty()).unwrap_or("*/*");
        let format = options.format.map_or_else(|| negotiate(accept), |name| Format::to_write(&name))?;
        // What a browser saves is next opened in a spreadsheet.
        let is_saved = self.header(HeaderName::from_static("sec-fetch-mode")) == "navigate";
        let format = if format == Format::Csv && is_saved { Format::ExcelCsv } else { format };
        let is_gzip = |(name, weight): (&str, f32)| name.eq_ignore_ascii_case("gzip") && weight > 0.0;
        let question = Question {
            query,
            form: Form::Http(format, numbers.or(options.numbers).unwrap_or_default()),
            freshness: Freshness::of(&self.head.headers),
            takes_gzip: !matches!(format, Format::Parquet | Format::Xlsx)
                && self.header(header::ACCEPT_ENCODING).split(',').map(weighted).any(is_gzip),
        };
        Ok(respond(self.gateway.answer(question).await?, format, self.header(header::IF_NONE_MATCH)))
    }
}

fn respond(mut answer: Answer, format: Format, known_tags: &str) -> Response {
    let fixed = HeaderValue::from_static;
    let mut headers = header::HeaderMap::with_capacity(12);
    // A browser may keep the reply if it asks again first. A proxy may not, since the reply depends on the token.
    headers.insert(header::CACHE_CONTROL, fixed("private, no-cache"));
    headers.insert(header::VARY, fixed("accept, accept-encoding, authorization, sec-fetch-mode"));
    headers.insert(header::AGE, answer.age.as_secs().into());
    let texts = [
        (CACHE_STATUS, Some(&answer.cache_status)),
        (QUERY_ID, Some(&answer.id)),
        (header::ETAG, answer.etag.as_ref()),
    ];
    headers.extend(
        texts.into_iter().filter_map(|(name, text)| Some((name, HeaderValue::try_from(text?).ok()?))),
    );

    let is_known = |etag: &String| {
        known_tags
            .split(',')
            .any(|known| known.trim().trim_start_matches("W/") == etag.trim_start_matches("W/"))
    };
    let mut response = Response::default();
    if answer.etag.as_ref().is_some_and(is_known) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
    } else {
        headers.insert(
            header::CONTENT_TYPE,
            fixed(if matches!(format, Format::Csv | Format::ExcelCsv) {
                "text/csv; charset=utf-8"
            } else {
                format.media_type()
            }),
        );
        headers.extend(
            (format == Format::Xlsx)
                .then(|| (header::CONTENT_DISPOSITION, fixed("attachment; filename=result.xlsx"))),
        );
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, fixed("nosniff"));
        headers.extend(answer.is_gzipped.then(|| (header::CONTENT_ENCODING, fixed("gzip"))));
        *response.body_mut() = match (&answer.rest, answer.start.len()) {
            (None, 1) => answer.start.remove(0).into(),
            (None, _) => answer.start.concat().into(),
            // A failure from here on aborts the transfer, so that it can't pass for a whole result.
            (Some(_), _) => {
                let id = answer.id.clone();
                let chunks = runtime::offload(answer.into_chunks());
                Body::from_stream(
                    chunks.inspect_err(move |error| tracing::warn!("query {id} failed midway: {error}")),
                )
            }
        };
    }
    *response.headers_mut() = headers;
    response
}

/// An item of an `Accept` header.
fn weighted(item: &str) -> (&str, f32) {
    let mut parts = item.split(';').map(str::trim);
    (
        parts.next().unwrap_or_default(),
        parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0),
    )
}

/// The acceptable format with the highest weight. Of equals, a named one beats a wildcard, and then the first wins.
fn negotiate(accept: &str) -> Result<Format> {
    let offer = |range: &str| {
        let (name, weight) = weighted(range);
        let format = match name {
            "*/*" | "application/*" => Format::Json,
            "text/*" => Format::Csv,
            name => Format::of_media_type(name).filter(|format| Format::WRITTEN.contains(format))?,
        };
        (weight > 0.0).then_some((((weight * 1000.0) as u32, !name.ends_with('*')), format))
    };
    let best = accept.rsplit(',').filter_map(offer).max_by_key(|(rank, _)| *rank);
    best.map(|(_, format)| format).ok_or_else(|| {
        let offered = Format::media_types(&Format::WRITTEN);
        Code::NotAcceptable
            .error("no format matches the Accept header")
            .with_hint(format!("accept one of {offered}"))
    })
}
