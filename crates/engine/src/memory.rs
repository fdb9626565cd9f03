//! One query's share of the process's memory budget.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::{Result, resources_err};
use datafusion::execution::memory_pool::{
    GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// Spilling takes memory too, to sort and to merge. So the operators that can spill are told to while there still is
/// some: once half of the share or of the budget is taken, each may keep only its part of a quarter.
#[derive(Debug)]
pub(crate) struct Share {
    own: GreedyMemoryPool,
    process: Arc<dyn MemoryPool>,
    bytes: usize,
    spillers: AtomicUsize,
}

impl Share {
    pub(crate) fn of(process: Arc<dyn MemoryPool>, bytes: usize) -> Self {
        Self { own: GreedyMemoryPool::new(bytes), process, bytes, spillers: 0.into() }
    }

    fn publish(&self) {
        weir_core::metrics::METRICS.query_memory_bytes.set(self.process.reserved() as i64);
    }

    fn should_spill(&self, reservation: &MemoryReservation, more: usize) -> bool {
        let is_half_taken = |pool: &dyn MemoryPool| matches!(pool.memory_limit(), MemoryLimit::Finite(limit) if pool.reserved() + more > limit / 2);
        let part = self.bytes / 4 / self.spillers.load(Ordering::Relaxed).max(1);
        // Holding nothing, it has nothing to spill.
        reservation.consumer().can_spill()
            && reservation.size() > 0
            && reservation.size() + more > part
            && (is_half_taken(&self.own) || is_half_taken(self.process.as_ref()))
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
        self.spillers.fetch_add(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillers.fetch_sub(consumer.can_spill().into(), Ordering::Relaxed);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.grow(reservation, bytes);
        self.process.grow(reservation, bytes);
        self.publish();
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.own.shrink(reservation, bytes);
        self.process.shrink(reservation, bytes);
        self.publish();
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        if self.should_spill(reservation, bytes) {
            return resources_err!("{} should spill", reservation.consumer().name());
        }
        self.own.try_grow(reservation, bytes)?;
        self.process
            .try_grow(reservation, bytes)
            .inspect_err(|_| self.own.shrink(reservation, bytes))
            .inspect(|()| self.publish())
    }

    fn reserved(&self) -> usize {
        self.own.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.own.memory_limit()
    }
}
