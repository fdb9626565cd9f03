//! Serves one service to its peers.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest,
    HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::server::{Server, ServerTlsConfig, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};
use weir_core::drain::Drain;
use weir_core::settings::Settings;
use weir_core::{Code, Result, Rows};
use weir_formats::flight;

use crate::guard::Guarded;
use crate::{CONNECTION_WINDOW_BYTES, LAST_MESSAGE, MAX_MESSAGE_BYTES, PING_INTERVAL, STREAM_WINDOW_BYTES};

/// Answers the encoded messages of one service in `weir.proto`.
#[async_trait]
pub trait Service: Send + Sync + 'static {
    async fn call(&self, call: Bytes) -> Result<Vec<u8>>;
    async fn stream(&self, call: Bytes) -> Result<Rows>;

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>>;

    fn stages(&self) -> Option<datafusion_distributed::Worker> {
        None
    }
}

pub fn serve(
    service: Arc<dyn Service>,
    listener: TcpListener,
    settings: &Settings,
    drain: Drain,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let tls = crate::tls::between_services(settings)?.map(|(_, server)| server);
    let (stages, secret) = (service.stages(), &settings.cluster.secret);
    let flight = FlightServiceServer::new(Inner(service)).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let mut routes = Routes::new(Guarded(flight, secret.clone()));
    if let Some(stages) = stages {
        routes = routes.add_service(Guarded(stages.into_worker_server(), secret.clone()));
    }
    Ok(grpc_server(routes, listener, tls, drain))
}

/// Runs a server with the transport settings that every gRPC port of Weir shares.
pub async fn grpc_server(
    routes: Routes,
    listener: TcpListener,
    tls: Option<ServerTlsConfig>,
    drain: Drain,
) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let report = async {
        drain.unready.cancelled().await;
        health.set_service_status("", tonic_health::ServingStatus::NotServing).await;
        std::future::pending().await
    };
    // The socket closes with this stream. Tonic would keep it open, and unanswered, until the last call ends.
    let connections = async_stream::stream! {
        let sockets = TcpIncoming::from(listener).with_nodelay(Some(true));
        for await socket in sockets.take_until(drain.closed.clone().cancelled_owned()) {
            yield socket;
        }
    };
    let served = tls
        .into_iter()
        .try_fold(Server::builder(), Server::tls_config)
        .map_err(|error| Code::InvalidSettings.error(error).within("tls"))?
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_max_header_list_size(64 << 10)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .add_routes(routes)
        .add_service(health_service)
        .serve_with_incoming_shutdown(connections, report);
    served.await.map_err(|error| Code::Internal.error(error))
}

struct Inner(Arc<dyn Service>);

/// A sender that fails or is dropped may end its stream as if it were whole, so a whole one ends in a mark.
fn until_last(messages: Streaming<FlightData>) -> impl futures::Stream<Item = Result<FlightData, Status>> {
    stream::try_unfold(messages, async |mut messages| match messages.message().await? {
        Some(message) if message.app_metadata == LAST_MESSAGE => Ok(None),
        Some(message) => Ok(Some((message, messages))),
        None => Err(flight::status(Code::Cancelled.error("the rows were cut off"))),
    })
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn not_for_clients<T>() -> Reply<T> {
    Err(Status::unimplemented("this port serves Weir's other services; clients connect to the gateway"))
}

#[async_trait]
impl FlightService for Inner {
    type DoGetStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let rows = self.0.stream(request.into_inner().ticket).await.map_err(flight::status)?;
        Ok(Response::new(flight::encode(rows)))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let reply = self.0.call(request.into_inner().body).await.map_err(flight::status)?;
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(reply))]).boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let mut messages = request.into_inner();
        let call =
            messages.message().await?.and_then(|first| first.flight_descriptor).unwrap_or_default().cmd;
        let upload = async { self.0.upload(call, flight::decode(until_last(messages)).await?).await };
        let app_metadata = upload.await.map_err(flight::status)?.into();
        Ok(Response::new(stream::iter([Ok(PutResult { app_metadata })]).boxed()))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        not_for_clients()
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        not_for_clients()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        not_for_clients()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        not_for_clients()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        not_for_clients()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        not_for_clients()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        not_for_clients()
    }
}
