//! Looks at the states that entries rest on.

use std::sync::Arc;
use std::time::Instant;

use weir_core::footprint::Dependency;
use weir_core::look::Look;
use weir_core::planner::Planner;

pub(super) struct Watch {
    dependencies: Vec<Dependency>,
    /// Empty if the look failed.
    states: Look<Arc<[String]>>,
}

impl Watch {
    pub(super) fn new(dependencies: Vec<Dependency>) -> Self {
        Self { dependencies, states: Look::default() }
    }

    /// Whether the states were these at some time after `arrived`.
    pub(super) async fn sees<'a>(
        &self,
        states: impl Iterator<Item = &'a String>,
        planner: &dyn Planner,
        arrived: Instant,
    ) -> bool {
        let read = || async { planner.states(&self.dependencies).await.unwrap_or_default().into() };
        self.dependencies.is_empty() || self.states.since(arrived, read).await.iter().eq(states)
    }
}
