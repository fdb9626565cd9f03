//! Oracle. Its driver blocks, so each call runs on a thread of its own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use chrono::NaiveDate;
use oracledb::{ErrorKind, Metadata, OracleIntervalDS, OracleIntervalYM, OracleNumber, OracleTimestamp, Row};
use weir_core::connectors::{COLUMN, Column, Dialect, Table};
use weir_core::names::TableName;
use weir_core::runtime::{self, Output};
use weir_core::{Code, Error, Result, types};

use super::values::{Batches, Value};
use super::{Database, Driver, Transaction, text_column};
use crate::config::{Config, invalid_url};
use crate::connector::{Connector, Listed};
use crate::decode::{Misfit, OUT_OF_RANGE};
use crate::pool::Server;

type Connection = Arc<oracledb::Connection>;

const CURRENT_SCHEMA: &str = "sys_context('USERENV', 'CURRENT_SCHEMA')";
const OWN_OBJECTS: &str = "all_objects WHERE object_type IN ('TABLE', 'VIEW') AND oracle_maintained = 'N'";
const SESSION: &str = "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_COMP = BINARY NLS_SORT = BINARY";
const ROWS_IN_FETCH: u32 = 2000;

struct Oracle(oracledb::Config);

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let mut address = config.address()?;
    let mut own = oracledb::Config::default().set_credentials(&address.user, &address.password);
    if let Some(folder) = address.options.remove("wallet") {
        own = own.set_config_dir(&folder).set_wallet_location(folder);
    }
    let protocol = address.options.remove("protocol").unwrap_or("tcp".into());
    let by_parts = format!("{protocol}://{}:{}/{}", address.host, address.port.unwrap_or(1521), address.path);
    let text = address.options.remove("connect").unwrap_or(by_parts);
    address.finish()?;
    let own = own.set_connect_string(&text).map_err(|error| match text.contains(['/', '(']) {
        true => invalid_url(error),
        false => Code::InvalidSettings
            .error(error)
            .with_hint("write host:port/service, or set TNS_ADMIN to the folder of tnsnames.ora"),
    })?;
    super::open(Oracle(own), config)
}

fn failure(error: oracledb::Error) -> Error {
    match error.kind() {
        ErrorKind::DbError(refusal) => match refusal.code() {
            1 => Code::DuplicateKey,
            1456 => Code::ReadOnly,
            // A NULL, an overflow, a division by zero, a text that is too long, a bad number, or a constraint.
            1400 | 1426 | 1438 | 1476 | 1704 | 1722 | 2290..=2292 | 12899 => Code::InvalidValue,
            _ => Code::SourceError,
        }
        .error(refusal.message().trim()),
        ErrorKind::DeadConnection => Code::SourceUnavailable.error(error),
        _ => Code::SourceError.error(error),
    }
}

async fn call<T: Send + 'static>(
    connection: &Connection,
    work: impl FnOnce(&oracledb::Connection) -> Result<T, oracledb::Error> + Send + 'static,
) -> Result<T> {
    let connection = connection.clone();
    runtime::run_blocking(move || work(&connection).map_err(failure)).await
}

#[async_trait]
impl Server for Oracle {
    type Connection = Connection;

    async fn connect(&self) -> Result<(Connection, i64)> {
        let config = self.0.clone();
        let connect = move || {
            let connection = oracledb::connect(config)?;
            connection.execute(SESSION, &[])?;
            let id = (connection.session_id()? as i64) << 32 | connection.serial_num()? as i64;
            Ok((Arc::new(connection), id))
        };
        runtime::run_blocking(|| connect().map_err(failure)).await
    }

    async fn is_alive(connection: &mut Connection) -> bool {
        call(connection, oracledb::Connection::ping).await.is_ok()
    }

    /// The driver can't break a call. Without the right to do this, a query ends at its next fetch.
    async fn cancel(connection: &mut Connection, id: i64) -> Result<()> {
        Self::execute(connection, &format!("ALTER SYSTEM CANCEL SQL '{}, {}'", id >> 32, id & 0xffff_ffff))
            .await
    }
}

