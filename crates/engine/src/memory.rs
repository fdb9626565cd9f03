//! One query's share of the process's memory budget.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Its operators spill at an even part of the share, so that none of them, and no query, leaves the others nothing.
#[derive(Debug)]
pub(crate) struct Share {
    own: FairSpillPool,
    process: Arc<dyn MemoryPool>,
}

impl Share {
    pub(crate) fn of(process: Arc<dyn MemoryPool>, bytes: usize) -> Self {
        Self { own: FairSpillPool::new(bytes), process }
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.own.fmt(f)
    }
}

impl MemoryPool for Share {
    fn name(&self) -> &str {
        "share"
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.own.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.own.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.grow(reservation, bytes);
        self.process.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.shrink(reservation, bytes);
        self.process.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        self.own.try_grow(reservation, bytes)?;
        self.process.try_grow(reservation, bytes).inspect_err(|_| self.own.shrink(reservation, bytes))
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.own.memory_limit()
    }
}
