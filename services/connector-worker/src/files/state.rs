//! A text that changes whenever a table's files do. A cache hit waits for it, so on local disk it takes no more than
//! reading the folder.

use std::fmt::Write;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use weir_core::{Result, runtime};

use super::listing::{Place, Root, unreachable};

/// The system's clock for files ticks this slowly, so a change within it could keep a file's time.
const TICK: Duration = Duration::from_millis(12);
const MAX_DEPTH: usize = 12;

/// Every entry that the name could mean, in any letter case and with any extension.
fn could_mean(name: &str, entry: &str) -> bool {
    let entry = entry.to_lowercase();
    entry.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        || weir_mql::matches_pattern(name, &entry)
}

fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<(PathBuf, Metadata)>> {
    let all = std::fs::read_dir(folder)
        .map_err(unreachable)?
        .collect::<Result<Vec<_>, _>>()
        .map_err(unreachable)?;
    let paths = all
        .into_iter()
        .filter(|entry| wanted(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path());
    Ok(paths.filter_map(|path| Some((path.clone(), path.metadata().ok()?))).collect())
}

fn files_below(found: Vec<(PathBuf, Metadata)>, depth: usize) -> Result<Vec<(PathBuf, Metadata)>> {
    let (folders, mut files): (Vec<_>, Vec<_>) = found.into_iter().partition(|(_, entry)| entry.is_dir());
    for (folder, _) in folders {
        let depth = depth.checked_sub(1).ok_or_else(|| unreachable("the folders nest too deep"))?;
        files.extend(files_below(entries(&folder, |_| true)?, depth)?);
    }
    Ok(files)
}

impl Root {
    pub(super) async fn state(&self, name: &str) -> Result<String> {
        let name = name.to_lowercase();
        let Place::Local(fence) = &self.place else { return self.state_in_bucket(&name).await };
        for _attempt in 0..3 {
            let mut files = entries(&fence.folder, |entry| could_mean(&name, entry))?;
            if files.iter().any(|(_, entry)| entry.is_dir()) {
                files = runtime::run_blocking(|| files_below(files, MAX_DEPTH)).await?;
            }
            let changed = files
                .iter()
                .map(|(_, file)| Duration::new(file.ctime() as u64, file.ctime_nsec() as u32))
                .max();
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            if changed.is_none_or(|changed| changed.abs_diff(now) >= TICK) {
                files.sort_by(|a, b| a.0.cmp(&b.0));
                return Ok(files.iter().fold(String::new(), |mut state, (path, file)| {
                    let _ = writeln!(
                        state,
                        "{path:?} {} {} {}.{}",
                        file.ino(),
                        file.len(),
                        file.ctime(),
                        file.ctime_nsec()
                    );
                    state
                }));
            }
            tokio::time::sleep(TICK).await;
        }
        Err(unreachable("its files are being written"))
    }

    async fn state_in_bucket(&self, name: &str) -> Result<String> {
        let is_meant =
            |path: &object_store::path::Path| could_mean(name, path.filename().unwrap_or_default());
        let listing = self.store.list_with_delimiter(Some(&self.prefix()?)).await.map_err(unreachable)?;
        let mut files: Vec<_> = listing.objects.into_iter().filter(|file| is_meant(&file.location)).collect();
        for folder in listing.common_prefixes.iter().filter(|folder| is_meant(folder)) {
            files.extend(self.store.list(Some(folder)).try_collect::<Vec<_>>().await.map_err(unreachable)?);
        }
        Ok(format!("{files:?}"))
    }
}
