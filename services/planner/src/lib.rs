//! Turns a query into one logical plan, sends each source the part that it can do exactly, and runs the rest.

mod access;
mod activity;
mod analyze;
mod calls;
mod compile;
mod comprehension;
mod cost;
mod default_schema;
mod explain;
mod file_tables;
mod functions;
mod home;
mod information_schema;
mod jobs;
mod keys;
mod listing;
mod manage;
mod models;
mod pivot;
mod pushdown;
mod reads;
mod remote;
mod run;
mod saved;
mod scripts;
mod session;
mod show;
mod spread;
mod sql;
mod statement;
mod syntax;
mod tables;
mod templates;
mod views;
mod writes;

use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use weir_catalog::Catalog;
use weir_core::connectors::Connectors;
use weir_core::footprint::Dependency;
use weir_core::ml::Ml;
use weir_core::planner::{
    Caller, CatalogFilter, ConnectionListing, Description, Explanation, Load, Planner, Query, Request,
};
use weir_core::settings::Settings;
use weir_core::stages::Workers;
use weir_core::storage::{Storage, Written};
use weir_core::telemetry::Step;
use weir_core::{Result, Rows, runtime, types};
use weir_engine::Engine;

use crate::scripts::Scheduler;
use crate::session::{Purpose, Session};
use crate::statement::{Planned, Statement};

/// Tells the time in milliseconds since 1970.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

pub fn system_clock() -> Clock {
    Arc::new(|| chrono::Utc::now().timestamp_millis())
}

pub struct QueryPlanner(Arc<Services>);

struct Services {
    settings: Settings,
    engine: Arc<Engine>,
    catalog: Arc<Catalog>,
    connectors: Arc<dyn Connectors>,
    storage: Arc<dyn Storage>,
    ml: Arc<dyn Ml>,
    workers: OnceLock<Arc<dyn Workers>>,
    clock: Clock,
    persisted: file_tables::Persisted,
    job_turns: tokio::sync::Semaphore,
    estimator: cost::Estimator,
    templates: templates::Templates,
}

impl QueryPlanner {
    pub fn new(
        settings: &Settings,
        engine: Arc<Engine>,
        catalog: Arc<Catalog>,
        connectors: Arc<dyn Connectors>,
        storage: Arc<dyn Storage>,
        ml: Arc<dyn Ml>,
        clock: Clock,
    ) -> Self {
        let job_turns = tokio::sync::Semaphore::new(settings.jobs.concurrency.get().into());
        Self(Arc::new(Services {
            settings: settings.clone(),
            engine,
            catalog,
            connectors,
            storage,
            ml,
            workers: OnceLock::new(),
            clock,
            persisted: file_tables::Persisted::new(),
            job_turns,
            estimator: cost::Estimator::new(),
            templates: templates::Templates::new(),
        }))
    }

    /// Lets it spread large queries.
    pub fn with_workers(self, workers: Arc<dyn Workers>) -> Self {
        self.0.workers.get_or_init(|| workers);
        self
    }

    /// Runs the stages that other planners send.
    pub fn stages(self) -> datafusion_distributed::Worker {
        spread::worker(self.0)
    }

    /// Refreshes saved scripts as they come due and removes jobs as they expire, for as long as it is awaited.
    pub async fn schedule(&self) -> Result<()> {
        let jobs = runtime::run(self.0.clone().expire_jobs());
        if !self.0.settings.planner.scheduler {
            return jobs.await;
        }
        tokio::try_join!(jobs, runtime::run(Scheduler::new(self.0.clone()).run())).map(drop)
    }

    /// Refreshes the saved scripts that are due now.
    pub async fn refresh_due(&self) {
        Scheduler::new(self.0.clone()).run_once().await;
    }
}

#[async_trait]
impl Planner for QueryPlanner {
    async fn execute(&self, query: Query) -> Result<Rows> {
        let (session, step) = (Session::of(self.0.clone(), &query, Purpose::Run), Step::new("query"));
        let step = step.with("weir.query_id", &query.id).with("weir.language", query.language.name());
        step.stream(activity::listed(&query, session.execute(&query))).await
    }

    async fn describe(&self, query: Query) -> Result<Description> {
        let session = Session::of(self.0.clone(), &query, Purpose::Describe);
        let Statement { planned, parameters, all_bound } =
            session.in_time(session.plan(&query, true)).await?;
        let writes = matches!(planned, Planned::Command(_) | Planned::Progress(_));
        let columns = match planned {
            Planned::Query(plan) if all_bound => {
                types::all_nullable(session.analyze(plan)?.schema().as_arrow())
            }
            // Some plans are valid only once their parameters have types.
            Planned::Query(plan) => {
                types::all_nullable(session.analyze(plan.clone()).unwrap_or(plan).schema().as_arrow())
            }
            Planned::Comprehension(lowered) => lowered.schema,
            Planned::Explain { .. } => explain::schema(),
            Planned::Command(command) => types::all_nullable(&command.schema()),
            Planned::Progress(rows) => types::all_nullable(&rows.schema),
        };
        Ok(Description { columns: types::plain_schema(&columns), parameters, writes })
    }

    async fn explain(&self, query: Query, analyze: bool) -> Result<Explanation> {
        let session = Session::of(self.0.clone(), &query, Purpose::Describe);
        let explain = async {
            match session.plan(&query, false).await?.planned {
                Planned::Explain { query, analyze: in_text } => {
                    session.explain(*query, analyze || in_text).await
                }
                query => session.explain(query, analyze).await,
            }
        };
        session.in_time(explain).await
    }

    async fn catalog(&self, caller: Caller, filter: CatalogFilter) -> Result<Vec<ConnectionListing>> {
        let session = Session::new(self.0.clone(), caller, Purpose::Describe);
        session.in_time(session.list(&filter)).await
    }

    /// An upload has no time limit: its size has one.
    async fn load(&self, caller: Caller, load: Load, rows: Rows) -> Result<Written> {
        Session::new(self.0.clone(), caller, Purpose::Run).load(load, rows).await
    }

    async fn manage(&self, caller: Caller, request: Request) -> Result<serde_json::Value> {
        Session::new(self.0.clone(), caller, Purpose::Run).manage(request).await
    }

    async fn submit(&self, query: Query) -> Result<serde_json::Value> {
        Session::of(self.0.clone(), &query, Purpose::Describe).submit(query).await
    }

    async fn states(&self, dependencies: &[Dependency]) -> Result<Vec<String>> {
        futures::future::try_join_all(dependencies.iter().map(|dependency| self.0.state(dependency))).await
    }
}
