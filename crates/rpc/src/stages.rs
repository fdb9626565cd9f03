//! Reaches the workers for datafusion-distributed, over the connections that every other call uses. By itself it has
//! no credential, no connect timeout and no pings.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest, GetWorkerInfoResponse,
    SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::HeaderMap;
use tonic::Status;
use tonic::metadata::MetadataMap;
use url::{Position, Url};
use weir_core::Code;
use weir_core::stages::Workers;

use crate::Peer;
use crate::replicas::Replica;

pub struct WorkersClient(pub Arc<Peer>);

#[async_trait]
impl Workers for WorkersClient {
    async fn addresses(&self) -> Vec<Url> {
        let url = |replica: Arc<Replica>| format!("weir://{}/{}", replica.address, replica.name).parse().ok();
        self.0.replicas.up().await.into_iter().filter_map(url).collect()
    }
}

#[async_trait]
impl ChannelResolver for WorkersClient {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let address = url[Position::BeforeHost..Position::AfterPort].parse().ok();
        let replica = (address
            .and_then(|address| self.0.replicas.at(address, url.path().trim_start_matches('/'))))
        .ok_or_else(|| Code::Unavailable.error(format!("cluster.workers: can't reach {url}")))?;
        let client = create_worker_client(BoxCloneSyncChannel::new(replica.channel.clone()));
        Ok(Box::new(Channel { client, peer: self.0.clone(), replica }))
    }
}

struct Channel {
    client: Box<dyn WorkerChannel>,
    peer: Arc<Peer>,
    replica: Arc<Replica>,
}

impl Channel {
    fn signed(&self, headers: HeaderMap) -> HeaderMap {
        self.peer.signed(MetadataMap::from_headers(headers)).into_headers()
    }

    /// Tells a lost worker from a query that failed on it.
    fn blame(&self) -> impl Fn(DataFusionError) -> DataFusionError + Send + use<> {
        let (peer, replica) = (self.peer.clone(), self.replica.clone());
        move |error| {
            let status = weir_core::causes(&error).find_map(|cause| cause.downcast_ref::<Status>()).cloned();
            status.map_or(error, |status| peer.failed(&replica, status).into())
        }
    }
}

#[async_trait]
impl WorkerChannel for Channel {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        plan: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        let replies =
            self.client.coordinator_channel(self.signed(headers), plan, messages, metrics, context).await;
        Ok(replies.map_err(self.blame())?.map_err(self.blame()).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        task: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let partitions = self.client.execute_task(self.signed(headers), task, metrics, context).await;
        Ok(partitions
            .map_err(self.blame())?
            .into_iter()
            .map(|rows| rows.map_err(self.blame()).boxed())
            .collect())
    }

    async fn get_worker_info(&mut self, request: GetWorkerInfoRequest) -> Result<GetWorkerInfoResponse> {
        self.client.get_worker_info(request).await
    }
}
