mod project;
mod server;

use std::time::{Duration, Instant};

pub(crate) use project::{Database, Project, SOURCES, test_setting};
pub(crate) use server::{Problem, Server, Shape};

/// Lets a seeded test explore further.
pub(crate) fn number_setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Waits for something that happens in another process.
pub(crate) async fn eventually(what: &str, patience: Duration, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < patience, "not within {patience:?}: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
