//! The connector service: what the sources hold, and the rows of a fragment.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::common::stats::Precision;
use serde::{Deserialize, Serialize};

pub use crate::dialect::Dialect;
use crate::names::{Name, TableName};
use crate::{Result, Rows, shape, types};

#[async_trait]
pub trait Connectors: Send + Sync {
    async fn connections(&self) -> Result<Vec<Connection>>;

    async fn tables(&self, connection: &str) -> Result<Vec<(TableName, TableKind)>>;

    /// The table as it is now. Without a schema, the connection's default one is meant.
    async fn table(&self, connection: &str, schema: Option<&Name>, name: &Name) -> Result<Table>;

    /// The fragment's rows, in no promised order.
    async fn scan(&self, fragment: Fragment) -> Result<Rows>;

    /// `None` if the table can't be read in shares.
    async fn divide(&self, table: &TableName) -> Result<Option<Basis>>;

    /// The columns of a query that a user wrote in the source's own dialect.
    async fn describe_native(&self, connection: &str, sql: &str) -> Result<SchemaRef>;

    /// Writes all of the rows or none, and returns their number.
    async fn write(&self, output: Output, rows: Rows) -> Result<u64>;

    /// What a cached answer that read the table rests on. A database is not asked.
    async fn state(&self, connection: &str, table: &str) -> Result<SourceState>;
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SourceState {
    /// Changes with the connection's settings and, for files, with the table's.
    pub text: String,
    /// For a database, whose changes can't be seen: its `cache_ttl`.
    pub live: Option<Duration>,
}

/// The connection of every [`FileTable`]. No query can name it.
pub const FILE_TABLES: &str = "(files)";

/// A table that was made `WITH (location = ...)`. Part of the catalog's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileTable {
    pub location: String,
    /// As an extension, where the files' own don't count.
    pub format: Option<String>,
    /// For the reader of text files.
    pub options: serde_json::Value,
    pub parse_dates: Vec<String>,
    pub persist: bool,
}

/// A table of a writable source. It is made if it does not exist.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Output {
    pub connection: String,
    pub schema: Option<Name>,
    pub name: Name,
    pub replace: bool,
    /// A row replaces the one that has its values in these columns.
    pub keys: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Connection {
    pub name: String,
    pub kind: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum TableKind {
    Table,
    View,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub name: TableName,
    pub dialect: Dialect,
    /// How SQL names it, if not by its schema and its name.
    pub sql_name: Option<String>,
    pub columns: Vec<Column>,
    pub estimated_rows: Option<u64>,
    /// Reads the table with no fragment. Only files have one, and only in the process that holds them.
    pub provider: Option<Arc<dyn TableProvider>>,
}

impl Table {
    pub fn of_provider(name: TableName, provider: Arc<dyn TableProvider>) -> Self {
        let estimated_rows =
            provider.statistics().and_then(|s| s.num_rows.get_value().map(|rows| *rows as u64));
        let table = Self::new(name, Dialect::Weir, Column::all_of(provider.as_ref()));
        Self { estimated_rows, provider: Some(provider), ..table }
    }

    pub fn new(name: TableName, dialect: Dialect, columns: Vec<Column>) -> Self {
        Self { name, dialect, sql_name: None, columns, estimated_rows: None, provider: None }
    }

    pub fn quoted_name(&self) -> String {
        self.sql_name.clone().unwrap_or_else(|| self.dialect.quote_path([&self.name.schema, &self.name.name]))
    }

    pub fn schema(&self) -> SchemaRef {
        types::schema_of(self.columns.iter().map(|column| (&column.name, column.data_type.clone())))
    }
}

/// Stands for the column in the SQL templates of a [`Column`].
pub const COLUMN: &str = "\0";

/// A column, and how its source can be made to follow Weir's rules for it.
#[derive(Debug, Clone)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    /// The SQL that reads it.
    pub read: String,
    /// SQL whose value the source compares and computes with exactly as Weir does, if there is any.
    pub exact: Option<String>,
    pub lookup: Lookup,
    /// False where the source sorts and groups by only the start of a value.
    pub sortable: bool,
    /// False only where the source can never give NULL.
    pub nullable: bool,
    /// Whether an index starts with it.
    pub indexed: bool,
    pub distinct_values: Option<u64>,
    /// The [`position`] of its least and of its greatest value, roughly.
    pub range: Option<(f64, f64)>,
    /// Whether it is text that its source declares to be JSON.
    pub json: bool,
}

