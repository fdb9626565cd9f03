//! The tables of `CREATE TABLE ... WITH (location = ...)`. They are in no one connection, so the name of each is
//! the JSON of its [`FileTable`].

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use serde::Deserialize;
use weir_core::connectors::{Basis, FILE_TABLES, FileTable, Fragment, Share, Table};
use weir_core::names::TableName;
use weir_core::{Code, Error, Result, Rows};
use weir_engine::{Engine, S3Options, open_s3};
use weir_formats::{Format, read};

use super::Files;
use super::listing::{self, Fence, Place, Root};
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
    pub(crate) fn new<'a>(configs: impl Iterator<Item = &'a Config>, context: &Context) -> Self {
        Self {
            folders: context.folders.clone(),
            buckets: configs
                .filter(|config| config.scheme() == "s3")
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
        let format = table
            .format
            .as_deref()
            .map(Format::to_read)
            .transpose()
            .map_err(|error| Error { code: Code::Unsupported, ..error })?;
        let (root, name) = self.find(&table.location, format.map(listing::as_listed))?;
        let files = Files { takes_patterns: true, ..Files::new(FILE_TABLES, root, options, &self.engine)? };
        Ok(self.opened.lock().entry(json.into()).or_insert((files.into(), name)).clone())
    }

    async fn table(&self, json: &str, share: Option<&Share>) -> Result<(Table, String)> {
        let (files, name) = self.open(json)?;
        let found = if files.root.prefix().is_ok() { files.table(&name, share).await? } else { None };
        let (mut table, basis) =
            found.ok_or_else(|| Code::InvalidQuery.error(format!("there is no data file at {name}")))?;
        table.name.name = json.into();
        Ok((table, basis))
    }
}

#[async_trait]
impl Connector for Located {
    async fn tables(&self) -> Result<Vec<Listed>> {
        Ok(Vec::new())
    }

    async fn describe(&self, _: Option<&str>, json: &str) -> Result<Option<Table>> {
        Ok(Some(self.table(json, None).await?.0))
    }

    async fn divide(&self, table: &TableName) -> Result<Option<Basis>> {
        Ok(Some(Basis { text: self.table(&table.name, None).await?.1, hold: Box::new(()) }))
    }

    async fn state(&self, json: &str) -> Result<Option<String>> {
        let (files, name) = self.open(json)?;
        files.state(&name).await
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |json: String| Ok(self.table(&json, fragment.share.as_ref()).await?.0);
        self.engine.run_fragment(&fragment, |_, json| table(json)).await
    }
}
