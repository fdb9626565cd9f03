//! The tier that replicas share. It is never needed: after a failure it is left alone until it answers again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};
use redis::{FromRedisValue, Pipeline, pipe};
use tokio_util::sync::{CancellationToken, DropGuard};
use weir_core::settings::Secret;
use weir_core::{Code, Result, runtime};

use super::Key;

const PATIENCE: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// A replica that dies while it runs a query holds up the others for this long.
const LEASE_MILLIS: i64 = 3000;

pub(super) struct Redis {
    connection: ConnectionManager,
    is_down: AtomicBool,
}

/// Tells the other replicas that this one is running the query.
pub(super) struct Lease {
    redis: Arc<Redis>,
    name: String,
    _renewal: DropGuard,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (redis, name) = (self.redis.clone(), std::mem::take(&mut self.name));
        runtime::clean_up(async move { _ = redis.send::<()>(pipe().del(name).ignore()).await });
    }
}

/// The key itself seals the entry, so Redis never sees it.
fn name(kind: &str, key: &Key) -> String {
    format!("weir:1:{kind}:{}", blake3::hash(key).to_hex())
}

impl Redis {
    pub(super) fn new(url: &Secret) -> Result<Arc<Self>> {
        let config = ConnectionManagerConfig::new()
            .set_number_of_retries(0)
            .set_response_timeout(None)
            .set_connection_timeout(Some(4 * PATIENCE));
        let connection = redis::Client::open(url.reveal())
            .and_then(|client| ConnectionManager::new_lazy_with_config(client, config));
        let connection = connection.map_err(|_| {
            Code::InvalidSettings.error("cache.redis_url must be a redis:// or rediss:// URL")
        })?;
        Ok(Arc::new(Self { connection, is_down: false.into() }))
    }

    async fn try_send<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T, String> {
        let reply = tokio::time::timeout(PATIENCE, commands.query_async(&mut self.connection.clone())).await;
        reply.map_err(|_| "it is too slow".to_owned())?.map_err(|error| error.to_string())
    }

    async fn send<T: FromRedisValue>(self: &Arc<Self>, commands: &Pipeline) -> Option<T> {
        if self.is_down.load(Ordering::Relaxed) {
            return None;
        }
        let reply = self.try_send(commands).await;
        if let Err(why) = &reply
            && !self.is_down.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("the cache goes on without Redis until it answers: {why}");
            runtime::detach(self.clone().await_recovery());
        }
        reply.ok()
    }

    async fn await_recovery(self: Arc<Self>) {
        loop {
            tokio::time::sleep(RETRY_PAUSE).await;
            if self.try_send::<()>(pipe().set_ex("weir:1:probe", 1, 1).ignore()).await.is_ok() {
                tracing::info!("Redis answers again");
                return self.is_down.store(false, Ordering::Relaxed);
            }
        }
    }

    /// The lease, if no other replica has it, and then the entry. MGET does not fail on a key of another type.
    pub(super) async fn claim(self: &Arc<Self>, key: &Key) -> Option<(Option<Lease>, Option<Bytes>)> {
        let (lease, mut commands) = (name("running", key), pipe());
        commands
            .cmd("SET")
            .arg(&lease)
            .arg(1)
            .arg("NX")
            .arg("PX")
            .arg(LEASE_MILLIS)
            .cmd("MGET")
            .arg(name("answer", key));
        let (is_ours, (entry,)): (bool, (Option<Vec<u8>>,)) = self.send(&commands).await?;
        let hold = || {
            let held = CancellationToken::new();
            runtime::detach(
                held.clone().run_until_cancelled_owned(self.clone().renew(lease.clone())).map(drop),
            );
            Lease { redis: self.clone(), name: lease, _renewal: held.drop_guard() }
        };
        Some((is_ours.then(hold), entry.map(Bytes::from)))
    }

    async fn renew(self: Arc<Self>, lease: String) {
        loop {
            tokio::time::sleep(Duration::from_millis(LEASE_MILLIS as u64 / 4)).await;
            self.send::<()>(pipe().pexpire(&lease, LEASE_MILLIS).ignore()).await;
        }
    }

    /// A lease that would last longer than ours do is rubbish, and is not waited for.
    pub(super) async fn wait_for_release(self: &Arc<Self>, key: &Key) {
        let (lease, mut pause) = (name("running", key), Duration::from_millis(1));
        while let Some((0..=LEASE_MILLIS,)) = self.send::<(i64,)>(pipe().pttl(&lease)).await {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(25));
        }
    }

    /// Behind the reply. The lease lasts until the entry is there.
    pub(super) fn put(self: &Arc<Self>, key: &Key, entry: Vec<u8>, lifetime: Duration, lease: Option<Lease>) {
        let (redis, name) = (self.clone(), name("answer", key));
        runtime::clean_up(async move {
            redis.send::<()>(pipe().pset_ex(name, entry, lifetime.as_millis() as u64 + 1).ignore()).await;
            drop(lease);
        });
    }
}