fn value(row: &Row, index: usize) -> Result<Option<Value<'_>>, Misfit> {
    const UNREADABLE: Misfit = &"the driver can't read its type; cast it in a native fragment";
    fn get<'a, T: oracledb::FromDbValue<'a>>(row: &'a Row, index: usize) -> Result<Option<T>, Misfit> {
        row.get(index).map_err(|_| UNREADABLE)
    }
    let shown = |text: &dyn std::fmt::Display| Value::Text(text.to_string().into());
    let kind = row.columns().get(index).ok_or(UNREADABLE)?.db_type();
    Ok(match kind {
        oracledb::DB_TYPE_NUMBER | oracledb::DB_TYPE_BINARY_INTEGER => {
            get::<OracleNumber>(row, index)?.map(|number| shown(&number))
        }
        oracledb::DB_TYPE_BINARY_FLOAT => get::<f32>(row, index)?.map(|number| Value::Float(number.into())),
        oracledb::DB_TYPE_BINARY_DOUBLE => get(row, index)?.map(Value::Float),
        oracledb::DB_TYPE_BOOLEAN => get::<bool>(row, index)?.map(|truth| Value::Integer(truth.into())),
        oracledb::DB_TYPE_INTERVAL_DS => get::<OracleIntervalDS>(row, index)?.map(|span| shown(&span)),
        oracledb::DB_TYPE_INTERVAL_YM => get::<OracleIntervalYM>(row, index)?.map(|span| shown(&span)),
        oracledb::DB_TYPE_ROWID | oracledb::DB_TYPE_UROWID => {
            get::<String>(row, index)?.map(|id| Value::Text(id.into()))
        }
        _ if kind.is_date_type() => {
            let Some(time) = get::<OracleTimestamp>(row, index)? else { return Ok(None) };
            let day = NaiveDate::from_ymd_opt(time.year().into(), time.month().into(), time.day().into());
            let time = day.and_then(|day| {
                day.and_hms_nano_opt(
                    time.hour().into(),
                    time.minute().into(),
                    time.second().into(),
                    time.nanoseconds(),
                )
            });
            Some(Value::Timestamp(time.ok_or(OUT_OF_RANGE)?))
        }
        _ if is_binary(kind) => get(row, index)?.map(Value::Bytes),
        _ => get(row, index)?
            .map(|text| Value::text(text, matches!(kind, oracledb::DB_TYPE_CHAR | oracledb::DB_TYPE_NCHAR))),
    })
}

fn is_binary(kind: &oracledb::DbType) -> bool {
    matches!(kind, oracledb::DB_TYPE_RAW | oracledb::DB_TYPE_LONG_RAW | oracledb::DB_TYPE_BLOB)
}

fn column(database: &Database<Oracle>, own: &Metadata) -> Column {
    const NO_SCALE: i8 = -127;
    let (name, digits) = (own.name(), own.scale().max(0) as u8);
    let as_text = |read: String| Column { read, ..Column::opaque(name, DataType::Utf8) };
    match own.db_type() {
        oracledb::DB_TYPE_NUMBER | oracledb::DB_TYPE_BINARY_INTEGER => match (own.precision(), own.scale()) {
            (0, _) => Column::plain(name, types::decimal(76, database.numeric_scale)),
            (_, NO_SCALE) => Column::opaque(name, DataType::Float64),
            (..=18, 0) => Column::plain(name, DataType::Int64),
            // The scale may be negative, or above the precision.
            (precision, scale) => {
                let whole = (i16::from(precision) - i16::from(scale)).max(0) as u8;
                Column::plain(
                    name,
                    types::decimal(whole.saturating_add(digits).min(76), digits.min(76) as i8),
                )
            }
        },
        oracledb::DB_TYPE_BINARY_FLOAT => Column::opaque(name, DataType::Float32),
        oracledb::DB_TYPE_BINARY_DOUBLE => Column::opaque(name, DataType::Float64),
        oracledb::DB_TYPE_BOOLEAN => Column::opaque(name, DataType::Boolean),
        // A DATE has a time of day.
        oracledb::DB_TYPE_DATE => database.timestamp(name, 0, false),
        oracledb::DB_TYPE_TIMESTAMP => database.timestamp(name, digits, false),
        oracledb::DB_TYPE_TIMESTAMP_TZ | oracledb::DB_TYPE_TIMESTAMP_LTZ => Column {
            read: format!("SYS_EXTRACT_UTC({COLUMN})"),
            exact: None,
            ..database.timestamp(name, digits, true)
        },
        oracledb::DB_TYPE_VARCHAR
        | oracledb::DB_TYPE_NVARCHAR
        | oracledb::DB_TYPE_CHAR
        | oracledb::DB_TYPE_NCHAR => text_column(name, false),
        oracledb::DB_TYPE_JSON => {
            Column { json: true, ..as_text(format!("JSON_SERIALIZE({COLUMN} RETURNING CLOB)")) }
        }
        kind if is_binary(kind) => Column::opaque(name, DataType::Binary),
        _ => as_text(COLUMN.into()),
    }
}

