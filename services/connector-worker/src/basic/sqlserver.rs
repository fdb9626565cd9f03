//! SQL Server, over TDS.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use async_trait::async_trait;
use chrono::{DateTime, NaiveDate, NaiveDateTime, SubsecRound, Utc};
use futures::TryStreamExt;
use tiberius::error::Error as TdsError;
use tiberius::{AuthMethod, ColumnData, ColumnType, EncryptionLevel, FromSql, QueryItem};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};
use weir_core::connectors::{COLUMN, Column, Dialect, Table};
use weir_core::names::TableName;
use weir_core::runtime::Output;
use weir_core::{Code, Error, Result, types};

use super::values::{Batches, Value, send};
use super::{Database, Driver, Transaction, text_column};
use crate::config::Config;
use crate::connector::{Connector, Listed};
use crate::decode::{Misfit, OUT_OF_RANGE, WRONG_WIDTH};
use crate::pool::Server;

type Client = tiberius::Client<Compat<TcpStream>>;

const TABLES: &str = "SELECT SCHEMA_NAME(schema_id), name, type, SCHEMA_NAME() FROM sys.objects \
    WHERE type IN ('U', 'V') AND is_ms_shipped = 0 ORDER BY 1, 2";
/// A failed statement must end its transaction, and a comparison with NULL must be unknown.
const SESSION: &str = "SET XACT_ABORT ON; SET ANSI_NULLS ON; SET ANSI_WARNINGS ON; SET TEXTSIZE 2147483647";

struct SqlServer(tiberius::Config);

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let (mut address, mut tds) = (config.address()?, tiberius::Config::new());
    let mut option = |name: &str| address.options.remove(name).map(|value| value.to_lowercase());
    tds.encryption(match option("encrypt").as_deref() {
        None | Some("true" | "yes" | "mandatory") => EncryptionLevel::Required,
        Some("strict") => EncryptionLevel::Strict,
        // The login is still encrypted.
        Some("false" | "no" | "optional") => EncryptionLevel::Off,
        Some("never") => EncryptionLevel::NotSupported,
        Some(_) => return Err(Code::InvalidSettings.error("encrypt takes true, strict, false or never")),
    });
    match (option("trustservercertificate").as_deref(), address.options.remove("ca")) {
        (Some("true" | "yes"), _) => tds.trust_cert(),
        (_, Some(path)) => tds.trust_cert_ca(path),
        _ => {}
    }
    address.finish()?;
    tds.host(&address.host);
    tds.port(address.port.unwrap_or(1433));
    if !address.path.is_empty() {
        tds.database(&address.path);
    }
    tds.authentication(AuthMethod::sql_server(address.user, address.password));
    tds.application_name("weir");
    // The query's own time limit holds.
    tds.command_timeout(None);
    super::open(SqlServer(tds), config)
}

fn failure(error: TdsError) -> Error {
    match error {
        TdsError::Server(refusal) => match refusal.code() {
            2601 | 2627 => Code::DuplicateKey,
            // An overflow, a failed conversion, a NULL, a constraint, a text that is too long, or a division by zero.
            220 | 241 | 245 | 515 | 547 | 2628 | 8114 | 8115 | 8134 | 8152 => Code::InvalidValue,
            _ => Code::SourceError,
        }
        .error(refusal.message()),
        TdsError::Io { message, .. } => Code::SourceUnavailable.error(message),
        other => Code::SourceError.error(other),
    }
}

async fn log_in(config: tiberius::Config) -> Result<Client, TdsError> {
    let socket = TcpStream::connect(config.get_addr()).await?;
    socket.set_nodelay(true)?;
    Client::connect(config, socket.compat_write()).await
}

#[async_trait]
impl Server for SqlServer {
    type Connection = Client;

    async fn connect(&self) -> Result<(Client, i64)> {
        let mut client = match log_in(self.0.clone()).await {
            // Azure names the node that has the database.
            Err(TdsError::Routing { host, port }) => {
                let mut config = self.0.clone();
                config.host(host);
                config.port(port);
                log_in(config).await
            }
            other => other,
        }
        .map_err(failure)?;
        Self::execute(&mut client, SESSION).await.map(|()| (client, 0))
    }

    async fn is_alive(client: &mut Client) -> bool {
        Self::execute(client, "SELECT 1").await.is_ok()
    }

    /// The server ends a batch whose connection closes.
    async fn cancel(_: &mut Client, _: i64) -> Result<()> {
        Ok(())
    }
}

