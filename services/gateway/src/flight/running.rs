//! The statements that this gateway is running, so that another call can cancel them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_flight::FlightData;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use weir_core::{Code, Error, Result, runtime};
use weir_formats::write::Chunks;
use weir_proto::Statement;

#[derive(Default)]
pub(super) struct Running(Mutex<HashMap<String, CancellationToken>>);

pub(super) struct Run {
    all: Arc<Running>,
    name: String,
    token: CancellationToken,
}

impl Drop for Run {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.name);
    }
}

fn name(statement: &Statement) -> String {
    format!("{} {}", statement.owner, statement.id)
}

fn cancelled() -> Error {
    Code::Cancelled.error("the query was cancelled")
}

impl Running {
    pub(super) fn add(self: &Arc<Self>, statement: &Statement) -> Run {
        let name = name(statement);
        // A ticket that a client wrote itself has no id.
        let token = if statement.id.is_empty() {
            CancellationToken::new()
        } else {
            self.0.lock().entry(name.clone()).or_default().clone()
        };
        Run { all: self.clone(), name, token }
    }

    /// Returns whether the statement was running.
    pub(super) fn cancel(&self, statement: &Statement) -> bool {
        self.0.lock().get(&name(statement)).inspect(|token| token.cancel()).is_some()
    }
}

impl Run {
    pub(super) async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.token.run_until_cancelled(work).await.unwrap_or_else(|| Err(cancelled()))
    }

    /// A task of its own sees the cancel even while the client is not reading.
    pub(super) fn send(self, mut chunks: Chunks) -> BoxStream<'static, Result<FlightData>> {
        runtime::produce(move |output| async move {
            let forward = async {
                while let Some(data_header) = chunks.try_next().await? {
                    let data_body = chunks.try_next().await?.unwrap_or_default();
                    output.send(FlightData { data_header, data_body, ..FlightData::default() }).await?;
                }
                Ok(())
            };
            self.unless_cancelled(forward).await
        })
    }
}
