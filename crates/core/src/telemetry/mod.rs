//! Logs and traces. In the log, `error` needs an operator, `warn` is a fault that Weir worked around, and `info` marks
//! start and stop.

mod export;
mod spans;

use std::io::IsTerminal;
use std::sync::OnceLock;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

pub use self::spans::{Step, pass_on, trace_id};
use crate::Result;

/// Set only if something takes the traces: a collector, or the JSON log.
static TRACES: OnceLock<SdkTracerProvider> = OnceLock::new();

pub fn is_tracing() -> bool {
    TRACES.get().is_some()
}

/// Sends logs to standard error, filtered by `WEIR_LOG`, and traces to where the `OTEL_` variables say.
/// It needs the runtime that serves sockets.
pub fn init(service: String) -> Result<()> {
    let is_json = std::env::var("WEIR_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json"));
    let exporter = export::exporter()?;
    let traces = (is_json || exporter.is_some()).then(|| {
        spans::follow_tasks();
        let tracer = TRACES.get_or_init(|| export::provider(service, exporter)).tracer("weir");
        let layer =
            tracing_opentelemetry::layer().with_tracer(tracer).with_location(false).with_threads(false);
        layer.with_tracked_inactivity(false).with_filter(Targets::new().with_target("weir", Level::WARN))
    });
    let logs = fmt::layer().with_target(false).with_writer(std::io::stderr);
    let logs = match is_json {
        true => logs.json().flatten_event(true).with_span_list(false).boxed(),
        false => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    let filter = EnvFilter::try_from_env("WEIR_LOG").unwrap_or_else(|_| EnvFilter::new("off,weir=info"));
    tracing_subscriber::registry().with(logs.with_filter(filter)).with(traces).init();
    Ok(())
}

/// Sends the spans that are still waiting.
pub fn finish() {
    if let Some(traces) = TRACES.get() {
        let _ = traces.shutdown_with_timeout(std::time::Duration::from_secs(2));
    }
}
