//! Turns a query into one logical plan, sends each source the part that it can do exactly, and runs the rest.

mod calls;
mod comprehension;
mod explain;
mod home;
mod information_schema;
mod listing;
mod manage;
mod pivot;
mod pushdown;
mod remote;
mod scripts;
mod session;
mod show;
mod sql;
mod statement;
mod tables;
mod views;
mod writes;

use std::sync::Arc;

use async_trait::async_trait;
use weir_catalog::Catalog;
use weir_core::connectors::Connectors;
use weir_core::planner::{
    Caller, CatalogFilter, ConnectionListing, Description, Explanation, Load, Planner, Query, Request,
};
use weir_core::settings::Settings;
use weir_core::storage::{Storage, Written};
use weir_core::{Result, Rows, runtime, types};
use weir_engine::Engine;

use crate::scripts::Scheduler;
use crate::session::{Purpose, Session};
use crate::statement::{Planned, Statement};
use crate::writes::Command;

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
    clock: Clock,
}

impl QueryPlanner {
    pub fn new(
        settings: &Settings,
        engine: Arc<Engine>,
        catalog: Arc<Catalog>,
        connectors: Arc<dyn Connectors>,
        storage: Arc<dyn Storage>,
        clock: Clock,
    ) -> Self {
        Self(Arc::new(Services { settings: settings.clone(), engine, catalog, connectors, storage, clock }))
    }

    /// Refreshes saved scripts as they come due, for as long as it is awaited.
    pub async fn schedule(&self) -> Result<()> {
        if !self.0.settings.planner.scheduler {
            return std::future::pending().await;
        }
        runtime::run(Scheduler::new(self.0.clone()).run()).await
    }

    /// Refreshes the saved scripts that are due now.
    pub async fn refresh_due(&self) {
        Scheduler::new(self.0.clone()).run_once().await;
    }
}

#[async_trait]
impl Planner for QueryPlanner {
    async fn execute(&self, query: Query) -> Result<Rows> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Run, query.timeout);
        let rows = match session.in_time(session.plan(&query, false)).await?.planned {
            Planned::Query(plan) => session.in_time(session.run(plan)).await?,
            Planned::Comprehension(lowered) => session.in_time(session.run_lowered(*lowered)).await?,
            Planned::Explain { query, analyze } => {
                explain::rows(session.in_time(session.explain(*query, analyze)).await?)?
            }
            // Each build has a time limit of its own.
            Planned::Command(build @ Command::Building(_)) => return build.run().await,
            Planned::Progress(rows) => return Ok(rows),
            Planned::Command(command) => return session.in_time(command.run()).await,
        };
        Ok(session.stream_in_time(rows))
    }

    async fn describe(&self, query: Query) -> Result<Description> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Describe, query.timeout);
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

    async fn explain(&self, query: Query) -> Result<Explanation> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Describe, query.timeout);
        let explain = async {
            match session.plan(&query, false).await?.planned {
                Planned::Explain { query, analyze } => session.explain(*query, analyze).await,
                query => session.explain(query, false).await,
            }
        };
        session.in_time(explain).await
    }

    async fn catalog(&self, caller: Caller, filter: CatalogFilter) -> Result<Vec<ConnectionListing>> {
        let session = Session::new(self.0.clone(), caller, Purpose::Describe, None);
        session.in_time(session.list(&filter)).await
    }

    /// An upload has no time limit: its size has one.
    async fn load(&self, caller: Caller, load: Load, rows: Rows) -> Result<Written> {
        Session::new(self.0.clone(), caller, Purpose::Run, None).load(load, rows).await
    }

    async fn manage(&self, caller: Caller, request: Request) -> Result<serde_json::Value> {
        Session::new(self.0.clone(), caller, Purpose::Run, None).manage(request).await
    }
}
