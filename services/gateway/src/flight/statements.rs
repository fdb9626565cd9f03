//! Statements, prepared or not. A handle or ticket holds the whole statement, so the gateway keeps nothing.

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, SchemaRef};
use arrow_flight::sql::{
    DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt, TicketStatementQuery,
};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use weir_core::planner::{Description, Query};
use weir_core::{Arguments, Code, Params, Result, Rows, types};
use weir_proto::Statement;
use weir_rpc::wire;

use super::FlightSql;

pub(super) fn new(query: Query) -> Result<Statement> {
    Ok(Statement { queries: vec![wire::query_out(query)?], ..Statement::default() })
}

fn first_query(statement: &Statement) -> Result<Query> {
    wire::query_in(
        statement
            .queries
            .first()
            .cloned()
            .ok_or_else(|| Code::BadRequest.error("the handle is not valid"))?,
    )
}

impl FlightSql {
    pub(super) async fn describe(&self, statement: &Statement) -> Result<Description> {
        self.gateway.planner.describe(first_query(statement)?).await
    }

    /// A write runs now, because a client need not fetch its result.
    pub(super) async fn issue_ticket(&self, mut statement: Statement) -> Result<(SchemaRef, Bytes)> {
        let Description { columns, writes, .. } = self.describe(&statement).await?;
        if writes {
            let batches = self.run(statement).await?.cast(columns.clone()).collect().await?;
            statement =
                Statement { result: Some(wire::batches_out(&columns, &batches)?), ..Statement::default() };
        }
        statement.id = uuid::Uuid::new_v4().to_string();
        let ticket = TicketStatementQuery { statement_handle: statement.encode_to_vec().into() };
        Ok((columns, ticket.as_any().encode_to_vec().into()))
    }

    pub(super) async fn redeem(&self, statement: Statement) -> Result<Rows> {
        match &statement.result {
            Some(result) => Ok(wire::batch_in(result)?.into()),
            None => self.running.watch(statement.id.clone(), self.run(statement)).await,
        }
    }

    /// Runs once for each row of parameters, and joins the results end to end.
    async fn run(&self, statement: Statement) -> Result<Rows> {
        let planner = self.gateway.planner.clone();
        let first = planner.execute(first_query(&statement)?).await?;
        let schema = types::plain_schema(&first.schema);
        let target = schema.clone();
        let rest = stream::iter(statement.queries).skip(1).then(move |query| {
            let (planner, target) = (planner.clone(), target.clone());
            async move {
                Ok::<_, weir_core::Error>(planner.execute(wire::query_in(query)?).await?.cast(target).batches)
            }
        });
        Ok(Rows::new(schema.clone(), first.cast(schema).batches.chain(rest.try_flatten())))
    }

    async fn with_parameters(&self, mut statement: Statement, mut rows: Rows) -> Result<Statement> {
        let template = first_query(&statement)?;
        let (mut queries, mut size) = (Vec::new(), 0);
        while let Some(batch) = rows.batches.try_next().await? {
            for row in (0..batch.num_rows()).filter(|_| batch.num_columns() > 0) {
                let query = wire::query_out(Query {
                    params: Arguments::Typed(Params::from_columns(&batch, row)?),
                    ..template.clone()
                })?;
                size += query.encoded_len();
                if size > self.gateway.body_limit {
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

    pub(super) async fn bind(&self, statement: Statement, parameters: Rows) -> Result<Bytes> {
        let handle = self.with_parameters(statement, parameters).await?.encode_to_vec();
        Ok(DoPutPreparedStatementResult { prepared_statement_handle: Some(handle.into()) }
            .encode_to_vec()
            .into())
    }

    pub(super) async fn update(&self, statement: Statement, parameters: Rows) -> Result<Bytes> {
        let statement = self.with_parameters(statement, parameters).await?;
        let writes = self.describe(&statement).await?.writes;
        let count = self.run(statement).await?.batches.try_fold(0, async |count, batch| {
            let counts = batch.columns().first().and_then(|column| column.as_primitive_opt::<Int64Type>());
            Ok(count + counts.filter(|_| writes).map_or(0, |counts| counts.iter().flatten().sum()))
        });
        Ok(DoPutUpdateResult { record_count: count.await? }.encode_to_vec().into())
    }
}
