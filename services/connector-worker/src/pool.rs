//! Connections to a database server.
//!
//! sqlx's own pool retries a refused connection until it times out, which hides the cause, and takes back
//! a connection that is still in the middle of a result. This one cancels that query and closes the connection.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use weir_core::metrics::METRICS;
use weir_core::{Code, Result, runtime};

use crate::config::Config;

/// Firewalls forget quiet connections without telling either end.
const MAX_IDLE: Duration = Duration::from_secs(240);
/// A connection that has only just answered, as between the steps of one query, is spared the round trip of a test.
const JUST_USED: Duration = Duration::from_millis(2);

#[async_trait]
pub(crate) trait Server: Send + Sync + 'static {
    type Connection: Send + 'static;

    /// A read-only session that follows Weir's rules, and the server's id for it.
    async fn connect(&self) -> Result<(Self::Connection, i64)>;

    async fn is_alive(connection: &mut Self::Connection) -> bool;

    async fn close(_connection: Self::Connection) {}

    /// Stops what the session `id` is running.
    async fn cancel(connection: &mut Self::Connection, id: i64) -> Result<()>;
}

struct Session<S: Server> {
    connection: S::Connection,
    id: i64,
}

pub(crate) struct Pool<S: Server> {
    name: String,
    server: S,
    connect_timeout: Duration,
    permits: Arc<Semaphore>,
    idle: Mutex<Vec<(Session<S>, Instant)>>,
}

impl<S: Server> Pool<S> {
    pub(crate) fn new(server: S, config: &Config) -> Arc<Self> {
        let permits = Arc::new(Semaphore::new(config.max_connections.get().into()));
        Arc::new(Self {
            name: config.name.clone(),
            server,
            connect_timeout: config.connect_timeout,
            permits,
            idle: Mutex::default(),
        })
    }

    /// Waits for a free connection.
    pub(crate) async fn lease(self: &Arc<Self>) -> Result<Lease<S>> {
        let permit =
            self.permits.clone().acquire_owned().await.map_err(|error| Code::Internal.error(error))?;
        self.lease_with(permit).await
    }

    /// A connection for work that can do without one, so it leaves some for other queries.
    pub(crate) async fn lease_spare(self: &Arc<Self>) -> Option<Lease<S>> {
        let permit =
            self.permits.clone().try_acquire_owned().ok().filter(|_| self.permits.available_permits() > 1)?;
        self.lease_with(permit).await.ok()
    }

    async fn lease_with(self: &Arc<Self>, permit: OwnedSemaphorePermit) -> Result<Lease<S>> {
        let session = timeout(self.connect_timeout, self.session()).await.map_err(|_| {
            Code::Timeout.error(format!("the server did not answer within {:?}", self.connect_timeout))
        })??;
        METRICS.connections_in_use.of(&self.name).inc();
        Ok(Lease { pool: self.clone(), session: Some(session), permit: Some(permit) })
    }

    async fn session(&self) -> Result<Session<S>> {
        self.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE);
        loop {
            let Some((mut session, since)) = self.idle.lock().pop() else { break };
            if since.elapsed() < JUST_USED || S::is_alive(&mut session.connection).await {
                return Ok(session);
            }
        }
        let refused = |error: weir_core::Error| {
            weir_core::Error { code: Code::SourceUnavailable, ..error }.within("can't connect")
        };
        self.server.connect().await.map(|(connection, id)| Session { connection, id }).map_err(refused)
    }
}

/// Dropping a lease without [`Lease::release`] cancels its query.
pub(crate) struct Lease<S: Server> {
    pool: Arc<Pool<S>>,
    session: Option<Session<S>>,
    permit: Option<OwnedSemaphorePermit>,
}

impl<S: Server> Lease<S> {
    pub(crate) fn connection(&mut self) -> &mut S::Connection {
        &mut self.session.as_mut().expect("a lease has its session until it ends").connection
    }

    /// Closes a connection whose session is no longer as the pool made it.
    pub(crate) fn discard(mut self) {
        if let Some(session) = self.session.take() {
            runtime::clean_up(S::close(session.connection));
        }
    }

    /// Gives back a connection that has read all its results and is in no transaction.
    pub(crate) fn release(mut self) {
        self.pool.idle.lock().extend(self.session.take().map(|session| (session, Instant::now())));
    }
}

impl<S: Server> Drop for Lease<S> {
    fn drop(&mut self) {
        METRICS.connections_in_use.of(&self.pool.name).dec();
        let Some(Session { connection, id }) = self.session.take() else { return };
        drop(connection);
        let (pool, permit) = (self.pool.clone(), self.permit.take());
        runtime::clean_up(async move {
            let cancel = async {
                let mut session = pool.session().await.ok()?;
                S::cancel(&mut session.connection, id).await.ok().map(|()| session)
            };
            if let Ok(Some(session)) = timeout(pool.connect_timeout, cancel).await {
                pool.idle.lock().push((session, Instant::now()));
            }
            drop(permit);
        });
    }
}
