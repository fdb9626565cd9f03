//! Which files make up which table, and which files no query may reach.

use std::path::PathBuf;
use std::sync::Arc;

use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use weir_core::settings::{CONNECTIONS_FILE, SETTINGS_FILE, STATE_FOLDER};
use weir_core::{Code, Error, Result};
use weir_engine::Folder;
use weir_formats::Format;
use weir_formats::read::FileKind;

pub(super) struct Root {
    pub(super) store: Arc<dyn ObjectStore>,
    pub(super) place: Place,
    /// Of the files that are named, whatever their extensions. In a folder, it picks the files by theirs.
    pub(super) format: Option<Format>,
}

pub(super) enum Place {
    Local(Fence),
    Bucket(Path),
}

pub(crate) struct Fence {
    pub(crate) folder: PathBuf,
    pub(crate) project: PathBuf,
}

impl Fence {
    /// Follows links, which could lead out of the folder or to the project's secrets.
    pub(crate) fn allows(&self, path: &Path) -> bool {
        let real =
            LocalFileSystem::new().path_to_filesystem(path).ok().and_then(|path| path.canonicalize().ok());
        let (Some(file), Ok(folder)) = (real, self.folder.canonicalize()) else { return false };
        let mut private = [CONNECTIONS_FILE, SETTINGS_FILE, STATE_FOLDER]
            .into_iter()
            .flat_map(|name| self.project.join(name).canonicalize());
        file.starts_with(folder) && !private.any(|private| file.starts_with(private))
    }
}

/// One reader takes both kinds of JSON, so they may be mixed.
pub(super) fn as_listed(format: Format) -> Format {
    if format == Format::Json { Format::Ndjson } else { format }
}

/// A data file's name without its extensions, and its format. Excel keeps a lock in a file that starts with `~$`.
fn data_file(path: &Path) -> Option<(&str, Format)> {
    let name = path.filename().filter(|name| !name.starts_with(['.', '_']) && !name.starts_with("~$"))?;
    FileKind::of_name(name).map(|(stem, kind)| (stem, as_listed(kind.format)))
}

/// Beside Parquet, CSV or JSON, a file of another format is taken for its source or its notes, and not for more rows.
fn yields(path: &Path) -> bool {
    data_file(path)
        .is_some_and(|(_, format)| !matches!(format, Format::Parquet | Format::Csv | Format::Ndjson))
}

pub(crate) fn unreachable(error: impl std::fmt::Display) -> Error {
    Code::SourceUnavailable.error(error)
}

enum Entry {
    File(ObjectMeta),
    Folder(Path),
}

impl Entry {
    fn full_name(&self) -> &str {
        let (Self::File(ObjectMeta { location: path, .. }) | Self::Folder(path)) = self;
        path.filename().unwrap_or_default()
    }

    fn yields(&self) -> bool {
        matches!(self, Self::File(file) if yields(&file.location))
    }

    fn short_name(&self) -> &str {
        match self {
            Self::File(file) => data_file(&file.location).map_or("", |(stem, _)| stem),
            Self::Folder(_) => self.full_name(),
        }
    }
}

impl Root {
    pub(super) fn prefix(&self) -> Result<Path> {
        match &self.place {
            Place::Bucket(prefix) => Ok(prefix.clone()),
            Place::Local(fence) if fence.folder.is_dir() => {
                Path::from_filesystem_path(&fence.folder).map_err(unreachable)
            }
            Place::Local(fence) => Err(unreachable(format!("{} is not a folder", fence.folder.display()))),
        }
    }

    fn allows(&self, path: &Path) -> bool {
        if let Place::Local(fence) = &self.place { fence.allows(path) } else { true }
    }

    async fn entries(&self, prefix: &Path) -> Result<Vec<Entry>> {
        let listing = self.store.list_with_delimiter(Some(prefix)).await.map_err(unreachable)?;
        let files = listing
            .objects
            .into_iter()
            .filter(|file| self.format.is_some() || data_file(&file.location).is_some())
            .map(Entry::File);
        let folders = listing.common_prefixes.into_iter().map(Entry::Folder);
        Ok(files.chain(folders).filter(|entry| !entry.full_name().starts_with('.')).collect())
    }

