//! Where the files are: on local disk or in S3.
//!
//!     data/<catalog id>/<table id>/<partition folders>/<file>    every file that some version needs
//!     tables/<schema>/<table>/<partition folders>/<file>         the current ones, for other tools
//!     jobs/<job id>/<file>                                       the results of jobs

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::execution::object_store::ObjectStoreUrl;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::sync::OnceCell;
use weir_catalog::Catalog;
use weir_core::settings::Settings;
use weir_core::{Code, Error, Result, runtime};
use weir_engine::{Engine, StorageRoot};

use crate::housekeeping::Pins;
use crate::snapshots::Snapshots;

pub(crate) struct Warehouse {
    pub(crate) engine: Arc<Engine>,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) files: Store,
    /// For registered folders, which are on local disk wherever the tables are.
    pub(crate) disk: Store,
    pub(crate) project: PathBuf,
    pub(crate) retention: Duration,
    /// How many bytes of rows one step of a write may hold.
    pub(crate) buffer_bytes: usize,
    pub(crate) snapshots: Snapshots,
    pub(crate) pins: Pins,
    bucket: Option<String>,
    root: Path,
    data_root: OnceCell<Path>,
}

#[derive(Clone)]
pub(crate) struct Store {
    pub(crate) objects: Arc<dyn ObjectStore>,
    pub(crate) url: ObjectStoreUrl,
}

impl Store {
    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<ObjectMeta>> {
        self.objects.list(Some(folder)).try_collect().await.map_err(failed)
    }
}

impl Warehouse {
    pub(crate) fn new(settings: &Settings, engine: Arc<Engine>, catalog: Arc<Catalog>) -> Result<Self> {
        let store = |objects: Arc<dyn ObjectStore>| {
            Ok::<_, Error>(Store { url: engine.register_store(objects.clone())?, objects })
        };
        let disk = store(Arc::new(LocalFileSystem::new()))?;
        let StorageRoot { store: objects, root, bucket } = StorageRoot::open(settings)?;
        let files = if bucket.is_some() { store(objects)? } else { disk.clone() };
        let retention = settings.storage.retention.max(Duration::from_secs(1));
        Ok(Self {
            pins: Pins::new(catalog.clone(), retention),
            buffer_bytes: (settings.limits.memory.0 / 8).clamp(1 << 20, 128 << 20),
            project: settings.project.clone(),
            snapshots: Snapshots::default(),
            data_root: OnceCell::new(),
            engine,
            catalog,
            files,
            disk,
            retention,
            bucket,
            root,
        })
    }

    pub(crate) fn is_local(&self) -> bool {
        self.bucket.is_none()
    }

    pub(crate) async fn data_root(&self) -> Result<&Path> {
        self.data_root
            .get_or_try_init(async || below(&self.root, &format!("data/{}", self.catalog.id().await?)))
            .await
    }

    pub(crate) async fn data_folder(&self, table_id: &str) -> Result<Path> {
        below(self.data_root().await?, table_id)
    }

    pub(crate) fn public_folder(&self, folder: &str) -> Result<Path> {
        below(&self.root, &format!("tables/{folder}"))
    }

    pub(crate) fn job_folder(&self, job: &str) -> Result<Path> {
        below(&self.root, &format!("jobs/{job}"))
    }

    /// The path or URL that another tool opens.
    pub(crate) fn location(&self, path: &Path) -> String {
        self.bucket.as_ref().map_or_else(|| format!("/{path}"), |bucket| format!("s3://{bucket}/{path}"))
    }

    pub(crate) async fn read(&self, path: &Path) -> Result<Bytes> {
        self.files.objects.get(path).await.map_err(failed)?.bytes().await.map_err(failed)
    }

    /// On local disk, the file's name is durable only after [`Self::sync_folders`].
    pub(crate) async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        if !self.is_local() {
            return self.files.objects.put(path, bytes.into()).await.map(drop).map_err(failed);
        }
        let path = PathBuf::from(self.location(path));
        runtime::run_blocking(move || {
            let create =
                || path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| File::create(&path));
            // A clean-up may remove the folder while it is still empty.
            let mut file = create().or_else(|_| create()).map_err(disk_failed)?;
            file.write_all(&bytes).and_then(|()| file.sync_data()).map_err(disk_failed)
        })
        .await
    }

    pub(crate) async fn sync_folders(&self, files: &[Path]) -> Result<()> {
        let top = PathBuf::from(self.location(&self.root));
        let files: Vec<_> =
            files.iter().filter(|_| self.is_local()).map(|file| PathBuf::from(self.location(file))).collect();
        runtime::run_blocking(move || {
            let folders = files
                .iter()
                .flat_map(|file| file.ancestors().skip(1).take_while(|folder| folder.starts_with(&top)));
            let folders: std::collections::BTreeSet<_> = folders.collect();
            folders.into_iter().try_for_each(|folder| File::open(folder)?.sync_all()).map_err(disk_failed)
        })
        .await
    }

    /// Also removes the folders that this leaves empty.
    pub(crate) async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut results = self.files.objects.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        let top = PathBuf::from(self.location(&self.root));
        for file in paths.iter().filter(|_| self.is_local()).map(|path| PathBuf::from(self.location(path))) {
            let mut folders =
                file.ancestors().skip(1).take_while(|folder| folder.starts_with(&top) && *folder != top);
            let _ = folders.try_for_each(std::fs::remove_dir);
        }
        Ok(())
    }
}

pub(crate) fn below(folder: &Path, relative: &str) -> Result<Path> {
    Path::parse(format!("{folder}/{relative}")).map_err(|error| Code::InvalidQuery.error(error))
}

pub(crate) fn relative<'a>(folder: &Path, path: &'a Path) -> &'a str {
    path.as_ref().get(folder.as_ref().len() + 1..).unwrap_or_default()
}

pub(crate) fn failed(error: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(format!("the storage failed: {error}"))
}

fn disk_failed(error: std::io::Error) -> Error {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
            Code::StorageFull.error(format!("the disk is full, and nothing was written: {error}"))
        }
        _ => failed(error),
    }
}
