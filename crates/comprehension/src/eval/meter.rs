//! Keeps an evaluation within its memory and its time.

use std::sync::Arc;

use chrono::NaiveDateTime;

use crate::error::raise;
use crate::value::MAX_DEPTH;
use crate::{Error, Result, Value};

/// The most that one evaluator holds, whatever the host would grant.
pub(crate) const MAX_BYTES: usize = 1 << 30;
/// The longest range that may be gone through.
pub const MAX_RANGE: usize = 1_000_000_000;
/// Needs no grant.
const FREE_BYTES: usize = 1 << 20;
const STEPS_BETWEEN_CHECKS: usize = 4096;

/// What the evaluator needs from the query that it runs in.
pub trait Host: Send + Sync {
    /// Takes this many more bytes from the budget.
    fn reserve(&self, bytes: usize) -> Result<()>;
    fn release(&self, bytes: usize);
    /// Fails once the query has ended, by a cancel or at its deadline.
    fn check(&self) -> Result<()>;
    /// When the query started, in UTC.
    fn now(&self) -> NaiveDateTime;
    /// Whether sorting, `sum`, `min` and `max` treat None as SQL does, as they do in a query that reads a table.
    fn has_sql_nulls(&self) -> bool;
}

pub(crate) struct Meter {
    pub(crate) host: Arc<dyn Host>,
    /// The values of the expressions that are under way. It falls back as each one ends.
    pub(super) held: usize,
    /// The results and rows that queries have gathered so far, and the memos.
    pub(super) kept: usize,
    granted: usize,
    steps: usize,
}

pub(crate) fn too_large() -> Error {
    raise!(TooLarge, "the values would take more than 1 GB")
        .with_hint("filter or aggregate before building a list")
}

impl Meter {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self { host, held: 0, kept: 0, granted: FREE_BYTES, steps: 0 }
    }

    #[inline]
    pub(crate) fn step(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps < STEPS_BETWEEN_CHECKS {
            return Ok(());
        }
        self.steps = 0;
        self.host.check()
    }

    /// Makes room for a value that is about to be built.
    #[inline]
    pub(crate) fn expect(&mut self, bytes: usize) -> Result<()> {
        let needed = (self.held + self.kept).saturating_add(bytes);
        if needed <= self.granted { Ok(()) } else { self.grow(needed) }
    }

    #[cold]
    fn grow(&mut self, needed: usize) -> Result<()> {
        if needed > MAX_BYTES {
            return Err(too_large());
        }
        let more = needed - self.granted + FREE_BYTES;
        self.host.reserve(more).map(|()| self.granted += more)
    }

    /// Counts `value` in place of all that was held after `mark`.
    #[inline]
    pub(crate) fn hold(&mut self, mark: usize, value: &Value) -> Result<()> {
        let (weight, depth) = value.measures();
        if depth > MAX_DEPTH {
            return Err(raise!(TooComplex, "a value nests more than {MAX_DEPTH} deep"));
        }
        self.held = mark;
        self.expect(weight).map(|()| self.held += weight)
    }

    pub(super) fn keep(&mut self, bytes: usize) -> Result<()> {
        self.expect(bytes).map(|()| self.kept += bytes)
    }

    /// The items of a value, in a list.
    pub(crate) fn list(&mut self, value: &Value) -> Result<Vec<Value>> {
        let items = value.items()?;
        self.room_for(value.length().unwrap_or_default()).map(|()| items.collect())
    }

    pub(crate) fn room_for(&mut self, items: usize) -> Result<()> {
        let bytes = items.saturating_mul(size_of::<Value>());
        self.expect(bytes).map(|()| self.held += bytes)
    }

    /// Gives back what is no longer in use.
    pub(super) fn shrink(&mut self) {
        let spare = self.granted.saturating_sub(self.held + self.kept + FREE_BYTES);
        self.granted -= spare;
        self.host.release(spare);
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.host.release(self.granted - FREE_BYTES);
    }
}
