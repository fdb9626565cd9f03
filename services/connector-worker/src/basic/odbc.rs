//! Any database that has an ODBC driver. The drivers block, so each call runs on a thread of its own.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_odbc::odbc_api::DataType::{Char, WChar};
use arrow_odbc::odbc_api::{self, ConnectionOptions, Cursor, ResultSetMetadata};
use arrow_odbc::{OdbcReaderBuilder, arrow_schema_from};
use async_trait::async_trait;
use parking_lot::Mutex;
use weir_core::connectors::{Column, Dialect, Table};
use weir_core::names::TableName;
use weir_core::runtime::{self, Output};
use weir_core::{BATCH_ROWS, Code, Error, Result, types};

use super::{Database, Driver, Transaction};
use crate::config::Config;
use crate::connector::{Connector, Listed, ONLY_SCHEMA};
use crate::pool::Server;

type Connection = Arc<Mutex<odbc_api::Connection<'static>>>;

/// A driver needs room for the longest value in each row. A longer one is an error.
const MAX_VALUE_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 32 << 20;
const MYSQL_SESSION: &str = "SET SESSION sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,STRICT_ALL_TABLES'";

struct Odbc(String);

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    super::open(Odbc(config.location().into()), config)
}

fn failure(error: odbc_api::Error) -> Error {
    let odbc_api::Error::Diagnostics { record, .. } = &error else { return Code::SourceError.error(error) };
    match record.state.as_str() {
        "23505" => Code::DuplicateKey,
        state if state.starts_with("22") || state.starts_with("23") => Code::InvalidValue,
        state if state.starts_with("08") => Code::SourceUnavailable,
        _ => Code::SourceError,
    }
    .error(record)
}

async fn call<T: Send + 'static>(
    connection: &Connection,
    work: impl FnOnce(&odbc_api::Connection) -> Result<T> + Send + 'static,
) -> Result<T> {
    let connection = connection.clone();
    runtime::run_blocking(move || work(&connection.lock())).await
}

#[async_trait]
impl Server for Odbc {
    type Connection = Connection;

    async fn connect(&self) -> Result<(Connection, i64)> {
        // MariaDB's driver ignores the length that it is given, and reads on to a NUL.
        let text = format!("{}\0", self.0);
        let connect = move || {
            let connection = odbc_api::environment()?
                .connect_with_connection_string(&text[..text.len() - 1], ConnectionOptions::default())?;
            if ["MySQL", "MariaDB"].contains(&&*connection.database_management_system_name()?) {
                connection.execute(MYSQL_SESSION, (), None)?;
            }
            Ok((Arc::new(connection.into()), 0))
        };
        runtime::run_blocking(move || connect().map_err(failure)).await
    }

    async fn is_alive(connection: &mut Connection) -> bool {
        Self::execute(connection, "SELECT 1").await.is_ok()
    }

    /// A query ends at its next fetch.
    async fn cancel(_: &mut Connection, _: i64) -> Result<()> {
        Ok(())
    }
}

/// The types that a result is fetched in. An integer gets room for an unsigned one, which not every driver admits to.
fn fetched(result: &mut impl ResultSetMetadata) -> Result<Schema> {
    let schema = arrow_schema_from(result, None, false).map_err(|error| Code::SourceError.error(error))?;
    let field = |(field, number): (&Arc<Field>, u16)| {
        let data_type = match field.data_type() {
            DataType::Int64 if result.column_is_unsigned(number).map_err(failure)? => {
                DataType::Decimal128(20, 0)
            }
            integer if integer.is_integer() => DataType::Int64,
            // A driver may call a double a float, and make up the digits of a decimal that declares none.
            float if float.is_floating() => DataType::Float64,
            DataType::Decimal128(..) => DataType::Utf8,
            DataType::Timestamp(..) => types::TIMESTAMP,
            other => other.clone(),
        };
        Ok(Field::new(field.name(), data_type, true))
    };
    Ok(Schema::new(schema.fields().iter().zip(1..).map(field).collect::<Result<Vec<_>>>()?))
}

fn is_sqlite(connection: &odbc_api::Connection) -> Result<bool, odbc_api::Error> {
    Ok(connection.database_management_system_name()? == "SQLite")
}

/// The library's own trimming takes the spaces in front too.
fn unpadded(values: &ArrayRef) -> ArrayRef {
    let Some(texts) = values.as_string_opt::<i32>() else { return values.clone() };
    Arc::new(texts.iter().map(|text| Some(text?.trim_end_matches(' '))).collect::<StringArray>())
}

/// Each table's schema, its name and its kind.
fn list(connection: &odbc_api::Connection) -> Result<Vec<[String; 3]>, odbc_api::Error> {
    let (catalog, mut statement) =
        (connection.current_catalog().unwrap_or_default(), connection.preallocate()?);
    let (mut rows, mut tables) = (
        statement.tables_cursor(
            if is_sqlite(connection)? { "" } else { &catalog },
            "%",
            "%",
            "TABLE,VIEW",
        )?,
        Vec::new(),
    );
    while let Some(mut row) = rows.next_row()? {
        let mut texts = [Vec::new(), Vec::new(), Vec::new()];
        (2..).zip(&mut texts).try_for_each(|(column, text)| row.get_text(column, text).map(drop))?;
        tables.push(texts.map(|text| String::from_utf8_lossy(&text).into_owned()));
    }
    tables.retain(|[schema, ..]| !["information_schema", "pg_catalog"].contains(&&*schema.to_lowercase()));
    Ok(tables)
}

