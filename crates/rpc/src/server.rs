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
use tonic::transport::server::{Server, ServerTlsConfig, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};
use weir_core::drain::Drain;
use weir_core::settings::{Secret, Settings};
use weir_core::{Code, Result, Rows, runtime};
use weir_formats::flight;

use crate::{
    CONNECTION_WINDOW_BYTES, LAST_MESSAGE, MAX_MESSAGE_BYTES, PING_INTERVAL, SECRET_HEADER,
    STREAM_WINDOW_BYTES,
};

/// Answers the encoded messages of one service in `weir.proto`.
#[async_trait]
pub trait Service: Send + Sync + 'static {
    async fn call(&self, call: Bytes) -> Result<Vec<u8>>;
    async fn stream(&self, call: Bytes) -> Result<Rows>;

    async fn upload(&self, call: Bytes, rows: Rows) -> Result<Vec<u8>>;
}

pub fn serve(
    service: Arc<dyn Service>,
    listener: TcpListener,
    settings: &Settings,
    drain: Drain,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let tls = crate::tls::between_services(settings)?.map(|(_, server)| server);
    let inner = Inner { service, secret: settings.cluster.secret.clone() };
    Ok(flight_server(inner, listener, MAX_MESSAGE_BYTES, tls, drain))
}

/// Runs a Flight server with the transport settings that every Weir port shares.
pub async fn flight_server(
    service: impl FlightService,
    listener: TcpListener,
    max_message: usize,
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
        .add_service(FlightServiceServer::new(service).max_decoding_message_size(max_message))
        .add_service(health_service)
        .serve_with_incoming_shutdown(connections, report);
    served.await.map_err(|error| Code::Internal.error(error))
}

struct Inner {
    service: Arc<dyn Service>,
    secret: Option<Secret>,
}

impl Inner {
    fn admit<T>(&self, request: Request<T>) -> Result<(Arc<dyn Service>, T), Status> {
        if let Some(secret) = self.secret.as_ref().map(|secret| secret.reveal().as_bytes()) {
            let offered = request.metadata().get_bin(SECRET_HEADER).and_then(|value| value.to_bytes().ok());
            let offered = offered.unwrap_or_default();
            // Every byte is compared, so the time taken tells nothing.
            if offered.len() != secret.len()
                || offered.iter().zip(secret).fold(0, |bits, (a, b)| bits | (a ^ b)) != 0
            {
                return Err(flight::status(
                    Code::Unavailable.error("cluster.secret differs between the services"),
                ));
            }
        }
        Ok((self.service.clone(), request.into_inner()))
    }
}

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
        let (service, ticket) = self.admit(request)?;
        let rows =
            runtime::run(async move { service.stream(ticket.ticket).await }).await.map_err(flight::status)?;
        Ok(Response::new(flight::encode(rows)))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (service, action) = self.admit(request)?;
        let reply =
            runtime::run(async move { service.call(action.body).await }).await.map_err(flight::status)?;
        Ok(Response::new(stream::iter([Ok(arrow_flight::Result::new(reply))]).boxed()))
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (service, mut messages) = self.admit(request)?;
        let call =
            messages.message().await?.and_then(|first| first.flight_descriptor).unwrap_or_default().cmd;
        let upload = async move { service.upload(call, flight::decode(until_last(messages)).await?).await };
        let app_metadata = runtime::run(upload).await.map_err(flight::status)?.into();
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
