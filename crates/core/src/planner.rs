//! The planner service: a query in, rows out.

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::connectors::TableKind;
use crate::names::TableName;
use crate::{Code, Error, Params, Result, Rows};

#[async_trait]
pub trait Planner: Send + Sync {
    async fn execute(&self, query: Query) -> Result<Rows>;

    /// What the query would return, without running it. Its parameters may still be unbound.
    async fn describe(&self, query: Query) -> Result<Description>;

    async fn explain(&self, query: Query) -> Result<Explanation>;

    async fn catalog(&self, filter: CatalogFilter) -> Result<Vec<ConnectionListing>>;
}

#[derive(Debug, Clone, Default)]
pub struct Query {
    pub text: String,
    pub language: Language,
    pub params: Params,
    /// Lowers `limits.query_timeout` for this query.
    pub timeout: Option<Duration>,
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
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sql => "sql",
        }
    }
}

impl std::str::FromStr for Language {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "sql" => Ok(Self::Sql),
            _ => Err(Code::Unsupported.error(format!("unknown language {name}")).with_hint("use sql")),
        }
    }
}

pub struct Description {
    pub columns: SchemaRef,
    /// In the order in which a client binds them.
    pub parameters: SchemaRef,
    /// Whether running the statement changes something.
    pub writes: bool,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub fragments: Vec<FragmentReport>,
    /// The operators that run in Weir.
    pub plan: String,
}

/// A part of a query that runs in one source.
#[derive(Debug, Clone, Serialize)]
pub struct FragmentReport {
    pub connection: String,
    pub runs_on: String,
    pub sql: String,
    pub estimated_rows: u64,
    pub local: Vec<LocalWork>,
}

/// Work on a fragment's rows that the source was not given.
#[derive(Debug, Clone, PartialEq, Serialize)]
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
    /// A source that is down has an error here and fails nothing else.
    pub tables: Result<Vec<TableListing>>,
}

pub struct TableListing {
    pub name: TableName,
    pub kind: TableKind,
    pub columns: Option<SchemaRef>,
}
