//! A miss. Of the requests that ask the same at once, here or on another replica, one runs the query and the others
//! wait for its entry.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OwnedMutexGuard;
use weir_core::footprint::Tracking;
use weir_core::{Code, Result, runtime};
use weir_formats::write::Chunks;

use super::entry::{Entry, Facts};
use super::freshness::{Freshness, Verdict};
use super::redis::Lease;
use super::{Cache, Key, Question};
use crate::Gateway;
use crate::answer::{Answer, Form, etag};

/// How long Redis keeps an entry that has no age limit.
const SHARED_LIFETIME: Duration = Duration::from_secs(3600);

/// The requests of this process that miss one key.
#[derive(Default)]
pub(super) struct Flight {
    lead: Arc<tokio::sync::Mutex<()>>,
    /// Set once a run has shown that waiting would gain nothing.
    disbanded: AtomicBool,
}

struct Member {
    cache: Arc<Cache>,
    key: Key,
    flight: Option<Arc<Flight>>,
    lead: Option<OwnedMutexGuard<()>>,
    lease: Option<Lease>,
}

impl Drop for Member {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Member {
    fn outside(cache: Arc<Cache>, key: Key) -> Self {
        Self { cache, key, flight: None, lead: None, lease: None }
    }

    fn join(&mut self) -> Arc<Flight> {
        self.flight.insert(self.cache.flights.lock().entry(self.key).or_default().clone()).clone()
    }

    fn leave(&mut self) {
        (self.lease, self.lead) = (None, None);
        if let Some(flight) = self.flight.take() {
            let mut flights = self.cache.flights.lock();
            if Arc::strong_count(&flight) == 2 {
                flights.remove(&self.key);
            }
            drop(flight);
        }
    }

    fn disband(&mut self) {
        self.flight.iter().for_each(|flight| flight.disbanded.store(true, Ordering::Relaxed));
        self.leave();
    }

    /// An entry that another made in the meantime or, if there is none, the turn to make it.
    async fn wait(&mut self, freshness: &Freshness) -> Option<(Arc<Entry>, Verdict)> {
        let (cache, key) = (self.cache.clone(), self.key);
        let lead = self.join().lead.clone();
        self.lead = Some(lead.lock_owned().await);
        if let Some(found) = cache.judge(cache.entries.get(&key), freshness).await {
            return Some(found);
        }
        if self.flight.as_ref().is_some_and(|flight| flight.disbanded.load(Ordering::Relaxed)) {
            self.leave();
            return None;
        }
        let redis = cache.redis.as_ref()?;
        // A leader elsewhere that left no entry will leave none the next time either.
        for is_first_try in [true, false] {
            let (lease, bytes) = redis.claim(&key).await?;
            if let Some(found) =
                cache.judge(bytes.and_then(|bytes| Entry::from_bytes(&cache, &key, bytes)), freshness).await
            {
                cache.entries.insert(key, found.0.clone());
                return Some(found);
            }
            self.lease = lease;
            if self.lease.is_some() || !is_first_try {
                break;
            }
            redis.wait_for_release(&key).await;
        }
        None
    }
}

/// An answer on its way into the cache.
struct Filling {
    member: Member,
    facts: Facts,
    form: Form,
    shared_for: Duration,
}

impl Filling {
    fn keep(self, chunks: &[Bytes]) {
        let Self { mut member, mut facts, form, shared_for } = self;
        let (cache, key) = (member.cache.clone(), member.key);
        facts.sizes = chunks.iter().map(Bytes::len).collect();
        if facts.sizes.iter().sum::<usize>() > cache.max_result {
            return member.disband();
        }
        if facts.etag.is_empty() {
            facts.etag = form.etag_of(chunks);
        }
        let entry = Entry::new(&cache, facts, chunks.concat().into());
        // A slow run does not replace the answer of a later one.
        if cache.entries.get(&key).is_none_or(|known| known.facts.began <= entry.facts.began) {
            cache.entries.insert(key, entry.clone());
            cache
                .redis
                .iter()
                .for_each(|redis| redis.put(&key, entry.to_bytes(&key), shared_for, member.lease.take()));
        }
    }

