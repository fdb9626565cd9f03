//! Looks at the states that entries rest on. Requests that wait together share one look.

use std::time::Instant;

use weir_core::footprint::Dependency;
use weir_core::planner::Planner;

pub(super) struct Watch {
    dependencies: Vec<Dependency>,
    last: tokio::sync::Mutex<Option<Look>>,
}

struct Look {
    began: Instant,
    /// Empty if the look failed.
    states: Vec<String>,
}

impl Watch {
    pub(super) fn new(dependencies: Vec<Dependency>) -> Self {
        Self { dependencies, last: Default::default() }
    }

    /// Whether the states were these at some time after `arrived`.
    pub(super) async fn sees<'a>(
        &self,
        states: impl Iterator<Item = &'a String>,
        planner: &dyn Planner,
        arrived: Instant,
    ) -> bool {
        if self.dependencies.is_empty() {
            return true;
        }
        let mut last = self.last.lock().await;
        if last.as_ref().is_none_or(|look| look.began <= arrived) {
            // The requests that are already on their sockets get to join this look.
            tokio::task::yield_now().await;
            let began = Instant::now();
            *last =
                Some(Look { began, states: planner.states(&self.dependencies).await.unwrap_or_default() });
        }
        last.as_ref().is_some_and(|look| look.states.iter().eq(states))
    }
}
