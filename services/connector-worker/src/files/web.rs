//! Files on a web server. Many servers give neither a listing, nor a part of a file, nor its size in advance, so a
//! file is copied to a temporary folder, and each query asks whether it has changed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};
use tempfile::{NamedTempFile, TempDir};
use tokio::io::AsyncWriteExt;
use url::Url;
use weir_core::connectors::{Fragment, Table};
use weir_core::{Code, Error, Result, Rows};
use weir_formats::read::FileKind;

use super::Files;
use super::listing::{Fence, Place, Root, unreachable};
use crate::config::{Config, invalid_url, resolved};
use crate::connector::{Connector, Context, Listed, ONLY_SCHEMA};

/// Tried in this order for a name that has none, if no list names the files.
const EXTENSIONS: [&str; 9] = ["parquet", "csv", "json", "jsonl", "ndjson", "tsv", "csv.gz", "xlsx", "xml"];
const READ_TIMEOUT: Duration = Duration::from_secs(60);

struct Site {
    client: reqwest::Client,
    folder: Url,
    /// If there are any, no other file can be read.
    listed: Vec<String>,
    size_limit: usize,
    copies: (TempDir, Arc<Files>),
    /// For each copy, the headers that ask whether it is still current.
    conditions: Mutex<HashMap<String, Arc<tokio::sync::Mutex<HeaderMap>>>>,
}

pub(crate) fn open_site(config: &Config, context: &Context) -> Result<Arc<dyn Connector>> {
    let mut folder: Url = config.url.parse().map_err(invalid_url)?;
    let last = folder.path_segments().and_then(|mut parts| parts.next_back()).unwrap_or_default();
    let last = percent_encoding::percent_decode_str(last).decode_utf8_lossy().into_owned();
    let is_file = FileKind::of_name(&last).is_some();
    let mut path = folder.path_segments_mut().map_err(invalid_url)?;
    if is_file {
        path.pop()
    } else {
        path.pop_if_empty()
    };
    drop(path);
    let pair = |(name, value): (&String, &String)| {
        let invalid = || Code::InvalidSettings.error(format!("the header {name} is not valid"));
        let value = resolved(value)?.parse().map_err(|_| invalid())?;
        Ok((name.parse().map_err(|_| invalid())?, value))
    };
    let headers = config.headers.iter().map(pair).collect::<Result<HeaderMap>>()?;
    // The headers may hold a key, which another host must not get.
    let redirects = if headers.is_empty() { Default::default() } else { reqwest::redirect::Policy::none() };
    let client = reqwest::Client::builder()
        .default_headers(headers)
        .redirect(redirects)
        .connect_timeout(config.connect_timeout)
        .read_timeout(READ_TIMEOUT);
    let copies = TempDir::with_prefix("weir-").map_err(unreachable)?;
    let fence = Fence { folder: copies.path().into(), project: context.project.clone() };
    let root = Root { store: Arc::new(LocalFileSystem::new()), place: Place::Local(fence), format: None };
    Ok(Arc::new(Site {
        client: client.build().map_err(failure)?,
        folder,
        listed: if is_file { vec![last] } else { config.files.clone() },
        size_limit: context.download_limit,
        copies: (copies, Files::new(&config.name, root, config.text_files.clone(), &context.engine)?.into()),
        conditions: Mutex::default(),
    }))
}

/// The URL may hold a password or a signature.
pub(crate) fn failure(error: reqwest::Error) -> Error {
    let error = error.without_url();
    unreachable(weir_core::causes(&error).last().unwrap_or(&error))
}

fn stem(file: &str) -> &str {
    FileKind::of_name(file).map_or(file, |(stem, _)| stem)
}

impl Site {
    /// Brings the copy up to date, and returns whether the file exists.
    async fn fetch(&self, file: &str) -> Result<bool> {
        let (mut url, copy) = (self.folder.clone(), self.copies.0.path().join(file));
        url.path_segments_mut().map_err(invalid_url)?.push(file);
        let conditions = self.conditions.lock().entry(file.into()).or_default().clone();
        let mut conditions = conditions.lock().await;
        let mut reply = self.client.get(url).headers(conditions.clone()).send().await.map_err(failure)?;
        match reply.status() {
            StatusCode::NOT_MODIFIED => return Ok(true),
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                self.conditions.lock().remove(file);
                let _ = std::fs::remove_file(copy);
                return Ok(false);
            }
            StatusCode::OK => {}
            status => return Err(Code::SourceError.error(format!("{file}: the server answered {status}"))),
        }
        let no_room =
            |error| Code::StorageFull.error(format!("{file} can't be held in the temporary folder: {error}"));
        let (partial, path) = NamedTempFile::new_in(self.copies.0.path()).map_err(no_room)?.into_parts();
        let (mut partial, mut size) =
            (tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(partial)), 0);
        while let Some(chunk) = reply.chunk().await.map_err(failure)? {
            size += chunk.len();
            if size > self.size_limit {
                return Err(Code::TooLarge.error(format!("{file} is larger than limits.upload_size")));
            }
            partial.write_all(&chunk).await.map_err(no_room)?;
        }
        partial.flush().await.map_err(no_room)?;
        path.persist(copy).map_err(|error| no_room(error.error))?;
        let value = |name| reply.headers().get(name).cloned();
        // A time tells nothing of a second change within its second.
        let changed =
            value(header::LAST_MODIFIED).filter(|time| Some(time) != reply.headers().get(header::DATE));
        let tag = value(header::ETAG).map(|tag| (header::IF_NONE_MATCH, tag));
        *conditions = tag.or(changed.map(|time| (header::IF_MODIFIED_SINCE, time))).into_iter().collect();
        Ok(true)
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        let files = match FileKind::of_name(name) {
            _ if !self.listed.is_empty() => {
                self.listed.iter().filter(|file| *file == name || stem(file) == name).cloned().collect()
            }
            Some(_) => vec![name.into()],
            None => EXTENSIONS.map(|extension| format!("{name}.{extension}")).to_vec(),
        };
        for file in files.iter().filter(|file| !file.contains(['/', '\\']) && !file.starts_with('.')) {
            if self.fetch(file).await? {
                let mut table = self.copies.1.describe(None, file).await?;
                table.iter_mut().for_each(|table| table.name.name = name.into());
                return Ok(table);
            }
        }
        Ok(None)
    }
}

#[async_trait]
impl Connector for Site {
    async fn tables(&self) -> Result<Vec<Listed>> {
        Ok(self
            .listed
            .iter()
            .map(|file| Listed::from((ONLY_SCHEMA.into(), stem(file).into(), false, true)))
            .collect())
    }

    async fn describe(&self, schema: Option<&str>, name: &str) -> Result<Option<Table>> {
        if schema.is_some_and(|schema| schema != ONLY_SCHEMA) { Ok(None) } else { self.table(name).await }
    }

    async fn scan(self: Arc<Self>, fragment: Fragment) -> Result<Rows> {
        let table = async |name: String| {
            self.table(&name).await?.ok_or_else(|| Code::UnknownTable.error(format!("unknown table {name}")))
        };
        self.copies.1.engine.run_fragment(&fragment, |_, name| table(name)).await
    }
}
