//! Calls another service.

use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use weir_core::settings::{Secret, Settings};
use weir_core::{Code, Error, Result, Rows};
use weir_formats::flight;

use crate::{
    CONNECTION_WINDOW_BYTES, LAST_MESSAGE, MAX_MESSAGE_BYTES, PING_INTERVAL, SECRET_HEADER,
    STREAM_WINDOW_BYTES, wire,
};

/// The replicas of one role. Calls go to each in turn, and pass over those that are down.
pub struct Peer {
    role: &'static str,
    replicas: Vec<Channel>,
    next: std::sync::atomic::AtomicUsize,
    secret: Option<Secret>,
}

impl Peer {
    /// `addresses` is the value of the setting `cluster.{role}`.
    /// Without it, only the calls that need the role fail.
    pub fn new(role: &'static str, addresses: Option<&str>, settings: &Settings) -> Result<Self> {
        let invalid = || Code::InvalidSettings.error(format!("cluster.{role} must be host:port"));
        let connect = |address: &str| {
            let endpoint =
                Endpoint::from_shared(format!("http://{}", address.trim())).map_err(|_| invalid())?;
            Ok(endpoint
                .connect_timeout(Duration::from_secs(5))
                .http2_keep_alive_interval(PING_INTERVAL)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
                .max_frame_size(1 << 20)
                .connect_lazy())
        };
        let replicas =
            addresses.into_iter().flat_map(|list| list.split(',')).map(connect).collect::<Result<_>>()?;
        Ok(Self { role, replicas, next: 0.into(), secret: settings.cluster.secret.clone() })
    }

    pub(crate) async fn call<Reply: Message + Default>(&self, call: impl Message) -> Result<Reply> {
        let action = Action::new("call", call.encode_to_vec());
        let mut replies =
            self.send(action, |mut client, request| async move { client.do_action(request).await }).await?;
        let reply =
            replies.message().await.map_err(|status| failure(self.role, flight::status_error(status)))?;
        wire::decode(wire::required(reply)?.body)
    }

    pub(crate) async fn stream(&self, call: impl Message) -> Result<Rows> {
        let ticket = Ticket::new(call.encode_to_vec());
        let messages =
            self.send(ticket, |mut client, request| async move { client.do_get(request).await }).await?;
        let role = self.role;
        Ok(flight::decode(messages)
            .await
            .map_err(|error| failure(role, error))?
            .map_err(move |error| failure(role, error)))
    }

    /// Goes to one replica only, because rows can't be sent twice.
    pub(crate) async fn upload<Reply: Message + Default>(
        &self,
        call: impl Message,
        rows: Rows,
    ) -> Result<Reply> {
        let (report, mut failed) = tokio::sync::oneshot::channel();
        let descriptor = FlightData::new().with_descriptor(FlightDescriptor::new_cmd(call.encode_to_vec()));
        let messages = async_stream::stream! {
            yield descriptor;
            for await message in flight::encode(rows) {
                match message {
                    Ok(message) => yield message,
                    Err(status) => return drop(report.send(flight::status_error(status))),
                }
            }
            yield FlightData::new().with_app_metadata(LAST_MESSAGE);
        };
        let first = self.next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let reply = async {
            self.client(first)
                .map_err(flight::status)?
                .do_put(self.request(messages))
                .await?
                .into_inner()
                .message()
                .await
        };
        let reply = reply.await.map_err(|status| {
            failed.try_recv().unwrap_or_else(|_| failure(self.role, flight::status_error(status)))
        })?;
        wire::decode(wire::required(reply)?.app_metadata)
    }

    fn client(&self, turn: usize) -> Result<FlightServiceClient<Channel>> {
        let unset =
            || Code::InvalidSettings.error(format!("this needs cluster.{}, which is not set", self.role));
        let replica = &self.replicas[turn.checked_rem(self.replicas.len()).ok_or_else(unset)?];
        Ok(FlightServiceClient::new(replica.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        if let Some(secret) = &self.secret {
            request
                .metadata_mut()
                .insert_bin(SECRET_HEADER, MetadataValue::from_bytes(secret.reveal().as_bytes()));
        }
        request
    }

    async fn send<M: Clone, R, F: Future<Output = Result<tonic::Response<R>, Status>>>(
        &self,
        message: M,
        send: impl Fn(FlightServiceClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let first = self.next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let mut attempt = 0;
        loop {
            attempt += 1;
            match send(self.client(first + attempt)?, self.request(message.clone())).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if attempt < self.replicas.len() && never_arrived(&status) => {}
                Err(status) => return Err(failure(self.role, flight::status_error(status))),
            }
        }
    }
}

fn never_arrived(status: &Status) -> bool {
    std::iter::successors(Some(status as &dyn std::error::Error), |error| error.source())
        .any(|error| error.is::<tonic::ConnectError>())
}

fn failure(role: &str, error: Error) -> Error {
    if error.code == Code::Unavailable { error.within(format!("cluster.{role}")) } else { error }
}
