//! `weir load`.

use std::path::PathBuf;

use clap::Args;
use futures::TryStreamExt;
use reqwest::Method;
use weir_core::names::Name;
use weir_core::planner::{Caller, Load};
use weir_core::storage::{Layout, Mode, Written};
use weir_core::{Code, Result, Rows, runtime};
use weir_formats::read::{self, FileKind};

use crate::output::progress;
use crate::remote::Server;
use crate::{Target, io_failure, wiring};

#[derive(Args)]
pub(crate) struct Options {
    table: String,
    /// A CSV, JSON, Excel, XML, Parquet, Arrow or ORC file. Its extension tells which
    file: PathBuf,
    /// The columns that identify a row, such as a,b
    #[arg(long)]
    keys: Option<String>,
    #[arg(long)]
    partition_by: Option<String>,
    /// Keep the stored values of the columns that the file lacks
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    reading: read::Options,
}

pub(crate) async fn run(target: Target, options: Options) -> Result<()> {
    let name = options.file.display().to_string();
    let unknown = || {
        Code::BadRequest
            .error(format!("the format of {name} is unknown"))
            .with_hint("end its name in .csv, .tsv, .json, .jsonl, .xlsx, .xml, .parquet, .arrow or .orc")
    };
    let (_, kind) = FileKind::of_name(&name).ok_or_else(unknown)?;
    let file =
        std::fs::File::open(&options.file).map_err(|error| Code::NotFound.error(error).within(&name))?;
    let written = match target.server() {
        Some(server) => send(&server, options, file, kind).await,
        None => load(&target, options, file, kind).await,
    };
    let Written { table, rows, updated, version } = written.map_err(|error| error.within(&name))?;
    eprintln!("{table}: {} rows added, {updated} replaced, version {version}", rows - updated);
    Ok(())
}

async fn load(target: &Target, options: Options, file: std::fs::File, kind: FileKind) -> Result<Written> {
    let planner = wiring::embedded(&target.settings()?)?.service;
    let Options { table, keys, partition_by, partial, reading, .. } = options;
    let layout = Layout {
        keys: keys.as_deref().map(Layout::names),
        partition_by: partition_by.as_deref().map(Layout::names),
        ..Layout::default()
    };
    let load = Load {
        table: Name::path(&table),
        mode: Mode::Load { partial },
        layout,
        must_exist: false,
        temporary: false,
    };
    runtime::run(async move {
        let known = planner.columns_for(&Caller::default(), &load).await;
        let (rows, count) = read::read_file(file, kind, reading, known).await?;
        let bar = progress(Some(count as u64), "{human_pos} rows");
        let counted = rows.batches.inspect_ok(move |batch| bar.inc(batch.num_rows() as u64));
        planner.load(Caller::default(), load, Rows::new(rows.schema, counted)).await
    })
    .await
}

async fn send(server: &Server, options: Options, file: std::fs::File, kind: FileKind) -> Result<Written> {
    let bar = progress(Some(file.metadata().map_err(io_failure)?.len()), "{bytes}");
    let chunks = tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 20);
    let body = reqwest::Body::wrap_stream(chunks.inspect_ok(move |chunk| bar.inc(chunk.len() as u64)));
    let table = percent_encoding::utf8_percent_encode(&options.table, percent_encoding::NON_ALPHANUMERIC);
    let mut request = server
        .request(Method::POST, &format!("/v1/tables/{table}/rows"))
        .header("content-type", kind.format.media_type())
        .query(&[("keys", options.keys), ("partition_by", options.partition_by)])
        .query(&[("partial", options.partial)])
        .query(&options.reading);
    if let Some(encoding) = options.file.extension().filter(|_| kind.compression.is_compressed()) {
        request = request.header("content-encoding", encoding.as_encoded_bytes());
    }
    serde_json::from_value(Server::json(request.body(body)).await?).map_err(io_failure)
}
