//! The queries that this process runs, and the last ones that it ran.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::{Instant, SystemTime};

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_core::access::Identity;
use weir_core::planner::{Language, Query, QueryReport};
use weir_core::{Code, Error, Result, Rows, telemetry};

use crate::session::Session;

const RECENT_QUERIES: usize = 200;
const SHOWN_BYTES: usize = 4096;

/// Not a part of the planner, so that it outlives a reload.
static ACTIVITY: LazyLock<Mutex<Activity>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Activity {
    running: HashMap<String, Arc<Run>>,
    recent: VecDeque<Arc<Run>>,
}

struct Run {
    id: String,
    text: String,
    language: Language,
    identity: Option<Arc<Identity>>,
    trace_id: Option<String>,
    started: (SystemTime, Instant),
    cancelled: CancellationToken,
    progress: Mutex<Progress>,
    /// Kept here, so that a cancel can drop them while the client is not reading.
    rows: Mutex<Option<Rows>>,
}

#[derive(Default)]
struct Progress {
    rows: u64,
    ended: Option<(Instant, Result<()>)>,
}

fn cancelled() -> Error {
    Code::Cancelled.error("the query was cancelled")
}

impl Run {
    /// Only the first end counts.
    fn end(&self, outcome: Result<()>) {
        self.progress.lock().ended.get_or_insert((Instant::now(), outcome));
    }

    fn cancel(&self) {
        self.end(Err(cancelled()));
        self.cancelled.cancel();
        drop(self.rows.try_lock().map(|mut rows| rows.take()));
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.cancelled.run_until_cancelled(work).await.unwrap_or_else(|| Err(cancelled()));
        outcome.inspect_err(|error| self.end(Err(error.clone())))
    }

    fn report(&self) -> QueryReport {
        let progress = self.progress.lock();
        let (status, ended, error) = match &progress.ended {
            None => ("running", Instant::now(), None),
            Some((at, Ok(()))) => ("succeeded", *at, None),
            Some((at, Err(error))) if error.code == Code::Cancelled => ("cancelled", *at, None),
            Some((at, Err(error))) => ("failed", *at, Some(error.clone())),
        };
        QueryReport {
            id: self.id.clone(),
            status: status.into(),
            query: self.text.clone(),
            language: self.language.name().into(),
            subject: self.identity.as_ref().map(|identity| identity.subject.clone()),
            started_at: humantime::format_rfc3339_millis(self.started.0).to_string(),
            elapsed_ms: (ended - self.started.1).as_micros() as f64 / 1000.0,
            rows: progress.rows,
            trace_id: self.trace_id.clone(),
            error,
        }
    }
}

/// Lists its run as running until it is dropped.
struct Listed(Arc<Run>);

impl Drop for Listed {
    fn drop(&mut self) {
        let run = &self.0;
        run.end(Err(cancelled()));
        drop(run.rows.lock().take());
        if run.trace_id.is_some() {
            let QueryReport { id, status, elapsed_ms, rows, trace_id, .. } = run.report();
            tracing::info!(query_id = id, status, elapsed_ms, rows, trace_id, "a query ended");
        }
        let mut activity = ACTIVITY.lock();
        activity.running.remove(&run.id);
        activity.recent.truncate(RECENT_QUERIES - 1);
        activity.recent.push_front(run.clone());
    }
}

/// Runs a query in such a way that it can be listed and cancelled.
pub(crate) async fn listed(query: &Query, start: impl Future<Output = Result<Rows>>) -> Result<Rows> {
    if query.id.is_empty() {
        return start.await;
    }
    let saved = query.endpoint.as_ref().map(|call| &call.name).or(query.file.as_ref());
    let text = saved.filter(|_| query.text.is_empty()).unwrap_or(&query.text);
    let run = Arc::new(Run {
        id: query.id.clone(),
        text: text[..text.floor_char_boundary(SHOWN_BYTES)].into(),
        language: query.language,
        identity: query.caller.identity.clone(),
        trace_id: telemetry::trace_id(),
        started: (SystemTime::now(), Instant::now()),
        cancelled: CancellationToken::new(),
        progress: Mutex::default(),
        rows: Mutex::default(),
    });
    ACTIVITY.lock().running.insert(run.id.clone(), run.clone());
    let listed = Listed(run.clone());
    let rows = run.unless_cancelled(start).await?;
    let schema = run.rows.lock().insert(rows).schema.clone();
    let batches = async_stream::try_stream! {
        let mut batches = stream::poll_fn(|context| match run.rows.lock().as_mut() {
            Some(rows) => rows.batches.poll_next_unpin(context),
            None => Poll::Ready(Some(Err(cancelled()))),
        });
        while let Some(batch) = run.unless_cancelled(futures::TryStreamExt::try_next(&mut batches)).await? {
            run.progress.lock().rows += batch.num_rows() as u64;
            yield batch;
        }
        run.end(Ok(()));
    };
    Ok(Rows::new(schema, batches).holding(listed))
}

impl Session {
    /// An admin's are everyone's.
    fn own_runs(&self) -> Vec<Arc<Run>> {
        let is_own = |run: &&Arc<Run>| {
            self.is_admin() || run.identity.as_ref().is_some_and(|maker| maker.owner == self.caller.owner())
        };
        let activity = ACTIVITY.lock();
        activity.running.values().chain(&activity.recent).filter(is_own).cloned().collect()
    }

    pub(crate) fn queries(&self) -> Vec<QueryReport> {
        self.own_runs().iter().map(|run| run.report()).collect()
    }

    pub(crate) fn cancel_query(&self, id: &str) -> Vec<QueryReport> {
        self.own_runs()
            .iter()
            .filter(|run| run.id == id)
            .inspect(|run| run.cancel())
            .map(|run| run.report())
            .collect()
    }
}
