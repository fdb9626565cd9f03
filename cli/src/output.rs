//! Results on standard output.

use std::io::{ErrorKind, Write};
use std::time::Duration;

use bytes::Bytes;
use clap::ValueEnum;
use futures::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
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

pub(crate) fn report(error: &weir_core::Error) {
    eprintln!("error: {}", weir_core::Error { hint: None, ..error.clone() });
    error.hint.iter().for_each(|hint| eprintln!("hint: {hint}"));
}

/// Shows nothing unless standard error is a terminal.
pub(crate) fn progress(length: Option<u64>, counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{wide_bar}} {counts}, {{elapsed}}"));
    let bar =
        length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_finish(ProgressFinish::AndClear);
    bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}

/// It shows only on a terminal, and only once the work takes a while.
pub(crate) async fn with_spinner<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(quick) = tokio::time::timeout(Duration::from_millis(500), &mut work).await {
        return quick;
    }
    let style = ProgressStyle::with_template("{spinner} {elapsed}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(120));
    work.await
}

pub(crate) async fn print_chunks(chunks: Chunks) -> Result<()> {
    let mut chunks = runtime::offload(chunks);
    // The opening bracket or header waits for the first rows, so that a query that fails at once prints nothing.
    let mut pending: Vec<_> = with_spinner(chunks.by_ref().take(2).try_collect()).await?;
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
