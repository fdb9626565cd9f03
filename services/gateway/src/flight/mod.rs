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
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};
use weir_core::planner::{Caller, Language, Query};
use weir_core::{Code, Error, Result, Rows, runtime};
use weir_formats::flight;
use weir_proto::Statement;
use weir_rpc::wire;

use self::running::Running;
use crate::Gateway;
use crate::request::{QueryRequest, caller, from_json};

#[derive(Clone)]
pub(crate) struct FlightSql {
    gateway: Arc<Gateway>,
    running: Arc<Running>,
}

/// What a call's headers say.
#[derive(Default)]
struct Context {
    caller: Caller,
    language: Language,
}

impl Context {
    fn of(headers: &axum::http::HeaderMap) -> Result<Self> {
        let language =
            headers.get("weir-language").map(|name| String::from_utf8_lossy(name.as_bytes()).parse());
        Ok(Self { caller: caller(headers)?, language: language.transpose()?.unwrap_or_default() })
    }

    fn statement(&self, text: String) -> Result<Statement> {
        statements::new(Query {
            caller: self.caller.clone(),
            text,
            language: self.language,
            ..Query::default()
        })
    }

    /// A client could change a handle, so it never says who is calling.
    fn reopen(&self, handle: Bytes) -> Result<Statement> {
        let mut statement: Statement = wire::decode(handle)?;
        let caller = wire::json_out(&self.caller)?;
        statement.queries.iter_mut().for_each(|query| query.caller = Some(caller.clone()));
        Ok(statement)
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
            return statements::new(from_json::<QueryRequest>(&bytes)?.into_query(context.caller.clone())?)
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

fn unsupported(what: &str) -> Error {
    Code::NotImplemented.error(format!("{what} is not supported"))
}

impl FlightSql {
    pub(crate) fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, running: Arc::default() }
    }

    /// Runs a call on the compute runtime.
    async fn answer<M, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        request: Request<M>,
        work: impl FnOnce(Self, M, Context) -> F,
    ) -> Reply<T> {
        let context = Context::of(request.metadata().as_ref()).map_err(flight::status)?;
        let outcome = runtime::run(work(self.clone(), request.into_inner(), context)).await;
        outcome.map(Response::new).map_err(flight::status)
    }

    async fn info(self, descriptor: FlightDescriptor, context: Context) -> Result<FlightInfo> {
        let (schema, ticket) = match Call::parse(descriptor.cmd.clone(), &context)? {
            Call::Statement(statement) => self.issue_ticket(statement).await?,
            Call::Other(command) => (metadata::schema(command)?, descriptor.cmd.clone()),
        };
        let info = FlightInfo { schema: flight::schema_bytes(&schema)?, ..FlightInfo::new() };
        Ok(info
            .with_descriptor(descriptor)
            .with_endpoint(FlightEndpoint::new().with_ticket(Ticket { ticket })))
    }

    async fn schema(self, descriptor: FlightDescriptor, context: Context) -> Result<SchemaResult> {
        let schema = match Call::parse(descriptor.cmd, &context)? {
            Call::Statement(statement) => self.describe(&statement).await?.columns,
            Call::Other(command) => metadata::schema(command)?,
        };
        Ok(SchemaResult { schema: flight::schema_bytes(&schema)? })
    }

    async fn get(self, ticket: Ticket, context: Context) -> Result<Replies<FlightData>> {
        Ok(flight::encode(match Call::parse(ticket.ticket, &context)? {
            Call::Statement(statement) => self.redeem(statement).await?,
            Call::Other(command) => {
                Rows::from(metadata::rows(self.gateway.planner.as_ref(), context.caller, command).await?)
            }
        }))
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
            Call::Statement(statement) if only_binds => self.bind(statement, rows).await?,
            Call::Statement(statement) => self.update(statement, rows).await?,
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

    /// The port is on loopback and asks for no credentials, but a client that has some expects a token for them.
    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let mut response = Response::new(stream::iter([Ok(HandshakeResponse::default())]).boxed());
        response
            .metadata_mut()
            .insert("authorization", tonic::metadata::MetadataValue::from_static("Bearer anonymous"));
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
        self.answer(request, Self::get).await
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        self.answer(request, Self::put).await
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let body = self.answer(request, Self::act).await?;
        Ok(body.map(|body| stream::iter(body.map(|body| Ok(arrow_flight::Result::new(body)))).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let action = |(name, purpose): (&str, &str)| {
            Ok(ActionType { r#type: name.into(), description: purpose.into() })
        };
        Ok(Response::new(stream::iter(actions::ACTIONS).map(action).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        Ok(Response::new(stream::empty().boxed()))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        Err(Status::unimplemented("DoExchange is not supported"))
    }
}
