//! Calls another service.

use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, Ticket};
use prost::Message;
use tonic::metadata::MetadataValue;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};
use weir_core::settings::{Secret, Settings};
use weir_core::{Code, Error, Result, Rows};
use weir_formats::flight;

use crate::{
    CONNECTION_WINDOW_BYTES, MAX_MESSAGE_BYTES, PING_INTERVAL, SECRET_HEADER, STREAM_WINDOW_BYTES, wire,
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
    pub fn new(role: &'static str, addresses: Option<&str>, settings: &Settings) -> Result<Self> {
        let invalid = || Code::InvalidSettings.error(format!("this role needs cluster.{role}, as host:port"));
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
        let replicas = addresses.ok_or_else(invalid)?.split(',').map(connect).collect::<Result<_>>()?;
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

    async fn send<M: Clone, R, F: Future<Output = Result<tonic::Response<R>, Status>>>(
        &self,
        message: M,
        send: impl Fn(FlightServiceClient<Channel>, Request<M>) -> F,
    ) -> Result<R> {
        let first = self.next.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let mut attempt = 0;
        loop {
            let channel = self.replicas[(first + attempt) % self.replicas.len()].clone();
            let mut request = Request::new(message.clone());
            if let Some(secret) = &self.secret {
                request
                    .metadata_mut()
                    .insert_bin(SECRET_HEADER, MetadataValue::from_bytes(secret.reveal().as_bytes()));
            }
            attempt += 1;
            match send(
                FlightServiceClient::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES),
                request,
            )
            .await
            {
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
