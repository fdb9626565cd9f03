//! A table's next version, while it is being made. Dropped without a commit, it leaves nothing behind.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use datafusion::common::ScalarValue;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use weir_catalog::{Commit, Content, Object, new_id};
use weir_core::literal::as_text;
use weir_core::names::TableName;
use weir_core::storage::Definition;
use weir_core::{Code, Result, runtime};
use weir_engine::partition_folder;

use crate::data_file::{DataFile, Shape};
use crate::encode::{Group, Source, encode};
use crate::housekeeping::Pin;
use crate::warehouse::{Warehouse, below, failed};

/// The longest name that file systems allow.
const MAX_NAME_BYTES: usize = 255;

pub(crate) struct Transaction {
    old: Option<Object>,
    /// Its definition is the workshop's.
    new: Object,
    old_paths: HashSet<String>,
    pub(crate) files: Vec<Arc<DataFile>>,
    pub(crate) workshop: Arc<Workshop>,
    pub(crate) note: Option<(String, String)>,
}

/// Makes a transaction's files, from any task.
pub(crate) struct Workshop {
    pub(crate) warehouse: Arc<Warehouse>,
    pub(crate) shape: Arc<Shape>,
    folder: Path,
    /// Starts each file's name: the table's id and the write's.
    prefix: String,
    made: Mutex<Vec<Path>>,
    /// Set once a commit may have happened.
    kept: AtomicBool,
    started: SystemTime,
    _pin: Arc<Pin>,
}

/// The id of the write that made a file of this table, if Weir made it.
pub(crate) fn write_id<'a>(table_id: &str, path: &'a Path) -> Option<&'a str> {
    let (write, number) = path
        .filename()?
        .strip_prefix(table_id)?
        .strip_prefix('-')?
        .strip_suffix(".parquet")?
        .split_once('-')?;
    number.parse::<usize>().ok().map(|_| write)
}

impl Transaction {
    /// Starts from the table's rows.
    pub(crate) async fn change(warehouse: &Arc<Warehouse>, table: Object) -> Result<Self> {
        let files = warehouse.snapshot(&table.snapshot(false)).await?.files.clone();
        Ok(Self { files, ..Self::anew(warehouse, Some(table.clone()), table).await? })
    }

    /// Starts from no rows.
    pub(crate) async fn anew(warehouse: &Arc<Warehouse>, old: Option<Object>, new: Object) -> Result<Self> {
        let mut old_paths = HashSet::new();
        if let Some(old) = old.as_ref().filter(|old| old.definition().is_ok()) {
            old_paths.extend(
                warehouse
                    .snapshot(&old.snapshot(false))
                    .await?
                    .entries
                    .iter()
                    .map(|entry| entry.path.clone()),
            );
        }
        let write = new_id();
        let workshop = Workshop {
            warehouse: warehouse.clone(),
            shape: Arc::new(Shape::new(new.definition()?.clone())?),
            folder: warehouse.data_folder(&new.id).await?,
            prefix: format!("{}-{write}", new.id),
            made: Mutex::default(),
            kept: AtomicBool::new(false),
            started: SystemTime::now(),
            _pin: warehouse.pins.pin(&write, 0),
        };
        Ok(Self { old, new, old_paths, files: Vec::new(), workshop: Arc::new(workshop), note: None })
    }

    pub(crate) fn shape(&self) -> Arc<Shape> {
        self.workshop.shape.clone()
    }

    pub(crate) fn add_origins(&mut self, origins: BTreeSet<TableName>) {
        if let Content::Table(definition) = &mut self.new.content {
            definition.origins.extend(origins);
        }
    }

    /// Swaps files for the ones that replace them, if any do.
    pub(crate) fn replace(&mut self, swaps: Vec<(Arc<DataFile>, Option<Arc<DataFile>>)>) {
        let gone: HashSet<_> = swaps.iter().map(|(old, _)| old.path.clone()).collect();
        self.files.retain(|file| !gone.contains(&file.path));
        self.files.extend(swaps.into_iter().filter_map(|(_, new)| new));
    }

