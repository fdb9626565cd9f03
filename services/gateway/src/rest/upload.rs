//! `/v1/tables/{name}/rows`. The body goes to a temporary file first: text is read twice, Parquet from its end,
//! and a slow client must not hold the table's lock.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::http::header;
use axum::http::request::Parts;
use futures::TryStreamExt;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use weir_core::names::Name;
use weir_core::planner::Load;
use weir_core::storage::{Layout, Mode, Written};
use weir_core::{Code, Error, Result, runtime};
use weir_formats::Format;
use weir_formats::read::{self, FileKind};

use super::problem::Problem;
use super::reply::{content_type, url_options};
use crate::Gateway;
use crate::request::caller;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Options {
    keys: Option<String>,
    partition_by: Option<String>,
    compression: Option<String>,
    format: Option<String>,
    #[serde(default)]
    partial: bool,
    day_first: Option<bool>,
    decimal_comma: Option<bool>,
}

pub(super) async fn rows(
    State(gateway): State<Arc<Gateway>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Written>, Problem> {
    let (head, body) = request.into_parts();
    let Options { keys, partition_by, compression, format, partial, day_first, decimal_comma } =
        url_options(&head)?;
    let unknown_type = || {
        let error =
            Code::UnsupportedMediaType.error(format!("rows can't be read from \"{}\"", content_type(&head)));
        error.with_hint(format!(
            "set Content-Type to one of {}",
            Format::ALL.map(Format::media_type).join(", ")
        ))
    };
    let format = format.map_or_else(
        || Format::of_media_type(content_type(&head)).ok_or_else(unknown_type),
        |name| name.parse(),
    )?;
    let names = |list: String| Layout::names(&list);
    let compression = compression.map(|name| name.parse()).transpose()?;
    let layout = Layout {
        keys: keys.map(names),
        partition_by: partition_by.map(names),
        compression,
        not_null: Vec::new(),
    };
    let load = Load {
        table: Name::path(&name),
        mode: Mode::Load { partial },
        layout,
        must_exist: false,
        temporary: false,
    };
    Ok(Json(write(gateway, &head, load, body, format, read::Options { day_first, decimal_comma }).await?))
}

pub(super) async fn write(
    gateway: Arc<Gateway>,
    head: &Parts,
    load: Load,
    body: Body,
    format: Format,
    options: read::Options,
) -> Result<Written> {
    let caller = caller(&head.headers)?;
    let mut kind = FileKind::uncompressed(format);
    if let Some(encoding) =
        head.headers.get(header::CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()))
    {
        let unknown = || {
            Code::UnsupportedMediaType
                .error(format!("{} can't be read with the encoding {encoding}", format.name()))
        };
        kind = FileKind::of_name(&format!("body.{}.{encoding}", format.name())).ok_or_else(unknown)?.1;
    }
    let file = spool(body, gateway.upload_limit).await?;
    runtime::run(async move {
        let known = gateway.planner.columns_for(&caller, &load).await;
        let (rows, _) = read::read_file(file, kind, options, known).await?;
        gateway.planner.load(caller, load, rows).await
    })
    .await
}

async fn spool(body: Body, limit: usize) -> Result<std::fs::File> {
    let no_room = |error: std::io::Error| -> Error {
        Code::StorageFull.error(format!("the upload can't be held in the temporary folder: {error}"))
    };
    let file = tokio::fs::File::from_std(tempfile::tempfile().map_err(no_room)?);
    let (mut file, mut size) = (tokio::io::BufWriter::with_capacity(1 << 20, file), 0);
    let mut chunks = body
        .into_data_stream()
        .map_err(|error| Code::BadRequest.error(format!("the upload was cut off: {error}")));
    while let Some(chunk) = chunks.try_next().await? {
        size += chunk.len();
        if size > limit {
            return Err(Code::TooLarge
                .error(format!("the upload is larger than {limit} bytes"))
                .with_hint("the limit is limits.upload_size"));
        }
        file.write_all(&chunk).await.map_err(no_room)?;
    }
    file.flush().await.map_err(no_room)?;
    Ok(file.into_inner().into_std().await)
}