#[async_trait]
impl Driver for Oracle {
    const DIALECT: Dialect = Dialect::Oracle;

    async fn query(
        connection: &mut Connection,
        sql: String,
        schema: SchemaRef,
        output: Output<RecordBatch>,
    ) -> Result<()> {
        let connection = connection.clone();
        runtime::run_blocking(move || {
            let statement = connection
                .statement(&sql)
                .and_then(|statement| statement.exclude_from_cache().fetch_array_size(ROWS_IN_FETCH).build());
            let mut batches = Batches::new(schema)?;
            for row in statement.and_then(|statement| statement.query(&[])).map_err(failure)? {
                let row = row.map_err(failure)?;
                batches
                    .push(|index| value(&row, index))?
                    .into_iter()
                    .try_for_each(|batch| output.blocking_send(batch))?;
            }
            batches.rest()?.into_iter().try_for_each(|batch| output.blocking_send(batch))
        })
        .await
    }

    async fn execute(connection: &mut Connection, sql: &str) -> Result<()> {
        let sql = sql.to_owned();
        call(connection, move |connection| {
            connection.statement(&sql)?.exclude_from_cache().build()?.execute(&[]).map(drop)
        })
        .await
    }

    async fn transaction(connection: &mut Connection, step: Transaction) -> Result<()> {
        match step {
            Transaction::Read => Self::execute(connection, "SET TRANSACTION READ ONLY").await,
            Transaction::Write => Ok(()),
            Transaction::Commit => call(connection, oracledb::Connection::commit).await,
            Transaction::Rollback => call(connection, oracledb::Connection::rollback).await,
        }
    }

    async fn tables(database: &Database<Self>) -> Result<Vec<Listed>> {
        database
            .listed(&format!(
                "SELECT owner, object_name, object_type, {CURRENT_SCHEMA} FROM {OWN_OBJECTS} ORDER BY 1, 2"
            ))
            .await
    }

    async fn describe(database: &Database<Self>, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let owner = schema.map_or(CURRENT_SCHEMA.into(), |schema| Self::DIALECT.quote_text(schema));
        let sql = format!(
            "SELECT owner FROM {OWN_OBJECTS} AND owner = {owner} AND object_name = {}",
            Self::DIALECT.quote_text(name)
        );
        let Some([schema]) = database.texts(sql).await?.pop() else { return Ok(None) };
        let columns = Self::result_columns(
            database,
            &format!("SELECT * FROM {}", Self::DIALECT.quote_path([&schema, name])),
        )
        .await?;
        Ok(Some(Table::new(TableName::new(&database.name, schema, name), Self::DIALECT, columns)))
    }

    async fn result_columns(database: &Database<Self>, sql: &str) -> Result<Vec<Column>> {
        let (mut lease, sql) = (database.pool.lease().await?, sql.to_owned());
        let described = call(lease.connection(), move |connection| {
            let mut statement = connection.statement(&sql)?.exclude_from_cache().build()?;
            // Parsing would run a CREATE or a DROP.
            if statement.is_query() {
                statement.ensure_fully_parsed()?;
            }
            Ok(statement.out_metadata().to_vec())
        });
        let described = described.await;
        lease.release();
        Ok(described?.iter().map(|own| column(database, own)).collect())
    }

    fn row_count(table: &TableName) -> Option<String> {
        let [schema, name] = [&table.schema, &table.name].map(|part| Self::DIALECT.quote_text(part));
        Some(format!("SELECT num_rows FROM all_tables WHERE owner = {schema} AND table_name = {name}"))
    }
}
