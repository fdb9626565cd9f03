//! SQLite, which runs in this process. It goes through rusqlite, because sqlx would pass each row
//! between threads and can't add functions.

mod schema;
mod values;
mod write;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::TryStreamExt;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;
use weir_core::connectors::{self, Dialect, Fragment, Table};
use weir_core::runtime::{self, Output};
use weir_core::{Code, Error, Result, Rows};

use crate::config::Config;
use crate::connector::{Connector, Context, Listed, ONLY_SCHEMA};
use crate::decode::{BatchBuilder, WRONG_WIDTH};
use crate::output::Plan;

/// How many steps SQLite takes between looks at whether the query was dropped.
const STEPS_BETWEEN_CHECKS: i32 = 10_000;

struct Sqlite {
    name: String,
    file: Arc<File>,
    scans: Arc<Semaphore>,
}

/// Opening is cheap, so each use opens the file anew and sees one that was replaced.
struct File {
    path: PathBuf,
    busy_timeout: Duration,
    writable: bool,
}

pub(crate) fn open(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let path = context.project.join(config.location());
    let file = File { path, busy_timeout: config.connect_timeout, writable: config.writable };
    let scans = Arc::new(Semaphore::new(config.max_connections.get().into()));
    Ok(Arc::new(Sqlite { name: config.name.clone(), file: Arc::new(file), scans }))
}

impl File {
    fn open(&self) -> Result<Connection> {
        // The first write makes the file. Until then, it is a database without tables.
        let unwritten = self.writable && !self.path.exists();
        self.open_with(
            if unwritten { OpenFlags::SQLITE_OPEN_MEMORY } else { OpenFlags::empty() }
                | OpenFlags::SQLITE_OPEN_READ_ONLY,
        )
    }

    /// A connection whose query stops when the reader of `output` has gone.
    fn open_for<T: Send + 'static>(&self, output: &Output<T>) -> Result<Connection> {
        let (mut connection, watched) = (self.open()?, output.clone());
        connection
            .progress_handler(STEPS_BETWEEN_CHECKS, Some(move || watched.is_closed()))
            .map_err(failure)?;
        values::add_functions(&mut connection).map_err(failure)?;
        Ok(connection)
    }

    fn open_with(&self, flags: OpenFlags) -> Result<Connection> {
        let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.path, flags)
            .map_err(|error| Code::SourceUnavailable.error(error))?;
        connection.busy_timeout(self.busy_timeout).map_err(failure)?;
        Ok(connection)
    }

    fn read(&self, fragment: Fragment, output: Output<RecordBatch>) -> Result<()> {
        let connection = self.open_for(&output)?;
        let mut builder = BatchBuilder::new(fragment.schema, |_, data_type| values::decoder(data_type))?;
        let mut statement = connection.prepare(&fragment.sql).map_err(failure)?;
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(failure)? {
            let full = builder.push_row(|index, bytes| {
                let value = row.get_ref(index).map_err(|_| WRONG_WIDTH)?;
                *bytes += value.as_bytes().map_or(8, <[u8]>::len);
                Ok(Some(value).filter(|value| !matches!(value, ValueRef::Null)))
            })?;
            full.map(|batch| output.blocking_send(batch)).transpose()?;
        }
        builder.finish()?.map_or(Ok(()), |batch| output.blocking_send(batch))
    }
}

fn failure(error: rusqlite::Error) -> Error {
    let message = error.to_string();
    if message.starts_with("UNIQUE constraint") {
        return Code::DuplicateKey.error(message);
    }
    let about_a_value = message.starts_with("can't read") || message == "integer overflow";
    if about_a_value { Code::InvalidValue.error(message) } else { Code::SourceError.error(message) }
}

#[async_trait]
impl Connector for Sqlite {
    async fn tables(&self) -> Result<Vec<Listed>> {
        let file = self.file.clone();
        runtime::run_blocking(move || schema::tables(&file.open()?).map_err(failure)).await
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        if schema.is_some_and(|schema| schema != ONLY_SCHEMA) {
            return Ok(None);
        }
        let (file, name) =
            (self.file.clone(), weir_core::names::TableName::new(&self.name, ONLY_SCHEMA, name));
        runtime::run_blocking(move || schema::table(&file.open()?, name).map_err(failure)).await
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let permit = self.scans.clone().acquire_owned().await;
        let schema = fragment.schema.clone();
        let batches = runtime::produce_blocking(move |output| {
            let _held_while_reading = permit;
            self.file.read(fragment, output)
        });
        Ok(Rows { schema, batches })
    }

    async fn describe_native(&self, sql: &str) -> Result<Vec<connectors::Column>> {
        let (file, sql) = (self.file.clone(), sql.to_owned());
        // It may run the query, to see its types, so it must stop when it is dropped.
        let mut described = runtime::produce_blocking(move |output| {
            let columns = schema::result_columns(&file.open_for(&output)?, &sql);
            output.blocking_send(columns.map_err(|error| Code::InvalidQuery.error(error))?)
        });
        Ok(described.try_next().await?.unwrap_or_default())
    }

    async fn write(&self, output: &connectors::Output, existing: Option<&Table>, rows: Rows) -> Result<u64> {
        let (plan, rows) = Plan::new(Dialect::Sqlite, output, existing, rows)?;
        let connection =
            self.file.open_with(OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE)?;
        let mut written = runtime::produce_blocking(|output| {
            output.blocking_send(write::write(connection, plan, rows, || !output.is_closed())?)
        });
        Ok(written.try_next().await?.unwrap_or_default())
    }
}
