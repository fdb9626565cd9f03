//! Jobs: queries that run on after their request. The catalog has their state and the storage their rows, so any
//! replica can answer for one.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use weir_catalog::{Job, JobStatus, new_id};
use weir_core::planner::Query;
use weir_core::storage::ResultPart;
use weir_core::{Code, Result, Rows, runtime, size_of, types};

use crate::Services;
use crate::session::{Purpose, Session};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// A job whose process has given no sign for this long has died with it.
const SILENCE_MILLIS: i64 = 20_000;
const MAX_OPEN_FOR_EACH_CALLER: usize = 32;
const PART_BYTES: usize = 4 << 20;
const MAX_RESULT_BYTES: usize = 100 << 30;

fn report(job: &Job) -> Value {
    let time = |millis| {
        chrono::DateTime::from_timestamp_millis(millis)
            .map(|time| time.to_rfc3339_opts(chrono::SecondsFormat::Millis, true))
    };
    let mut report = json!({
        "id": job.id,
        "status": job.status,
        "progress": {"rows": job.rows, "elapsed_ms": job.updated - job.submitted},
        "submitted_at": time(job.submitted),
        "expires_at": time(job.expires),
    });
    job.error.iter().for_each(|error| report["error"] = json!(error));
    report
}

impl Services {
    /// As of now.
    fn stamped(&self, job: Job) -> Job {
        let (updated, retention) = ((self.clock)(), self.settings.jobs.retention.as_millis() as i64);
        Job { updated, expires: updated + retention + if job.is_open() { SILENCE_MILLIS } else { 0 }, ..job }
    }

    async fn drop_job(&self, id: &str) -> Result<()> {
        self.storage.drop_result(id).await?;
        self.catalog.forget_job(id).await
    }

    /// Removes jobs as they expire and frees dropped tables, for as long as it is awaited.
    pub(crate) async fn expire_jobs(self: Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(
                self.settings.jobs.retention.clamp(Duration::from_secs(1), Duration::from_secs(60)),
            )
            .await;
            let sweep = async {
                for job in self.catalog.expired_jobs((self.clock)()).await? {
                    self.drop_job(&job.id).await?;
                }
                self.free_persisted().await
            };
            if let Err(error) = sweep.await {
                tracing::warn!("removing expired jobs failed, and will be tried again: {error}");
            }
        }
    }
}

impl Session {
    /// A query that can't be planned is refused here, and becomes no job.
    pub(crate) async fn submit(self: &Arc<Self>, query: Query) -> Result<Value> {
        self.in_time(self.plan(&query, false)).await?;
        let services = &self.services;
        let now = (services.clock)();
        let open = services.catalog.open_jobs(self.caller.owner()).await?;
        if open.iter().filter(|job| job.updated + SILENCE_MILLIS > now).count() >= MAX_OPEN_FOR_EACH_CALLER {
            return Err(Code::TooManyRequests
                .error(format!("you already have {MAX_OPEN_FOR_EACH_CALLER} jobs that have not ended")));
        }
        let (id, status) = (new_id() + &new_id(), JobStatus::Queued);
        let job = Job {
            id,
            owner: self.caller.owner().into(),
            status,
            submitted: now,
            updated: now,
            expires: now,
            parts: Vec::new(),
            rows: 0,
            error: None,
        };
        let job = services.stamped(job);
        services.catalog.add_job(&job).await?;
        let (mut reply, footprint) = (report(&job), self.reads.footprint());
        (reply["reads"], reply["writes"]) = (json!(footprint.read), json!(footprint.written));
        runtime::detach(Session::of(services.clone(), &query, Purpose::Build).see_through(query, job));
        Ok(reply)
    }

