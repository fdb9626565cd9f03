//! Arrow Flight SQL. This implements Flight itself, since arrow-flight's SQL layer would refuse a JSON ticket.

mod actions;
mod ingest;
mod metadata;
mod running;
mod statements;

use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{Any, Command};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use async_trait::async_trait;
use axum::http::{HeaderMap, HeaderValue, header};
use base64::Engine;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};
use weir_core::planner::{Caller, Language, Query};
use weir_core::telemetry::Step;
use weir_core::{Code, Error, Result, runtime};
use weir_formats::flight;
use weir_proto::Statement;
use weir_rpc::wire;

use self::running::Running;
use crate::Gateway;
use crate::audit::Event;
use crate::cache::Freshness;
use crate::request::{QueryRequest, from_json};

#[derive(Clone)]
pub(crate) struct FlightSql {
    gateway: Arc<Gateway>,
    running: Arc<Running>,
}

/// What a call's headers say.
#[derive(Clone)]
struct Context {
    caller: Caller,
    language: Language,
    freshness: Freshness,
}

impl Context {
    fn statement(&self, text: String) -> Result<Statement> {
        self.hand_out(Query { text, language: self.language, ..Query::default() })
    }

    fn hand_out(&self, query: Query) -> Result<Statement> {
        Ok(Statement {
            queries: vec![wire::query_out(query)?],
            owner: self.caller.owner().into(),
            ..Statement::default()
        })
    }

    fn reopen(&self, handle: Bytes) -> Result<Statement> {
        let statement = Some(wire::decode::<Statement>(handle)?)
            .filter(|statement| statement.owner == self.caller.owner());
        statement.ok_or_else(|| Code::Forbidden.error("the statement or ticket is another caller's"))
    }

    /// A client could change a handle, so it never says who is calling.
    fn query(&self, query: &weir_proto::Query) -> Result<Query> {
        Ok(Query {
            caller: self.caller.clone(),
            tracking: Default::default(),
            ..wire::query_in(query.clone())?
        })
    }
}

/// What a descriptor or a ticket asks for.
enum Call {
    Statement(Statement),
    Other(Command),
}

impl Call {
    fn parse(bytes: Bytes, context: &Context) -> Result<Self> {
        if bytes.trim_ascii_start().starts_with(b"{") && Any::decode(bytes.clone()).is_err() {
            return context
                .hand_out(from_json::<QueryRequest>(&bytes)?.into_query(Caller::default())?)
                .map(Self::Statement);
        }
        let not_flight_sql =
            |_| Code::BadRequest.error("expected a Flight SQL command, or the JSON of /v1/query");
        Ok(Self::Statement(match Command::try_from(Any::decode(bytes).map_err(not_flight_sql)?)? {
            Command::CommandStatementQuery(command) => context.statement(command.query)?,
            Command::CommandStatementUpdate(command) => context.statement(command.query)?,
            Command::CommandPreparedStatementQuery(command) => {
                context.reopen(command.prepared_statement_handle)?
            }
            Command::CommandPreparedStatementUpdate(command) => {
                context.reopen(command.prepared_statement_handle)?
            }
            Command::TicketStatementQuery(ticket) => context.reopen(ticket.statement_handle)?,
            other => return Ok(Self::Other(other)),
        }))
    }
}

