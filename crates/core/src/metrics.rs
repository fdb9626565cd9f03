//! This process's figures, for Prometheus. A label never holds a caller's own text.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = [(&'static str, String); 1];

/// A metric for each value of one label.
pub struct By<M>(&'static str, Family<Label, M, fn() -> M>);

impl<M: Clone> By<M> {
    fn new(label: &'static str, make: fn() -> M) -> Self {
        Self(label, Family::new_with_constructor(make))
    }

    pub fn of(&self, value: impl Into<String>) -> M {
        self.1.get_or_create(&[(self.0, value.into())]).clone()
    }
}

pub struct Metrics {
    pub answer_seconds: By<Histogram>,
    pub errors: By<Counter>,
    pub cache: By<Counter>,
    pub retries: Counter,
    pub source_rows: By<Counter>,
    pub source_bytes: By<Counter>,
    pub connections_in_use: By<Gauge>,
    pub query_memory_bytes: Gauge,
    pub script_built: By<Gauge>,
}

pub static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    answer_seconds: By::new("port", || Histogram::new(exponential_buckets(0.00025, 4.0, 11))),
    errors: By::new("code", Counter::default),
    cache: By::new("outcome", Counter::default),
    retries: Counter::default(),
    source_rows: By::new("connection", Counter::default),
    source_bytes: By::new("connection", Counter::default),
    connections_in_use: By::new("connection", Gauge::default),
    query_memory_bytes: Gauge::default(),
    script_built: By::new("script", Gauge::default),
});

/// In the OpenMetrics text format.
pub fn text() -> String {
    let (all, mut registry, mut text) = (&*METRICS, Registry::with_prefix("weir"), String::new());
    registry.register(
        "answer_seconds",
        "From a query's arrival to the start of its answer",
        all.answer_seconds.1.clone(),
    );
    registry.register("errors", "Queries that failed before their answer began", all.errors.1.clone());
    registry.register("cache", "Answers, by whether the result cache had them", all.cache.1.clone());
    registry.register("retries", "Reads that ran again because a service was lost", all.retries.clone());
    registry.register("source_rows", "Rows that fragments gave", all.source_rows.1.clone());
    registry.register("source_bytes", "Bytes of rows that fragments gave", all.source_bytes.1.clone());
    registry.register(
        "connections_in_use",
        "Connections that are out of their pool",
        all.connections_in_use.1.clone(),
    );
    registry.register(
        "query_memory_bytes",
        "What queries hold of limits.memory",
        all.query_memory_bytes.clone(),
    );
    registry.register(
        "script_built_timestamp_seconds",
        "When this process last built an output",
        all.script_built.1.clone(),
    );
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