    async fn see_through(self: Arc<Self>, query: Query, job: Job) {
        let (services, id, job) = (&self.services, job.id.clone(), Mutex::new(job));
        let beat = async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                let now = services.stamped(job.lock().clone());
                if let Ok(false) = services.catalog.update_job(&now).await {
                    return;
                }
            }
        };
        let outcome = tokio::select! {
            outcome = self.run_job(&query, &job) => Some(outcome),
            () = beat => None,
        };
        let status = if let Some(Ok(())) = outcome { JobStatus::Succeeded } else { JobStatus::Failed };
        let ended =
            services.stamped(Job { status, error: outcome.and_then(Result::err), ..job.into_inner() });
        match services.catalog.update_job(&ended).await {
            Ok(true) if status == JobStatus::Succeeded => {}
            _ => drop(services.storage.drop_result(&id).await),
        }
    }

    async fn run_job(self: &Arc<Self>, query: &Query, job: &Mutex<Job>) -> Result<()> {
        let _turn = self.services.job_turns.acquire().await;
        job.lock().status = JobStatus::Running;
        let rows = self.execute(query).await?;
        let schema = types::plain_schema(&rows.schema);
        let mut batches = runtime::offload(rows.cast(schema.clone()).batches).fuse();
        let mut total = 0;
        // There is always a first part, which has the columns.
        while !batches.is_done() {
            let (mut held, mut bytes, mut count) = (Vec::new(), 0, 0);
            while bytes < PART_BYTES
                && let Some(batch) = batches.try_next().await?
            {
                (bytes, count) = (bytes + size_of(&batch), count + batch.num_rows() as u64);
                job.lock().rows += batch.num_rows() as u64;
                held.push(Ok(batch));
            }
            total += bytes;
            if total > MAX_RESULT_BYTES {
                return Err(Code::TooLarge
                    .error("the result is larger than 100 GB")
                    .with_hint("write it to a table"));
            }
            let part = Some(job.lock())
                .map(|job| ResultPart { job: job.id.clone(), number: job.parts.len() })
                .unwrap_or_default();
            self.services.storage.keep_result(&part, Rows::new(schema.clone(), stream::iter(held))).await?;
            job.lock().parts.push(count);
        }
        Ok(())
    }

    /// Another caller's job does not exist.
    async fn own_job(&self, id: &str) -> Result<Job> {
        let now = (self.services.clock)();
        let job = self
            .services
            .catalog
            .job(id)
            .await?
            .filter(|job| job.owner == self.caller.owner() && job.expires > now);
        let job =
            job.ok_or_else(|| Code::NotFound.error("there is no such job").with_hint("it may have expired"))?;
        if job.is_open() && job.updated + SILENCE_MILLIS <= now {
            return Ok(Job {
                status: JobStatus::Failed,
                error: Some(Code::Unavailable.error("the process that ran the job has stopped")),
                ..job
            });
        }
        Ok(job)
    }

    pub(crate) async fn job(&self, id: &str) -> Result<Value> {
        self.own_job(id).await.map(|job| report(&job))
    }

    /// Stops a job that is under way, and removes one that has ended.
    pub(crate) async fn cancel_job(&self, id: &str) -> Result<Value> {
        let job = self.own_job(id).await?;
        let cancelled = self.services.stamped(Job { status: JobStatus::Cancelled, ..job.clone() });
        if job.is_open() && self.services.catalog.update_job(&cancelled).await? {
            return Ok(report(&cancelled));
        }
        self.services.drop_job(id).await.map(|()| report(&job))
    }

    pub(crate) async fn job_rows(&self, id: &str, offset: u64, limit: u64) -> Result<Rows> {
        let job = self.own_job(id).await?;
        if job.status != JobStatus::Succeeded {
            let state =
                format!("the job has no result: it is {}", json!(job.status).as_str().unwrap_or_default());
            return Err(
                Code::Conflict.error(job.error.map_or(state, |error| format!("the job failed: {error}")))
            );
        }
        let (end, mut first, mut parts) = (offset.saturating_add(limit), 0, Vec::new());
        for (number, count) in job.parts.iter().enumerate() {
            parts.extend((first < end && first + count > offset).then_some((number, first)));
            first += count;
        }
        let (storage, id) = (self.services.storage.clone(), job.id);
        let schema =
            storage.read_result(&ResultPart { job: id.clone(), number: job.parts.len() - 1 }).await?.schema;
        let batches = async_stream::try_stream! {
            for (number, mut first) in parts {
                let mut batches = storage.read_result(&ResultPart { job: id.clone(), number }).await?.batches;
                while let Some(batch) = batches.try_next().await? {
                    let within = |row: u64| row.saturating_sub(first).min(batch.num_rows() as u64) as usize;
                    yield batch.slice(within(offset), within(end) - within(offset));
                    first += batch.num_rows() as u64;
                }
            }
        };
        Ok(Rows::new(schema, batches))
    }
}
