//! Parquet that Weir did not write: folders to register, and files that were changed by hand. None is ever deleted.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use weir_catalog::{Commit, Content, FileEntry, Object};
use weir_core::names::{HOME_SCHEMA, TableName};
use weir_core::storage::{Definition, Layout, Location, Mode, check_name};
use weir_core::{Code, Result};
use weir_engine::{Folder, ParquetTable};

use crate::conform::match_columns;
use crate::transaction::{Transaction, redefined, write_id};
use crate::warehouse::{Store, Warehouse, below, failed, relative};
use crate::write::{extended, new_definition};

/// A registered file as it was last seen. Part of the catalog's format.
#[derive(Serialize, Deserialize)]
struct Seen {
    bytes: u64,
    modified_nanos: i64,
}

fn parquet_files(root: &Path, mut files: Vec<ObjectMeta>) -> Folder {
    files.retain(|file| {
        file.location.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("parquet"))
    });
    Folder::new(root.clone(), files)
}

impl Warehouse {
    pub(crate) fn locate(&self, location: &Location) -> Result<(&Store, Path)> {
        Ok(match location {
            Location::Storage(folder) => (&self.files, self.public_folder(folder)?),
            Location::Project(folder) => {
                (&self.disk, Path::from_absolute_path(self.project.join(folder)).map_err(failed)?)
            }
        })
    }

    /// Follows links, so that none leads out of the project or into its hidden folders.
    fn inside_project(&self, path: &str) -> Option<String> {
        let inside = self
            .project
            .join(path)
            .canonicalize()
            .ok()?
            .strip_prefix(&self.project)
            .ok()?
            .to_str()?
            .to_owned();
        (!inside.is_empty() && !inside.split('/').any(|part| part.starts_with('.'))).then_some(inside)
    }

    async fn list_location(&self, location: &Location) -> Result<Folder> {
        let (store, root) = self.locate(location)?;
        let mut files = store.list(&root).await?;
        files.retain(|file| {
            matches!(location, Location::Storage(_))
                || self.inside_project(&format!("/{}", file.location)).is_some()
        });
        Ok(parquet_files(&root, files))
    }

    pub(crate) async fn registered_table(
        &self,
        location: &Location,
        entries: &[FileEntry],
    ) -> Result<ParquetTable> {
        let (store, root) = self.locate(location)?;
        let file = |entry: &FileEntry| {
            let Seen { bytes, modified_nanos } = serde_json::from_str(&entry.details).map_err(failed)?;
            let last_modified = chrono::DateTime::from_timestamp_nanos(modified_nanos);
            Ok(ObjectMeta {
                location: below(&root, &entry.path)?,
                last_modified,
                size: bytes,
                e_tag: None,
                version: None,
            })
        };
        let folder = Folder::new(root.clone(), entries.iter().map(file).collect::<Result<_>>()?);
        let table = ParquetTable::discover(&self.engine, store.url.clone(), &folder).await;
        table.map_err(|error| error.with_hint("if the folder was changed, refresh the table"))
    }

    /// The definition and files of a table that reads `location` in place.
    async fn survey(
        &self,
        location: Location,
        public_folder: String,
    ) -> Result<(Definition, Vec<FileEntry>)> {
        let folder = self.list_location(&location).await?;
        if folder.files.is_empty() {
            let (Location::Project(name) | Location::Storage(name)) = location;
            return Err(Code::NotFound.error(format!("the folder {name} holds no Parquet files")));
        }
        let entry = |file: &ObjectMeta| {
            let seen = Seen {
                bytes: file.size,
                modified_nanos: file.last_modified.timestamp_nanos_opt().unwrap_or(0),
            };
            FileEntry { path: folder.name_of(&file.location).into(), details: json!(seen).to_string() }
        };
        let entries: Vec<_> = folder.files.iter().map(entry).collect();
        let table = self.registered_table(&location, &entries).await?;
        let layout = Layout { partition_by: Some(table.partition_columns()), ..Layout::default() };
        Ok((
            Definition {
                registered: Some(location),
                ..new_definition(&table.schema(), &layout, public_folder)?
            },
            entries,
        ))
    }

    /// Without a `location`, the folder is the registrable one of the table's name.
    pub(crate) async fn register(
        self: &Arc<Self>,
        name: &TableName,
        location: Option<String>,
        layout: Layout,
    ) -> Result<Object> {
        check_name(&name.name)?;
        let outside = |path| Code::Forbidden.error(format!("{path} is not a folder inside the project"));
        let location = match location {
            Some(path) => Location::Project(self.inside_project(&path).ok_or_else(|| outside(path))?),
            None => self
                .candidates()
                .await?
                .remove(&name.name)
                .unwrap_or(Location::Storage(format!("{}/{}", name.schema, name.name))),
        };
        let (definition, added) = self.survey(location, self.free_folder(name).await?).await?;
        let owned = extended(&definition, &definition.columns, &layout)?;
        let table = Object::new(name.clone(), Content::Table(definition.clone()), None);
        if owned.keys.is_empty() && owned.partition_by == definition.partition_by {
            return Ok(self
                .catalog
                .commit(Commit { new: Some(table.clone()), added, ..Commit::default() })
                .await?
                .unwrap_or(table));
        }
        // Keys need sorted files, so the rows are copied at once.
        let location =
            definition.registered.as_ref().ok_or_else(|| failed("a registered table has no folder"))?;
        let rows = self.engine.read(Arc::new(self.registered_table(location, &added).await?)).await?;
        let mut transaction = Transaction::anew(self, None, redefined(&table, owned)).await?;
        let sources = (0..rows.schema.fields().len()).map(Some).collect();
        transaction.add(rows, sources, false).await?;
        transaction.commit().await
    }

