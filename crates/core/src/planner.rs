//! The planner service: a query in, rows out.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::access::Identity;
use crate::connectors::TableKind;
use crate::footprint::{Dependency, Tracking};
use crate::names::{Name, TableName};
use crate::storage::{Action, Layout, Mode, Written};
use crate::{Arguments, Code, Error, Result, Rows, Span};

#[async_trait]
pub trait Planner: Send + Sync {
    async fn execute(&self, query: Query) -> Result<Rows>;

    /// What the query would return, without running it. Its parameters may still be unbound.
    async fn describe(&self, query: Query) -> Result<Description>;

    /// With `analyze`, it runs the query.
    async fn explain(&self, query: Query, analyze: bool) -> Result<Explanation>;

    async fn catalog(&self, caller: Caller, filter: CatalogFilter) -> Result<Vec<ConnectionListing>>;

    /// Writes rows that a client sent to a stored table.
    async fn load(&self, caller: Caller, load: Load, rows: Rows) -> Result<Written>;

    /// The calls whose answer is a JSON document, and not rows.
    async fn manage(&self, caller: Caller, request: Request) -> Result<Value>;

    /// Starts a job, and reports it.
    async fn submit(&self, query: Query) -> Result<Value>;

    /// Each as it is now. It plans nothing, since a cache hit waits for it.
    async fn states(&self, dependencies: &[Dependency]) -> Result<Vec<String>>;

    /// The columns that the rows of `load` must fit: none, if it makes its table.
    async fn columns_for(&self, caller: &Caller, load: &Load) -> SchemaRef {
        let text = serde_json::json!({"select": [load.table.iter().map(|part| &*part.text).collect::<Vec<_>>().join("."), {}]}).to_string();
        let select =
            Query { caller: caller.clone(), text, language: Language::TableCall, ..Query::default() };
        let described =
            if matches!(load.mode, Mode::Load { .. }) { self.describe(select).await.ok() } else { None };
        described.map_or_else(|| Schema::empty().into(), |description| description.columns)
    }
}

/// Who is asking.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// Chosen by the client, to keep its temporary tables apart from those of others.
    pub session: String,
    /// `None` may do anything: a command, the scheduler, or a client of a gateway without `[auth]`.
    pub identity: Option<Arc<Identity>>,
}

impl Caller {
    pub fn owner(&self) -> &str {
        self.identity.as_ref().map_or("", |identity| &identity.owner)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Load {
    pub table: Vec<Name>,
    pub mode: Mode,
    pub layout: Layout,
    pub must_exist: bool,
    pub temporary: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    Connections,
    Tables,
    Registrable,
    /// Each saved script, with its fault if it has one.
    Scripts,
    /// Answered by an array of [`Materialization`].
    Materializations,
    /// Each policy, with what is wrong with it.
    Policies,
    Endpoints,
    /// Fails if the caller may not do this, before its rows are sent.
    CheckLoad(Load),
    Models,
    Model(String),
    /// The file is in base64.
    ImportModel {
        name: String,
        file: String,
        columns: Option<Vec<String>>,
    },
    Job(String),
    CancelJob(String),
    /// Each planner answers for its own, with an array of [`QueryReport`].
    Queries,
    /// Answered in the same way, with the query if this planner had it.
    CancelQuery(String),
    Table(Vec<Name>, Action),
    /// Makes a temporary view of a query or, with `materialize`, a temporary table of its rows.
    Attach {
        name: Name,
        query: String,
        materialize: bool,
        replace: bool,
    },
}

#[derive(Debug, Clone, Default)]
pub struct Query {
    /// Lists it among the running queries, unless it is empty.
    pub id: String,
    pub caller: Caller,
    pub text: String,
    /// The project file that the text is from. Without a text, it is the saved query to run.
    pub file: Option<String>,
    pub language: Language,
    pub params: Arguments,
    /// Lowers `limits.query_timeout` for this query.
    pub timeout: Option<Duration>,
    /// In place of a text: the saved query to run with the caller's grant on it.
    pub endpoint: Option<EndpointCall>,
    pub tracking: Tracking,
}

/// A saved script that has an output, or that such a script reads.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Materialization {
    pub script: String,
    pub output: Option<String>,
    /// Other scripts.
    pub reads: Vec<String>,
    pub built_at: Option<String>,
    pub rows: Option<u64>,
    /// Of its last run, or what keeps it from running.
    pub error: Option<String>,
}

/// A running or recent query.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct QueryReport {
    pub id: String,
    /// `running`, `succeeded`, `failed` or `cancelled`.
    pub status: String,
    /// The start of its text, or the name of a saved one.
    pub query: String,
    pub language: String,
    pub subject: Option<String>,
    pub started_at: String,
    pub elapsed_ms: f64,
    pub rows: u64,
    pub trace_id: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub error: Option<Error>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct EndpointCall {
    pub name: String,
    /// As they stand in the URL.
    pub values: Vec<(String, String)>,
}

/// A saved query.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Endpoint {
    pub name: String,
    pub language: Language,
    pub description: String,
    pub parameters: Vec<Parameter>,
    /// What keeps it from running.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    pub r#type: String,
    pub required: bool,
    /// The text of each of its values.
    pub default: Option<Vec<String>>,
}