    fn reachable(&self, entry: &Entry) -> bool {
        let (Entry::File(ObjectMeta { location: path, .. }) | Entry::Folder(path)) = entry;
        self.allows(path)
    }

    /// Files that differ only in their extension are listed by their whole names.
    pub(super) async fn table_names(&self) -> Result<Vec<String>> {
        let prefix = self.prefix()?;
        let mut entries = self.entries(&prefix).await?;
        entries.retain(|entry| self.reachable(entry));
        entries.sort_by(|a, b| a.short_name().cmp(b.short_name()));
        let groups = entries.chunk_by(|a, b| a.short_name() == b.short_name());
        let names = groups.flat_map(|group| {
            let owners = group.iter().filter(|entry| !entry.yields()).count();
            group.iter().map(move |e| {
                if group.len() == 1 || owners == 1 && !e.yields() { e.short_name() } else { e.full_name() }
            })
        });
        Ok(names.map(String::from).collect())
    }

    pub(super) async fn table_files(
        &self,
        name: &str,
        takes_patterns: bool,
    ) -> Result<Option<(Folder, Format)>> {
        let prefix = self.prefix()?;
        let mut entries = self.entries(&prefix).await?;
        let by_full_name = entries.iter().any(|entry| entry.full_name() == name);
        let is_pattern = takes_patterns && name.contains('*');
        let is_meant = |entry: &Entry| match entry {
            Entry::File(_) if is_pattern => weir_mql::matches_pattern(name, entry.full_name()),
            _ => name == if by_full_name { entry.full_name() } else { entry.short_name() },
        };
        entries.retain(|entry| is_meant(entry) && self.reachable(entry));
        if self.format.is_none() && !entries.iter().all(Entry::yields) {
            entries.retain(|entry| !entry.yields());
        }
        if entries.len() > 1 && !is_pattern {
            let mut names: Vec<_> = entries.iter().map(Entry::full_name).collect();
            names.sort_unstable();
            let error = Code::InvalidQuery.error(format!("{name} could mean {}", names.join(" or ")));
            return Err(error.with_hint("write the file's whole name in double quotes"));
        }
        let folder = match entries.pop() {
            None => return Ok(None),
            Some(Entry::File(file)) => {
                let others = entries
                    .into_iter()
                    .filter_map(|entry| if let Entry::File(file) = entry { Some(file) } else { None });
                Folder::new(prefix, others.chain([file]).collect())
            }
            Some(Entry::Folder(path)) => {
                let mut files: Vec<_> =
                    self.store.list(Some(&path)).try_collect().await.map_err(unreachable)?;
                files.retain(|file| {
                    data_file(&file.location)
                        .is_some_and(|(_, own)| self.format.is_none_or(|wanted| own == wanted))
                });
                let mut folder = Folder::new(path, files);
                if !folder.files.iter().all(|file| yields(&file.location)) {
                    folder.files.retain(|file| !yields(&file.location));
                }
                if let Some(file) = folder.files.iter().find(|file| !self.allows(&file.location)) {
                    let name = file.location.filename().unwrap_or_default();
                    return Err(Code::Forbidden
                        .error(format!("the file {name} is private, or a link out of the folder")));
                }
                folder
            }
        };
        let mut formats =
            folder.files.iter().filter_map(|file| self.format.or_else(|| Some(data_file(&file.location)?.1)));
        let empty = || Code::UnknownTable.error(format!("the folder {name} holds no data file"));
        let format = formats.next().ok_or_else(empty)?;
        if let Some(other) = formats.find(|other| *other != format) {
            let detail = format!("the folder {name} mixes {} and {} files", format.name(), other.name());
            return Err(Code::SourceError.error(detail));
        }
        Ok(Some((folder, format)))
    }
}
