//! The databases that get [basic](Dialect::is_basic) SQL over a pooled connection. Each gives a [`Driver`], and the rest
//! of the connector is here.

#[cfg(feature = "odbc")]
pub(crate) mod odbc;
pub(crate) mod oracle;
pub(crate) mod redshift;
pub(crate) mod sqlserver;
mod values;
mod write;

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use async_trait::async_trait;
use futures::TryStreamExt;
use weir_core::connectors::{self, Column, Dialect, Fragment, Table};
use weir_core::names::TableName;
use weir_core::runtime::{self, Output};
use weir_core::{Code, Error, Result, Rows, types};

use crate::config::Config;
use crate::connector::{Connector, Listed};
use crate::native::{BACKSLASH_PROBE, require_known_backslashes, require_query};
use crate::pool::{Pool, Server};
use crate::statistics::Statistics;

#[async_trait]
trait Driver: Server + Sized {
    const DIALECT: Dialect;

    /// Sends the rows, in the types of `schema`.
    async fn query(
        connection: &mut Self::Connection,
        sql: String,
        schema: SchemaRef,
        output: Output<RecordBatch>,
    ) -> Result<()>;

    async fn execute(connection: &mut Self::Connection, sql: &str) -> Result<()>;

    async fn transaction(connection: &mut Self::Connection, step: Transaction) -> Result<()>;

    async fn tables(database: &Database<Self>) -> Result<Vec<Listed>>;

    async fn describe(database: &Database<Self>, schema: Option<&str>, name: &str) -> Result<Option<Table>>;

    async fn result_columns(database: &Database<Self>, sql: &str) -> Result<Vec<Column>>;

    /// A query of the catalog for the table's number of rows, as text.
    fn row_count(_table: &TableName) -> Option<String> {
        None
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    Read,
    Write,
    Commit,
    Rollback,
}

struct Database<D: Driver> {
    name: String,
    pool: Arc<Pool<D>>,
    numeric_scale: i8,
    truncates_timestamps: bool,
}

fn open<D: Driver>(driver: D, config: &Config) -> Result<Arc<dyn Connector>> {
    Ok(Arc::new(Database {
        name: config.name.clone(),
        pool: Pool::new(driver, config),
        numeric_scale: config.numeric_scale()?,
        truncates_timestamps: config.truncate_timestamps,
    }))
}

/// For a text that a user wrote, in which a fault is the caller's and not the source's.
fn callers_fault(error: Error) -> Error {
    if error.code == Code::SourceError { Error { code: Code::InvalidQuery, ..error } } else { error }
}

impl<D: Driver> Database<D> {
    /// A user's text runs in a transaction that is rolled back.
    fn rows(&self, sql: String, schema: SchemaRef, is_native: bool) -> Rows {
        let (pool, columns) = (self.pool.clone(), schema.clone());
        let batches = runtime::produce(|output| async move {
            let mut lease = pool.lease().await?;
            if is_native {
                D::transaction(lease.connection(), Transaction::Read).await?;
            }
            D::query(lease.connection(), sql, columns, output).await?;
            if is_native {
                D::transaction(lease.connection(), Transaction::Rollback).await?;
            }
            lease.release();
            Ok(())
        });
        Rows { schema, batches }
    }

    /// For queries of the catalog. NULL is the empty text.
    async fn texts<const N: usize>(&self, sql: impl Into<String>) -> Result<Vec<[String; N]>> {
        let schema = types::schema_of([(); N].map(|()| ("the catalog", DataType::Utf8)));
        let rows = |batch: RecordBatch| {
            let text = |row, column| batch.column(column).as_string::<i32>().value(row).to_owned();
            (0..batch.num_rows()).map(|row| std::array::from_fn(|column| text(row, column))).collect()
        };
        self.rows(sql.into(), schema, false).batches.map_ok(rows).try_concat().await
    }

    /// `sql` gives each table's schema, its name, `V` for a view, and the default schema.
    async fn listed(&self, sql: &str) -> Result<Vec<Listed>> {
        let listed = |[schema, name, kind, default]: [String; 4]| {
            Listed::from((schema.clone(), name, kind.starts_with('V'), schema == default))
        };
        Ok(self.texts(sql).await?.into_iter().map(listed).collect())
    }

    async fn check_backslashes(&self, sql: &str) -> Result<()> {
        if !sql.contains('\\') || !matches!(D::DIALECT, Dialect::Redshift | Dialect::Odbc) {
            return Ok(());
        }
        require_known_backslashes(
            D::DIALECT,
            self.texts(BACKSLASH_PROBE).await?.first().map(|[text]| text.as_str()),
        )
    }

    /// For one that declares so many digits of a second. Only microseconds are compared in the source.
    fn timestamp(&self, name: &str, digits: u8, is_instant: bool) -> Column {
        let unit = if digits <= 6 || self.truncates_timestamps {
            TimeUnit::Microsecond
        } else {
            TimeUnit::Nanosecond
        };
        let data_type = DataType::Timestamp(unit, is_instant.then(|| "UTC".into()));
        if digits <= 6 { Column::plain(name, data_type) } else { Column::opaque(name, data_type) }
    }
}

/// Text that the source finds by equality, perhaps with more rows. `is_unicode` if any character can be sent.
fn text_column(name: &str, is_unicode: bool) -> Column {
    let lookup = connectors::Lookup::Collation(if is_unicode { "utf8" } else { "ascii" }.into());
    Column { lookup, ..Column::opaque(name, DataType::Utf8) }
}

#[async_trait]
impl<D: Driver> Connector for Database<D> {
    async fn tables(&self) -> Result<Vec<Listed>> {
        D::tables(self).await
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        self.check_backslashes(&[schema.unwrap_or_default(), name].concat()).await?;
        D::describe(self, schema, name).await
    }

    async fn statistics(&self, table: &TableName) -> Result<Option<Statistics>> {
        let Some(sql) = D::row_count(table) else { return Ok(None) };
        // An account may lack the right to see them.
        let rows = self.texts(sql).await.unwrap_or_default().first().and_then(|[rows]| rows.parse().ok());
        Ok(Some(Statistics { rows: rows.filter(|rows| *rows > 0), columns: Vec::new() }))
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        if fragment.native {
            require_query(D::DIALECT, &fragment.sql)?;
            self.check_backslashes(&fragment.sql).await?;
        }
        Ok(self.rows(fragment.sql, fragment.schema, fragment.native))
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<Column>> {
        require_query(D::DIALECT, sql)?;
        self.check_backslashes(sql).await?;
        D::result_columns(self, sql).await.map_err(callers_fault)
    }

    async fn write(&self, output: &connectors::Output, existing: Option<&Table>, rows: Rows) -> Result<u64> {
        write::write(self, output, existing, rows).await
    }
}
