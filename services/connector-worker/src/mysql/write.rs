//! Writes rows by INSERTs of many rows each. MySQL commits at each CREATE or RENAME, so a new table is filled
//! aside and takes its place by one RENAME.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use futures::TryStreamExt;
use sqlx::AssertSqlSafe;
use weir_core::connectors::Dialect;
use weir_core::{Result, Rows, runtime};

use super::MySqlServer;
use crate::output::{Plan, repeated_key};
use crate::pool::{Lease, Pool};
use crate::sqlx_errors::failure;

/// Well below the smallest usual `max_allowed_packet`.
const STATEMENT_BYTES: usize = 1 << 20;
/// Strict, so that a value that does not fit is an error and is not cut.
const WRITABLE: &str = "SET SESSION TRANSACTION READ WRITE; SET SESSION sql_mode = 'STRICT_ALL_TABLES'";

async fn run(lease: &mut Lease<MySqlServer>, sql: String) -> Result<usize> {
    Ok(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(lease.connection()).await.map_err(failure)?.len())
}

/// Drops a table that was being built aside, unless it has taken its place by then.
struct Aside(Arc<Pool<MySqlServer>>, String);

impl Drop for Aside {
    fn drop(&mut self) {
        let (pool, drop_table) = (self.0.clone(), format!("{WRITABLE}; DROP TABLE IF EXISTS {}", self.1));
        runtime::clean_up(async move {
            if let Ok(mut lease) = pool.lease().await
                && run(&mut lease, drop_table).await.is_ok()
            {
                lease.discard();
            }
        });
    }
}

/// The connection is closed afterwards, which ends its settings and temporary tables.
pub(super) async fn write(pool: &Arc<Pool<MySqlServer>>, plan: Plan, rows: Rows) -> Result<u64> {
    let _aside = plan.builds_aside().then(|| Aside(pool.clone(), plan.loaded.clone()));
    let mut lease = pool.lease().await?;
    for sql in [WRITABLE.into()].into_iter().chain(plan.before.clone()).chain(["START TRANSACTION".into()]) {
        run(&mut lease, sql).await?;
    }
    let insert = format!("INSERT INTO {} ({}) VALUES ", plan.loaded, plan.columns);
    let mut batches =
        runtime::offload(rows.batches.and_then(move |batch| std::future::ready(inserts(&insert, &batch))));
    let mut count = 0;
    while let Some((rows, statements)) = batches.try_next().await? {
        count += rows;
        for sql in statements {
            run(&mut lease, sql).await?;
        }
    }
    if let Some(repeats) = plan.repeats.clone()
        && run(&mut lease, repeats).await? > 0
    {
        return Err(repeated_key());
    }
    for sql in plan.after(|_| String::new()).into_iter().chain(["COMMIT".into()]) {
        run(&mut lease, sql).await?;
    }
    lease.discard();
    Ok(count)
}

fn inserts(start: &str, batch: &RecordBatch) -> Result<(u64, Vec<String>)> {
    let mut statements: Vec<String> = Vec::new();
    for row in 0..batch.num_rows() {
        let value = |column| Dialect::MySql.literal(&ScalarValue::try_from_array(column, row)?);
        let tuple = format!(
            "({})",
            batch
                .columns()
                .iter()
                .map(|column| value(column.as_ref()))
                .collect::<Result<Vec<_>>>()?
                .join(",")
        );
        match statements.last_mut().filter(|statement| statement.len() < STATEMENT_BYTES) {
            Some(statement) => statement.extend([",", &tuple]),
            None => statements.push(format!("{start}{tuple}")),
        }
    }
    Ok((batch.num_rows() as u64, statements))
}
