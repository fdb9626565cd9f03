//! Statements, prepared or not. A handle or ticket holds the whole statement, so the gateway keeps nothing.

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow_flight::FlightData;
use arrow_flight::sql::{
    DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt, TicketStatementQuery,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use weir_core::planner::{Description, Query};
use weir_core::{Arguments, Code, Params, Result, Rows, types};
use weir_formats::flight;
use weir_proto::Statement;
use weir_rpc::wire;

use super::{Context, FlightSql, Replies};
use crate::answer::{Form, flight_chunks};
use crate::audit::Event;
use crate::cache::Question;

fn first_query(statement: &Statement, context: &Context) -> Result<Query> {
    context.query(statement.queries.first().ok_or_else(|| Code::BadRequest.error("the handle is not valid"))?)
}

impl FlightSql {
    pub(super) async fn describe(&self, statement: &Statement, context: &Context) -> Result<Description> {
        let query = first_query(statement, context)?;
        self.gateway
            .ask(&context.caller, Event::new("prepare", None), async |planner, _| {
                planner.describe(query).await
            })
            .await
    }

    /// A write runs now, because a client need not fetch its result.
    pub(super) async fn issue_ticket(
        &self,
        mut statement: Statement,
        context: &Context,
    ) -> Result<(SchemaRef, Bytes)> {
        let Description { columns, writes, .. } = self.describe(&statement, context).await?;
        if writes {
            let batches = self.run(&statement, context).await?.cast(columns.clone()).collect().await?;
            (statement.queries, statement.result) =
                (Vec::new(), Some(wire::batches_out(&columns, &batches)?));
        }
        statement.id = uuid::Uuid::new_v4().to_string();
        let ticket = TicketStatementQuery { statement_handle: statement.encode_to_vec().into() };
        Ok((columns, ticket.as_any().encode_to_vec().into()))
    }

    pub(super) async fn redeem(
        &self,
        statement: Statement,
        context: Context,
    ) -> Result<(Replies<FlightData>, Option<String>)> {
        let run = self.running.add(&statement);
        let start = async {
            Ok(match (&statement.result, &statement.queries[..]) {
                (Some(result), _) => (flight_chunks(wire::batch_in(result)?.into()), None),
                (None, [query]) => {
                    let question = Question {
                        query: context.query(query)?,
                        form: Form::Flight,
                        freshness: context.freshness,
                        takes_gzip: false,
                    };
                    let answer = self.gateway.answer(question).await?;
                    let cache_status = answer.cache_status.clone();
                    (answer.into_chunks(), Some(cache_status))
                }
                _ => (flight_chunks(self.run(&statement, &context).await?), None),
            })
        };
        let (chunks, cache_status) = run.unless_cancelled(start).await?;
        Ok((run.send(chunks).map_err(flight::status).boxed(), cache_status))
    }

    /// Runs once for each row of parameters, all in one turn, and joins the results end to end.
    async fn run(&self, statement: &Statement, context: &Context) -> Result<Rows> {
        let (gateway, context) = (self.gateway.clone(), context.clone());
        let turn = gateway.admission.admit(&context.caller).await?;
        let (_, first, _) = gateway.execute_in_turn(first_query(statement, &context)?).await?;
        let schema = types::plain_schema(&first.schema);
        let target = schema.clone();
        let rest =
            stream::iter(statement.queries.clone()).skip(1).then(move |query| {
                let (gateway, target, query) = (gateway.clone(), target.clone(), context.query(&query));
                async move {
                    Ok::<_, weir_core::Error>(gateway.execute_in_turn(query?).await?.1.cast(target).batches)
                }
            });
        Ok(Rows::new(schema.clone(), first.cast(schema).batches.chain(rest.try_flatten())).holding(turn))
    }

    async fn with_parameters(
        &self,
        mut statement: Statement,
        mut rows: Rows,
        context: &Context,
    ) -> Result<Statement> {
        let template = Query { caller: Default::default(), ..first_query(&statement, context)? };
        let (mut queries, mut size) = (Vec::new(), 0);
        while let Some(batch) = rows.batches.try_next().await? {
            for row in (0..batch.num_rows()).filter(|_| batch.num_columns() > 0) {
                let query = wire::query_out(Query {
                    params: Arguments::Typed(Params::from_columns(&batch, row)?),
                    ..template.clone()
                })?;
                size += query.encoded_len();
                if size > self.gateway.body_limit() {
                    let error =
                        Code::TooLarge.error("the rows of parameters are larger than limits.body_size");
                    return Err(error.with_hint("bind fewer rows at a time"));
                }
                queries.push(query);
            }
        }
        if !queries.is_empty() {
            statement.queries = queries;
        }
        Ok(statement)
    }

    pub(super) async fn bind(
        &self,
        statement: Statement,
        parameters: Rows,
        context: &Context,
    ) -> Result<Bytes> {
        let handle = self.with_parameters(statement, parameters, context).await?.encode_to_vec();
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.into()) }
            .encode_to_vec()
            .into())
    }

    pub(super) async fn update(
        &self,
        statement: Statement,
        parameters: Rows,
        context: &Context,
    ) -> Result<Bytes> {
        let statement = self.with_parameters(statement, parameters, context).await?;
        let writes = self.describe(&statement, context).await?.writes;
        let count = self.run(&statement, context).await?.batches.try_fold(0, async |count, batch| {
            let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
            Ok(count + counts.filter(|_| writes).map_or(0, |counts| counts.iter().flatten().sum()))
        });
        Ok(DoPutUpdateResult { record_count: count.await? }.encode_to_vec().into())
    }
}
