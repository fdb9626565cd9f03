//! One kept answer, in memory and as the bytes that Redis holds.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use weir_core::footprint::Footprint;
use weir_core::planner::Planner;
use weir_core::{Code, Result, runtime};

use super::freshness::Verdict;
use super::watch::Watch;
use super::{Cache, Key, Question};
use crate::answer::{Answer, Form};
use crate::rest::MIN_COMPRESSED_BYTES;

#[derive(Serialize, Deserialize)]
pub(super) struct Facts {
    pub(super) id: String,
    pub(super) etag: String,
    /// The rows are as old as the start of their query.
    pub(super) began: SystemTime,
    /// The same moment, if that was in this process.
    #[serde(skip)]
    pub(super) began_here: Option<Instant>,
    pub(super) footprint: Footprint,
    /// Of the chunks that the body is sent in.
    pub(super) sizes: Vec<usize>,
}

pub(super) struct Entry {
    pub(super) facts: Facts,
    body: Bytes,
    gzipped: OnceCell<Bytes>,
    watch: Arc<Watch>,
}

impl Entry {
    pub(super) fn new(cache: &Cache, facts: Facts, body: Bytes) -> Arc<Self> {
        let dependencies: Vec<_> =
            facts.footprint.states.iter().map(|(dependency, _)| dependency.clone()).collect();
        let watch =
            cache.watches.get_with_by_ref(&dependencies, || Arc::new(Watch::new(dependencies.clone())));
        Arc::new(Self { facts, body, gzipped: OnceCell::new(), watch })
    }

    /// Roughly, with a compressed copy.
    pub(super) fn weight(&self) -> u32 {
        let footprint = &self.facts.footprint;
        (self.body.len() * 5 / 4 + 2048 + 256 * (footprint.states.len() + footprint.read.len()))
            .try_into()
            .unwrap_or(u32::MAX)
    }

    pub(super) fn began_after(&self, moment: Instant) -> bool {
        self.facts.began_here.is_some_and(|began| began > moment)
    }

    pub(super) fn age(&self) -> Duration {
        // Another replica's clock may be ahead, which must not make its entries younger.
        let by_the_clock = || self.facts.began.elapsed().unwrap_or_else(|ahead| ahead.duration());
        self.facts.began_here.map_or_else(by_the_clock, |began| began.elapsed())
    }

    pub(super) async fn is_current(&self, planner: &dyn Planner, arrived: Instant) -> bool {
        self.watch.sees(self.facts.footprint.states.iter().map(state_of), planner, arrived).await
    }

    pub(super) async fn answer(&self, question: &Question, verdict: Verdict) -> Result<Answer> {
        let is_gzipped = question.takes_gzip && self.body.len() >= MIN_COMPRESSED_BYTES.into();
        let start = match question.form {
            Form::Http(..) if is_gzipped => {
                vec![self.gzipped.get_or_try_init(|| gzip(self.body.clone())).await?.clone()]
            }
            Form::Http(..) => vec![self.body.clone()],
            Form::Flight => self
                .facts
                .sizes
                .iter()
                .scan(self.body.clone(), |rest, size| Some(rest.split_to(*size)))
                .collect(),
        };
        // Where the age asked for has passed, the look at the states has validated the answer anew.
        let is_validated = |age: &Duration| {
            verdict == Verdict::Fresh && question.freshness.max_age.is_some_and(|asked| *age > asked)
        };
        Ok(Answer {
            id: self.facts.id.clone(),
            cache_status: match verdict {
                Verdict::Fresh => "weir; hit".into(),
                Verdict::Stale(by) => format!("weir; hit; ttl=-{}; detail=stale", by.as_secs() + 1),
            },
            age: Some(self.age()).filter(|age| !is_validated(age)).unwrap_or_default(),
            etag: Some(self.facts.etag.clone()),
            is_gzipped,
            start,
            rest: None,
        })
    }

    /// A hash that only the key's holder can make, the facts as a line of JSON, and the body.
    pub(super) fn to_bytes(&self, key: &Key) -> Vec<u8> {
        let facts = serde_json::to_vec(&self.facts).unwrap_or_default();
        let mut bytes = [&[0; blake3::OUT_LEN][..], &facts, b"\n", &self.body].concat();
        let (seal, sealed) = bytes.split_at_mut(blake3::OUT_LEN);
        seal.copy_from_slice(blake3::keyed_hash(key, sealed).as_bytes());
        bytes
    }

    /// `None` for anything that [`Self::to_bytes`] did not write for this key.
    pub(super) fn from_bytes(cache: &Cache, key: &Key, bytes: Bytes) -> Option<Arc<Self>> {
        let (_, sealed) =
            bytes.split_first_chunk().filter(|(seal, sealed)| blake3::keyed_hash(key, sealed) == **seal)?;
        let (facts, body) = sealed.split_at(sealed.iter().position(|byte| *byte == b'\n')? + 1);
        Some(Self::new(cache, serde_json::from_slice(facts).ok()?, bytes.slice_ref(body)))
    }
}

fn state_of<D>((_, state): &(D, String)) -> &String {
    state
}

async fn gzip(body: Bytes) -> Result<Bytes> {
    runtime::run_blocking(move || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::new(3));
        let packed = encoder.write_all(&body).and_then(|()| encoder.finish());
        packed.map(|packed| packed.into_boxed_slice().into()).map_err(|error| Code::Internal.error(error))
    })
    .await
}