#[async_trait]
impl Driver for Odbc {
    const DIALECT: Dialect = Dialect::Odbc;

    async fn query(
        connection: &mut Connection,
        sql: String,
        schema: SchemaRef,
        output: Output<RecordBatch>,
    ) -> Result<()> {
        call(connection, move |connection| {
            let Some(mut cursor) = connection.execute(&sql, (), None).map_err(failure)? else {
                return Ok(());
            };
            // SQLite pads nothing, and its driver calls every text a CHAR.
            let pads = !is_sqlite(connection).map_err(failure)?;
            let is_padded =
                |number| Ok(pads && matches!(cursor.col_data_type(number)?, Char { .. } | WChar { .. }));
            let padded = (1..=schema.fields().len() as u16)
                .map(is_padded)
                .collect::<Result<Vec<_>, _>>()
                .map_err(failure)?;
            let mut reader = OdbcReaderBuilder::new();
            reader.with_schema(fetched(&mut cursor)?.into());
            reader.with_max_text_size(MAX_VALUE_BYTES).with_max_binary_size(MAX_VALUE_BYTES);
            reader.with_max_num_rows_per_batch(BATCH_ROWS).with_max_bytes_per_batch(BUFFER_BYTES);
            for batch in reader.build(cursor).map_err(|error| Code::SourceError.error(error))? {
                let batch = batch?;
                let columns = batch
                    .columns()
                    .iter()
                    .zip(&padded)
                    .map(|(values, is_padded)| if *is_padded { unpadded(values) } else { values.clone() })
                    .zip(schema.fields())
                    .map(|(values, field)| weir_engine::cast_losslessly(&values, field, 0));
                output
                    .blocking_send(RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?)?;
            }
            Ok(())
        })
        .await
    }

    async fn execute(connection: &mut Connection, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        call(connection, move |connection| connection.execute(&sql, (), None).map(drop).map_err(failure))
            .await
    }

    async fn transaction(connection: &mut Connection, step: Transaction) -> Result<()> {
        let take = move |connection: &odbc_api::Connection| match step {
            Transaction::Read | Transaction::Write => connection.set_autocommit(false),
            Transaction::Commit => connection.commit().and_then(|()| connection.set_autocommit(true)),
            Transaction::Rollback => connection.rollback().and_then(|()| connection.set_autocommit(true)),
        };
        call(connection, move |connection| take(connection).map_err(failure)).await
    }

    async fn tables(database: &Database<Self>) -> Result<Vec<Listed>> {
        let mut lease = database.pool.lease().await?;
        let tables = call(lease.connection(), |connection| list(connection).map_err(failure)).await?;
        lease.release();
        // ODBC has no call that tells the default schema.
        let usual = ["", "public", "dbo", "sys", "main"]
            .into_iter()
            .find(|usual| tables.iter().any(|[schema, ..]| schema == usual));
        let listed = |[schema, name, kind]: [String; 3]| {
            let is_default = Some(&*schema) == usual;
            Listed::from((
                if schema.is_empty() { ONLY_SCHEMA.into() } else { schema },
                name,
                kind == "VIEW",
                is_default,
            ))
        };
        Ok(tables.clone().into_iter().map(listed).collect())
    }

    async fn describe(database: &Database<Self>, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let is_meant = |table: &Listed| {
            table.name == name && schema.map_or(table.in_default_schema, |schema| schema == table.schema)
        };
        let Some(found) = Self::tables(database).await?.into_iter().find(is_meant) else { return Ok(None) };
        let sql_name =
            Self::DIALECT.quote_path([if found.schema == ONLY_SCHEMA { "" } else { &found.schema }, name]);
        let columns =
            Self::result_columns(database, &format!("SELECT * FROM {sql_name} WHERE 0 = 1")).await?;
        Ok(Some(Table {
            sql_name: Some(sql_name),
            ..Table::new(TableName::new(&database.name, found.schema, name), Self::DIALECT, columns)
        }))
    }

    async fn result_columns(database: &Database<Self>, sql: &str) -> Result<Vec<Column>> {
        let (mut lease, sql) = (database.pool.lease().await?, sql.to_owned());
        let described = call(lease.connection(), move |connection| {
            let mut statement = connection.prepare(&sql).map_err(failure)?;
            let declared = arrow_schema_from(&mut statement, None, false)
                .map_err(|error| Code::SourceError.error(error))?;
            Ok((declared, fetched(&mut statement)?))
        });
        let described = described.await;
        lease.release();
        let (declared, fetched) = described?;
        let column = |(declared, fetched): (&Arc<Field>, &Arc<Field>)| match fetched.data_type() {
            // How a server of unknown make compares anything else is not known.
            DataType::Int64 => Column::plain(fetched.name(), DataType::Int64),
            _ if declared.data_type().is_decimal() => {
                Column::opaque(fetched.name(), declared.data_type().clone())
            }
            other => Column::opaque(fetched.name(), types::plain(other)),
        };
        Ok(declared.fields().iter().zip(fetched.fields()).map(column).collect())
    }
}
