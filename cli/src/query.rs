//! `weir query`.

use std::io::{ErrorKind, Write};

use bytes::Bytes;
use clap::{Args, ValueEnum};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::value::RawValue;
use weir_core::planner::Query;
use weir_core::{Code, Params, Result, Rows, runtime};
use weir_formats::Format;
use weir_formats::write::{self, Numbers};

use crate::{Target, io_failure, wiring};

#[derive(Args)]
pub(crate) struct Options {
    /// The query, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[arg(long, default_value = "sql")]
    language: String,
    /// A parameter. Its value is JSON if it reads as JSON, and else text
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    #[arg(long, value_enum, default_value_t = Output::Table)]
    format: Output,
    /// Give up after this long, such as 30s
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<std::time::Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
    Ndjson,
    Csv,
    Arrow,
    Parquet,
}

pub(crate) async fn run(target: Target, options: Options) -> Result<()> {
    let text = if options.text == "-" {
        std::io::read_to_string(std::io::stdin()).map_err(io_failure)?
    } else {
        options.text
    };
    let params = params_json(&options.params)?;
    let query = Query {
        text,
        language: options.language.parse()?,
        params: Params::from_json(&params)?,
        timeout: options.timeout,
        caller: Default::default(),
    };
    let rows = match target.server() {
        Some(server) => server.query(&query, &params).await,
        None => {
            let (planner, query) = (wiring::embedded(&target.settings()?)?.service, query.clone());
            runtime::run(async move { planner.execute(query).await }).await
        }
    };
    print(rows.inspect_err(|error| point_at(&query.text, error.span))?, options.format).await
}

fn params_json(params: &[String]) -> Result<Box<RawValue>> {
    let member = |param: &String| {
        let malformed = || Code::InvalidParameter.error(format!("the parameter {param} is not name=value"));
        let (name, value) = param.split_once('=').ok_or_else(malformed)?;
        let json = serde_json::from_str::<&RawValue>(value).ok().filter(|json| json.get() == value);
        let value = json.map_or_else(|| serde_json::Value::from(value).to_string(), |json| json.get().into());
        Ok(format!("{}:{value}", serde_json::Value::from(name)))
    };
    let members = params.iter().map(member).collect::<Result<Vec<_>>>()?;
    RawValue::from_string(format!("{{{}}}", members.join(","))).map_err(io_failure)
}

fn point_at(text: &str, span: Option<weir_core::Span>) {
    const MAX_WIDTH: usize = 200;
    if let Some(span) = span
        && let Some(line) = text.lines().nth(span.line as usize - 1).filter(|line| line.len() <= MAX_WIDTH)
    {
        eprintln!("  {}\n  {:>column$}", line.replace('\t', " "), '^', column = span.column as usize);
    }
}

async fn print(rows: Rows, output: Output) -> Result<()> {
    let encode = |rows, format| write::encode(rows, format, Numbers::Auto);
    let chunks = match output {
        Output::Table if rows.schema.fields().is_empty() => return rows.collect().await.map(drop),
        Output::Table => write::table(rows),
        Output::Json => encode(rows, Format::Json).chain(stream::iter([Ok(Bytes::from("\n"))])).boxed(),
        Output::Ndjson => encode(rows, Format::Ndjson),
        Output::Csv => encode(rows, Format::Csv),
        Output::Arrow => encode(rows, Format::Arrow),
        Output::Parquet => encode(rows, Format::Parquet),
    };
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