    /// Once it starts, it ends: the caller's leaving must not part a commit from its links.
    pub(crate) async fn commit(self) -> Result<Object> {
        runtime::shield(async move {
            let Self { old, new, old_paths, files, workshop, note } = self;
            let live: HashSet<_> = files.iter().map(|file| file.path.clone()).collect();
            let added = files
                .iter()
                .filter(|file| !old_paths.contains(&file.path))
                .map(|file| file.entry())
                .collect::<Result<Vec<_>>>()?;
            let removed: Vec<_> = old_paths.difference(&live).cloned().collect();
            if let Some(unchanged) = old.as_ref().filter(|old| {
                added.is_empty()
                    && removed.is_empty()
                    && old.content == new.content
                    && old.expires == new.expires
            }) {
                if let Some(note) = &note {
                    workshop.warehouse.catalog.put_note(note).await?;
                }
                return Ok(unchanged.clone());
            }
            let paths =
                added.iter().map(|entry| below(&workshop.folder, &entry.path)).collect::<Result<Vec<_>>>()?;
            workshop.secure(&paths).await?;
            workshop.kept.store(true, Ordering::Relaxed);
            let warehouse = &workshop.warehouse;
            let committed =
                warehouse.catalog.commit(Commit { old, new: Some(new), added, removed, note }).await?;
            let committed = committed.ok_or_else(|| Code::Internal.error("a commit lost its table"))?;
            warehouse.after_commit(&committed, &files).await;
            Ok(committed)
        })
        .await
    }
}

pub(crate) fn redefined(table: &Object, definition: Definition) -> Object {
    Object { content: Content::Table(definition), ..table.clone() }
}

impl Workshop {
    pub(crate) async fn open(&self, file: &DataFile) -> Result<Arc<Source>> {
        Source::new(self.warehouse.read(&below(&self.folder, &file.path)?).await?, &self.shape.file_schema)
            .map(Arc::new)
    }

    /// `None` if there are no rows.
    pub(crate) async fn make(
        &self,
        partition: Vec<ScalarValue>,
        groups: Vec<Group>,
    ) -> Result<Option<Arc<DataFile>>> {
        if groups.is_empty() {
            return Ok(None);
        }
        let mut path = String::new();
        for (column, value) in self.shape.definition.partition_by.iter().zip(&partition) {
            let folder = partition_folder(column, as_text(value).as_deref());
            if folder.len() > MAX_NAME_BYTES {
                return Err(Code::InvalidValue.error(format!(
                    "column {column}: {folder:.40}... is too long for a partition's folder"
                )));
            }
            path += &(folder + "/");
        }
        let (bytes, footer) = encode(&self.shape, groups)?;
        let full_path = {
            let mut made = self.made.lock();
            path += &format!("{}-{}.parquet", self.prefix, made.len());
            let full_path = below(&self.folder, &path)?;
            made.push(full_path.clone());
            full_path
        };
        let file = DataFile::new(path, bytes.len(), partition, &footer, &self.shape.file_schema)?;
        self.warehouse.put(&full_path, bytes).await?;
        Ok(Some(Arc::new(file)))
    }

    async fn secure(&self, paths: &[Path]) -> Result<()> {
        // A process that was frozen may have lost its pin, and then its files as orphans.
        if self.started.elapsed().is_ok_and(|elapsed| elapsed > self.warehouse.retention / 2) {
            self.warehouse.pins.renew().await?;
            for path in paths {
                self.warehouse.files.objects.head(path).await.map_err(failed)?;
            }
        }
        self.warehouse.sync_folders(paths).await
    }
}

impl Drop for Workshop {
    fn drop(&mut self) {
        let (warehouse, made) = (self.warehouse.clone(), std::mem::take(self.made.get_mut()));
        if !self.kept.load(Ordering::Relaxed) && !made.is_empty() {
            // What this misses is an orphan, for the housekeeping.
            runtime::clean_up(async move { drop(warehouse.delete(made).await) });
        }
    }
}
