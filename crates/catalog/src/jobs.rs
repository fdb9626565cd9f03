//! Jobs, which any process may be asked about while one of them runs the query.

use serde::{Deserialize, Serialize};
use weir_core::{Error, Result};

use crate::{Catalog, failed};

/// Part of the catalog's format. Times are in milliseconds since 1970.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub owner: String,
    pub status: JobStatus,
    pub submitted: i64,
    /// When its process last gave a sign of life.
    pub updated: i64,
    pub expires: i64,
    /// The number of rows in each file of its result so far.
    pub parts: Vec<u64>,
    pub rows: u64,
    pub error: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobStatus {
    Queued,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl Job {
    pub fn is_open(&self) -> bool {
        matches!(self.status, JobStatus::Queued | JobStatus::Running)
    }
}

impl Catalog {
    async fn put_job(&self, sql: &'static str, job: &Job) -> Result<bool> {
        let details = serde_json::to_string(job).map_err(failed)?;
        let query =
            sqlx::query(sql).bind(&job.id).bind(&job.owner).bind(i64::from(job.is_open())).bind(job.expires);
        Ok(query.bind(details).execute(self.writer().await?).await.map_err(failed)?.rows_affected() > 0)
    }

    pub async fn add_job(&self, job: &Job) -> Result<()> {
        self.put_job("INSERT INTO weir_jobs VALUES ($1, $2, $3, $4, $5)", job).await.map(drop)
    }

    /// False if the job has ended in the meantime, as by a cancel.
    pub async fn update_job(&self, job: &Job) -> Result<bool> {
        self.put_job("UPDATE weir_jobs SET open = $3, expires = $4, details = $5 WHERE id = $1 AND owner = $2 AND open = 1", job).await
    }

    async fn select_jobs<'a>(
        &self,
        query: sqlx::query::QueryScalar<'a, sqlx::Any, String, sqlx::any::AnyArguments>,
    ) -> Result<Vec<Job>> {
        let Some(pool) = self.reader().await? else { return Ok(Vec::new()) };
        query
            .fetch_all(pool)
            .await
            .map_err(failed)?
            .iter()
            .map(|job| serde_json::from_str(job).map_err(failed))
            .collect()
    }

    pub async fn job(&self, id: &str) -> Result<Option<Job>> {
        let query =
            sqlx::query_scalar("SELECT details FROM weir_jobs WHERE id = $1").bind(id.replace('\0', ""));
        Ok(self.select_jobs(query).await?.pop())
    }

    pub async fn open_jobs(&self, owner: &str) -> Result<Vec<Job>> {
        self.select_jobs(
            sqlx::query_scalar("SELECT details FROM weir_jobs WHERE owner = $1 AND open = 1").bind(owner),
        )
        .await
    }

    pub async fn expired_jobs(&self, now: i64) -> Result<Vec<Job>> {
        self.select_jobs(sqlx::query_scalar("SELECT details FROM weir_jobs WHERE expires <= $1").bind(now))
            .await
    }

    pub async fn forget_job(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM weir_jobs WHERE id = $1")
            .bind(id)
            .execute(self.writer().await?)
            .await
            .map(drop)
            .map_err(failed)
    }
}
