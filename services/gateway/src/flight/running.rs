//! The statements that this gateway is running, so that another call can cancel them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_core::{Code, Result, Rows, runtime};

#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<String, CancellationToken>>);

struct Entry(Arc<Running>, String);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

impl Running {
    pub(super) async fn watch(
        self: &Arc<Self>,
        id: String,
        start: impl Future<Output = Result<Rows>>,
    ) -> Result<Rows> {
        if id.is_empty() {
            return start.await;
        }
        let cancelled = || Code::Cancelled.error("the query was cancelled");
        let token = self.0.lock().entry(id.clone()).or_default().clone();
        let entry = Entry(self.clone(), id);
        let Some(started) = token.run_until_cancelled(start).await else { return Err(cancelled()) };
        let Rows { schema, mut batches } = started?;
        // A task of its own sees the cancel even while the client is not reading.
        let batches = runtime::produce(move |output| async move {
            let _entry = entry;
            let forward = async {
                while let Some(batch) = batches.try_next().await? {
                    output.send(batch).await?;
                }
                Ok(())
            };
            token.run_until_cancelled(forward).await.unwrap_or_else(|| Err(cancelled()))
        });
        Ok(Rows { schema, batches })
    }

    /// Returns whether the statement was running.
    pub(super) fn cancel(&self, id: &str) -> bool {
        self.0.lock().get(id).inspect(|token| token.cancel()).is_some()
    }
}
