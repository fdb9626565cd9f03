//! Locks on names, across processes. One ends with its holder, also if that is killed.

use std::fs::{File, TryLockError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Mutex, OwnedMutexGuard};
use weir_core::Result;
use weir_core::names::TableName;

use crate::{Catalog, Location, failed};

const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Held until it is dropped.
pub struct Lock {
    _across_processes: Box<dyn Send + Sync>,
    _in_this_process: OwnedMutexGuard<()>,
}

impl Catalog {
    /// Writers of one table take turns, so that each works on what the last one left.
    pub async fn lock_table(&self, table: &TableName) -> Result<Lock> {
        self.lock(&format!("{}.{}", table.schema, table.name).to_lowercase()).await
    }

    pub async fn lock(&self, name: &str) -> Result<Lock> {
        let key = weir_core::stable_hash(name);
        let queue = {
            let mut queues = self.lock_queues.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| Arc::new(Mutex::new(())));
            queues.insert(key, Arc::downgrade(&queue));
            queue
        };
        let turn = queue.lock_owned().await;
        let held: Box<dyn Send + Sync> = match &self.location {
            Location::Embedded(file) => {
                let folder = file.with_file_name("locks");
                let file = std::fs::create_dir_all(&folder)
                    .and_then(|()| File::create(folder.join(format!("{key:016x}"))))
                    .map_err(failed)?;
                // Polled, so that a writer that is dropped stops waiting.
                loop {
                    match file.try_lock() {
                        Ok(()) => break Box::new(file),
                        Err(TryLockError::WouldBlock) => tokio::time::sleep(POLL_INTERVAL).await,
                        Err(TryLockError::Error(error)) => return Err(failed(error)),
                    }
                }
            }
            Location::Postgres(url) => {
                // A pool of its own, so that those who wait can't starve the holder's commit.
                let open = || async { crate::pool_options(64).connect_lazy(url.reveal()) };
                sqlx::any::install_default_drivers();
                let mut transaction = self
                    .lock_pool
                    .get_or_try_init(open)
                    .await
                    .map_err(failed)?
                    .begin()
                    .await
                    .map_err(failed)?;
                let wait = sqlx::query("SELECT pg_advisory_xact_lock($1)::text").bind(key as i64);
                wait.execute(&mut *transaction).await.map_err(failed)?;
                Box::new(Mutex::new(transaction))
            }
        };
        Ok(Lock { _across_processes: held, _in_this_process: turn })
    }
}
