//! The only place that joins the services: in this process, or across the network.

use std::sync::Arc;

use weir_catalog::Catalog;
use weir_connector_worker::Worker;
use weir_core::Result;
use weir_core::connectors::Connectors;
use weir_core::planner::Planner;
use weir_core::settings::Settings;
use weir_engine::Engine;
use weir_planner::QueryPlanner;
use weir_rpc::{ConnectorsClient, Peer, PlannerClient};

/// Every service in this process.
pub(crate) fn embedded(settings: &Settings) -> Result<Arc<dyn Planner>> {
    let engine = Arc::new(Engine::new(settings)?);
    let worker = Arc::new(Worker::new(settings, engine.clone())?);
    planner_over(settings, engine, worker)
}

pub(crate) fn worker(settings: &Settings) -> Result<Arc<dyn Connectors>> {
    Ok(Arc::new(Worker::new(settings, Arc::new(Engine::new(settings)?))?))
}

/// A planner whose workers are other processes.
pub(crate) fn planner(settings: &Settings) -> Result<Arc<dyn Planner>> {
    let workers = ConnectorsClient(Peer::new("workers", settings.cluster.workers.as_deref(), settings)?);
    planner_over(settings, Arc::new(Engine::new(settings)?), Arc::new(workers))
}

pub(crate) fn planner_client(settings: &Settings) -> Result<Arc<dyn Planner>> {
    Ok(Arc::new(PlannerClient(Peer::new("planner", settings.cluster.planner.as_deref(), settings)?)))
}

fn planner_over(
    settings: &Settings,
    engine: Arc<Engine>,
    connectors: Arc<dyn Connectors>,
) -> Result<Arc<dyn Planner>> {
    Ok(Arc::new(QueryPlanner::new(settings, engine, Arc::new(Catalog::new(settings)?), connectors)))
}