impl Parameter {
    pub fn is_list(&self) -> bool {
        self.r#type.ends_with("[]")
    }

    pub fn item_type(&self) -> &str {
        self.r#type.trim_end_matches("[]")
    }
}

impl Query {
    pub fn sql(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    #[default]
    Sql,
    Comprehension,
    Mql,
    /// The JSON of a select, load, pivot, refresh, results or predict call.
    #[serde(rename = "table-call")]
    TableCall,
}

impl Language {
    /// By a file's extension.
    pub fn of_file(path: &str) -> Result<Self> {
        let known = path
            .rsplit_once('.')
            .and_then(|(_, extension)| extension.parse().ok())
            .filter(|language| *language != Self::TableCall);
        known.ok_or_else(|| Code::BadRequest.error(format!("{path} is not a .sql, .pql or .mql file")))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
            Self::Comprehension => "comprehension",
            Self::Mql => "mql",
            Self::TableCall => "table-call",
        }
    }
}

impl std::str::FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "sql" => Ok(Self::Sql),
            "comprehension" | "pql" => Ok(Self::Comprehension),
            "mql" => Ok(Self::Mql),
            "table-call" => Ok(Self::TableCall),
            _ => Err(Code::Unsupported
                .error(format!("unknown language {name}"))
                .with_hint("use sql, comprehension or mql")),
        }
    }
}

/// Rebuilds a script's output, and first those that it reads. Its rows say what became of each script.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Refresh {
    #[serde(alias = "script", alias = "path")]
    pub file: String,
    /// Whatever the policies say.
    pub force: bool,
    pub dry_run: bool,
}

pub struct Description {
    pub columns: SchemaRef,
    /// In the order in which a client binds them.
    pub parameters: SchemaRef,
    /// Whether running the statement changes something.
    pub writes: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub fragments: Vec<FragmentReport>,
    /// The operators that run in Weir.
    pub plan: String,
    /// For a comprehension: the operators before they were optimised.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub written: Option<String>,
    /// For a comprehension: the parts that became no operators.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evaluator: Option<Vec<Evaluated>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evaluated {
    pub expression: String,
    pub span: Option<Span>,
}

/// A part of a query that runs in one source.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FragmentReport {
    pub connection: String,
    pub runs_on: String,
    pub sql: String,
    pub estimated_rows: u64,
    pub local: Vec<LocalWork>,
    /// Only after EXPLAIN ANALYZE.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actual: Option<FragmentRun>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct FragmentRun {
    pub rows: u64,
    pub bytes: u64,
    pub elapsed_ms: f64,
    /// None if the rows were not needed, or were read for a copy of the fragment.
    pub statements: u64,
    /// How many of a join's keys were sent with it.
    pub keys: u64,
}

/// Work on a fragment's rows that the source was not given.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LocalWork {
    pub operation: String,
    pub reason: String,
}

/// Narrows a listing. `schema` and `table` are LIKE patterns.
#[derive(Debug, Clone, Default)]
pub struct CatalogFilter {
    pub connection: Option<String>,
    pub schema: Option<String>,
    pub table: Option<String>,
    pub with_columns: bool,
}

pub struct ConnectionListing {
    pub name: String,
    pub kind: String,
    /// Also those that hold no table.
    pub schemas: Vec<String>,
    /// A source that is down has an error here and fails nothing else.
    pub tables: Result<Vec<TableListing>>,
}

pub struct TableListing {
    pub name: TableName,
    pub kind: TableKind,
    pub columns: Option<SchemaRef>,
}
