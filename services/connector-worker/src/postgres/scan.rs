//! Runs a fragment as one COPY or, for a large table, as ranges of pages under one snapshot.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::TryStreamExt;
use futures::future::try_join_all;
use sqlx::postgres::PgConnection;
use sqlx::{AssertSqlSafe, Row};
use weir_core::connectors::{Basis, Dialect, Fragment, Ranges, Share};
use weir_core::runtime::{self, Output};
use weir_core::{Code, Result, Rows};

use super::PgServer;
use super::decode::{decoder, take, take_value};
use crate::decode::BatchBuilder;
use crate::pool::{Lease, Pool};
use crate::sqlx_errors::failure;

/// Below this many rows, more connections cost more than they save.
const MIN_ROWS_FOR_RANGES: u64 = 100_000;
const MAX_READERS: usize = 8;
/// Several ranges each, so that the readers end together.
const RANGES_PER_READER: u64 = 4;
/// The ranges are the parallelism; Postgres's own would send every row through one process.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ";
const NO_WORKERS: &str = "SET LOCAL max_parallel_workers_per_gather = 0";

pub(super) fn scan(pool: Arc<Pool<PgServer>>, fragment: Fragment) -> Rows {
    let schema = fragment.schema.clone();
    let batches = runtime::produce(|output| async move {
        let mut lease = pool.lease().await?;
        if let (Some(share), Some(ranges)) = (&fragment.share, &fragment.ranges) {
            let unknown = || Code::Internal.error("a share has no basis");
            let (pages, snapshot) = share.basis.split_once(' ').ok_or_else(unknown)?;
            let sql = sql_for(ranges, share, pages.parse().map_err(|_| unknown())?);
            sqlx::raw_sql(AssertSqlSafe(join(snapshot)))
                .execute(lease.connection())
                .await
                .map_err(failure)?;
            copy(lease.connection(), &sql, &fragment.schema, &output).await?;
            return commit(lease).await;
        }
        let readers = runtime::threads().clamp(2, MAX_READERS);
        if let Some(ranges) =
            fragment.ranges.filter(|ranges| ranges.estimated_rows >= MIN_ROWS_FOR_RANGES / 10)
            && let Some(pages) =
                pages_to_split(lease.connection(), &fragment.sql, &ranges.table, MIN_ROWS_FOR_RANGES)
                    .await
                    .map_err(failure)?
        {
            let count = readers as u64 * RANGES_PER_READER;
            let job = Job { ranges, pages, count, next: AtomicU64::new(0), schema: fragment.schema, output };
            return Arc::new(job).lead(lease, pool, readers).await;
        }
        // The rollback undoes any setting that a user's text changes.
        if fragment.native {
            sqlx::raw_sql("BEGIN READ ONLY").execute(lease.connection()).await.map_err(failure)?;
        }
        copy(lease.connection(), &fragment.sql, &fragment.schema, &output).await?;
        if fragment.native {
            sqlx::raw_sql("ROLLBACK").execute(lease.connection()).await.map_err(failure)?;
        }
        lease.release();
        Ok(())
    });
    Rows { schema, batches }
}

/// Holds a snapshot open for the shares, if the pool can spare a connection for that.
pub(super) async fn divide(pool: &Arc<Pool<PgServer>>, table: &str) -> Result<Option<Basis>> {
    let Some(mut lease) = pool.lease_spare().await else { return Ok(None) };
    let all = format!("SELECT FROM {table}");
    let Some(pages) = pages_to_split(lease.connection(), &all, table, 0).await.map_err(failure)? else {
        lease.release();
        return Ok(None);
    };
    let text = format!("{pages} {}", export_snapshot(&mut lease).await?);
    let (hold, dropped) = tokio::sync::oneshot::channel::<()>();
    runtime::clean_up(async move {
        let _ = dropped.await;
        let _ = commit(lease).await;
    });
    Ok(Some(Basis { text, hold: Box::new(hold) }))
}

async fn export_snapshot(lease: &mut Lease<PgServer>) -> Result<String> {
    let begin = format!("{BEGIN}; {NO_WORKERS}; SELECT pg_export_snapshot()");
    let rows = sqlx::raw_sql(AssertSqlSafe(begin)).fetch_all(lease.connection()).await.map_err(failure)?;
    rows.first().map_or(Err(sqlx::Error::RowNotFound), |row| row.try_get(0)).map_err(failure)
}

fn join(snapshot: &str) -> String {
    format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}; {NO_WORKERS}", Dialect::Postgres.quote_text(snapshot))
}

async fn commit(mut lease: Lease<PgServer>) -> Result<()> {
    sqlx::raw_sql("COMMIT").execute(lease.connection()).await.map_err(failure)?;
    lease.release();
    Ok(())
}

