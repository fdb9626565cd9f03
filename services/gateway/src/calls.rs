//! The steps of every call, whichever port it came by: its caller, its turn, and its line in the audit log.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use weir_core::footprint::{Footprint, Tracking};
use weir_core::planner::{Caller, Planner, Query};
use weir_core::{Code, Result, Rows, runtime};

use crate::Gateway;
use crate::audit::Event;
use crate::auth::bearer;

impl Gateway {
    /// Also counts the call against the caller's rate.
    pub(crate) async fn caller(&self, headers: &HeaderMap) -> Result<Caller> {
        let identity = match &self.auth {
            Some(auth) => Some(auth.identify(bearer(headers.get(header::AUTHORIZATION))?).await?),
            None => None,
        };
        let session = headers.get("weir-session").map_or(Some(""), |value| value.to_str().ok());
        let session = session.filter(|session| session.len() <= 128);
        let session = session
            .ok_or_else(|| Code::BadRequest.error("weir-session must be up to 128 ASCII characters"))?;
        let caller = Caller { session: session.into(), identity };
        self.admission.count(&caller).map(|()| caller)
    }

    pub(crate) fn record(&self, caller: &Caller, event: Event) -> Result<()> {
        self.audit.as_ref().map_or(Ok(()), |audit| audit.record(caller, event))
    }

    /// Calls the planner on the compute runtime, in the caller's turn.
    pub(crate) async fn ask<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        caller: &Caller,
        event: Event<'_>,
        call: impl FnOnce(Arc<dyn Planner>, Caller) -> F,
    ) -> Result<T> {
        let _turn = self.admission.admit(caller).await?;
        let outcome = runtime::run(call(self.planner.clone(), caller.clone())).await;
        self.record(caller, Event { error: outcome.as_ref().err(), ..event }).and(outcome)
    }

    /// Gives the id of the run too. The turn lasts until the rows are dropped.
    pub(crate) async fn execute(&self, query: Query) -> Result<(String, Rows, Footprint)> {
        let turn = self.admission.admit(&query.caller).await?;
        self.execute_in_turn(query).await.map(|(id, rows, footprint)| (id, rows.holding(turn), footprint))
    }

    pub(crate) async fn execute_in_turn(&self, mut query: Query) -> Result<(String, Rows, Footprint)> {
        let id = uuid::Uuid::new_v4().to_string();
        (query.id, query.tracking) = (id.clone(), query.tracking.max(Tracking::Tables));
        let (caller, name) = (query.caller.clone(), saved_name(&query).map(String::from));
        let outcome = self.planner.execute(query).await.map(|mut rows| (Footprint::detach(&mut rows), rows));
        let event = Event::query(name.as_deref(), outcome.as_ref().ok().map(|(footprint, _)| footprint));
        self.record(&caller, Event { error: outcome.as_ref().err(), ..event })?;
        outcome.map(|(footprint, rows)| (id, rows, footprint))
    }
}

pub(crate) fn saved_name(query: &Query) -> Option<&str> {
    query.endpoint.as_ref().map(|call| call.name.as_str()).or(query.file.as_deref())
}
