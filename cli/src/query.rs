//! `weir query` and `weir exec`.

use std::sync::Arc;

use clap::Args;
use serde_json::value::RawValue;
use weir_core::planner::{Language, Query};
use weir_core::{Arguments, Code, Result, Rows, runtime};
use weir_pipeline::Executor;

use crate::output::{Output, print, with_spinner};
use crate::{Target, io_failure};

#[derive(Args)]
pub(crate) struct Options {
    /// The query, or - to read it from standard input
    #[arg(allow_hyphen_values = true)]
    text: String,
    #[command(flatten)]
    reading: Reading,
}

/// How a text is run.
#[derive(Args)]
pub(crate) struct Reading {
    /// sql, comprehension or mql
    #[arg(long, default_value = "sql")]
    pub(crate) language: Language,
    #[command(flatten)]
    pub(crate) run: Run,
}

#[derive(Args)]
pub(crate) struct Saved {
    /// Relative to the current folder, the project or its queries/
    file: String,
    /// Parameters, as in @country='US',@year=2026
    assignments: Vec<String>,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
pub(crate) struct Run {
    /// A parameter. Its value is JSON if it reads as JSON, and else text
    #[arg(short = 'p', long = "param", value_name = "NAME=VALUE")]
    params: Vec<String>,
    #[arg(long, value_enum, default_value_t = Output::Table)]
    pub(crate) format: Output,
    /// Give up after this long, such as 30s
    #[arg(long, value_parser = humantime::parse_duration)]
    timeout: Option<std::time::Duration>,
}

impl Run {
    /// Takes `name=value`, in place of an earlier value.
    pub(crate) fn set(&mut self, pair: &str) -> Result<()> {
        let (name, _) = split_pair(pair)?;
        self.params.retain(|old| split_pair(old).is_ok_and(|(own, _)| own != name));
        self.params.push(pair.into());
        Ok(())
    }

    /// A query that has only these options.
    pub(crate) fn query(&self) -> Result<Query> {
        let member = |param: &String| {
            let (name, value) = split_pair(param)?;
            let json = serde_json::from_str::<&RawValue>(value).ok().filter(|json| json.get() == value);
            let value =
                json.map_or_else(|| serde_json::Value::from(value).to_string(), |json| json.get().into());
            Ok(format!("{}:{value}", serde_json::Value::from(name)))
        };
        let members = self.params.iter().map(member).collect::<Result<Vec<_>>>()?;
        let params = Arguments::Json(format!("{{{}}}", members.join(",")).into());
        Ok(Query { params, timeout: self.timeout, ..Query::default() })
    }
}

fn split_pair(pair: &str) -> Result<(&str, &str)> {
    let malformed = || Code::InvalidParameter.error(format!("the parameter {pair} is not name=value"));
    pair.split_once('=').map(|(name, value)| (name.trim(), value)).ok_or_else(malformed)
}

pub(crate) async fn execute(executor: Arc<dyn Executor>, query: Query) -> Result<Rows> {
    runtime::run(async move { executor.execute(query).await }).await
}

/// Prints the rows, or the line that has the mistake.
pub(crate) async fn show(executor: Arc<dyn Executor>, query: Query, format: Output) -> Result<()> {
    let text = query.text.clone();
    let rows = with_spinner(execute(executor, query)).await;
    // An error from a script that the text reads has its place in that file.
    print(
        rows.inspect_err(|error| point_at(&text, error.span.filter(|_| !error.detail.contains(".mql: "))))?,
        format,
    )
    .await
}

pub(crate) async fn run(
    target: Target,
    Options { text, reading: Reading { language, run } }: Options,
) -> Result<()> {
    let text =
        if text == "-" { std::io::read_to_string(std::io::stdin()).map_err(io_failure)? } else { text };
    show(target.executor()?, Query { text, language, ..run.query()? }, run.format).await
}

pub(crate) async fn exec(target: Target, Saved { file, assignments, mut run }: Saved) -> Result<()> {
    run.params.extend(assignments.iter().flat_map(|list| split_assignments(list)));
    show(target.executor()?, Query { file: Some(target.project_path(&file)), ..run.query()? }, run.format)
        .await
}

/// `@a='x,y',@b=2` as `-p` takes them. A shell may have removed the quotes.
fn split_assignments(list: &str) -> Vec<String> {
    let mut assignments: Vec<String> = Vec::new();
    for part in list.split(",@") {
        match assignments.last_mut().filter(|last| last.contains("='") && last.matches('\'').count() % 2 == 1)
        {
            Some(open) => open.extend([",@", part]),
            None => assignments.push(part.trim_start_matches('@').into()),
        }
    }
    let as_json = |assignment: String| match assignment
        .split_once('=')
        .and_then(|(name, value)| Some((name, value.strip_prefix('\'')?.strip_suffix('\'')?)))
    {
        Some((name, text)) => format!("{name}={}", serde_json::Value::from(text.replace("''", "'"))),
        None => assignment,
    };
    assignments.into_iter().map(as_json).collect()
}

fn point_at(text: &str, span: Option<weir_core::Span>) {
    const MAX_WIDTH: usize = 200;
    if let Some(span) = span
        && let Some(line) = text.lines().nth(span.line as usize - 1).filter(|line| line.len() <= MAX_WIDTH)
    {
        eprintln!("  {}\n  {:>column$}", line.replace('\t', " "), '^', column = span.column as usize);
    }
}
