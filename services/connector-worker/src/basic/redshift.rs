//! Redshift, and other servers that speak Postgres's protocol without its COPY, its `ctid` or its newer catalog.
//! Rows come as text, which all of them can give.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use futures::TryStreamExt;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{AssertSqlSafe, Column as _, ConnectOptions, Connection, Executor, Row, Statement, TypeInfo};
use weir_core::connectors::{Column, Dialect, Table};
use weir_core::names::TableName;
use weir_core::runtime::Output;
use weir_core::{Result, types};

use super::values::{Batches, Value, send};
use super::{Database, Driver, Transaction, text_column};
use crate::config::{Config, invalid_url};
use crate::connector::{Connector, Listed};
use crate::decode::WRONG_WIDTH;
use crate::pool::Server;
use crate::sqlx_errors::{failure, native_failure, uncached};

const NOT_SYSTEM: &str = "table_schema <> 'information_schema' AND substring(table_schema, 1, 3) <> 'pg_'";
const BPCHAR: u32 = 1042;

struct Redshift(PgConnectOptions);

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let options: PgConnectOptions =
        format!("postgres://{}", config.location()).parse().map_err(invalid_url)?;
    let port = config.address()?.port.unwrap_or(5439);
    super::open(Redshift(options.port(port).disable_statement_logging()), config)
}

#[async_trait]
impl Server for Redshift {
    type Connection = PgConnection;

    async fn connect(&self) -> Result<(PgConnection, i64)> {
        let mut connection = self.0.connect().await.map_err(failure)?;
        // So that a server that can reads backslashes as Redshift does.
        let _ = Self::execute(&mut connection, "SET standard_conforming_strings = off").await;
        let id = sqlx::raw_sql("SELECT pg_backend_pid()").fetch_one(&mut connection).await;
        Ok((
            connection,
            id.ok().and_then(|row| row.try_get_unchecked::<&str, _>(0).ok()?.parse().ok()).unwrap_or(0),
        ))
    }

    async fn is_alive(connection: &mut PgConnection) -> bool {
        connection.ping().await.is_ok()
    }

    async fn cancel(connection: &mut PgConnection, id: i64) -> Result<()> {
        Self::execute(connection, &format!("SELECT pg_cancel_backend({id})")).await
    }
}

/// `kind` is spelt as the catalog or as the driver does. Any type that Weir lacks is its text.
fn column(database: &Database<Redshift>, name: &str, kind: &str, digits: Option<(u8, i8)>) -> Column {
    match kind.to_lowercase().as_str() {
        "boolean" | "bool" => Column::opaque(name, DataType::Boolean),
        "smallint" | "int2" => Column::plain(name, DataType::Int16),
        "integer" | "int" | "int4" => Column::plain(name, DataType::Int32),
        "bigint" | "int8" => Column::plain(name, DataType::Int64),
        "real" | "float4" => Column::opaque(name, DataType::Float32),
        "double precision" | "double" | "float8" => Column::opaque(name, DataType::Float64),
        "numeric" => match digits
            .filter(|(precision, scale)| *precision <= 38 && (0..=*precision as i8).contains(scale))
        {
            Some((precision, scale)) => Column::plain(name, types::decimal(precision, scale)),
            None => Column::opaque(name, types::decimal(76, database.numeric_scale)),
        },
        "date" => Column::plain(name, DataType::Date32),
        "time" | "time without time zone" => Column::opaque(name, types::TIME),
        "timestamp" | "timestamp without time zone" => Column::plain(name, types::TIMESTAMP),
        "timestamptz" | "timestamp with time zone" => Column::plain(name, types::instant()),
        // It ignores trailing spaces, and a database may ignore letter case. A CHAR holds only ASCII.
        "text" | "character varying" => text_column(name, true),
        "character" => text_column(name, false),
        _ => Column::opaque(name, DataType::Utf8),
    }
}

/// Only Redshift's own views know external tables and late-binding views.
async fn catalog(database: &Database<Redshift>) -> Result<&'static str> {
    let is_redshift =
        database.texts("SELECT version()").await?.iter().any(|[version]| version.contains("Redshift"));
    Ok(if is_redshift { "svv_" } else { "information_schema." })
}

#[async_trait]
impl Driver for Redshift {
    const DIALECT: Dialect = Dialect::Redshift;

    async fn query(
        connection: &mut PgConnection,
        sql: String,
        schema: SchemaRef,
        output: Output<RecordBatch>,
    ) -> Result<()> {
        let (mut rows, mut batches) =
            (sqlx::raw_sql(AssertSqlSafe(sql)).fetch(connection), Batches::new(schema)?);
        while let Some(row) = rows.try_next().await.map_err(failure)? {
            let full = batches.push(|index| {
                let text: Option<&str> = row.try_get_unchecked(index).map_err(|_| WRONG_WIDTH)?;
                Ok(text.map(|text| {
                    Value::text(text, row.column(index).type_info().oid().is_some_and(|oid| oid.0 == BPCHAR))
                }))
            })?;
            send(&output, full).await?;
        }
        send(&output, batches.rest()?).await
    }

    async fn execute(connection: &mut PgConnection, sql: &str) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await.map(drop).map_err(failure)
    }

    async fn transaction(connection: &mut PgConnection, step: Transaction) -> Result<()> {
        let sql = match step {
            Transaction::Read => "BEGIN READ ONLY",
            Transaction::Write => "BEGIN",
            Transaction::Commit => "COMMIT",
            Transaction::Rollback => "ROLLBACK",
        };
        Self::execute(connection, sql).await
    }

    async fn tables(database: &Database<Self>) -> Result<Vec<Listed>> {
        let from = catalog(database).await?;
        database.listed(&format!("SELECT table_schema, table_name, table_type, current_schema() FROM {from}tables WHERE {NOT_SYSTEM} ORDER BY 1, 2")).await
    }

    async fn describe(database: &Database<Self>, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let sql = format!(
            "SELECT table_schema, column_name, data_type, numeric_precision, numeric_scale FROM {}columns \
             WHERE {NOT_SYSTEM} AND table_schema = {} AND table_name = {} ORDER BY ordinal_position",
            catalog(database).await?,
            schema.map_or("current_schema()".into(), |schema| Self::DIALECT.quote_text(schema)),
            Self::DIALECT.quote_text(name),
        );
        let found: Vec<[String; 5]> = database.texts(sql).await?;
        let one = |[_, name, kind, precision, scale]: &[String; 5]| {
            column(database, name, kind, precision.parse().ok().zip(scale.parse().ok()))
        };
        let table = |[schema, ..]: &[String; 5]| {
            Table::new(
                TableName::new(&database.name, schema, name),
                Self::DIALECT,
                found.iter().map(one).collect(),
            )
        };
        Ok(found.first().map(table))
    }

    async fn result_columns(database: &Database<Self>, sql: &str) -> Result<Vec<Column>> {
        let mut lease = database.pool.lease().await?;
        let statement = lease.connection().prepare(uncached(sql)).await;
        lease.release();
        Ok(statement
            .map_err(native_failure)?
            .columns()
            .iter()
            .map(|own| column(database, own.name(), own.type_info().name(), None))
            .collect())
    }

    fn row_count(table: &TableName) -> Option<String> {
        let [schema, name] = [&table.schema, &table.name].map(|part| Self::DIALECT.quote_text(part));
        Some(format!(
            "SELECT reltuples::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {schema} AND relname = {name}"
        ))
    }
}
