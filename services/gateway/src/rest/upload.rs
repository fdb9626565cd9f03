//! `/v1/tables/{name}/rows`. The body goes to a temporary file first: text is read twice, Parquet from its end,
//! and a slow client must not hold the table's lock.

use axum::body::Body;
use axum::http::header;
use futures::TryStreamExt;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use utoipa::IntoParams;
use weir_core::names::Name;
use weir_core::planner::{Load, Request};
use weir_core::storage::{Layout, Mode, Written};
use weir_core::{Code, Error, Result};
use weir_formats::Format;
use weir_formats::read::{self, FileKind};

use super::Reply;
use super::call::{Call, json};
use crate::audit::Event;

#[derive(Deserialize, IntoParams)]
pub(super) struct Options {
    keys: Option<String>,
    partition_by: Option<String>,
    compression: Option<String>,
    format: Option<String>,
    #[serde(default)]
    partial: bool,
}

pub(super) async fn rows(mut call: Call) -> Reply {
    let (name, body): (String, _) = (call.path().await?, call.take_body());
    let Options { keys, partition_by, compression, format, partial } = call.options()?;
    let mut reading: read::Options = call.options_besides::<Options, _>()?;
    let charset = call
        .header(header::CONTENT_TYPE)
        .split_once("charset=")
        .map(|(_, name)| name.trim_matches('"').into());
    reading.encoding = reading.encoding.or(charset);
    let unknown_type = || {
        let error =
            Code::UnsupportedMediaType.error(format!("rows can't be read from \"{}\"", call.content_type()));
        error.with_hint(format!("set Content-Type to one of {}", Format::media_types(&Format::READ)))
    };
    let format = format.map_or_else(
        || Format::of_media_type(call.content_type()).ok_or_else(unknown_type),
        |name| Format::to_read(&name),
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
    json(write(&call, &name, load, body, format, reading).await?)
}

pub(super) async fn write(
    call: &Call,
    name: &str,
    load: Load,
    body: Body,
    format: Format,
    options: read::Options,
) -> Result<Written> {
    if call.caller.identity.is_some() {
        call.manage(Event::new("upload", Some(name)), Request::CheckLoad(load.clone())).await?;
    }
    let mut kind = FileKind::uncompressed(format);
    if let Some(encoding) =
        call.head.headers.get(header::CONTENT_ENCODING).map(|value| String::from_utf8_lossy(value.as_bytes()))
    {
        let unknown = || {
            Code::UnsupportedMediaType
                .error(format!("{} can't be read with the encoding {encoding}", format.name()))
        };
        kind = FileKind::of_name(&format!("body.{}.{encoding}", format.name())).ok_or_else(unknown)?.1;
    }
    let file = spool(body, call.gateway.settings.limits.upload_size.0).await?;
    call.gateway
        .ask(&call.caller, Event::new("load", Some(name)), async move |planner, caller| {
            let known = planner.columns_for(&caller, &load).await;
            let (rows, _) = read::read_file(file, kind, options, known).await?;
            planner.load(caller, load, rows).await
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
