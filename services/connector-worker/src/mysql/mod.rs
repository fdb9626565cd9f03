//! MySQL and MariaDB, read as a stream of binary rows.

mod decode;
mod schema;
mod write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Connection, Row, TypeInfo};
use weir_core::connectors::{self, Dialect, Fragment, Table};
use weir_core::names::TableName;
use weir_core::runtime::{self, Output};
use weir_core::{Result, Rows};

use crate::config::{Config, invalid_url};
use crate::connector::{Connector, Listed};
use crate::decode::{BatchBuilder, WRONG_WIDTH};
use crate::output::Plan;
use crate::pool::{Pool, Server};
use crate::sqlx_errors::{failure, native_failure};
use crate::statistics::Statistics;

struct MySql {
    name: String,
    pool: Arc<Pool<MySqlServer>>,
}

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let options = config.url.parse::<MySqlConnectOptions>().map_err(invalid_url)?;
    let options = options.charset("utf8mb4").timezone(Some("+00:00".into())).disable_statement_logging();
    Ok(Arc::new(MySql { name: config.name.clone(), pool: Pool::new(MySqlServer(options), config) }))
}

#[async_trait]
impl Connector for MySql {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let mut lease = self.pool.lease().await?;
        let tables = schema::tables(lease.connection()).await.map_err(failure)?;
        lease.release();
        Ok(tables)
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let mut lease = self.pool.lease().await?;
        let table = schema::table(lease.connection(), &self.name, schema, name).await.map_err(failure)?;
        lease.release();
        Ok(table)
    }

    async fn statistics(&self, table: &TableName) -> Result<Option<Statistics>> {
        let mut lease = self.pool.lease().await?;
        let statistics = schema::statistics(lease.connection(), table).await.map_err(failure)?;
        lease.release();
        Ok(Some(statistics))
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let schema = fragment.schema.clone();
        let batches = runtime::produce(|output| async move {
            let mut lease = self.pool.lease().await?;
            // A user's text may leave variables behind.
            let changes_session = fragment.native && fragment.sql.contains(":=");
            read(lease.connection(), fragment, &output).await?;
            if changes_session {
                lease.discard()
            } else {
                lease.release()
            }
            Ok(())
        });
        Ok(Rows { schema, batches })
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<connectors::Column>> {
        let mut lease = self.pool.lease().await?;
        let columns = schema::result_columns(lease.connection(), sql).await.map_err(native_failure);
        lease.release();
        columns
    }

    async fn write(&self, output: &connectors::Output, existing: Option<&Table>, rows: Rows) -> Result<u64> {
        let (plan, rows) = Plan::new(Dialect::MySql, output, existing, rows)?;
        write::write(&self.pool, plan, rows).await
    }
}

/// A prepared statement gives binary rows; the text protocol would round a FLOAT to six digits.
async fn read(
    connection: &mut MySqlConnection,
    fragment: Fragment,
    output: &Output<RecordBatch>,
) -> Result<()> {
    let mut rows = sqlx::query(AssertSqlSafe(fragment.sql)).persistent(false).fetch(connection);
    let Some(mut row) = rows.try_next().await.map_err(failure)? else { return Ok(()) };
    let mut builder = BatchBuilder::new(fragment.schema, |index, data_type| {
        decode::decoder(row.try_column(index).map_err(failure)?.type_info().name(), data_type)
    })?;
    loop {
        let full = builder.push_row(|index, bytes| {
            let value: Option<&[u8]> = row.try_get_unchecked(index).map_err(|_| WRONG_WIDTH)?;
            *bytes += value.map_or(0, <[u8]>::len);
            Ok(value)
        })?;
        if let Some(batch) = full {
            output.send(batch).await?;
        }
        match rows.try_next().await.map_err(failure)? {
            Some(next) => row = next,
            None => break,
        }
    }
    match builder.finish()? {
        Some(batch) => output.send(batch).await,
        None => Ok(()),
    }
}

struct MySqlServer(MySqlConnectOptions);

/// An empty `sql_mode` makes quoting and CHAR padding the same on every server. The server must not cap a result,
/// nor give up on a client that reads slowly. MariaDB's subquery cache would give `A` the result of `a`.
const SESSION: &str = "
    SET SESSION sql_mode = '', sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, max_sort_length = 2048,
        net_write_timeout = 86400 /*M!, optimizer_switch = 'subquery_cache=off' */;
    SET SESSION TRANSACTION READ ONLY;
    SELECT CAST(CONNECTION_ID() AS SIGNED)";

#[async_trait]
impl Server for MySqlServer {
    type Connection = MySqlConnection;

    async fn connect(&self) -> Result<(MySqlConnection, i64)> {
        let mut connection = self.0.connect().await.map_err(failure)?;
        let rows = sqlx::raw_sql(SESSION).fetch_all(&mut connection).await.map_err(failure)?;
        let id = rows.first().map_or(Err(sqlx::Error::RowNotFound), |row| row.try_get(0));
        Ok((connection, id.map_err(failure)?))
    }

    async fn is_alive(connection: &mut MySqlConnection) -> bool {
        connection.ping().await.is_ok()
    }

    async fn close(connection: MySqlConnection) {
        let _ = connection.close().await;
    }

    async fn cancel(connection: &mut MySqlConnection, id: i64) -> Result<()> {
        sqlx::raw_sql(AssertSqlSafe(format!("KILL QUERY {id}")))
            .execute(connection)
            .await
            .map(drop)
            .map_err(failure)
    }
}
