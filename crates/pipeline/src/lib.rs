//! Runs a templated query once for each row of a list or of another query.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use weir_core::connectors::Connection;
use weir_core::names::{HOME_ALIAS, HOME_CONNECTION};
use weir_core::planner::{Language, Planner, Query, Request};
use weir_core::{Code, Error, Result, Rows, Span, runtime};
use weir_formats::Format;
use weir_formats::write::{Chunks, Numbers, encode};
use weir_mql::{Quoting, Syntax, Template, line_and_column, matches_pattern};

const MAX_ROWS: usize = 1_000_000;
const MAX_PARALLEL: usize = 64;
/// A row's result is held until those before it are out.
const MAX_RESULT_BYTES: usize = 256 << 20;

/// Where the queries run.
#[async_trait]
pub trait Executor: Send + Sync {
    async fn execute(&self, query: Query) -> Result<Rows>;
    async fn connections(&self) -> Result<Vec<Connection>>;
}

#[async_trait]
impl Executor for Arc<dyn Planner> {
    async fn execute(&self, query: Query) -> Result<Rows> {
        self.as_ref().execute(query).await
    }

    async fn connections(&self) -> Result<Vec<Connection>> {
        serde_json::from_value(self.manage(Default::default(), Request::Connections).await?)
            .map_err(|error| Code::Internal.error(error))
    }
}

pub struct Pipeline {
    /// Its text is the template. The rest applies to each run.
    pub query: Query,
    pub dry_run: bool,
    pub keep_going: bool,
    pub parallel: NonZero<usize>,
}

/// What came of one row.
pub struct Run {
    /// From 1.
    pub row: usize,
    pub query: Option<String>,
    /// `None` in a dry run.
    pub result: Result<Option<Rows>>,
}

/// A query's rows as a pipeline's.
pub async fn rows_of(rows: Rows) -> Result<Vec<Value>> {
    let mut lines = encode(rows, Format::Ndjson, Numbers::Auto);
    let mut all = Vec::new();
    while let Some(chunk) = lines.try_next().await? {
        for row in serde_json::Deserializer::from_slice(&chunk).into_iter() {
            all.push(row.map_err(|error| Code::InvalidValue.error(error))?);
        }
        if all.len() > MAX_ROWS {
            return Err(Code::TooLarge.error(format!("a pipeline takes at most {MAX_ROWS} rows")));
        }
    }
    Ok(all)
}

/// A text that is a JSON object or array becomes one. `"123"` stays text.
fn with_structure(mut row: Value) -> Value {
    for value in row.as_object_mut().into_iter().flat_map(|row| row.values_mut()) {
        let text = value.as_str().filter(|text| text.trim_start().starts_with(['{', '[']));
        if let Some(parsed) = text.and_then(|text| serde_json::from_str(text).ok()) {
            *value = parsed;
        }
    }
    row
}

impl Pipeline {
    /// The runs come in the rows' order. After a failure no more start, unless `keep_going` is set,
    /// and those under way are still reported.
    pub async fn run(self, rows: Vec<Value>, executor: Arc<dyn Executor>) -> Result<BoxStream<'static, Run>> {
        let template =
            Template::parse(&self.query.text).map_err(|error| self.located(Code::SyntaxError, error))?;
        let connections =
            if self.query.language == Language::Mql { executor.connections().await? } else { Vec::new() };
        let parallel = self.parallel.get().min(MAX_PARALLEL);
        let shared = Arc::new(Shared {
            pipeline: self,
            template,
            connections,
            executor,
            failed: AtomicBool::new(false),
        });
        let start = move |(row, number): (Value, usize)| {
            let shared = shared.clone();
            let stopped = shared.failed.load(Ordering::Relaxed) && !shared.pipeline.keep_going;
            let run = runtime::run(async move {
                Ok(if stopped { None } else { Some(shared.run_row(number, row).await) })
            });
            async move {
                run.await.unwrap_or_else(|error| Some(Run { row: number, query: None, result: Err(error) }))
            }
        };
        Ok(stream::iter(rows.into_iter().zip(1..))
            .map(start)
            .buffered(parallel)
            .scan((), |(), run| std::future::ready(run))
            .boxed())
    }

    fn located(&self, code: Code, error: weir_mql::Error) -> Error {
        let (line, column) = line_and_column(&self.query.text, error.offset);
        code.error(error.message)
            .at(Span::new(line, column))
            .within(self.query.file.as_deref().unwrap_or("the template"))
    }
}

struct Shared {
    pipeline: Pipeline,
    template: Template,
    connections: Vec<Connection>,
    executor: Arc<dyn Executor>,
    failed: AtomicBool,
}

impl Shared {
    async fn run_row(&self, number: usize, row: Value) -> Run {
        let syntax = |name: &str| {
            let name = if name.eq_ignore_ascii_case(HOME_ALIAS) { HOME_CONNECTION } else { name };
            let found = self.connections.iter().find(|connection| matches_pattern(name, &connection.name));
            found.map(|connection| Syntax::of_kind(&connection.kind))
        };
        let quoting = match self.pipeline.query.language {
            Language::Mql => Quoting::Mql(&syntax),
            Language::Comprehension => Quoting::Comprehension,
            Language::Sql | Language::TableCall => Quoting::Sql,
        };
        let query = self
            .template
            .render(&with_structure(row), quoting)
            .map_err(|error| self.pipeline.located(Code::InvalidParameter, error));
        let result = match &query {
            Ok(_) if self.pipeline.dry_run => Ok(None),
            Ok(text) => self.execute(text.clone()).await.map(Some),
            Err(error) => Err(error.clone()),
        };
        self.failed.fetch_or(result.is_err(), Ordering::Relaxed);
        Run { row: number, query: query.ok(), result }
    }

    async fn execute(&self, text: String) -> Result<Rows> {
        let rows = self.executor.execute(Query { text, ..self.pipeline.query.clone() }).await?;
        let schema = rows.schema.clone();
        let held = rows.collect_within(MAX_RESULT_BYTES).await?.ok_or_else(|| {
            Code::TooLarge
                .error("one row's result is larger than 256 MB")
                .with_hint("write it to a table with @output")
        })?;
        Ok(Rows::new(schema, stream::iter(held).map(Ok)))
    }
}

/// A JSON array with each run's `data` or `error`.
pub fn json(runs: BoxStream<'static, Run>, numbers: Numbers) -> Chunks {
    #[derive(Serialize)]
    struct Entry {
        row: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        query: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        data: Option<Box<RawValue>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<Error>,
    }

    let entry = move |Run { row, query, result }| async move {
        let data = async {
            let Some(rows) = result? else { return Ok(None) };
            let text = encode(rows, Format::Json, numbers).try_collect::<Vec<_>>().await?.concat();
            serde_json::from_slice(&text).map(Some).map_err(|error| Code::Internal.error(error))
        };
        let (data, error) = data.await.map_or_else(|error| (None, Some(error)), |data| (data, None));
        let json = serde_json::to_string(&Entry { row, query, data, error })
            .map_err(|error| Code::Internal.error(error))?;
        Ok(bytes::Bytes::from(if row == 1 { json } else { format!(",{json}") }))
    };
    stream::iter([Ok("[".into())]).chain(runs.then(entry)).chain(stream::iter([Ok("]".into())])).boxed()
}
