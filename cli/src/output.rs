//! Results on standard output.

use std::io::{ErrorKind, Write};

use bytes::Bytes;
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use weir_core::{Result, Rows, runtime};
use weir_formats::Format;
use weir_formats::write::{self, Chunks, Numbers};

use crate::io_failure;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Output {
    Table,
    Json,
    Ndjson,
    Csv,
    /// CSV in which no text can start a formula
    ExcelCsv,
    Xlsx,
    Arrow,
    Parquet,
}

pub(crate) async fn print(rows: Rows, output: Output) -> Result<()> {
    let encode = |rows, format| write::encode(rows, format, Numbers::Auto);
    let chunks = match output {
        Output::Table if rows.schema.fields().is_empty() => return rows.collect().await.map(drop),
        Output::Table => write::table(rows),
        Output::Json => encode(rows, Format::Json).chain(stream::iter([Ok(Bytes::from("\n"))])).boxed(),
        Output::Ndjson => encode(rows, Format::Ndjson),
        Output::Csv => encode(rows, Format::Csv),
        Output::ExcelCsv => encode(rows, Format::ExcelCsv),
        Output::Xlsx => encode(rows, Format::Xlsx),
        Output::Arrow => encode(rows, Format::Arrow),
        Output::Parquet => encode(rows, Format::Parquet),
    };
    print_chunks(chunks).await
}

pub(crate) async fn print_chunks(chunks: Chunks) -> Result<()> {
    let mut chunks = runtime::offload(chunks);
    // The opening bracket or header waits for the first rows, so that a query that fails at once prints nothing.
    let mut pending: Vec<_> = chunks.by_ref().take(2).try_collect().await?;
    while !pending.is_empty() {
        let written = tokio::task::spawn_blocking(move || {
            let mut stdout = std::io::stdout().lock();
            pending.iter().try_for_each(|chunk| stdout.write_all(chunk)).and_then(|()| stdout.flush())
        });
        match written.await.map_err(io_failure)? {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            other => other.map_err(io_failure)?,
        }
        pending = chunks.try_next().await?.into_iter().collect();
    }
    Ok(())
}
