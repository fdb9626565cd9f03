//! The only place that joins the services: in this process, or across the network.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use weir_catalog::Catalog;
use weir_connector_worker::Worker;
use weir_core::Result;
use weir_core::planner::Planner;
use weir_core::settings::Settings;
use weir_engine::Engine;
use weir_ml::Models;
use weir_planner::{QueryPlanner, system_clock};
use weir_rpc::{
    ConnectorsClient, ConnectorsServer, MlClient, MlServer, Peer, PlannerClient, PlannerServer, Service,
    StorageClient, StorageServer, WorkersClient,
};
use weir_storage::ParquetStorage;

/// A service, and the work that a server does beside it. A single command leaves that unstarted.
pub(crate) struct Wired<S: ?Sized> {
    pub(crate) service: Arc<S>,
    pub(crate) chores: BoxFuture<'static, Result<()>>,
}

fn without_chores<S: ?Sized>(service: Arc<S>) -> Result<Wired<S>> {
    Ok(Wired { service, chores: std::future::pending().boxed() })
}

fn basics(settings: &Settings) -> Result<(Arc<Engine>, Arc<Catalog>)> {
    Ok((Arc::new(Engine::new(settings)?), Arc::new(Catalog::new(settings)?)))
}

fn all_in_one(settings: &Settings) -> Result<(QueryPlanner, Arc<Worker>, Arc<ParquetStorage>)> {
    let (engine, catalog) = basics(settings)?;
    let worker = Arc::new(Worker::new(settings, engine.clone())?);
    let storage = Arc::new(ParquetStorage::new(settings, engine.clone(), catalog.clone())?);
    let ml = Arc::new(Models::new(settings, engine.clone())?);
    Ok((
        QueryPlanner::new(settings, engine, catalog, worker.clone(), storage.clone(), ml, system_clock()),
        worker,
        storage,
    ))
}

/// Every service in this process.
pub(crate) fn embedded(settings: &Settings) -> Result<Wired<dyn Planner>> {
    let (planner, _, storage) = all_in_one(settings)?;
    let planner = Arc::new(planner);
    let service = planner.clone();
    Ok(Wired {
        service,
        chores: async move { tokio::try_join!(storage.keep_house(), planner.schedule()).map(drop) }.boxed(),
    })
}

pub(crate) fn gateway(settings: &Settings) -> Result<Wired<dyn Planner>> {
    without_chores(Arc::new(PlannerClient(Peer::new(
        "planner",
        settings.cluster.planner.as_deref(),
        settings,
    )?)))
}

pub(crate) fn planner(settings: &Settings) -> Result<Wired<dyn Service>> {
    let (engine, catalog) = basics(settings)?;
    let workers = Arc::new(Peer::new("workers", settings.cluster.workers.as_deref(), settings)?);
    let connectors = Arc::new(ConnectorsClient(workers.clone()));
    let storage =
        Arc::new(StorageClient(Peer::new("storage", settings.cluster.storage.as_deref(), settings)?));
    let ml = Arc::new(MlClient(Peer::new("ml", settings.cluster.ml.as_deref(), settings)?.into()));
    let planner = QueryPlanner::new(settings, engine, catalog, connectors, storage, ml, system_clock());
    let planner = Arc::new(planner.with_workers(Arc::new(WorkersClient(workers))));
    Ok(Wired {
        service: Arc::new(PlannerServer(planner.clone())),
        chores: async move { planner.schedule().await }.boxed(),
    })
}

/// For the stages of large queries, a worker reads stored tables and models itself.
pub(crate) fn worker(settings: &Settings) -> Result<Wired<dyn Service>> {
    let (planner, worker, _) = all_in_one(settings)?;
    let others = Peer::new("workers", settings.cluster.workers.as_deref(), settings)?;
    let stages = planner.with_workers(Arc::new(WorkersClient(others.into()))).stages();
    without_chores(Arc::new(ConnectorsServer(worker, stages)))
}

pub(crate) fn storage(settings: &Settings) -> Result<Wired<dyn Service>> {
    let (engine, catalog) = basics(settings)?;
    let storage = Arc::new(ParquetStorage::new(settings, engine, catalog)?);
    Ok(Wired { chores: storage.keep_house().boxed(), service: Arc::new(StorageServer(storage)) })
}

pub(crate) fn ml(settings: &Settings) -> Result<Wired<dyn Service>> {
    without_chores(Arc::new(MlServer(Arc::new(Models::new(settings, Arc::new(Engine::new(settings)?))?))))
}
