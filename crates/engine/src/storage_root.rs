//! What `storage.url` names.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use weir_core::settings::{STATE_FOLDER, Settings};
use weir_core::{Code, Result};

use crate::{S3Options, open_s3};

pub struct StorageRoot {
    pub store: Arc<dyn ObjectStore>,
    pub root: Path,
    /// `None` on local disk.
    pub bucket: Option<String>,
}

impl StorageRoot {
    pub fn open(settings: &Settings) -> Result<Self> {
        let folder =
            match settings.storage.url.as_deref().map(|url| url.split_once("://").unwrap_or_default()) {
                None => settings.project.join(STATE_FOLDER),
                Some(("file", folder)) => settings.project.join(folder),
                Some(("s3", location)) => {
                    let (store, root) = open_s3(location, &S3Options::default())?;
                    return Ok(Self { store, root, bucket: location.split('/').next().map(String::from) });
                }
                Some(_) => {
                    return Err(Code::InvalidSettings.error("storage.url must start with file:// or s3://"));
                }
            };
        let root = Path::from_absolute_path(folder.canonicalize().unwrap_or(folder))
            .map_err(|error| Code::InvalidSettings.error(error))?;
        Ok(Self { store: Arc::new(LocalFileSystem::new()), root, bucket: None })
    }
}
