//! The result cache. Nothing is ever invalidated: an entry names the state of all that it was made from, and a hit
//! compares those with a look that began after the request arrived.

mod entry;
mod fill;
mod freshness;
mod redis;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use parking_lot::Mutex;
use weir_core::footprint::Dependency;
use weir_core::planner::{Planner, Query};
use weir_core::settings::{Secret, Settings};
use weir_core::{Arguments, Code, Result, runtime};
use weir_rpc::wire;

use self::entry::Entry;
use self::fill::Flight;
pub(crate) use self::freshness::Freshness;
use self::freshness::Verdict;
use self::redis::Redis;
use self::watch::Watch;
use crate::Gateway;
use crate::answer::{Answer, Form};
use crate::audit::Event;
use crate::calls::saved_name;

/// Of the watches, and of the queries known not to be worth waiting for.
const MAX_NOTES: u64 = 10_000;

type Key = [u8; 32];

pub(crate) struct Cache {
    planner: Arc<dyn Planner>,
    /// Stands for the settings that shape answers. It holds the secrets, so that no one else can make a key.
    salt: Key,
    max_result: usize,
    entries: moka::sync::Cache<Key, Arc<Entry>>,
    watches: moka::sync::Cache<Vec<Dependency>, Arc<Watch>>,
    flights: Mutex<HashMap<Key, Arc<Flight>>>,
    /// The queries whose last answer could not be kept, each with whether it allowed a stale one.
    unkept: moka::sync::Cache<(Key, bool), ()>,
    redis: Option<Arc<Redis>>,
}

/// A query, and how its answer is wanted.
#[derive(Clone)]
pub(crate) struct Question {
    pub(crate) query: Query,
    pub(crate) form: Form,
    pub(crate) freshness: Freshness,
    pub(crate) takes_gzip: bool,
}

impl Cache {
    pub(crate) fn new(settings: &Settings, planner: Arc<dyn Planner>) -> Result<Arc<Self>> {
        let secrets =
            [settings.auth.as_ref().and_then(|auth| auth.secret.as_ref()), settings.cluster.secret.as_ref()];
        let shaping = serde_json::json!([
            env!("CARGO_PKG_VERSION"),
            settings.roles,
            secrets.map(|secret| secret.map(Secret::reveal))
        ]);
        let entries = moka::sync::Cache::builder()
            .max_capacity(settings.cache.size.0 as u64)
            .eviction_policy(EvictionPolicy::lru());
        Ok(Arc::new(Self {
            planner,
            salt: blake3::hash(shaping.to_string().as_bytes()).into(),
            max_result: settings.cache.max_result.0.min(settings.cache.size.0 / 2),
            entries: entries.weigher(|_, entry: &Arc<Entry>| entry.weight()).build(),
            watches: moka::sync::Cache::new(MAX_NOTES),
            flights: Mutex::default(),
            unkept: moka::sync::Cache::builder()
                .max_capacity(MAX_NOTES)
                .time_to_live(Duration::from_secs(60))
                .build(),
            redis: settings.cache.redis_url.as_ref().map(Redis::new).transpose()?,
        }))
    }

    /// Callers share entries if their roles, and the claims that those read, are the same.
    fn key(&self, Question { query, form, .. }: &Question) -> Result<Key> {
        let view = query.caller.identity.as_ref().map(|identity| (&identity.roles, &identity.claims));
        let form =
            if let Form::Http(format, numbers) = form { Some((*format as u8, *numbers as u8)) } else { None };
        let json = if let Arguments::Json(json) = &query.params { Some(json) } else { None };
        // A session may have chosen a schema.
        let session =
            (!query.caller.session.is_empty()).then(|| (query.caller.owner(), &query.caller.session));
        let parts = (view, session, form, query.language, &query.text, &query.file, &query.endpoint, json);
        let mut bytes = Vec::with_capacity(query.text.len() + 256);
        serde_json::to_writer(&mut bytes, &parts).map_err(|error| Code::Internal.error(error))?;
        if let Arguments::Typed(params) = &query.params
            && params.names().next().is_some()
        {
            let row = params.to_row()?;
            bytes.extend(wire::batches_out(&row.schema(), &[row])?);
        }
        Ok(blake3::keyed_hash(&self.salt, &bytes).into())
    }

    async fn judge(&self, entry: Option<Arc<Entry>>, freshness: &Freshness) -> Option<(Arc<Entry>, Verdict)> {
        let entry = entry?;
        if entry.began_after(freshness.arrived) {
            return Some((entry, Verdict::Fresh));
        }
        let verdict = freshness.judge(&entry.facts.footprint, entry.age())?;
        entry.is_current(self.planner.as_ref(), freshness.arrived).await.then_some((entry, verdict))
    }
}

impl Gateway {
    /// A hit is served where it stands, with no hand-over to another thread.
    pub(crate) async fn answer_once(self: &Arc<Self>, question: Question) -> Result<Answer> {
        let gateway = self.clone();
        let Some(cache) = &self.cache else {
            return runtime::run(async move { gateway.answer_uncached(question).await }).await;
        };
        let key = cache.key(&question)?;
        if !question.freshness.no_cache
            && let Some(found) = cache.judge(cache.entries.get(&key), &question.freshness).await
        {
            return self.hit(cache, key, question, found).await;
        }
        runtime::run(gateway.miss(cache.clone(), key, question)).await
    }

    async fn answer_uncached(&self, Question { query, form, freshness, .. }: Question) -> Result<Answer> {
        let (id, rows, footprint) = self.execute(query).await?;
        Answer::begin(id, rows, &footprint, form, freshness.arrived).await
    }

    async fn hit(
        self: &Arc<Self>,
        cache: &Arc<Cache>,
        key: Key,
        question: Question,
        (entry, verdict): (Arc<Entry>, Verdict),
    ) -> Result<Answer> {
        let event = Event::query(saved_name(&question.query), Some(&entry.facts.footprint));
        self.record(&question.query.caller, Event { cached: true, ..event })?;
        let answer = entry.answer(&question, verdict).await;
        if verdict != Verdict::Fresh {
            self.revalidate(cache, key, question);
        }
        answer
    }
}
