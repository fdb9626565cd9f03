//! Postgres, read by binary COPY.

mod decode;
mod scan;
mod schema;
mod write;

use std::sync::Arc;

use async_trait::async_trait;
use sqlx::postgres::{PgConnectOptions, PgConnection};
use sqlx::{ConnectOptions, Connection, Row};
use weir_core::connectors::{Basis, COLUMN, Column, Dialect, Fragment, Output, Table};
use weir_core::names::TableName;
use weir_core::{Code, Result, Rows};

use crate::config::{Config, invalid_url};
use crate::connector::{Connector, Listed};
use crate::output::Plan;
use crate::pool::{Pool, Server};
use crate::sqlx_errors::{failure, native_failure};
use crate::statistics::Statistics;

struct Postgres {
    name: String,
    pool: Arc<Pool<PgServer>>,
    numeric_scale: i8,
}

pub(crate) fn open(config: &Config) -> Result<Arc<dyn Connector>> {
    let mut options =
        config.url.parse::<PgConnectOptions>().map_err(invalid_url)?.disable_statement_logging();
    if options.get_application_name().is_none() {
        options = options.application_name("weir");
    }
    Ok(Arc::new(Postgres {
        name: config.name.clone(),
        pool: Pool::new(PgServer(options), config),
        numeric_scale: config.numeric_scale()?,
    }))
}

#[async_trait]
impl Connector for Postgres {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let mut lease = self.pool.lease().await?;
        let tables = schema::tables(lease.connection()).await.map_err(failure)?;
        lease.release();
        Ok(tables)
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        let mut lease = self.pool.lease().await?;
        let table = self.read_table(lease.connection(), schema, name).await.map_err(failure)?;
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
        if !fragment.native {
            return Ok(scan::scan(self.pool.clone(), fragment));
        }
        // COPY takes several statements, so the text goes into one only after it was prepared alone.
        let columns = self.describe_native(&fragment.sql).await?;
        if !columns.iter().map(|column| &column.data_type).eq(fragment
            .schema
            .fields()
            .iter()
            .map(|field| field.data_type()))
        {
            return Err(Code::SourceError.error("the query's columns changed while it was being planned"));
        }
        let names: Vec<_> = (0..columns.len()).map(|index| format!("c{index}")).collect();
        let list: Vec<_> =
            columns.iter().zip(&names).map(|(column, name)| column.read.replace(COLUMN, name)).collect();
        let sql = format!(
            "SELECT {} FROM (\n{}\n) AS native ({})",
            list.join(", "),
            fragment.sql,
            names.join(", ")
        );
        Ok(scan::scan(self.pool.clone(), Fragment { sql, ..fragment }))
    }

    async fn divide(&self, table: &TableName) -> Result<Option<Basis>> {
        scan::divide(&self.pool, &Dialect::Postgres.quote_path([&table.schema, &table.name])).await
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<Column>> {
        let mut lease = self.pool.lease().await?;
        let columns = self.result_columns(lease.connection(), sql).await.map_err(native_failure);
        lease.release();
        columns
    }

    async fn write(&self, output: &Output, existing: Option<&Table>, rows: Rows) -> Result<u64> {
        let (plan, rows) = Plan::new(Dialect::Postgres, output, existing, rows)?;
        let mut lease = self.pool.lease().await?;
        write::write(lease.connection(), plan, rows).await.inspect(|_| lease.release())
    }
}

struct PgServer(PgConnectOptions);

/// The last setting, new in Postgres 14, also stops a query when this process is killed.
const SESSION: &str = "
    SET default_transaction_read_only = on; SET standard_conforming_strings = on; SET TIME ZONE 'UTC';
    SET idle_in_transaction_session_timeout = 0;
    SELECT pg_backend_pid()::int8, (SELECT set_config(name, '500', false) FROM pg_settings
        WHERE name = 'client_connection_check_interval' AND version() ILIKE '%linux%')";

#[async_trait]
impl Server for PgServer {
    type Connection = PgConnection;

    async fn connect(&self) -> Result<(PgConnection, i64)> {
        let mut connection = self.0.connect().await.map_err(failure)?;
        let rows = sqlx::raw_sql(SESSION).fetch_all(&mut connection).await.map_err(failure)?;
        let id = rows.first().map_or(Err(sqlx::Error::RowNotFound), |row| row.try_get(0));
        Ok((connection, id.map_err(failure)?))
    }

    async fn is_alive(connection: &mut PgConnection) -> bool {
        connection.ping().await.is_ok()
    }

    async fn close(connection: PgConnection) {
        let _ = connection.close().await;
    }

    async fn cancel(connection: &mut PgConnection, id: i64) -> Result<()> {
        sqlx::query("SELECT pg_cancel_backend($1::int4)")
            .bind(id)
            .execute(connection)
            .await
            .map(drop)
            .map_err(failure)
    }
}
