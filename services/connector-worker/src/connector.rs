//! What each kind of source implements.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use weir_core::connectors::{Basis, Column, Fragment, Output, Table, TableKind};
use weir_core::names::TableName;
use weir_core::{Code, Result, Rows};
use weir_engine::Engine;

use crate::statistics::Statistics;

/// Opening one does no I/O, so a source that is down at the start works once it is up.
#[async_trait]
pub(crate) trait Connector: Send + Sync {
    async fn tables(&self) -> Result<Vec<Listed>>;

    /// Asks the source each time, so a changed table is never read by its old columns. The names are exact.
    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>>;

    /// For a source where they cost more than the columns do.
    async fn statistics(&self, _table: &TableName) -> Result<Option<Statistics>> {
        Ok(None)
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows>;

    /// Only a source that gives a basis gets a fragment with a share.
    async fn divide(&self, _table: &TableName) -> Result<Option<Basis>> {
        Ok(None)
    }

    /// A text that changes whenever the table does, if the source can give one.
    async fn state(&self, _name: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// Also proves that the text is one statement.
    async fn describe_native(&self, _sql: &str) -> Result<Vec<Column>> {
        Err(Code::Unsupported.error("it has no SQL of its own"))
    }

    async fn write(&self, _output: &Output, _existing: Option<&Table>, _rows: Rows) -> Result<u64> {
        Err(Code::ReadOnly
            .error("files can't be written")
            .with_hint("write to a stored table, which is Parquet too"))
    }
}

pub(crate) struct Listed {
    pub(crate) schema: String,
    pub(crate) name: String,
    pub(crate) kind: TableKind,
    pub(crate) in_default_schema: bool,
}

impl From<(String, String, bool, bool)> for Listed {
    fn from((schema, name, view, in_default_schema): (String, String, bool, bool)) -> Self {
        Self { schema, name, kind: if view { TableKind::View } else { TableKind::Table }, in_default_schema }
    }
}

/// The one schema of a source that has none.
pub(crate) const ONLY_SCHEMA: &str = "main";

pub(crate) struct Context {
    pub(crate) project: PathBuf,
    pub(crate) engine: Arc<Engine>,
    pub(crate) download_limit: usize,
    /// Those of the file connections.
    pub(crate) folders: Vec<PathBuf>,
}