impl Column {
    pub fn all_of(provider: &dyn TableProvider) -> Vec<Self> {
        let known = provider.statistics().map(|all| all.column_statistics).unwrap_or_default();
        let column = |(index, field): (usize, &FieldRef)| Self {
            nullable: field.is_nullable()
                && known.get(index).is_none_or(|column| column.null_count != Precision::Exact(0)),
            range: known.get(index).and_then(|column| {
                position(column.min_value.get_value()?).zip(position(column.max_value.get_value()?))
            }),
            json: shape::is_json(field),
            ..Self::plain(field.name(), field.data_type().clone())
        };
        provider.schema().fields().iter().enumerate().map(column).collect()
    }

    /// A column that its source is not trusted to compare.
    pub fn opaque(name: impl Into<String>, data_type: DataType) -> Self {
        Self { exact: None, ..Self::plain(name, data_type) }
    }

    /// A column that means the same in its source as in Weir.
    pub fn plain(name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            name: name.into(),
            data_type,
            read: COLUMN.into(),
            exact: Some(COLUMN.into()),
            lookup: Lookup::None,
            sortable: true,
            nullable: true,
            indexed: false,
            distinct_values: None,
            range: None,
            json: false,
        }
    }
}

/// Where a number, a date or a time lies among the other values of its type.
pub fn position(value: &ScalarValue) -> Option<f64> {
    let scaled = |unscaled: f64, scale: &i8| unscaled / 10f64.powi((*scale).into());
    let place = match value {
        ScalarValue::Date32(days) => (*days)?.into(),
        ScalarValue::Int32(number) => (*number)?.into(),
        ScalarValue::Int64(number) | ScalarValue::TimestampMicrosecond(number, _) => (*number)? as f64,
        ScalarValue::Decimal128(number, _, scale) => scaled((*number)? as f64, scale),
        number if number.data_type().is_numeric() => {
            number.cast_to(&DataType::Float64).ok()?.try_into().ok()?
        }
        _ => return None,
    };
    Some(place).filter(|place: &f64| place.is_finite())
}

/// What a comparison of the bare column is worth. It can use an index, which `Column::exact` may not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Lookup {
    None,
    /// Equality with a text that has no trailing space is exact.
    Text,
    /// Equality with another UUID, or with a text in the canonical form of one, is exact.
    Uuid,
    /// Equality finds at least the right rows. So does a join with a column of the same collation.
    Collation(String),
    /// Every comparison finds at least the right rows.
    Superset,
}

/// A query for one source, in its dialect.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fragment {
    pub connection: String,
    pub sql: String,
    #[serde(with = "types::schema_as_text")]
    pub schema: SchemaRef,
    /// Set when `sql` only filters and projects one table, so that it can be read in ranges.
    pub ranges: Option<Ranges>,
    /// Set when a user wrote `sql`, and not the planner.
    pub native: bool,
    /// Only a fragment that has `ranges` can have one.
    pub share: Option<Share>,
}

/// One of `count` parts of a table. Together they have each of its rows once.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Share {
    pub index: u64,
    pub count: u64,
    /// The text of their [`Basis`].
    pub basis: String,
}

impl Share {
    /// Its part of so many bytes, pages or the like.
    pub fn of(&self, whole: u64) -> std::ops::Range<u64> {
        let start = |index| (u128::from(whole) * u128::from(index) / u128::from(self.count.max(1))) as u64;
        start(self.index)..start(self.index + 1)
    }
}

/// The state of a table that all of its shares read, whichever worker reads them.
pub struct Basis {
    pub text: String,
    /// The source keeps that state until this is dropped.
    pub hold: Box<dyn Send>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ranges {
    /// The table's quoted name.
    pub table: String,
    /// `sql`, ending in `WHERE` or `AND`.
    pub sql_before_condition: String,
    pub estimated_rows: u64,
}
