//! What is remembered of scripts: a note on each output, and the history of their runs.

use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;
use weir_core::Result;

use crate::{Catalog, failed, new_id};

const HISTORY_MILLIS: i64 = 30 * 24 * 3600 * 1000;

/// Part of the catalog's format. Times are in milliseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Run {
    pub script: String,
    pub output: String,
    /// What asked for it: `exec`, `refresh`, `update`, `scheduler` or `query`.
    pub trigger: String,
    pub reason: String,
    pub started: i64,
    pub finished: i64,
    pub rows: Option<u64>,
    pub error: Option<String>,
}

pub(crate) async fn put_note(connection: &mut AnyConnection, (name, note): &(String, String)) -> Result<()> {
    let sql = "INSERT INTO weir_notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET note = $2";
    sqlx::query(sql).bind(name).bind(note).execute(connection).await.map(drop).map_err(failed)
}

impl Catalog {
    pub async fn note(&self, name: &str) -> Result<Option<String>> {
        let Some(pool) = self.reader().await? else { return Ok(None) };
        Ok(sqlx::query_scalar("SELECT note FROM weir_notes WHERE name = $1")
            .bind(name)
            .fetch_all(pool)
            .await
            .map_err(failed)?
            .pop())
    }

    pub async fn put_note(&self, note: &(String, String)) -> Result<()> {
        put_note(&mut *self.writer().await?.acquire().await.map_err(failed)?, note).await
    }

    pub async fn add_run(&self, run: &Run) -> Result<()> {
        if run.error.is_none() {
            weir_core::metrics::METRICS.script_built.of(&run.script).set(run.finished / 1000);
        }
        let (pool, details) = (self.writer().await?, serde_json::to_string(run).map_err(failed)?);
        let insert = sqlx::query("INSERT INTO weir_runs VALUES ($1, $2, $3, $4)")
            .bind(new_id())
            .bind(&run.script)
            .bind(run.started);
        insert.bind(details).execute(pool).await.map_err(failed)?;
        sqlx::query("DELETE FROM weir_runs WHERE started < $1")
            .bind(run.started - HISTORY_MILLIS)
            .execute(pool)
            .await
            .map(drop)
            .map_err(failed)
    }

    /// The newest first.
    pub async fn runs(&self, script: Option<&str>, limit: i64) -> Result<Vec<Run>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        let sql = match script {
            Some(_) => "SELECT details FROM weir_runs WHERE script = $1 ORDER BY started DESC LIMIT $2",
            None => "SELECT details FROM weir_runs WHERE script <> $1 ORDER BY started DESC LIMIT $2",
        };
        let runs: Vec<String> = sqlx::query_scalar(sql)
            .bind(script.unwrap_or_default())
            .bind(limit)
            .fetch_all(pool)
            .await
            .map_err(failed)?;
        runs.iter().map(|run| serde_json::from_str(run).map_err(failed)).collect()
    }
}
