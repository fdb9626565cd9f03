//! Flight's actions: preparing and cancelling.

use arrow_flight::sql::{
    ActionCancelQueryRequest, ActionCancelQueryResult, ActionClosePreparedStatementRequest,
    ActionCreatePreparedStatementRequest, ActionCreatePreparedStatementResult, Any, ProstMessageExt,
};
use arrow_flight::{Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo};
use bytes::Bytes;
use prost::Message;
use weir_core::{Code, Result};
use weir_formats::flight::schema_bytes;
use weir_rpc::wire;

use super::{Call, Context, FlightSql, unsupported};

const PREPARE: &str = "CreatePreparedStatement";
const CLOSE: &str = "ClosePreparedStatement";
const CANCEL: &str = "CancelFlightInfo";
const CANCEL_QUERY: &str = "CancelQuery";

pub(super) const ACTIONS: [(&str, &str); 4] = [
    (PREPARE, "Prepares a statement"),
    (CLOSE, "Closes a prepared statement"),
    (CANCEL, "Stops a running query"),
    (CANCEL_QUERY, "Stops a running query, for clients before Flight 13"),
];

fn unpack<M: ProstMessageExt>(body: Bytes) -> Result<M> {
    wire::decode::<Any>(body)?
        .unpack()?
        .ok_or_else(|| Code::BadRequest.error("the action's body has the wrong type"))
}

impl FlightSql {
    pub(super) async fn act(self, action: Action, context: Context) -> Result<Option<Vec<u8>>> {
        Ok(Some(match action.r#type.as_str() {
            PREPARE => {
                let text = unpack::<ActionCreatePreparedStatementRequest>(action.body)?.query;
                let statement = context.statement(text)?;
                let description = self.describe(&statement, &context).await?;
                let prepared = ActionCreatePreparedStatementResult {
                    prepared_statement_handle: statement.encode_to_vec().into(),
                    dataset_schema: schema_bytes(&description.columns)?,
                    parameter_schema: schema_bytes(&description.parameters)?,
                };
                prepared.as_any().encode_to_vec()
            }
            CLOSE => {
                let handle =
                    unpack::<ActionClosePreparedStatementRequest>(action.body)?.prepared_statement_handle;
                return context.reopen(handle).map(|_| None);
            }
            CANCEL => {
                let info = wire::decode::<CancelFlightInfoRequest>(action.body)?.info.unwrap_or_default();
                CancelFlightInfoResult::new(self.cancel(info, &context)).encode_to_vec()
            }
            CANCEL_QUERY => {
                let info = wire::decode(unpack::<ActionCancelQueryRequest>(action.body)?.info)?;
                ActionCancelQueryResult { result: self.cancel(info, &context).into() }
                    .as_any()
                    .encode_to_vec()
            }
            other => return Err(unsupported(&format!("the action {other}"))),
        }))
    }

    fn cancel(&self, info: FlightInfo, context: &Context) -> CancelStatus {
        let mut tickets = info.endpoint.into_iter().filter_map(|endpoint| endpoint.ticket);
        let stopped = tickets.any(|ticket| {
            matches!(Call::parse(ticket.ticket, context), Ok(Call::Statement(statement)) if self.running.cancel(&statement))
        });
        if stopped { CancelStatus::Cancelled } else { CancelStatus::NotCancellable }
    }
}
