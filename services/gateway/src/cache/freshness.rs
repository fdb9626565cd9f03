//! How old an answer may be. One that was made only from what has a state is never old.

use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use weir_core::footprint::Footprint;

/// What a request's `Cache-Control` asks for.
#[derive(Clone, Copy)]
pub(crate) struct Freshness {
    pub(crate) arrived: Instant,
    pub(super) no_cache: bool,
    pub(super) no_store: bool,
    pub(super) max_age: Option<Duration>,
    pub(super) stale_while_revalidate: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Fresh,
    /// By this much. It is served, and made again behind the reply.
    Stale(Duration),
}

impl Freshness {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut asked = Self {
            arrived: Instant::now(),
            no_cache: false,
            no_store: false,
            max_age: None,
            stale_while_revalidate: None,
        };
        let values =
            headers.get_all(header::CACHE_CONTROL).into_iter().filter_map(|value| value.to_str().ok());
        for directive in values.flat_map(|value| value.split(',')) {
            let (name, seconds) = directive.split_once('=').unwrap_or((directive, ""));
            // A malformed age allows none, as RFC 9111 advises.
            let duration = Some(Duration::from_secs(
                seconds.trim().trim_matches('"').parse::<u64>().unwrap_or(0).min(1 << 31),
            ));
            match name.trim().to_ascii_lowercase().as_str() {
                "no-cache" => asked.no_cache = true,
                "no-store" => (asked.no_cache, asked.no_store) = (true, true),
                "max-age" => asked.max_age = duration,
                "stale-while-revalidate" => asked.stale_while_revalidate = duration,
                _ => {}
            }
        }
        asked
    }

    pub(super) fn allows_age(&self) -> bool {
        self.max_age.max(self.stale_while_revalidate) > Some(Duration::ZERO)
    }

    /// How long the answer is fresh, and how long it may be served at all. The request's word comes before the
    /// saved query's, and that before the connections'.
    pub(super) fn lifetimes(&self, footprint: &Footprint) -> Option<(Duration, Duration)> {
        let fresh = self.max_age.or(footprint.max_age).unwrap_or(footprint.live?);
        let stale = self
            .stale_while_revalidate
            .or(footprint.stale_while_revalidate.filter(|_| self.max_age.is_none()));
        Some((fresh, fresh.saturating_add(stale.unwrap_or_default())))
    }

    pub(super) fn may_keep(&self, footprint: &Footprint) -> bool {
        !self.no_store
            && !footprint.uncacheable
            && self.lifetimes(footprint).is_none_or(|(_, served)| !served.is_zero())
    }

    pub(super) fn judge(&self, footprint: &Footprint, age: Duration) -> Option<Verdict> {
        match self.lifetimes(footprint) {
            Some((_, served)) if age >= served => None,
            Some((fresh, _)) if age >= fresh => Some(Verdict::Stale(age - fresh)),
            _ => Some(Verdict::Fresh),
        }
    }
}
