//! What a training may take: a query's share of the memory, and only as long as someone waits for it.

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::TryStreamExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::{Code, Result, Rows, size_of};
use weir_engine::Engine;

pub(crate) struct Budget {
    /// Holds the training rows.
    memory: MemoryReservation,
    cancelled: CancellationToken,
}

impl Budget {
    pub(crate) fn new(engine: &Engine) -> (Self, DropGuard) {
        let (memory, cancelled) = (
            MemoryConsumer::new("training").register(&engine.query_runtime().memory_pool),
            CancellationToken::new(),
        );
        (Self { memory, cancelled: cancelled.clone() }, cancelled.drop_guard())
    }

    pub(crate) async fn collect(&self, mut rows: Rows) -> Result<Vec<RecordBatch>> {
        let mut table = Vec::new();
        while let Some(batch) = rows.batches.try_next().await? {
            self.memory.try_grow(size_of(&batch))?;
            table.extend((batch.num_rows() > 0).then_some(batch));
        }
        Ok(table)
    }

    /// Until the training ends.
    pub(super) fn keep(&self, bytes: usize) -> Result<()> {
        Ok(self.memory.try_grow(bytes)?)
    }

    /// Until the result is dropped.
    pub(super) fn reserve(&self, bytes: usize) -> Result<MemoryReservation> {
        let reservation = self.memory.new_empty();
        reservation.try_grow(bytes)?;
        self.check().map(|()| reservation)
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.cancelled.is_cancelled() {
            Err(Code::Cancelled.error("the training was cancelled"))
        } else {
            Ok(())
        }
    }
}
