//! Model files, under `models/` in the storage. One never changes, so it can stay loaded.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use weir_core::ml::Card;
use weir_core::settings::Settings;
use weir_core::{Code, Error, Result, runtime};
use weir_engine::StorageRoot;

use crate::model::Model;

pub(crate) struct Shelf {
    store: Arc<dyn ObjectStore>,
    folder: Path,
    is_local: bool,
    /// Each with the size of its file.
    loaded: moka::sync::Cache<String, (Arc<Model>, usize)>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Code::Unavailable.error(format!("the storage of models failed: {error}"))
}

impl Shelf {
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let StorageRoot { store, root, bucket } = StorageRoot::open(settings)?;
        let loaded = moka::sync::Cache::builder()
            .max_capacity(settings.limits.memory.0 as u64 >> 12)
            .eviction_policy(moka::policy::EvictionPolicy::lru());
        let loaded = loaded.weigher(|_, (_, bytes): &(Arc<Model>, usize)| (bytes >> 10) as u32 + 1).build();
        Ok(Self { store, folder: root.join("models"), is_local: bucket.is_none(), loaded })
    }

    fn path(&self, file: &str) -> Path {
        self.folder.clone().join(format!("{file}.weir"))
    }

    /// It is on disk before this returns.
    pub(crate) async fn put(&self, model: Model) -> Result<Card> {
        let (file, bytes) = (uuid::Uuid::new_v4().simple().to_string(), model.to_bytes()?);
        let (card, path, size) = (model.card(file.clone())?, self.path(&file), bytes.len());
        self.store.put(&path, bytes.into()).await.map_err(failed)?;
        if self.is_local {
            let path = std::path::PathBuf::from(format!("/{path}"));
            let sync = move || {
                path.ancestors()
                    .take(3)
                    .try_for_each(|path| std::fs::File::open(path)?.sync_all())
                    .map_err(failed)
            };
            runtime::run_blocking(sync).await?;
        }
        self.loaded.insert(file, (model.into(), size));
        Ok(card)
    }

    pub(crate) async fn bytes(&self, file: &str) -> Result<Bytes> {
        self.store.get(&self.path(file)).await.map_err(failed)?.bytes().await.map_err(failed)
    }

    pub(crate) async fn get(&self, file: &str) -> Result<Arc<Model>> {
        if let Some((model, _)) = self.loaded.get(file) {
            return Ok(model);
        }
        let bytes = self.bytes(file).await?;
        let (size, model) =
            (bytes.len(), Arc::new(runtime::run_blocking(move || Model::from_bytes(&bytes)).await?));
        self.loaded.insert(file.into(), (model.clone(), size));
        Ok(model)
    }

    /// It stays loaded, for the queries that have it pinned.
    pub(crate) async fn remove(&self, file: &str) -> Result<()> {
        match self.store.delete(&self.path(file)).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(failed(error)),
        }
    }
}
