//! The steps of a trace, and how it crosses tasks and services.

use std::any::Any;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use http::HeaderMap;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Status, TraceContextExt};
use opentelemetry_http::{HeaderExtractor, HeaderInjector};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::{Instrument, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::is_tracing;
use crate::{Error, Result, Rows};

const MAX_ATTRIBUTE_CHARACTERS: usize = 2000;

/// One span. It costs nothing while nothing takes the traces.
#[derive(Clone)]
pub struct Step(Span);

impl Step {
    /// Below the current one.
    pub fn new(name: &str) -> Self {
        Self::start(name, None)
    }

    /// Below the one that the request's `traceparent` names.
    pub fn serving(name: &str, headers: &HeaderMap) -> Self {
        Self::start(name, Some(headers))
    }

    fn start(name: &str, headers: Option<&HeaderMap>) -> Self {
        if !is_tracing() {
            return Self(Span::none());
        }
        let kind = headers.map(|_| "server");
        // At this level, no filter of the log takes the trace's id off a line.
        let span = tracing::error_span!(
            "step",
            otel.name = name,
            otel.kind = kind,
            trace_id = tracing::field::Empty
        );
        if let Some(headers) = headers {
            let _ = span.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(headers)));
        }
        span.record("trace_id", id_of(&span));
        Self(span)
    }

    pub fn with(self, key: &'static str, value: &str) -> Self {
        if !self.0.is_none() {
            self.0.set_attribute(key, value.chars().take(MAX_ATTRIBUTE_CHARACTERS).collect::<String>());
        }
        self
    }

    /// Only the code, since the detail may quote a user's values.
    pub fn fail(&self, error: &Error) {
        self.0.set_status(Status::error(error.code.name()));
    }

    pub fn around<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        work.instrument(self.0.clone())
    }

    pub async fn run<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.around(work).await.inspect_err(|error| self.fail(error))
    }

    pub fn run_blocking<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.0.in_scope(work).inspect_err(|error| self.fail(error))
    }

    /// Lasts until the rows are dropped.
    pub async fn stream(self, start: impl Future<Output = Result<Rows>>) -> Result<Rows> {
        let mut rows = self.clone().run(start).await?;
        if self.0.is_none() {
            return Ok(rows);
        }
        let (schema, step) = (rows.schema.clone(), self.clone());
        let batches =
            stream::poll_fn(move |context| self.0.in_scope(|| rows.batches.poll_next_unpin(context)));
        Ok(Rows::new(schema, futures::TryStreamExt::inspect_err(batches, move |error| step.fail(error))))
    }
}

fn id_of(span: &Span) -> Option<String> {
    let context = Some(span.context().span().span_context().clone()).filter(|context| context.is_valid())?;
    Some(context.trace_id().to_string())
}

pub fn trace_id() -> Option<String> {
    is_tracing().then(|| id_of(&Span::current()))?
}

/// Adds the current step's `traceparent` to a call of another service.
pub fn pass_on(headers: &mut HeaderMap) {
    if is_tracing() {
        TraceContextPropagator::new()
            .inject_context(&Span::current().context(), &mut HeaderInjector(headers));
    }
}

/// Keeps the current step in the tasks that DataFusion starts.
pub(super) fn follow_tasks() {
    struct Follow;
    type Outcome = Box<dyn Any + Send>;

    impl JoinSetTracer for Follow {
        fn trace_future(&self, work: BoxFuture<'static, Outcome>) -> BoxFuture<'static, Outcome> {
            work.in_current_span().boxed()
        }

        fn trace_block(
            &self,
            work: Box<dyn FnOnce() -> Outcome + Send>,
        ) -> Box<dyn FnOnce() -> Outcome + Send> {
            let span = Span::current();
            Box::new(move || span.in_scope(work))
        }
    }

    let _ = set_join_set_tracer(&Follow);
}
