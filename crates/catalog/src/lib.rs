//! What Weir remembers: in a SQLite file when embedded, in Postgres for replicas, through one code path.

mod migrations;
mod views;

use std::path::PathBuf;
use std::time::Duration;

use sqlx::AnyPool;
use sqlx::any::AnyPoolOptions;
use tokio::sync::OnceCell;
use weir_core::settings::{STATE_FOLDER, Secret, Settings};
use weir_core::{Code, Error, Result};

pub use crate::views::View;

enum Location {
    Embedded(PathBuf),
    Postgres(Secret),
}

pub struct Catalog {
    location: Location,
    pool: OnceCell<AnyPool>,
}

impl Catalog {
    /// Opens nothing until it is first used.
    pub fn new(settings: &Settings) -> Result<Self> {
        let location = match &settings.catalog.url {
            None => Location::Embedded(settings.project.join(STATE_FOLDER).join("catalog.db")),
            Some(url) if url.reveal().starts_with("postgres") => Location::Postgres(url.clone()),
            Some(_) => return Err(Code::InvalidSettings.error("catalog.url must start with postgres://")),
        };
        Ok(Self { location, pool: OnceCell::new() })
    }

    /// `None` while nothing was ever stored, so that a project that is only read stays untouched.
    async fn reader(&self) -> Result<Option<&AnyPool>> {
        match &self.location {
            Location::Embedded(file) if !self.pool.initialized() && !file.exists() => Ok(None),
            _ => self.writer().await.map(Some),
        }
    }

    async fn writer(&self) -> Result<&AnyPool> {
        self.pool.get_or_try_init(|| self.open()).await
    }

    async fn open(&self) -> Result<AnyPool> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(8).acquire_timeout(Duration::from_secs(10));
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

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(format!("the catalog failed: {error}"))
}