fn sql_for(ranges: &Ranges, share: &Share, pages: u64) -> String {
    let own = share.of(pages);
    let from = format!("{} ctid >= '({},0)'", ranges.sql_before_condition, own.start);
    // The last range is open, because the table may have grown before the snapshot.
    if share.index + 1 < share.count { format!("{from} AND ctid < '({},0)'", own.end) } else { from }
}

/// The table's size in pages, if Postgres expects `least` rows and can seek to a range of pages (from version 14).
async fn pages_to_split(
    connection: &mut PgConnection,
    sql: &str,
    table: &str,
    least: u64,
) -> sqlx::Result<Option<u64>> {
    let probe = format!(
        "SELECT coalesce(max(pg_relation_size(oid)), 0) / current_setting('block_size')::int8 FROM pg_class
         WHERE oid = {}::regclass AND relkind IN ('r', 'm') AND current_setting('server_version_num')::int >= 140000;
         EXPLAIN {sql}",
        Dialect::Postgres.quote_text(table)
    );
    let rows = sqlx::raw_sql(AssertSqlSafe(probe)).fetch_all(connection).await?;
    let [size, plan, ..] = &rows[..] else { return Ok(None) };
    let (pages, plan): (i64, &str) = (size.try_get(0)?, plan.try_get(0)?);
    let expected =
        plan.rsplit_once("rows=").and_then(|(_, rest)| rest.split(' ').next()?.parse::<u64>().ok());
    Ok((pages > 0 && expected >= Some(least)).then_some(pages as u64))
}

struct Job {
    ranges: Ranges,
    pages: u64,
    count: u64,
    next: AtomicU64,
    schema: SchemaRef,
    output: Output<RecordBatch>,
}

impl Job {
    async fn lead(
        self: Arc<Self>,
        mut lease: Lease<PgServer>,
        pool: Arc<Pool<PgServer>>,
        readers: usize,
    ) -> Result<()> {
        let join = join(&export_snapshot(&mut lease).await?);
        let helpers = (1..readers).map(|_| runtime::run(self.clone().help(pool.clone(), join.clone())));
        futures::try_join!(try_join_all(helpers), self.read(lease)).map(drop)
    }

    /// A helper that gets no connection, or comes after the snapshot has ended, leaves its ranges to the others.
    async fn help(self: Arc<Self>, pool: Arc<Pool<PgServer>>, join: String) -> Result<()> {
        let Some(mut lease) = pool.lease_spare().await else { return Ok(()) };
        match sqlx::raw_sql(AssertSqlSafe(join)).execute(lease.connection()).await {
            Ok(_) => self.read(lease).await,
            Err(_) => Ok(()),
        }
    }

    async fn read(&self, mut lease: Lease<PgServer>) -> Result<()> {
        loop {
            let range = self.next.fetch_add(1, Ordering::Relaxed);
            if range >= self.count {
                break;
            }
            let sql = sql_for(
                &self.ranges,
                &Share { index: range, count: self.count, basis: String::new() },
                self.pages,
            );
            copy(lease.connection(), &sql, &self.schema, &self.output).await?;
        }
        commit(lease).await
    }
}

/// The signature, flags and extension length that stand before the first row.
const HEADER_BYTES: usize = 19;

async fn copy(
    connection: &mut PgConnection,
    sql: &str,
    schema: &SchemaRef,
    output: &Output<RecordBatch>,
) -> Result<()> {
    let mut builder = BatchBuilder::new(schema.clone(), |_, data_type| decoder(data_type))?;
    let mut messages =
        connection.copy_out_raw(&format!("COPY ({sql}) TO STDOUT (FORMAT binary)")).await.map_err(failure)?;
    let mut skip = HEADER_BYTES;
    // Postgres sends each row as one message.
    while let Some(message) = messages.try_next().await.map_err(failure)? {
        let mut row = message.get(std::mem::take(&mut skip)..).unwrap_or_default();
        match take(&mut row).map(i16::from_be_bytes) {
            Ok(-1) => continue,
            Ok(fields) if fields as usize == schema.fields().len() => {}
            _ => {
                return Err(
                    Code::SourceError.error("the server sent a row that is not in the binary COPY format")
                );
            }
        }
        let mut size = row.len();
        let full = builder.push_row(|_, bytes| {
            *bytes += std::mem::take(&mut size);
            take_value(&mut row)
        })?;
        if let Some(batch) = full {
            output.send(batch).await?;
        }
    }
    match builder.finish()? {
        Some(batch) => output.send(batch).await,
        None => Ok(()),
    }
}
