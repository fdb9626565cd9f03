//! The tables of `CREATE TABLE ... WITH (location = ...)`. They are in no one connection, so the name of each is
//! the JSON of its [`FileTable`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use serde::Deserialize;
use weir_core::connectors::{FILE_TABLES, FileTable, Fragment, Table};
use weir_core::{Code, Result, Rows};
use weir_engine::{Engine, S3Options, open_s3};
use weir_formats::{Format, read};

use super::Files;
use super::listing::{Fence, Place, Root};
use crate::config::Config;
use crate::connector::{Connector, Context, Listed};

pub(crate) struct Located {
    project: PathBuf,
    engine: Arc<Engine>,
    /// Those of the file connections.
    folders: Vec<PathBuf>,
    /// What follows `s3://` for each S3 connection.
    buckets: Vec<(String, S3Options)>,
    opened: Mutex<HashMap<String, (Arc<Files>, String)>>,
}

impl Located {
    pub(crate) fn new<'a>(configs: impl Iterator<Item = &'a Config> + Clone, context: &Context) -> Self {
        let of = |scheme: &'static str| configs.clone().filter(move |config| config.scheme() == scheme);
        Self {
            folders: of("file").map(|config| context.project.join(config.location())).collect(),
            buckets: of("s3")
                .map(|config| (config.location().trim_end_matches('/').into(), config.s3.clone()))
                .collect(),
            project: context.project.clone(),
            engine: context.engine.clone(),
            opened: Mutex::default(),
        }
    }

    /// The folder that holds it, and its name there. What lies outside gets the same error whether or not it exists.
    fn find(&self, location: &str, format: Option<Format>) -> Result<(Root, String)> {
        let outside = || {
            Code::Forbidden
                .error(format!("{location} is neither in the project nor under a file or S3 connection"))
        };
        let location = location.trim_end_matches('/');
        if let Some(key) = location.strip_prefix("s3://") {
            let covers = |prefix: &str| {
                key.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            let (_, options) = self.buckets.iter().find(|(prefix, _)| covers(prefix)).ok_or_else(outside)?;
            let (folder, name) = key.rsplit_once('/').ok_or_else(outside)?;
            return open_s3(folder, options)
                .map(|(store, prefix)| (Root { store, place: Place::Bucket(prefix), format }, name.into()));
        }
        let path = self.project.join(
            Some(location.trim_start_matches("file://"))
                .filter(|path| !path.contains("://"))
                .ok_or_else(outside)?,
        );
        let (folder, name) = path.parent().zip(path.file_name()).ok_or_else(outside)?;
        let existing = folder
            .ancestors()
            .find_map(|above| Some(above.canonicalize().ok()?.join(folder.strip_prefix(above).ok()?)));
        let folder = existing.ok_or_else(outside)?;
        let whole = folder.join(name);
        let is_open = |rest: &Path| rest.iter().all(|part| !part.to_string_lossy().starts_with('.'));
        let mut roots = self.folders.iter().chain([&self.project]).flat_map(|root| root.canonicalize());
        if whole == self.project || !roots.any(|root| whole.strip_prefix(root).is_ok_and(is_open)) {
            return Err(outside());
        }
        let place = Place::Local(Fence { folder, project: self.project.clone() });
        Ok((Root { store: Arc::new(LocalFileSystem::new()), place, format }, name.to_string_lossy().into()))
    }

    fn open(&self, json: &str) -> Result<(Arc<Files>, String)> {
        if let Some(known) = self.opened.lock().get(json) {
            return Ok(known.clone());
        }
        let table: FileTable = serde_json::from_str(json).map_err(|error| Code::Internal.error(error))?;
        let options =
            read::Options::deserialize(table.options).map_err(|error| Code::InvalidQuery.error(error))?;
        let (root, name) =
            self.find(&table.location, table.format.as_deref().and_then(Format::of_extension))?;
        let files = Files { takes_patterns: true, ..Files::new(FILE_TABLES, root, options, &self.engine)? };
        Ok(self.opened.lock().entry(json.into()).or_insert((files.into(), name)).clone())
    }

    async fn table(&self, json: &str) -> Result<Table> {
        let (files, name) = self.open(json)?;
        let found = if files.root.prefix().is_ok() { files.describe(None, &name).await? } else { None };
        let mut table = found.ok_or_else(|| {
            Code::InvalidQuery.error(format!("there is no Parquet, CSV or JSON file at {name}"))
        })?;
        table.name.name = json.into();
        Ok(table)
    }
}

#[async_trait]
impl Connector for Located {
    async fn tables(&self) -> Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    async fn describe(&self, _: Option<&str>, json: &str) -> Result<Option<Table>> {
        self.table(json).await.map(Some)
    }

    async fn state(&self, json: &str) -> Result<Option<String>> {
        let (files, name) = self.open(json)?;
        files.state(&name).await
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |json: String| self.table(&json).await;
        self.engine.run_fragment(&fragment, |_, json| table(json)).await
    }
}
