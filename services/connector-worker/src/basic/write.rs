//! Writes rows by plain INSERT and UPDATE in one transaction. Not every database can roll back a change of a table's
//! columns, so one that is replaced keeps them.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use weir_core::connectors::{Dialect, Output, Table};
use weir_core::{Code, Result, Rows, runtime};

use super::{Database, Driver, Transaction};
use crate::output::{Prepared, repeated_key};

/// Half of what SQL Server takes in one INSERT.
const ROWS_IN_STATEMENT: usize = 500;

struct Statements {
    dialect: Dialect,
    table: String,
    columns: Prepared,
    /// Whether a row may be there already.
    merges: bool,
    seen: HashSet<String>,
}

impl Statements {
    fn of(&mut self, rows: &RecordBatch) -> Result<Vec<String>> {
        let Self { dialect, table, columns: Prepared { names, keys, .. }, merges, seen } = self;
        let values = rows
            .columns()
            .iter()
            .map(|column| dialect.literals(column.as_ref()))
            .collect::<Result<Vec<_>>>()?;
        if *dialect == Dialect::Oracle && values.iter().flatten().any(|value| value == "''") {
            return Err(Code::InvalidValue
                .error("oracle would store an empty text as NULL")
                .with_hint("write nullif(column, '')"));
        }
        let insert = format!("INSERT INTO {table} ({})", names.join(", "));
        let list =
            |row: usize| values.iter().map(|column| column[row].as_str()).collect::<Vec<_>>().join(", ");
        let pairs = |row: usize, of_keys: bool, between: &str| {
            let own = names.iter().zip(&values).filter(|(name, _)| keys.contains(name) == of_keys);
            own.map(|(name, column)| format!("{name} = {}", column[row])).collect::<Vec<_>>().join(between)
        };
        let (all, mut statements) = (0..rows.num_rows(), Vec::new());
        for row in all.clone().filter(|_| !keys.is_empty()) {
            let (same, changes) = (pairs(row, true, " AND "), pairs(row, false, ", "));
            if *merges {
                statements.extend(
                    (!changes.is_empty()).then(|| format!("UPDATE {table} SET {changes} WHERE {same}")),
                );
                let is_new = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {same})");
                statements.push(format!(
                    "{insert} SELECT {} FROM {} WHERE {is_new}",
                    list(row),
                    dialect.one_row()
                ));
            }
            if !seen.insert(same) {
                return Err(repeated_key());
            }
        }
        Ok(match dialect {
            _ if *merges => statements,
            Dialect::Oracle => vec![format!("{insert} {}", dialect.rows(rows)?)],
            _ => vec![format!(
                "{insert} VALUES {}",
                all.map(|row| format!("({})", list(row))).collect::<Vec<_>>().join(", ")
            )],
        })
    }
}

pub(super) async fn write<D: Driver>(
    database: &Database<D>,
    output: &Output,
    existing: Option<&Table>,
    rows: Rows,
) -> Result<u64> {
    let (dialect, path) = (D::DIALECT, output.schema.iter().chain([&output.name]).map(|part| &part.text));
    let table = existing.map_or_else(|| dialect.quote_path(path), Table::quoted_name);
    let (columns, rows) = Prepared::new(dialect, output, existing, rows)?;
    let key = (!columns.keys.is_empty()).then(|| format!("PRIMARY KEY ({})", columns.keys.join(", ")));
    let create = format!(
        "CREATE TABLE {table} ({})",
        columns.definitions.iter().cloned().chain(key).collect::<Vec<_>>().join(", ")
    );
    let merges = existing.is_some() && !output.replace && !columns.keys.is_empty();
    let mut statements = Statements { dialect, table: table.clone(), columns, merges, seen: HashSet::new() };
    let backslashes = database.check_backslashes("\\").await;
    // Oracle and MySQL commit a CREATE at once.
    let mut made = Made(None);
    let mut lease = database.pool.lease().await?;
    D::transaction(lease.connection(), Transaction::Write).await?;
    if existing.is_none() {
        D::execute(lease.connection(), &create).await?;
        D::transaction(lease.connection(), Transaction::Commit).await?;
        made.0 = Some(Box::pin(drop_table(database.pool.clone(), table)));
        D::transaction(lease.connection(), Transaction::Write).await?;
    } else if output.replace {
        D::execute(lease.connection(), &format!("DELETE FROM {table}")).await?;
    }
    let (mut batches, mut count) = (runtime::offload(rows.batches), 0);
    while let Some(batch) = batches.try_next().await? {
        for start in (0..batch.num_rows()).step_by(ROWS_IN_STATEMENT) {
            for sql in statements.of(&batch.slice(start, ROWS_IN_STATEMENT.min(batch.num_rows() - start)))? {
                if sql.contains('\\') {
                    backslashes.clone()?;
                }
                D::execute(lease.connection(), &sql).await?;
            }
        }
        count += batch.num_rows() as u64;
    }
    // A commit whose answer is lost may have been made.
    made.0 = None;
    D::transaction(lease.connection(), Transaction::Commit).await?;
    lease.release();
    Ok(count)
}

/// Drops a new table whose rows never came.
struct Made(Option<futures::future::BoxFuture<'static, Result<()>>>);

impl Drop for Made {
    fn drop(&mut self) {
        if let Some(undo) = self.0.take() {
            runtime::clean_up(async { drop(undo.await) });
        }
    }
}

async fn drop_table<D: Driver>(pool: std::sync::Arc<crate::pool::Pool<D>>, table: String) -> Result<()> {
    let mut lease = pool.lease().await?;
    D::transaction(lease.connection(), Transaction::Write).await?;
    D::execute(lease.connection(), &format!("DROP TABLE {table}")).await?;
    D::transaction(lease.connection(), Transaction::Commit).await.map(|()| lease.release())
}
