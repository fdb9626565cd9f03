//! The files of each version of a table, and the pins that keep old ones from being cleaned up.
//!
//! A file or definition belongs to the versions from `added` up to, but not including, `removed`.

use std::collections::HashSet;

use sqlx::AnyConnection;
use weir_core::storage::{Definition, SnapshotId};
use weir_core::{Code, Result};

use crate::{Catalog, Commit, Content, failed, now};

/// The `removed` of what is current.
const NEVER: i64 = i64::MAX;

#[derive(Debug, Clone)]
pub struct FileEntry {
    pub path: String,
    /// JSON that belongs to the storage service.
    pub details: String,
}

pub(crate) async fn record(
    connection: &mut AnyConnection,
    commit: &Commit,
    version: i64,
    now: i64,
) -> sqlx::Result<()> {
    if let Some(old) = &commit.old {
        let retire = |sql| sqlx::query(sql).bind(version).bind(now).bind(&old.id).bind(NEVER);
        if commit.new.as_ref().is_none_or(|new| new.id != old.id || new.content != old.content) {
            retire("UPDATE weir_definitions SET removed = $1, removed_at = $2 WHERE table_id = $3 AND removed = $4").execute(&mut *connection).await?;
        }
        if commit.new.as_ref().is_none_or(|new| new.id != old.id) {
            retire(
                "UPDATE weir_files SET removed = $1, removed_at = $2 WHERE table_id = $3 AND removed = $4",
            )
            .execute(&mut *connection)
            .await?;
        }
        for path in &commit.removed {
            let sql = "UPDATE weir_files SET removed = $1, removed_at = $2 WHERE table_id = $3 AND removed = $4 AND path = $5";
            retire(sql).bind(path).execute(&mut *connection).await?;
        }
    }
    let Some(new @ crate::Object { content: Content::Table(definition), .. }) = &commit.new else {
        return Ok(());
    };
    if commit.old.as_ref().is_none_or(|old| new.id != old.id || new.content != old.content) {
        let json = serde_json::to_string(definition).map_err(|error| sqlx::Error::Encode(error.into()))?;
        let insert = sqlx::query("INSERT INTO weir_definitions VALUES ($1, $2, $3, 0, 0, $4)")
            .bind(&new.id)
            .bind(version)
            .bind(NEVER);
        insert.bind(json).execute(&mut *connection).await?;
    }
    for file in &commit.added {
        let insert = sqlx::query("INSERT INTO weir_files VALUES ($1, $2, $3, $4, 0, $5)")
            .bind(&new.id)
            .bind(&file.path);
        insert.bind(version).bind(NEVER).bind(&file.details).execute(&mut *connection).await?;
    }
    Ok(())
}

/// Holds for a row of `weir_files` or `weir_definitions`, called `old`, that no reader can want any more.
macro_rules! unwanted {
    () => {
        "old.removed_at BETWEEN 1 AND $1 AND NOT EXISTS (SELECT 1 FROM weir_pins
            WHERE name = old.table_id AND version >= old.added AND version < old.removed)"
    };
}

impl Catalog {
    /// The files are in the order of their paths' bytes, which every process agrees on.
    pub async fn snapshot(&self, id: &SnapshotId) -> Result<(Definition, Vec<FileEntry>)> {
        let pool = self.writer().await?;
        let files = sqlx::query_as(
            "SELECT path, details FROM weir_files WHERE table_id = $1 AND added <= $2 AND removed > $2",
        );
        let mut files: Vec<(String, String)> =
            files.bind(&id.table_id).bind(id.version).fetch_all(pool).await.map_err(failed)?;
        files.sort();
        // Read second, the horizon shows whether a clean-up has taken any of the files.
        let sql = "SELECT definition FROM weir_definitions WHERE table_id = $1 AND added <= $2 AND removed > $2 AND horizon <= $2";
        let found: Vec<String> = sqlx::query_scalar(sql)
            .bind(&id.table_id)
            .bind(id.version)
            .fetch_all(pool)
            .await
            .map_err(failed)?;
        let gone = || {
            Code::Conflict
                .error(format!("the query's version of {} was cleaned up", id.name))
                .with_hint("run it again, or raise storage.retention")
        };
        let definition = serde_json::from_str(found.first().ok_or_else(gone)?).map_err(failed)?;
        Ok((definition, files.into_iter().map(|(path, details)| FileEntry { path, details }).collect()))
    }

    /// Each pin is a table's id and a version that is being read, or the id of a write that is under way.
    pub async fn renew_pins(&self, pins: &[(String, i64)], until: i64) -> Result<()> {
        for (name, version) in pins {
            let sql = "INSERT INTO weir_pins VALUES ($1, $2, $3) ON CONFLICT (name, version) DO UPDATE SET expires = $3";
            sqlx::query(sql)
                .bind(name)
                .bind(version)
                .bind(until)
                .execute(self.writer().await?)
                .await
                .map_err(failed)?;
        }
        Ok(())
    }

    /// Forgets the files that were superseded by `time` and are not pinned. Returns their tables' ids and their paths.
    pub async fn forget_files(&self, time: i64) -> Result<Vec<(String, String)>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let any = "SELECT 1 FROM weir_files WHERE removed_at BETWEEN 1 AND $1 UNION ALL SELECT 1 FROM weir_definitions WHERE removed_at BETWEEN 1 AND $1 LIMIT 1";
        if sqlx::query(any).bind(time).fetch_all(pool).await.map_err(failed)?.is_empty() {
            return Ok(Vec::new());
        }
        let (mut transaction, _) = self.begin().await?;
        let forget = async {
            sqlx::query("DELETE FROM weir_pins WHERE expires < $1")
                .bind(now())
                .execute(&mut *transaction)
                .await?;
            let files = concat!(
                "DELETE FROM weir_files AS old WHERE ",
                unwanted!(),
                " RETURNING table_id, path, removed"
            );
            let files: Vec<(String, String, i64)> =
                sqlx::query_as(files).bind(time).fetch_all(&mut *transaction).await?;
            for (table_id, removed) in
                files.iter().map(|(table_id, _, removed)| (table_id, removed)).collect::<HashSet<_>>()
            {
                let raise = sqlx::query(
                    "UPDATE weir_definitions SET horizon = $2 WHERE table_id = $1 AND horizon < $2",
                );
                raise.bind(table_id).bind(removed).execute(&mut *transaction).await?;
            }
            sqlx::query(concat!("DELETE FROM weir_definitions AS old WHERE ", unwanted!()))
                .bind(time)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await.map(|()| files)
        };
        Ok(forget.await.map_err(failed)?.into_iter().map(|(table_id, path, _)| (table_id, path)).collect())
    }

    /// The names of the live pins, and then every file as `table id/path`. A write that commits in between is in one.
    pub async fn files_in_use(&self) -> Result<(HashSet<String>, HashSet<String>)> {
        let pool = self.writer().await?;
        let pins = sqlx::query_scalar("SELECT name FROM weir_pins WHERE expires >= $1")
            .bind(now())
            .fetch_all(pool)
            .await
            .map_err(failed)?;
        let files = sqlx::query_scalar("SELECT table_id || '/' || path FROM weir_files")
            .fetch_all(pool)
            .await
            .map_err(failed)?;
        Ok((pins.into_iter().collect(), files.into_iter().collect()))
    }
}