/// Some clients can send only a name and a password. The password is then the token.
fn as_bearer(authorization: &HeaderValue) -> Option<HeaderValue> {
    let encoded = authorization.to_str().ok()?.strip_prefix("Basic ")?.trim_end_matches('=');
    let login =
        String::from_utf8(base64::engine::general_purpose::STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
    format!("Bearer {}", login.rsplit_once(':')?.1).parse().ok()
}

fn unsupported(what: &str) -> Error {
    Code::NotImplemented.error(format!("{what} is not supported"))
}

impl FlightSql {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, running: Arc::default() }
    }

    async fn context(&self, headers: &HeaderMap) -> Result<Context, Status> {
        let read = async {
            let language =
                headers.get("weir-language").map(|name| String::from_utf8_lossy(name.as_bytes()).parse());
            let caller = self.gateway.caller(headers).await?;
            Ok(Context {
                caller,
                language: language.transpose()?.unwrap_or_default(),
                freshness: Freshness::of(headers),
            })
        };
        read.await.map_err(flight::status)
    }

    /// Runs a call on the compute runtime.
    async fn answer<M, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        request: Request<M>,
        work: impl FnOnce(Self, M, Context) -> F,
    ) -> Reply<T> {
        let (headers, _, message) = request.into_parts();
        let step = Step::serving("Flight SQL", headers.as_ref());
        let work = work(self.clone(), message, self.context(headers.as_ref()).await?);
        let outcome = runtime::run(step.run(work)).await;
        outcome.map(Response::new).map_err(flight::status)
    }

    async fn info(self, descriptor: FlightDescriptor, context: Context) -> Result<FlightInfo> {
        let (schema, ticket) = match Call::parse(descriptor.cmd.clone(), &context)? {
            Call::Statement(statement) => self.issue_ticket(statement, &context).await?,
            Call::Other(command) => (metadata::schema(command)?, descriptor.cmd.clone()),
        };
        let info = FlightInfo { schema: flight::schema_bytes(&schema)?, ..FlightInfo::new() };
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(FlightEndpoint::new().with_ticket(Ticket { ticket })))
    }

    async fn schema(self, descriptor: FlightDescriptor, context: Context) -> Result<SchemaResult> {
        let schema = match Call::parse(descriptor.cmd, &context)? {
            Call::Statement(statement) => self.describe(&statement, &context).await?.columns,
            Call::Other(command) => metadata::schema(command)?,
        };
        Ok(SchemaResult { schema: flight::schema_bytes(&schema)? })
    }

    /// Also gives the status of the cache, where that had a part.
    async fn get(self, ticket: Ticket, context: Context) -> Result<(Replies<FlightData>, Option<String>)> {
        match Call::parse(ticket.ticket, &context)? {
            Call::Statement(statement) => self.redeem(statement, context).await,
            Call::Other(command) => {
                let list = async |planner: Arc<_>, caller| metadata::rows(&*planner, caller, command).await;
                let batch = self.gateway.ask(&context.caller, Event::new("catalog", None), list).await?;
                Ok((flight::encode(batch.into()), None))
            }
        }
    }

    async fn put(self, mut messages: Streaming<FlightData>, context: Context) -> Result<Replies<PutResult>> {
        let first = messages.try_next().await.map_err(flight::status_error)?.unwrap_or_default();
        let command = first.flight_descriptor.clone().unwrap_or_default().cmd;
        let only_binds = Any::decode(command.clone())
            .is_ok_and(|any| any.is::<arrow_flight::sql::CommandPreparedStatementQuery>());
        // Some clients send the descriptor in a message of its own.
        let messages = stream::iter([Ok(first)])
            .chain(messages)
            .try_filter(|m| std::future::ready(!m.data_header.is_empty()));
        let rows = flight::decode(messages).await?;
        let app_metadata = match Call::parse(command, &context)? {
            Call::Statement(statement) if only_binds => self.bind(statement, rows, &context).await?,
            Call::Statement(statement) => self.update(statement, rows, &context).await?,
            Call::Other(Command::CommandStatementIngest(ingest)) => {
                self.ingest(ingest, context.caller, rows).await?
            }
            Call::Other(_) => return Err(unsupported("the Flight SQL command of this upload")),
        };
        Ok(stream::iter([Ok(PutResult { app_metadata })]).boxed())
    }
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

#[async_trait]
impl FlightService for FlightSql {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    /// A client that has credentials expects a token for them, also where none is needed.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let offered = request
            .into_parts()
            .0
            .into_headers()
            .remove(header::AUTHORIZATION)
            .filter(|_| self.gateway.auth.is_some());
        let token = offered.map(|offered| as_bearer(&offered).unwrap_or(offered));
        let mut headers = HeaderMap::from_iter(token.map(|token| (header::AUTHORIZATION, token)));
        self.context(&headers).await?;
        headers.entry(header::AUTHORIZATION).or_insert(HeaderValue::from_static("Bearer anonymous"));
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        *response.metadata_mut() = tonic::metadata::MetadataMap::from_headers(headers);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        self.answer(request, Self::info).await
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(self.answer(request, Self::info).await?.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        self.answer(request, Self::schema).await
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (messages, cache_status) = self.answer(request, Self::get).await?.into_inner();
        let mut response = Response::new(messages);
        if let Some(status) = cache_status.and_then(|status| status.parse().ok()) {
            response.metadata_mut().insert("cache-status", status);
        }
        Ok(response)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.answer(request, Self::put).await
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let body = self.answer(request, Self::act).await?;
        Ok(body.map(|body| stream::iter(body.map(|body| Ok(arrow_flight::Result::new(body)))).boxed()))
    }

    async fn list_actions(&self, request: Request<Empty>) -> Reply<Self::ListActionsStream> {
        self.context(request.metadata().as_ref()).await?;
        let action = |(name, purpose): (&str, &str)| {
            Ok(ActionType { r#type: name.into(), description: purpose.into() })
        };
        Ok(Response::new(stream::iter(actions::ACTIONS).map(action).boxed()))
    }

    async fn list_flights(&self, request: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        self.context(request.metadata().as_ref()).await?;
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented("DoExchange is not supported"))
    }
}
