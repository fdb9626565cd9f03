//! The storage service: Weir's own Parquet tables.
//!
//! A caller that changes a table holds the catalog's lock on its name.

use std::collections::BTreeSet;
use std::fmt;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::connectors::{Fragment, Table};
use crate::names::{HOME_CONNECTION, Name, TableName};
use crate::{Code, Result, Rows, types};

#[async_trait]
pub trait Storage: Send + Sync {
    /// The table stays readable, as it was in that version, for as long as its provider is held.
    async fn open(&self, snapshot: &SnapshotId) -> Result<Table>;

    async fn scan(&self, fragment: Fragment) -> Result<Rows>;

    /// Stores all of the rows, durably, or none.
    async fn write(&self, write: Write, rows: Rows) -> Result<Written>;

    async fn act(&self, table: &TableName, action: Action) -> Result<Value>;

    /// The Parquet folders that could be registered.
    async fn registrable(&self) -> Result<Value>;

    async fn keep_result(&self, part: &ResultPart, rows: Rows) -> Result<()>;

    async fn read_result(&self, part: &ResultPart) -> Result<Rows>;

    async fn drop_result(&self, job: &str) -> Result<()>;
}

/// One file of a job's result.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ResultPart {
    pub job: String,
    pub number: usize,
}

/// One version of a table.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SnapshotId {
    pub name: String,
    pub table_id: String,
    pub version: i64,
    /// Adds the columns [`FILE_COLUMN`] and [`ROW_COLUMN`].
    pub with_row_ids: bool,
}

pub const FILE_COLUMN: &str = "weir:file";
pub const ROW_COLUMN: &str = "weir:row";

impl SnapshotId {
    /// The name by which a fragment reads it.
    pub fn table_name(&self) -> TableName {
        let row_ids = if self.with_row_ids { "+" } else { "" };
        TableName::new(HOME_CONNECTION, format!("{}@{}{row_ids}", self.table_id, self.version), &self.name)
    }

    pub fn of_table_name(schema: &str, name: &str) -> Option<Self> {
        let (table_id, version) = schema.trim_end_matches('+').split_once('@')?;
        Some(Self {
            name: name.into(),
            table_id: table_id.into(),
            version: version.parse().ok()?,
            with_row_ids: schema.ends_with('+'),
        })
    }
}

/// A stored table, apart from its rows. The catalog keeps it as JSON, so a change here changes the catalog's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    #[serde(with = "types::schema_as_text")]
    pub columns: SchemaRef,
    pub keys: Vec<String>,
    pub partition_by: Vec<String>,
    pub compression: Compression,
    /// Where other tools find the current rows, under the storage's `tables/`.
    pub folder: String,
    /// The folder of a registered table that has had no write, and so is still read in place.
    pub registered: Option<Location>,
    /// The tables that its rows may have come from, so that a copy does not escape their policies.
    #[serde(default)]
    pub origins: BTreeSet<TableName>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    Project(String),
    Storage(String),
}

impl Definition {
    /// The index of the column that `name` means.
    pub fn column(&self, name: &Name) -> Result<usize> {
        let names = self.columns.fields().iter().map(|field| field.name().as_str());
        let unknown =
            || Code::UnknownColumn.error(format!("unknown column {name}")).suggest(&name.text, names.clone());
        Ok(self.columns.index_of(name.pick(names.clone())?.ok_or_else(unknown)?)?)
    }

    pub fn indices(&self, names: &[String]) -> Vec<usize> {
        names.iter().filter_map(|name| self.columns.index_of(name).ok()).collect()
    }

    /// The columns of a write in [`Mode::Edit`]: the row to remove, if any; whether to add one; and that row.
    pub fn edit_schema(&self) -> SchemaRef {
        let leading =
            [(FILE_COLUMN, DataType::UInt32), (ROW_COLUMN, DataType::Int64), ("weir:add", DataType::Boolean)];
        let columns =
            self.columns.fields().iter().map(|field| (field.name().as_str(), field.data_type().clone()));
        types::schema_of(leading.into_iter().chain(columns))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[default]
    Snappy,
    Zstd,
    Gzip,
    Lz4,
    Brotli,
    #[serde(alias = "none")]
    Uncompressed,
}

impl std::str::FromStr for Compression {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::deserialize(Value::from(name.to_lowercase()))
            .map_err(|error| Code::BadRequest.error(error).within("compression"))
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Write {
    pub table: TableName,
    pub mode: Mode,
    pub layout: Layout,
    /// When a temporary table ends, in seconds since 1970.
    pub expires: Option<i64>,
    /// A key and a text for the catalog, which are committed together with the rows.
    pub note: Option<(String, String)>,
    pub origins: BTreeSet<TableName>,
}

/// What a write asks of its table. What is left out stays as the table has it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Layout {
    pub keys: Option<Vec<String>>,
    pub partition_by: Option<Vec<String>>,
    pub compression: Option<Compression>,
    /// For a new table.
    pub not_null: Vec<String>,
}

impl Layout {
    /// The columns in a list such as `a, b`.
    pub fn names(list: &str) -> Vec<String> {
        list.split(',').map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Create,
    /// Makes the table anew from the rows, in one step.
    Replace,
    /// Appends or, on a table with keys, upserts. Makes the table if need be, and adds new columns.
    /// With `partial`, a column that the rows lack keeps its values.
    Load {
        partial: bool,
    },
    /// Appends, and refuses a key that exists.
    Insert,
    /// Removes and adds rows of that version: see [`Definition::edit_schema`].
    Edit {
        version: i64,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Written {
    pub table: String,
    pub rows: u64,
    /// How many of the rows replaced one with the same key.
    pub updated: u64,
    pub version: i64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Action {
    Describe,
    Compact { compression: Option<Compression> },
    Refresh,
    Export,
    Register { location: Option<String>, layout: Layout },
    Alter(Vec<Alteration>),
    Drop,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Alteration {
    Add(#[serde(with = "types::field_as_text")] FieldRef),
    Drop(String),
    /// Gives the column of that name another name, type or nullability.
    Change(String, #[serde(with = "types::field_as_text")] FieldRef),
    SetKeys(Vec<String>),
}

/// A name that is safe as a folder's, on every system.
pub fn check_name(name: impl fmt::Display) -> Result<()> {
    let name = name.to_string();
    let allowed = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '-' | ' ' | '$');
    if name.trim() == name && (1..=128).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    let error = Code::InvalidQuery.error(format!("\"{name}\" can't be the name of a table, view or schema"));
    Err(error.with_hint("use up to 128 letters, digits, spaces, _, - and $"))
}