fn value<'a>(kind: ColumnType, data: &'a ColumnData<'static>) -> Result<Option<Value<'a>>, Misfit> {
    fn read<'a, T: FromSql<'a>>(data: &'a ColumnData<'static>) -> Result<Option<T>, Misfit> {
        T::from_sql(data).map_err(|_| OUT_OF_RANGE)
    }
    Ok(match data {
        ColumnData::Bit(truth) => truth.map(|truth| Value::Integer(truth.into())),
        ColumnData::U8(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I16(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I32(number) => number.map(|number| Value::Integer(number.into())),
        ColumnData::I64(number) => number.map(Value::Integer),
        // The driver gives money as a double, which holds its four places up to here.
        ColumnData::F64(Some(money)) if matches!(kind, ColumnType::Money | ColumnType::Money4) => {
            match money.abs() < 1e11 {
                true => Some(Value::Text(format!("{money:.4}").into())),
                false => return Err(&"the amount is too large for the driver; cast it to decimal(19,4)"),
            }
        }
        ColumnData::F32(number) => number.map(|number| Value::Float(number.into())),
        ColumnData::F64(number) => number.map(Value::Float),
        ColumnData::Numeric(number) => number.map(|number| {
            let places = usize::from(number.scale());
            let digits = format!("{:0>width$}", number.value().unsigned_abs(), width = places + 1);
            let (whole, fraction) = digits.split_at(digits.len() - places);
            Value::Text(format!("{}{whole}.{fraction}", if number.value() < 0 { "-" } else { "" }).into())
        }),
        ColumnData::String(text) => text
            .as_deref()
            .map(|text| Value::text(text, matches!(kind, ColumnType::BigChar | ColumnType::NChar))),
        ColumnData::Guid(id) => id.map(|id| Value::Text(id.to_string().into())),
        ColumnData::Xml(xml) => xml.as_deref().map(|xml| Value::Text(xml.as_ref().into())),
        ColumnData::Binary(bytes) => bytes.as_deref().map(Value::Bytes),
        // It counts in 300ths of a second, and shows milliseconds.
        ColumnData::DateTime(_) => {
            read::<NaiveDateTime>(data)?.map(|time| Value::Timestamp(time.round_subsecs(3)))
        }
        ColumnData::SmallDateTime(_) | ColumnData::DateTime2(_) => read(data)?.map(Value::Timestamp),
        ColumnData::DateTimeOffset(_) => {
            read::<DateTime<Utc>>(data)?.map(|time| Value::Timestamp(time.naive_utc()))
        }
        ColumnData::Date(_) => read::<NaiveDate>(data)?.map(|day| Value::Timestamp(day.into())),
        ColumnData::Time(_) => read(data)?.map(Value::Time),
    })
}

/// `declared` is a type as `sys.dm_exec_describe_first_result_set` spells it, such as `decimal(10,2)`.
fn column(database: &Database<SqlServer>, name: &str, declared: &str) -> Column {
    let mut parts = declared.split(['(', ',', ')']);
    let (kind, sizes) = (
        parts.next().unwrap_or_default(),
        parts.filter_map(|size| size.trim().parse().ok()).collect::<Vec<u8>>(),
    );
    let (digits, cast) = (sizes.first().copied().unwrap_or(7), |to| format!("CAST({COLUMN} AS {to})"));
    match kind {
        "bit" => Column::opaque(name, DataType::Boolean),
        "tinyint" | "smallint" => Column::plain(name, DataType::Int16),
        "int" => Column::plain(name, DataType::Int32),
        "bigint" => Column::plain(name, DataType::Int64),
        "real" => Column::opaque(name, DataType::Float32),
        "float" => Column::opaque(name, DataType::Float64),
        "decimal" | "numeric" => {
            Column::plain(name, types::decimal(digits, sizes.get(1).map_or(0, |scale| *scale as i8)))
        }
        "money" | "smallmoney" => Column {
            read: cast("decimal(19,4)"),
            exact: Some(cast("decimal(19,4)")),
            ..Column::plain(name, types::decimal(19, 4))
        },
        "date" => Column::plain(name, DataType::Date32),
        "time" => Column::opaque(
            name,
            DataType::Time64(if digits <= 6 { TimeUnit::Microsecond } else { TimeUnit::Nanosecond }),
        ),
        "datetime" | "smalldatetime" => {
            Column { exact: Some(cast("datetime2(3)")), ..Column::plain(name, types::TIMESTAMP) }
        }
        "datetime2" | "datetimeoffset" => database.timestamp(name, digits, kind == "datetimeoffset"),
        "char" | "varchar" | "nchar" | "nvarchar" => text_column(name, true),
        "binary" | "varbinary" | "image" | "timestamp" => Column::opaque(name, DataType::Binary),
        "uniqueidentifier" | "text" | "ntext" | "xml" => Column::opaque(name, DataType::Utf8),
        _ => Column { read: cast("nvarchar(max)"), ..Column::opaque(name, DataType::Utf8) },
    }
}

fn columns<'a>(
    database: &Database<SqlServer>,
    described: impl Iterator<Item = [&'a String; 3]>,
) -> Result<Vec<Column>> {
    let one = |[name, declared, error]: [&String; 3]| {
        if error.is_empty() {
            Ok(column(database, name, declared))
        } else {
            Err(Code::SourceError.error(error))
        }
    };
    described.map(one).collect()
}

#[async_trait]
impl Driver for SqlServer {
    const DIALECT: Dialect = Dialect::SqlServer;

    async fn query(
        client: &mut Client,
        sql: String,
        schema: SchemaRef,
        output: Output<RecordBatch>,
    ) -> Result<()> {
        let (mut items, mut batches) =
            (client.simple_query(sql).await.map_err(failure)?, Batches::new(schema)?);
        while let Some(item) = items.try_next().await.map_err(failure)? {
            match item {
                QueryItem::Metadata(next) if next.result_index() > 0 => {
                    return Err(Code::InvalidQuery.error("a fragment must be one query"));
                }
                QueryItem::Metadata(_) => {}
                QueryItem::Row(row) => {
                    let full = batches.push(|index| {
                        value(
                            row.columns().get(index).ok_or(WRONG_WIDTH)?.column_type(),
                            row.get_column_data(index).map_err(|_| WRONG_WIDTH)?,
                        )
                    })?;
                    send(&output, full).await?;
                }
            }
        }
        send(&output, batches.rest()?).await
    }

    async fn execute(client: &mut Client, sql: &str) -> Result<()> {
        client.simple_query(sql).await.map_err(failure)?.into_results().await.map(drop).map_err(failure)
    }

    async fn transaction(client: &mut Client, step: Transaction) -> Result<()> {
        let sql = match step {
            Transaction::Read | Transaction::Write => "BEGIN TRANSACTION",
            Transaction::Commit => "COMMIT",
            Transaction::Rollback => "ROLLBACK",
        };
        Self::execute(client, sql).await
    }

    async fn tables(database: &Database<Self>) -> Result<Vec<Listed>> {
        database.listed(TABLES).await
    }

    async fn describe(database: &Database<Self>, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let sql = format!(
            "SELECT s.name, o.name, d.name, d.system_type_name, d.error_message \
             FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id CROSS APPLY \
             sys.dm_exec_describe_first_result_set(N'SELECT * FROM ' + QUOTENAME(s.name) + N'.' + QUOTENAME(o.name), NULL, 0) d \
             WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND o.name = {} AND s.name = {} ORDER BY d.column_ordinal",
            Self::DIALECT.quote_text(name),
            schema.map_or("SCHEMA_NAME()".into(), |schema| Self::DIALECT.quote_text(schema)),
        );
        let mut found: Vec<[String; 5]> = database.texts(sql).await?;
        // The catalog may ignore letter case.
        found.retain(|[own_schema, own_name, ..]| {
            own_name == name && schema.is_none_or(|schema| schema == own_schema)
        });
        let Some([schema, ..]) = found.first() else { return Ok(None) };
        let columns =
            columns(database, found.iter().map(|[_, _, name, declared, error]| [name, declared, error]))?;
        Ok(Some(Table::new(TableName::new(&database.name, schema, name), Self::DIALECT, columns)))
    }

    async fn result_columns(database: &Database<Self>, sql: &str) -> Result<Vec<Column>> {
        let sql = format!(
            "SELECT name, system_type_name, error_message FROM sys.dm_exec_describe_first_result_set({}, NULL, 0) ORDER BY column_ordinal",
            Self::DIALECT.quote_text(sql)
        );
        let mut columns =
            columns(database, database.texts::<3>(sql).await?.iter().map(|row| row.each_ref()))?;
        for (column, position) in columns.iter_mut().zip(1..).filter(|(column, _)| column.name.is_empty()) {
            column.name = format!("column{position}");
        }
        Ok(columns)
    }

    fn row_count(table: &TableName) -> Option<String> {
        let name = Self::DIALECT.quote_text(&Self::DIALECT.quote_path([&table.schema, &table.name]));
        Some(format!(
            "SELECT sum(rows) FROM sys.partitions WHERE index_id < 2 AND object_id = OBJECT_ID({name})"
        ))
    }
}
