//! Work that no request waits for: compaction, repair of links, and removing files that nothing can read any more.
//!
//! A superseded file stays for `storage.retention`, and beyond that while a reader pins its version. A process
//! renews its pins in the catalog several times in each such period, so a short query never writes one.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use weir_catalog::{Catalog, Commit, Content, Object, now};
use weir_core::{Result, runtime};

use crate::compact::merges;
use crate::data_file::DataFile;
use crate::transaction::write_id;
use crate::warehouse::{Warehouse, below, relative};

/// A partition with this many small files is compacted right after the write, and with fewer in the next round.
const URGENT_SMALL_FILES: usize = 16;
const SMALL_FILES: usize = 8;
/// Finding orphans lists every file.
const ROUNDS_BETWEEN_SWEEPS: u32 = 8;

#[derive(Debug)]
pub(crate) struct Pin(String, i64);

pub(crate) struct Pins {
    held: Arc<HeldPins>,
    heartbeat: OnceLock<Mutex<BoxFuture<'static, Result<()>>>>,
}

struct HeldPins {
    catalog: Arc<Catalog>,
    retention: Duration,
    pins: Mutex<Vec<Weak<Pin>>>,
}

impl Pins {
    pub(crate) fn new(catalog: Arc<Catalog>, retention: Duration) -> Self {
        Self {
            held: Arc::new(HeldPins { catalog, retention, pins: Mutex::default() }),
            heartbeat: OnceLock::new(),
        }
    }

    pub(crate) fn pin(&self, name: &str, version: i64) -> Arc<Pin> {
        self.heartbeat.get_or_init(|| Mutex::new(runtime::run(self.held.clone().beat()).boxed()));
        let (pin, mut pins) = (Arc::new(Pin(name.into(), version)), self.held.pins.lock());
        if pins.len() == pins.capacity() {
            pins.retain(|pin| pin.strong_count() > 0);
        }
        pins.push(Arc::downgrade(&pin));
        pin
    }

    pub(crate) async fn renew(&self) -> Result<()> {
        self.held.renew().await
    }
}

impl HeldPins {
    async fn renew(&self) -> Result<()> {
        let mut pins: Vec<_> =
            self.pins.lock().iter().filter_map(Weak::upgrade).map(|pin| (pin.0.clone(), pin.1)).collect();
        pins.sort();
        pins.dedup();
        self.catalog.renew_pins(&pins, now() + self.retention.as_secs() as i64 + 1).await
    }

    async fn beat(self: Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(self.retention / 4).await;
            report("renewing pins", self.renew().await);
        }
    }
}

fn report<T>(what: &str, outcome: Result<T>) {
    if let Err(error) = outcome {
        tracing::warn!("{what} failed, and will be tried again: {error}");
    }
}

impl Warehouse {
    /// The write has succeeded, whatever happens here.
    pub(crate) async fn after_commit(self: &Arc<Self>, table: &Object, files: &[Arc<DataFile>]) {
        if self.is_local() {
            report("linking a table's files", self.publish(table, files).await);
        }
        let (warehouse, table, crowded) =
            (self.clone(), table.clone(), !merges(files, URGENT_SMALL_FILES).is_empty());
        // Here too, because a project that is used only from the command line has no rounds.
        runtime::clean_up(async move {
            if crowded {
                report("compaction", warehouse.tend(table, URGENT_SMALL_FILES).await);
            }
            report("removing superseded files", warehouse.remove_superseded().await);
        });
    }

    pub(crate) async fn keep_house(self: Arc<Self>) -> Result<()> {
        for round in 0.. {
            report("housekeeping", self.round(round % ROUNDS_BETWEEN_SWEEPS == 0).await);
            tokio::time::sleep(self.retention / 4).await;
        }
        Ok(())
    }

    async fn round(self: &Arc<Self>, sweep: bool) -> Result<()> {
        let objects = self.catalog.objects().await?;
        self.snapshots.retain(|id| objects.iter().any(|object| object.id == id));
        for object in objects {
            if self.needs_tending(&object, SMALL_FILES).await.unwrap_or(true) {
                report(&format!("tending {}", object.name), self.tend(object, SMALL_FILES).await);
            }
        }
        self.remove_superseded().await?;
        if sweep && self.catalog.exists() { self.remove_orphans().await } else { Ok(()) }
    }

    async fn needs_tending(&self, object: &Object, small_files: usize) -> Result<bool> {
        Ok(match &object.content {
            _ if object.expires.is_some_and(|expires| expires <= now()) => true,
            Content::Table(definition) if definition.registered.is_none() => {
                (self.is_local() && !self.is_published(object).await?)
                    || !merges(&self.snapshot(&object.snapshot(false)).await?.files, small_files).is_empty()
            }
            _ => false,
        })
    }

    /// Boxed, because its commit may start it again.
    fn tend(self: &Arc<Self>, object: Object, small_files: usize) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let _lock = self.catalog.lock_table(&object.name).await?;
            let Some(object) = self.catalog.object(&object.name).await? else { return Ok(()) };
            match (&object.content, object.expires.is_some_and(|expires| expires <= now())) {
                _ if !self.needs_tending(&object, small_files).await? => Ok(()),
                (Content::View(_) | Content::Files(_), _) => {
                    self.catalog.commit(Commit { old: Some(object), ..Commit::default() }).await.map(drop)
                }
                (Content::Table(_), true) => self.drop_table(&object).await,
                (Content::Table(_), false) => {
                    if self.is_local() {
                        self.export(&object).await?;
                    }
                    self.compact(object, small_files, None).await.map(drop)
                }
            }
        })
    }

    /// Times are whole seconds, so one more keeps a file for the full period.
    fn cut_off(&self) -> i64 {
        now() - self.retention.as_secs() as i64 - 1
    }

    async fn remove_superseded(&self) -> Result<()> {
        let mut paths = Vec::new();
        for (table_id, path) in self.catalog.forget_files(self.cut_off()).await? {
            paths.push(below(&self.data_folder(&table_id).await?, &path)?);
        }
        self.delete(paths).await
    }

    /// Files of writes that died before their commit.
    async fn remove_orphans(&self) -> Result<()> {
        let root = self.data_root().await?;
        let mut files = self.files.list(root).await?;
        let (pins, listed) = self.catalog.files_in_use().await?;
        files.retain(|file| {
            let path = relative(root, &file.location);
            let write = write_id(path.split('/').next().unwrap_or_default(), &file.location);
            file.last_modified.timestamp() <= self.cut_off()
                && !listed.contains(path)
                && write.is_some_and(|write| !pins.contains(write))
        });
        self.delete(files.into_iter().map(|file| file.location).collect()).await
    }
}
