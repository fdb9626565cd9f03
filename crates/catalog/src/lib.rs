//! What Weir remembers: in a SQLite file when embedded, in Postgres for replicas, through one code path.

mod files;
mod jobs;
mod locks;
mod migrations;
mod objects;
mod routines;
mod scripts;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Weak;
use std::time::{Duration, SystemTime};

use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use tokio::sync::OnceCell;
use weir_core::settings::{STATE_FOLDER, Secret, Settings};
use weir_core::{Code, Error, Result};

pub use crate::files::FileEntry;
pub use crate::jobs::{Job, JobStatus};
pub use crate::locks::Lock;
pub use crate::objects::{Commit, Content, Object, TEMPORARY};
pub use crate::routines::{Routine, RoutineKind};
pub use crate::scripts::Run;

enum Location {
    Embedded(PathBuf),
    Postgres(Secret),
}

pub struct Catalog {
    location: Location,
    pool: OnceCell<AnyPool>,
    lock_pool: OnceCell<AnyPool>,
    lock_queues: parking_lot::Mutex<HashMap<u64, Weak<tokio::sync::Mutex<()>>>>,
    /// By folded name, while anyone is asking for it.
    looks: parking_lot::Mutex<HashMap<String, Weak<objects::Named>>>,
}

impl Catalog {
    /// Opens nothing until it is first used.
    pub fn new(settings: &Settings) -> Result<Self> {
        let location = match &settings.catalog.url {
            None => Location::Embedded(settings.project.join(STATE_FOLDER).join("catalog.db")),
            Some(url) if url.reveal().starts_with("postgres") => Location::Postgres(url.clone()),
            Some(_) => return Err(Code::InvalidSettings.error("catalog.url must start with postgres://")),
        };
        Ok(Self {
            location,
            pool: OnceCell::new(),
            lock_pool: OnceCell::new(),
            lock_queues: Default::default(),
            looks: Default::default(),
        })
    }

    /// Tells catalogs apart, so that one never takes another's files in the same storage for its orphans.
    pub async fn id(&self) -> Result<String> {
        sqlx::query_scalar("SELECT id FROM weir_catalog")
            .fetch_one(self.writer().await?)
            .await
            .map_err(failed)
    }

    /// False while nothing was ever stored.
    pub fn exists(&self) -> bool {
        !matches!(&self.location, Location::Embedded(file) if !self.pool.initialized() && !file.exists())
    }

    /// Creates nothing, so that a project that is only read stays untouched.
    async fn reader(&self) -> Result<Option<&AnyPool>> {
        if self.exists() { self.writer().await.map(Some) } else { Ok(None) }
    }

    async fn writer(&self) -> Result<&AnyPool> {
        self.pool.get_or_try_init(|| self.open()).await
    }

    async fn open(&self) -> Result<AnyPool> {
        sqlx::any::install_default_drivers();
        let options = pool_options(8);
        let (pool, lock) = match &self.location {
            Location::Postgres(url) => (options.connect(url.reveal()).await, migrations::POSTGRES_LOCK),
            Location::Embedded(file) => {
                if let Some(folder) = file.parent() {
                    std::fs::create_dir_all(folder)
                        .map_err(|error| failed(error).within(folder.display()))?;
                }
                let path = percent_encoding::percent_encode(
                    file.as_os_str().as_encoded_bytes(),
                    percent_encoding::NON_ALPHANUMERIC,
                );
                let options = options.test_before_acquire(false).after_connect(|connection, _| {
                    Box::pin(
                        async move { sqlx::raw_sql(SQLITE_SETTINGS).execute(connection).await.map(drop) },
                    )
                });
                (options.connect(&format!("sqlite:{path}?mode=rwc")).await, migrations::SQLITE_LOCK)
            }
        };
        let pool = pool.map_err(failed)?;
        migrations::apply(&pool, lock).await?;
        Ok(pool)
    }
}

/// Several processes share the file, and a commit is on disk before it returns.
const SQLITE_SETTINGS: &str =
    "PRAGMA busy_timeout = 30000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

fn pool_options(connections: u32) -> AnyPoolOptions {
    AnyPoolOptions::new().max_connections(connections).acquire_timeout(Duration::from_secs(30))
}

/// In seconds since 1970.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64)
}

pub fn new_id() -> String {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    format!("{:016x}", high ^ low)
}

fn failed(error: impl std::fmt::Display) -> Error {
    let detail = format!("the catalog failed: {error}");
    let full = ["disk is full", "No space left"].iter().any(|words| detail.contains(words));
    if full { Code::StorageFull.error(detail) } else { Code::Unavailable.error(detail) }
}
