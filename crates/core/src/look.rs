//! Reads of something that another process may change. Callers that wait together share one.

use std::time::Instant;

pub struct Look<T>(tokio::sync::Mutex<Option<(Instant, T)>>);

impl<T> Default for Look<T> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<T: Clone> Look<T> {
    /// What a read that began after `arrived` gave.
    pub async fn since<F: Future<Output = T>>(&self, arrived: Instant, read: impl FnOnce() -> F) -> T {
        let mut last = self.0.lock().await;
        if let Some((_, seen)) = last.as_ref().filter(|(began, _)| *began > arrived) {
            return seen.clone();
        }
        // The requests that are already on their sockets get to join this read.
        tokio::task::yield_now().await;
        last.insert((Instant::now(), read().await)).1.clone()
    }
}
