//! Turns a query into one logical plan, sends each source the part that it can do exactly, and runs the rest.

mod calls;
mod explain;
mod home;
mod information_schema;
mod listing;
mod manage;
mod pivot;
mod pushdown;
mod remote;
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
use weir_core::{Code, Result, Rows, types};
use weir_engine::Engine;

use crate::session::{Purpose, Session};
use crate::sql::Parameters;
use crate::statement::Planned;

pub struct QueryPlanner(Arc<Services>);

struct Services {
    settings: Settings,
    engine: Arc<Engine>,
    catalog: Arc<Catalog>,
    connectors: Arc<dyn Connectors>,
    storage: Arc<dyn Storage>,
}

impl QueryPlanner {
    pub fn new(
        settings: &Settings,
        engine: Arc<Engine>,
        catalog: Arc<Catalog>,
        connectors: Arc<dyn Connectors>,
        storage: Arc<dyn Storage>,
    ) -> Self {
        Self(Arc::new(Services { settings: settings.clone(), engine, catalog, connectors, storage }))
    }
}

#[async_trait]
impl Planner for QueryPlanner {
    async fn execute(&self, query: Query) -> Result<Rows> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Run, query.timeout);
        let start = async {
            match session.plan(&query, &mut Parameters::bound(&query.params)).await? {
                Planned::Query(plan) => session.run(plan).await,
                Planned::Explain { plan, analyze } => explain::rows(session.explain(plan, analyze).await?),
                Planned::Command(command) => command.run().await,
            }
        };
        Ok(session.stream_in_time(session.in_time(start).await?))
    }

    async fn describe(&self, query: Query) -> Result<Description> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Describe, query.timeout);
        let mut parameters = Parameters::open(&query.params);
        let planned = session.in_time(session.plan(&query, &mut parameters)).await?;
        let writes = matches!(planned, Planned::Command(_));
        let columns = match planned {
            Planned::Query(plan) if parameters.all_bound() => session.analyze(plan)?.schema().inner().clone(),
            // Some plans are valid only once their parameters have types.
            Planned::Query(plan) => session.analyze(plan.clone()).unwrap_or(plan).schema().inner().clone(),
            Planned::Explain { .. } => explain::schema(),
            Planned::Command(command) => command.schema(),
        };
        Ok(Description {
            columns: types::plain_schema(&types::all_nullable(&columns)),
            parameters: parameters.schema(),
            writes,
        })
    }

    async fn explain(&self, query: Query) -> Result<Explanation> {
        let session = Session::new(self.0.clone(), query.caller.clone(), Purpose::Describe, query.timeout);
        let explain = async {
            match session.plan(&query, &mut Parameters::bound(&query.params)).await? {
                Planned::Query(plan) => session.explain(plan, false).await,
                Planned::Explain { plan, analyze } => session.explain(plan, analyze).await,
                Planned::Command(_) => Err(Code::Unsupported.error("only a query can be explained")),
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
