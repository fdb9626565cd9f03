//! Decides whether a call runs now, waits its turn, or is sent away.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_core::planner::Caller;
use weir_core::settings::{Limits, Settings};
use weir_core::{Code, Result};

const MAX_CALLERS: u64 = 100_000;

pub(crate) struct Admission {
    limits: Limits,
    role_rates: BTreeMap<String, NonZero<u32>>,
    everyone: Room,
    callers: moka::sync::Cache<String, Arc<Usage>>,
}

struct Usage {
    room: Room,
    /// When the caller's calls so far would have been made, had they kept to its rate.
    paid_until: Mutex<Instant>,
}

struct Room {
    running: Arc<Semaphore>,
    waiting: Semaphore,
}

impl Room {
    fn new(running: usize, waiting: usize) -> Self {
        Self { running: Semaphore::new(running).into(), waiting: Semaphore::new(waiting) }
    }

    async fn enter(&self, deadline: Instant) -> Option<OwnedSemaphorePermit> {
        if let Ok(place) = self.running.clone().try_acquire_owned() {
            return Some(place);
        }
        let _waiting = self.waiting.try_acquire().ok()?;
        tokio::time::timeout_at(deadline.into(), self.running.clone().acquire_owned()).await.ok()?.ok()
    }
}

/// A place among the running calls, for as long as it is held.
pub(crate) struct Turn {
    _places: (Option<OwnedSemaphorePermit>, OwnedSemaphorePermit),
}

impl Admission {
    pub(crate) fn new(Settings { limits, roles, .. }: &Settings) -> Self {
        Self {
            limits: limits.clone(),
            role_rates: roles.iter().filter_map(|(name, role)| Some((name.clone(), role.rate?))).collect(),
            everyone: Room::new(limits.concurrency.get().into(), limits.queue as usize),
            callers: moka::sync::Cache::builder()
                .max_capacity(MAX_CALLERS)
                .eviction_policy(moka::policy::EvictionPolicy::lru())
                .build(),
        }
    }

    /// One caller may take three quarters of the room, so that the others still get in.
    fn usage(&self, caller: &Caller) -> Arc<Usage> {
        let subject = caller
            .identity
            .as_ref()
            .map(|identity| identity.subject.as_str())
            .filter(|subject| !subject.is_empty());
        self.callers.get_with_by_ref(subject.unwrap_or(caller.owner()), || {
            let (running, waiting) = (usize::from(self.limits.concurrency.get()), self.limits.queue as usize);
            let room = Room::new((running * 3 / 4).max(1), waiting - waiting / 4);
            Arc::new(Usage { room, paid_until: Mutex::new(Instant::now()) })
        })
    }

    /// A second's worth of calls may come at once.
    pub(crate) fn count(&self, caller: &Caller) -> Result<()> {
        let roles = caller.identity.iter().flat_map(|identity| &identity.roles);
        let Some(rate) =
            roles.filter_map(|role| self.role_rates.get(role).copied()).max().or(self.limits.rate)
        else {
            return Ok(());
        };
        let (usage, second) = (self.usage(caller), Duration::from_secs(1));
        let mut paid_until = usage.paid_until.lock();
        let now = Instant::now();
        let next = (*paid_until).max(now) + second / rate.get();
        if next > now + second {
            return Err(Code::TooManyRequests.error(format!("you may make {rate} requests a second")));
        }
        *paid_until = next;
        Ok(())
    }

    pub(crate) async fn admit(&self, caller: &Caller) -> Result<Turn> {
        let deadline = Instant::now() + self.limits.queue_timeout.min(Duration::from_secs(86_400));
        let own = match caller.identity {
            Some(_) => Some(self.usage(caller).room.enter(deadline).await.ok_or_else(|| {
                Code::TooManyRequests
                    .error("you have too many queries running and waiting")
                    .with_hint("try again shortly")
            })?),
            None => None,
        };
        let busy = || {
            Code::Unavailable
                .error("the server has too many queries running and waiting")
                .with_hint("try again shortly")
        };
        Ok(Turn { _places: (own, self.everyone.enter(deadline).await.ok_or_else(busy)?) })
    }
}
