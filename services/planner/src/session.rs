//! One query's run: who it is for, what it has read, and its limits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SessionState, TaskContext};
use futures::TryStreamExt;
use parking_lot::Mutex;
use weir_core::connectors::Table;
use weir_core::footprint::Tracking;
use weir_core::planner::{Caller, Query};
use weir_core::{Code, Error, Result, Rows};

use crate::Services;
use crate::comprehension::Running;
use crate::reads::Reads;

const MAX_EXPANSIONS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run,
    /// Of a script's output, which may take longer than a query.
    Build,
    /// Planning alone, which takes no lock.
    Describe,
}

pub(crate) struct Session {
    pub(crate) services: Arc<Services>,
    pub(crate) state: SessionState,
    pub(crate) caller: Caller,
    pub(crate) purpose: Purpose,
    /// Set where the caller's grant is on a saved query, and not on its tables.
    pub(crate) is_endpoint: bool,
    pub(crate) reads: Arc<Reads>,
    /// Has the query's share of the memory.
    pub(crate) runtime: Arc<RuntimeEnv>,
    /// The stored tables that the query reads: each in one version, which stays readable until the query ends.
    pub(crate) stored: tokio::sync::Mutex<HashMap<String, Table>>,
    /// Set by a join hint: the joins run here, with their sides as they stand in the plan.
    pub(crate) joins_as_written: AtomicBool,
    /// Those of users' functions. Dropping one cancels it.
    pub(crate) evaluators: Arc<Mutex<Vec<Running>>>,
    /// A hash of the statement that made each user's function that the query calls.
    pub(crate) function_texts: Mutex<BTreeMap<String, u64>>,
    /// Set by EXPLAIN ANALYZE, for which workers send back what they measure.
    pub(crate) is_measured: AtomicBool,
    pub(crate) chosen_schema: tokio::sync::OnceCell<String>,
    expansions: AtomicUsize,
    limit: Duration,
    /// Counts only while the client waits for us, so that one that reads slowly is not cut off.
    time_left: Mutex<Duration>,
    /// The connections that have a request open, for the error to name.
    waiting_for: Mutex<Vec<String>>,
}

/// Weir itself. No header can name its session, so it sees no one's temporary tables or chosen schema.
pub(crate) fn own_caller() -> Caller {
    Caller { session: "·".into(), identity: None }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Session")
    }
}

impl Session {
    pub(crate) fn new(services: Arc<Services>, caller: Caller, purpose: Purpose) -> Arc<Self> {
        Self::of(services, &Query { caller, ..Query::default() }, purpose)
    }

    pub(crate) fn of(services: Arc<Services>, query: &Query, purpose: Purpose) -> Arc<Self> {
        let reads = Reads::new(query.tracking == Tracking::States);
        Arc::new(Self {
            is_endpoint: query.endpoint.is_some(),
            ..Self::start(services, query.caller.clone(), purpose, query.timeout, reads)
        })
    }

    fn start(
        services: Arc<Services>,
        caller: Caller,
        purpose: Purpose,
        timeout: Option<Duration>,
        reads: Arc<Reads>,
    ) -> Self {
        let limits = &services.settings.limits;
        let longest = if purpose == Purpose::Build { limits.build_timeout } else { limits.query_timeout };
        let limit = timeout.unwrap_or(Duration::MAX).min(longest);
        Self {
            state: services.engine.session(),
            runtime: services.engine.query_runtime(),
            services,
            caller,
            purpose,
            is_endpoint: false,
            reads,
            stored: Default::default(),
            joins_as_written: false.into(),
            evaluators: Arc::default(),
            function_texts: Mutex::default(),
            is_measured: false.into(),
            chosen_schema: Default::default(),
            expansions: 0.into(),
            limit,
            time_left: Mutex::new(limit),
            waiting_for: Mutex::default(),
        }
    }

    /// Another session for the same caller, which sees the tables as they are now.
    pub(crate) fn fork(&self, purpose: Purpose) -> Arc<Self> {
        let fork = Self::start(self.services.clone(), self.caller.clone(), purpose, None, self.reads.inner());
        Arc::new(Self { is_endpoint: self.is_endpoint, evaluators: self.evaluators.clone(), ..fork })
    }

    /// For what Weir reads in order to serve the caller, and does not show.
    pub(crate) fn trusted(&self) -> Arc<Self> {
        let trusted =
            Self::start(self.services.clone(), own_caller(), Purpose::Describe, None, self.reads.inner());
        Arc::new(Self {
            evaluators: self.evaluators.clone(),
            chosen_schema: weir_core::names::HOME_SCHEMA.to_owned().into(),
            ..trusted
        })
    }

    pub(crate) fn task_context(&self) -> Arc<TaskContext> {
        // A plan holds its functions, and a copy of the session's takes longer than a small query.
        let (config, runtime) = (self.state.config().clone(), self.runtime.clone());
        Arc::new(TaskContext::new(
            None,
            String::new(),
            config,
            [].into(),
            [].into(),
            [].into(),
            [].into(),
            runtime,
        ))
    }

    /// Views and scripts that each read two others multiply.
    pub(crate) fn count_expansion(&self) -> Result<()> {
        if self.expansions.fetch_add(1, Ordering::Relaxed) >= MAX_EXPANSIONS {
            return Err(Code::TooComplex
                .error(format!("the query expands more than {MAX_EXPANSIONS} views or scripts")));
        }
        Ok(())
    }

    pub(crate) async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let (started, time_left) = (Instant::now(), *self.time_left.lock());
        // The work outlives the timeout, so that the error can still see what it waits for.
        let mut work = std::pin::pin!(work);
        let outcome =
            if time_left.is_zero() { None } else { tokio::time::timeout(time_left, &mut work).await.ok() };
        *self.time_left.lock() = time_left.saturating_sub(started.elapsed());
        outcome.unwrap_or_else(|| Err(self.timed_out()))
    }

    pub(crate) fn stream_in_time(self: &Arc<Self>, mut rows: Rows) -> Rows {
        let (session, schema) = (self.clone(), rows.schema.clone());
        let batches = async_stream::try_stream! {
            while let Some(batch) = session.in_time(rows.batches.try_next()).await? {
                yield batch;
            }
        };
        Rows::new(schema, batches)
    }

    fn timed_out(&self) -> Error {
        let mut waiting = self.waiting_for.lock().clone();
        waiting.sort();
        waiting.dedup();
        let cause = if waiting.is_empty() {
            String::new()
        } else {
            format!(", waiting for connection {}", waiting.join(" and "))
        };
        Code::Timeout
            .error(format!("the query took longer than {}{cause}", humantime::format_duration(self.limit)))
    }

    /// Marks a request to `connection` as open until the result is dropped.
    pub(crate) fn wait_for(self: &Arc<Self>, connection: &str) -> impl Drop + use<> {
        struct Waiting(Arc<Session>, String);

        impl Drop for Waiting {
            fn drop(&mut self) {
                let mut waiting = self.0.waiting_for.lock();
                if let Some(index) = waiting.iter().position(|connection| *connection == self.1) {
                    waiting.swap_remove(index);
                }
            }
        }

        self.waiting_for.lock().push(connection.into());
        Waiting(self.clone(), connection.into())
    }
}
