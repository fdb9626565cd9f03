//! Calls another service.

use std::sync::Arc;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Action, FlightData, FlightDescriptor, Ticket};
use futures::TryStreamExt;
use parking_lot::Mutex;
use prost::Message;
use tonic::metadata::{MetadataMap, MetadataValue};
use tonic::transport::Channel;
use tonic::{Request, Status, Streaming};
use weir_core::settings::{Secret, Settings};
use weir_core::{Code, Error, Result, Rows, telemetry};
use weir_formats::flight;

use crate::replicas::{Replica, Replicas};
use crate::{LAST_MESSAGE, MAX_MESSAGE_BYTES, SECRET_HEADER, tls, wire};

/// The replicas of one role. Calls go to each in turn, and pass over those that are down.
pub struct Peer {
    role: &'static str,
    pub(crate) replicas: Replicas,
    secret: Option<Secret>,
}

impl Peer {
    /// `addresses` is the value of the setting `cluster.{role}`.
    /// Without it, only the calls that need the role fail.
    pub fn new(role: &'static str, addresses: Option<&str>, settings: &Settings) -> Result<Self> {
        let tls = tls::between_services(settings)?.map(|(client, _)| client);
        Ok(Self {
            role,
            replicas: Replicas::new(role, addresses, tls)?,
            secret: settings.cluster.secret.clone(),
        })
    }

    pub(crate) async fn call<Reply: Message + Default>(&self, call: impl Message) -> Result<Reply> {
        let action = Action::new("call", call.encode_to_vec());
        let send = |mut client: Client| {
            let request = self.request(action.clone());
            async move { client.do_action(request).await }
        };
        wire::decode(self.only_reply(self.send(send, || true).await?).await?.body)
    }

    /// The replies of the replicas that are up.
    pub(crate) async fn call_each<Reply: Message + Default>(&self, call: impl Message) -> Result<Vec<Reply>> {
        let action = Action::new("call", call.encode_to_vec());
        let ask = async |replica: Arc<Replica>| {
            let replies = client(&replica).do_action(self.request(action.clone())).await;
            let replies = replies.map_err(|status| self.failed(&replica, status))?.into_inner();
            wire::decode(self.only_reply((replies, replica)).await?.body)
        };
        let replies = futures::future::join_all(self.replicas.up().await.into_iter().map(ask)).await;
        let (lost, answered): (Vec<_>, Vec<_>) = replies
            .into_iter()
            .partition(|reply| reply.as_ref().is_err_and(|error| error.code == Code::Unavailable));
        if answered.is_empty() { lost } else { answered }.into_iter().collect()
    }

    pub(crate) fn failed(&self, replica: &Arc<Replica>, status: Status) -> Error {
        note_if_lost(replica, &status);
        failure(self.role, flight::status_error(status))
    }

    pub(crate) async fn stream(&self, call: impl Message) -> Result<Rows> {
        let ticket = Ticket::new(call.encode_to_vec());
        let send = |mut client: Client| {
            let request = self.request(ticket.clone());
            async move { client.do_get(request).await }
        };
        let ((messages, replica), role) = (self.send(send, || true).await?, self.role);
        let messages = messages.inspect_err(move |status| note_if_lost(&replica, status));
        let rows = flight::decode(messages).await.map_err(|error| failure(role, error))?;
        Ok(rows.map_err(move |error| failure(role, error)))
    }

    /// Goes on to another replica only if none of the rows were read, because they can't be sent twice.
    pub(crate) async fn upload<Reply: Message + Default>(
        &self,
        call: impl Message,
        rows: Rows,
    ) -> Result<Reply> {
        let descriptor = FlightData::new().with_descriptor(FlightDescriptor::new_cmd(call.encode_to_vec()));
        let (unread, failed) = (Arc::new(Mutex::new(Some(rows))), Arc::new(Mutex::new(None)));
        let send = |mut client: Client| {
            let (descriptor, unread, failed) = (descriptor.clone(), unread.clone(), failed.clone());
            let request = self.request(async_stream::stream! {
                let Some(rows) = unread.lock().take() else { return };
                yield descriptor;
                for await message in flight::encode(rows) {
                    match message {
                        Ok(message) => yield message,
                        Err(status) => return *failed.lock() = Some(flight::status_error(status)),
                    }
                }
                yield FlightData::new().with_app_metadata(LAST_MESSAGE);
            });
            async move { client.do_put(request).await }
        };
        let reply = async { self.only_reply(self.send(send, || unread.lock().is_some()).await?).await }.await;
        wire::decode(reply.map_err(|error| failed.lock().take().unwrap_or(error))?.app_metadata)
    }

    fn request<M>(&self, message: M) -> Request<M> {
        Request::from_parts(self.signed(MetadataMap::new()), Default::default(), message)
    }

    /// With the cluster's secret and the trace.
    pub(crate) fn signed(&self, mut metadata: MetadataMap) -> MetadataMap {
        if let Some(secret) = &self.secret {
            metadata.insert_bin(SECRET_HEADER, MetadataValue::from_bytes(secret.reveal().as_bytes()));
        }
        telemetry::pass_on(metadata.as_mut());
        metadata
    }

    async fn only_reply<R>(&self, (mut replies, replica): (Streaming<R>, Arc<Replica>)) -> Result<R> {
        wire::required(replies.message().await.map_err(|status| self.failed(&replica, status))?)
    }

    async fn send<R, F: Future<Output = Result<tonic::Response<R>, Status>>>(
        &self,
        send: impl Fn(Client) -> F,
        can_repeat: impl Fn() -> bool,
    ) -> Result<(R, Arc<Replica>)> {
        let mut error = Code::Unavailable.error("no host of that name is known");
        for replica in self.replicas.in_turn().await? {
            let status = match send(client(&replica)).await {
                Ok(response) => return Ok((response.into_inner(), replica)),
                Err(status) => status,
            };
            note_if_lost(&replica, &status);
            let goes_on = never_arrived(&status) && can_repeat();
            error = flight::status_error(status);
            if !goes_on {
                break;
            }
        }
        Err(failure(self.role, error))
    }
}

type Client = FlightServiceClient<Channel>;

fn client(replica: &Replica) -> Client {
    FlightServiceClient::new(replica.channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
}

/// A status that the replica itself sent has no source.
fn note_if_lost(replica: &Arc<Replica>, status: &Status) {
    if std::error::Error::source(status).is_some() {
        replica.note_lost();
    }
}

fn never_arrived(status: &Status) -> bool {
    // A server that says goodbye answers each call that it has taken.
    let was_turned_away = |error: &h2::Error| {
        error.is_remote() && error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)
            || error.reason() == Some(h2::Reason::REFUSED_STREAM)
    };
    weir_core::causes(status).any(|error| {
        error.is::<tonic::ConnectError>()
            || error.downcast_ref().is_some_and(was_turned_away)
            || error
                .downcast_ref()
                .is_some_and(|unsent: &hyper::Error| unsent.is_closed() || unsent.is_canceled())
    })
}

fn failure(role: &str, error: Error) -> Error {
    if error.code == Code::Unavailable { error.within(format!("cluster.{role}")) } else { error }
}