    /// Reads ahead of the client, so that those who wait for the entry do not wait for a slow reader.
    fn tee(mut self, mut all: Vec<Bytes>, mut rest: Chunks) -> Chunks {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        let unread = runtime::run(async move {
            let mut size: usize = all.iter().map(Bytes::len).sum();
            while size <= self.member.cache.max_result {
                let Some(chunk) = rest.try_next().await.inspect_err(|_| self.member.disband())? else {
                    self.keep(&all);
                    return Ok(None);
                };
                size += chunk.len();
                all.push(chunk.clone());
                let _ = sender.send(chunk);
            }
            self.member.disband();
            Ok(Some(rest))
        });
        let unread =
            futures::stream::once(unread).map_ok(|rest| futures::stream::iter(rest).flatten()).try_flatten();
        futures::stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok).chain(unread).boxed()
    }
}

impl Gateway {
    pub(super) async fn miss(
        self: Arc<Self>,
        cache: Arc<Cache>,
        key: Key,
        mut question: Question,
    ) -> Result<Answer> {
        let (mut member, freshness) = (Member::outside(cache.clone(), key), question.freshness);
        if !freshness.no_cache && !cache.unkept.contains_key(&(key, freshness.allows_age())) {
            let limit =
                question.query.timeout.unwrap_or(Duration::MAX).min(self.settings.limits.query_timeout);
            let late = |_| Code::Timeout.error("the same query was already running, and did not end in time");
            if let Some(found) = tokio::time::timeout(limit, member.wait(&freshness)).await.map_err(late)? {
                drop(member);
                return self.hit(&cache, key, question, found).await;
            }
        }
        question.query.tracking = if freshness.no_store { Tracking::Tables } else { Tracking::States };
        self.fill(member, question).await
    }

    async fn fill(
        &self,
        mut member: Member,
        Question { query, form, freshness, .. }: Question,
    ) -> Result<Answer> {
        let (began, began_here) = (SystemTime::now(), Some(Instant::now()));
        let (id, rows, footprint) = self.execute(query).await.inspect_err(|_| member.disband())?;
        let (is_kept, note) = (freshness.may_keep(&footprint), (member.key, freshness.allows_age()));
        if !is_kept {
            member.disband();
        }
        match (is_kept || freshness.no_store, member.cache.unkept.contains_key(&note)) {
            (false, false) => member.cache.unkept.insert(note, ()),
            (true, true) => member.cache.unkept.invalidate(&note),
            _ => {}
        }
        let mut answer = Answer::begin(id, rows, &footprint, form, freshness.arrived)
            .await
            .inspect_err(|_| member.disband())?;
        answer.cache_status = format!(
            "weir; fwd={}",
            if freshness.no_cache {
                "request"
            } else if is_kept {
                "miss"
            } else {
                "bypass"
            }
        );
        if !is_kept {
            return Ok(answer);
        }
        if answer.etag.is_none() && footprint.live.is_none() {
            // The headers go before the body is known, but the states decide it.
            answer.etag = Some(etag(blake3::keyed_hash(
                &member.key,
                &serde_json::to_vec(&footprint.states).unwrap_or_default(),
            )));
        }
        let shared_for = freshness
            .lifetimes(&footprint)
            .map_or(SHARED_LIFETIME, |(_, served)| served.min(24 * SHARED_LIFETIME));
        let (id, etag) = (answer.id.clone(), answer.etag.clone().unwrap_or_default());
        let filling = Filling {
            member,
            facts: Facts { id, etag, began, began_here, footprint, sizes: Vec::new() },
            form,
            shared_for,
        };
        match answer.rest.take() {
            Some(rest) => answer.rest = Some(filling.tee(answer.start.clone(), rest)),
            None => filling.keep(&answer.start),
        }
        Ok(answer)
    }

    /// Makes a stale entry again, unless that is already under way.
    pub(super) fn revalidate(self: &Arc<Self>, cache: &Arc<Cache>, key: Key, mut question: Question) {
        if cache.flights.lock().contains_key(&key) {
            return;
        }
        let (gateway, mut member) = (self.clone(), Member::outside(cache.clone(), key));
        let only_fresh = Freshness { stale_while_revalidate: Some(Duration::ZERO), ..question.freshness };
        question.query.tracking = Tracking::States;
        runtime::detach(async move {
            if member.wait(&only_fresh).await.is_some() {
                return;
            }
            let made = async {
                gateway.fill(member, question).await?.into_chunks().try_for_each(async |_| Ok(())).await
            };
            if let Err(error) = made.await {
                tracing::warn!("a stale answer could not be made again: {error}");
            }
        });
    }
}