    /// Folders beside the stored tables, and in the project down to two levels.
    async fn candidates(&self) -> Result<BTreeMap<String, Location>> {
        let subfolders = async |store: &Store, path: &Path| {
            store.objects.list_with_delimiter(Some(path)).await.map_err(failed)
        };
        let (project, tables) =
            (Path::from_absolute_path(&self.project).map_err(failed)?, self.public_folder("")?);
        let mut locations = Vec::new();
        for outer in subfolders(&self.disk, &project).await?.common_prefixes {
            let Some(name) = self.inside_project(relative(&project, &outer)) else { continue };
            let listing = subfolders(&self.disk, &outer).await?;
            let is_partition = |path: &Path| path.filename().is_some_and(|name| name.contains('='));
            let is_table =
                listing.common_prefixes.iter().any(is_partition) || listing.common_prefixes.is_empty();
            let inner = listing
                .common_prefixes
                .iter()
                .filter_map(|inner| self.inside_project(relative(&project, inner)));
            locations.extend(
                if is_table { vec![name] } else { inner.collect() }.into_iter().map(Location::Project),
            );
        }
        let beside = subfolders(&self.files, &below(&tables, HOME_SCHEMA)?).await?.common_prefixes;
        locations.extend(beside.iter().map(|path| Location::Storage(relative(&tables, path).into())));

        let objects = self.catalog.objects().await?;
        let mut candidates = BTreeMap::new();
        for location in locations {
            let (Location::Project(path) | Location::Storage(path)) = &location;
            let name = path.rsplit('/').next().unwrap_or_default().to_owned();
            let in_use = |table: &Object| {
                table
                    .definition()
                    .is_ok_and(|d| d.folder == *path || d.registered.as_ref() == Some(&location))
                    || table.name.name == name
            };
            if !objects.iter().any(in_use) && !self.list_location(&location).await?.files.is_empty() {
                candidates.insert(name, location);
            }
        }
        Ok(candidates)
    }

    pub(crate) async fn registrable(&self) -> Result<Value> {
        let entry = |(name, location): (String, Location)| {
            Ok(json!({"name": name, "location": self.location_of(&location)?}))
        };
        Ok(
            json!({"registrable": self.candidates().await?.into_iter().map(entry).collect::<Result<Vec<_>>>()?}),
        )
    }

    pub(crate) fn location_of(&self, location: &Location) -> Result<String> {
        let (_, path) = self.locate(location)?;
        Ok(if matches!(location, Location::Project(_)) { format!("/{path}") } else { self.location(&path) })
    }

    pub(crate) async fn refresh(self: &Arc<Self>, table: Object) -> Result<Object> {
        let definition = table.definition()?;
        let Some(location) = definition.registered.clone() else { return self.adopt_changes(table).await };
        let (definition, added) = self.survey(location, definition.folder.clone()).await?;
        let removed = self
            .snapshot(&table.snapshot(false))
            .await?
            .entries
            .iter()
            .map(|entry| entry.path.clone())
            .collect();
        let commit = Commit {
            new: Some(redefined(&table, definition)),
            old: Some(table.clone()),
            added,
            removed,
            note: None,
        };
        Ok(self.catalog.commit(commit).await?.unwrap_or(table))
    }

    /// Loads the files that were added to a table's own folder, and drops the rows of those that were removed.
    async fn adopt_changes(self: &Arc<Self>, table: Object) -> Result<Object> {
        let root = self.public_folder(&table.definition()?.folder)?;
        let files = self.snapshot(&table.snapshot(false)).await?.files.clone();
        // Unless the folder shows the last commit, a missing link is a crash's doing, and not the user's.
        let complete = self.is_published(&table).await?;
        let mut listing = parquet_files(&root, self.files.list(&root).await?).files;
        let sizes: HashMap<_, _> =
            listing.iter().map(|file| (relative(&root, &file.location).to_owned(), file.size)).collect();
        let (kept, gone): (Vec<_>, Vec<_>) = files
            .into_iter()
            .partition(|file| sizes.get(&file.path).map_or(!complete, |size| *size == file.bytes));
        listing.retain(|file| {
            write_id(&table.id, &file.location).is_none()
                || gone.iter().any(|old| old.path == relative(&root, &file.location))
        });
        let foreign = Folder::new(root, listing);

        let mut transaction = Transaction::change(self, table.clone()).await?;
        transaction.files = kept;
        if !foreign.files.is_empty() {
            let rows = self
                .engine
                .read(Arc::new(ParquetTable::discover(&self.engine, self.files.url.clone(), &foreign).await?))
                .await?;
            let (sources, new_columns) = match_columns(&transaction.shape().schema, &rows.schema)?;
            if new_columns.is_empty() && sources.iter().all(Option::is_some) {
                transaction.add(rows, sources, true).await?;
            } else if gone.is_empty() {
                transaction =
                    self.load(table, Mode::Load { partial: false }, &Layout::default(), rows).await?.0;
            } else {
                return Err(Code::InvalidValue
                    .error("files were removed, and others with other columns added")
                    .with_hint("make one change, and refresh, at a time"));
            }
        }
        let table = transaction.commit().await?;
        for file in &foreign.files {
            // Hidden, so that the folder does not show the rows twice.
            let (folder, name) = file.location.as_ref().rsplit_once('/').unwrap_or_default();
            let hidden = Path::parse(format!("{folder}/.{name}.{}.loaded", table.version)).map_err(failed)?;
            match self.files.objects.rename(&file.location, &hidden).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(table)
    }
}
