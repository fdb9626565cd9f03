//! `weir.toml` and its environment forms. A test makes docs/settings.md from the comments on the fields.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::access::Role;
use crate::{Code, Error, Result};

pub const SETTINGS_FILE: &str = "weir.toml";
pub const CONNECTIONS_FILE: &str = "connections.json";
pub const STATE_FOLDER: &str = ".weir";

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The project folder, as an absolute path.
    #[serde(skip)]
    pub project: PathBuf,
    pub audit: Audit,
    pub auth: Option<Auth>,
    pub cache: Cache,
    pub catalog: Catalog,
    pub cluster: Cluster,
    pub cors: Cors,
    pub jobs: Jobs,
    pub limits: Limits,
    pub metrics: Metrics,
    pub planner: Planner,
    pub roles: BTreeMap<String, Role>,
    pub shutdown: Shutdown,
    pub storage: Storage,
    pub tls: Option<Tls>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// A file, `stderr` or `off`. Default: `stderr` with `[auth]`, and else `off`.
    pub log: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Auth {
    /// Signs and checks tokens, with HS256.
    pub secret: Option<Secret>,
    /// Where the keys are, in place of a secret.
    pub jwks_url: Option<Secret>,
    /// What `iss` must be.
    pub issuer: Option<String>,
    /// What `aud` must hold.
    pub audience: Option<String>,
    /// The one algorithm that is accepted.
    pub algorithm: Option<String>,
    /// How often the keys are fetched. Default: `5m`.
    #[serde(with = "humantime_serde")]
    pub jwks_refresh: Duration,
    /// For clocks that differ. Default: `0s`.
    #[serde(with = "humantime_serde")]
    pub leeway: Duration,
}

impl Default for Auth {
    fn default() -> Self {
        Self {
            secret: None,
            jwks_url: None,
            issuer: None,
            audience: None,
            algorithm: None,
            jwks_refresh: Duration::from_secs(300),
            leeway: Duration::ZERO,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cache {
    /// Whether results are cached. Default: `true`.
    #[serde(deserialize_with = "parsed")]
    pub enabled: bool,
    /// For results, in each gateway. Default: 256 MB, or a sixteenth of a smaller machine.
    #[serde(deserialize_with = "parsed")]
    pub size: ByteSize,
    /// A larger result is not cached. Default: `8MB`.
    #[serde(deserialize_with = "parsed")]
    pub max_result: ByteSize,
    /// A second tier, which replicas share.
    pub redis_url: Option<Secret>,
    /// For decoded columns of Parquet files. Default: a quarter of `limits.memory`, on top of it.
    #[serde(deserialize_with = "parsed_some")]
    columns: Option<ByteSize>,
}

impl Default for Cache {
    fn default() -> Self {
        let size = ByteSize(machine_memory().map_or(usize::MAX, |memory| memory / 16).min(256 << 20));
        Self { enabled: true, size, max_result: ByteSize(8 << 20), redis_url: None, columns: None }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cors {
    /// The web pages that may call the gateway.
    #[serde(deserialize_with = "listed")]
    pub origins: Vec<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Jobs {
    /// How long a job and its rows are kept. Default: `24h`.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    /// The jobs that a planner runs at once. Default: `4`.
    #[serde(deserialize_with = "parsed")]
    pub concurrency: NonZero<u16>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { retention: Duration::from_secs(24 * 3600), concurrency: NonZero::<u16>::MIN.saturating_add(3) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// A PEM file for both of the gateway's ports, relative to the project.
    pub cert: PathBuf,
    /// Its private key.
    pub key: PathBuf,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Catalog {
    /// A Postgres URL, for a catalog that replicas share. Default: SQLite, in `.weir/`.
    pub url: Option<Secret>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// A query that works through a table of so many rows is spread over the workers. Default: 5,000,000.
    #[serde(deserialize_with = "parsed_some")]
    spread_rows: Option<u64>,
    /// Where the planners listen: `host:port`, several with commas.
    pub planner: Option<String>,
    /// The same for the connector workers.
    pub workers: Option<String>,
    /// The same for storage.
    pub storage: Option<String>,
    /// The same for ml.
    pub ml: Option<String>,
    /// The credential between services. Without it, an inner role listens only on loopback.
    pub secret: Option<Secret>,
    /// A PEM file for mutual TLS between services, relative to the project.
    pub ca: Option<PathBuf>,
    /// This service's certificate, which must name the host that its callers use.
    pub cert: Option<PathBuf>,
    /// Its private key.
    pub key: Option<PathBuf>,
}

impl Cluster {
    pub fn spread_rows(&self) -> u64 {
        self.spread_rows.unwrap_or(5_000_000)
    }

    pub fn has_secret(&self) -> bool {
        self.secret.as_ref().is_some_and(|secret| !secret.reveal().is_empty())
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// An address that serves `/metrics` without a token.
    pub listen: Option<String>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Shutdown {
    /// How long a server goes on taking calls after SIGTERM. Default: `0s`.
    #[serde(with = "humantime_serde")]
    pub delay: Duration,
    /// How long its calls may then still take. Default: `20s`.
    #[serde(with = "humantime_serde")]
    pub grace: Duration,
}

impl Default for Shutdown {
    fn default() -> Self {
        Self { delay: Duration::ZERO, grace: Duration::from_secs(20) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest query request. Default: `8MB`.
    #[serde(deserialize_with = "parsed")]
    pub body_size: ByteSize,
    /// The largest upload of rows or file from a web server, which waits in a temporary file. Default: `100GB`.
    #[serde(deserialize_with = "parsed")]
    pub upload_size: ByteSize,
    /// Shared by a process's queries. Sorts, joins and aggregates spill past it, for which they need about 100 MB.
    /// Default: half of the machine or container.
    #[serde(deserialize_with = "parsed")]
    pub memory: ByteSize,
    /// Counts only the time in which the client waits for Weir. Default: `10m`.
    #[serde(with = "humantime_serde")]
    pub query_timeout: Duration,
    /// For building one script's output. Default: `6h`.
    #[serde(with = "humantime_serde")]
    pub build_timeout: Duration,
    /// For one query. Default: three quarters of `limits.memory`.
    #[serde(deserialize_with = "parsed_some")]
    query_memory: Option<ByteSize>,
    /// The calls that a gateway runs at once. One caller may take three quarters, and then gets 429. A cache hit
    /// takes no place, and a reply holds one until it is read. Default: `64`.
    #[serde(deserialize_with = "parsed")]
    pub concurrency: NonZero<u16>,
    /// The calls that it lets wait. Past them it replies 503. Default: `256`.
    #[serde(deserialize_with = "parsed")]
    pub queue: u32,
    /// How long one may wait. Default: `10s`.
    #[serde(with = "humantime_serde")]
    pub queue_timeout: Duration,
    /// Requests a second for each caller, in each gateway.
    #[serde(deserialize_with = "parsed_some")]
    pub rate: Option<NonZero<u32>>,
}

impl Limits {
    pub fn query_memory(&self) -> usize {
        self.query_memory.map_or(self.memory.0 / 4 * 3, |size| size.0)
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            body_size: ByteSize(8 << 20),
            upload_size: ByteSize(100 << 30),
            memory: ByteSize(machine_memory().unwrap_or(8 << 30) / 2),
            query_timeout: Duration::from_secs(600),
            build_timeout: Duration::from_secs(6 * 3600),
            query_memory: None,
            concurrency: NonZero::<u16>::MIN.saturating_add(63),
            queue: 256,
            queue_timeout: Duration::from_secs(10),
            rate: None,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Planner {
    /// Without it, every operator runs in Weir. Default: `true`.
    #[serde(deserialize_with = "parsed")]
    pub pushdown: bool,
    /// Without it, refreshing is left to you. Default: `true`.
    #[serde(deserialize_with = "parsed")]
    pub scheduler: bool,
}

impl Default for Planner {
    fn default() -> Self {
        Self { pushdown: true, scheduler: true }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Storage {
    /// A `file://` or `s3://` URL for stored tables, models and the rows of jobs. Default: in `.weir/`.
    pub url: Option<String>,
    /// How long superseded files stay. Default: `5m`.
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
}

impl Default for Storage {
    fn default() -> Self {
        Self { url: None, retention: Duration::from_secs(300) }
    }
}

impl Settings {
    pub fn column_cache_bytes(&self) -> usize {
        self.cache.columns.map_or(self.limits.memory.0 / 4, |size| size.0)
    }

    pub fn load(project: &Path) -> Result<Self> {
        let project = (project.canonicalize().ok().filter(|path| path.is_dir()))
            .ok_or_else(|| invalid(format!("the project folder {} does not exist", project.display())))?;
        let text = read_optional(&project.join(SETTINGS_FILE))?.unwrap_or_default();
        // The parser's own rendering quotes the line, which may hold a secret.
        let mut table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            invalid(format!("{SETTINGS_FILE}, line {}: {}", before.split('\n').count(), error.message()))
        })?;
        table.iter_mut().try_for_each(|(_, value)| expand_value(value))?;
        for (name, value) in std::env::vars_os() {
            let setting = name.to_str().and_then(|name| name.strip_prefix("WEIR_")?.split_once("__"));
            if let (Some((section, key)), Some(value)) = (setting, value.to_str()) {
                let section =
                    table.entry(section.to_lowercase()).or_insert_with(|| toml::Table::new().into());
                if let Some(section) = section.as_table_mut() {
                    section.insert(key.to_lowercase(), value.into());
                }
            }
        }
        let settings = Self::deserialize(table)
            .map_err(|error| invalid(error.to_string().trim().replace('\n', " ")).within("settings"))?;
        Ok(Self { project, ..settings })
    }
}

fn invalid(detail: impl fmt::Display) -> Error {
    Code::InvalidSettings.error(detail)
}

/// The text of a project file that need not exist.
pub fn read_optional(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').to_owned())),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(invalid(format!("can't read {}: {error}", path.display()))),
    }
}

fn expand_value(value: &mut toml::Value) -> Result<()> {
    match value {
        toml::Value::String(text) => *text = expand(text, |_, value| value)?,
        toml::Value::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand_value(value))?,
        toml::Value::Array(items) => items.iter_mut().try_for_each(expand_value)?,
        _ => {}
    }
    Ok(())
}

/// Replaces each `${NAME}` by `escape(the text so far, that environment variable)`.
pub fn expand(mut text: &str, escape: impl Fn(&str, String) -> String) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        let (name, after) = rest.split_once('}').ok_or_else(|| invalid("a ${ has no closing }"))?;
        let value = std::env::var(name)
            .map_err(|_| invalid(format!("the environment variable {name} is not set")))?;
        expanded += before;
        expanded += &escape(&expanded, value);
        text = after;
    }
    Ok(expanded + text)
}

/// What this process may use: the machine's memory, or its container's limit if that is lower.
fn machine_memory() -> Option<usize> {
    let read = |path| std::fs::read_to_string(path).ok();
    let total = read("/proc/meminfo")?.split_whitespace().nth(1)?.parse::<usize>().ok()? * 1024;
    let limit = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"]
        .into_iter()
        .find_map(|path| read(path)?.trim().parse().ok());
    Some(limit.map_or(total, |limit| total.min(limit)))
}

/// Reads a value from its TOML form or from text, which is all that the environment has.
fn parsed<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: fmt::Display>>(
    from: D,
) -> Result<T, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        other => other.to_string(),
    };
    text.to_lowercase().parse().map_err(serde::de::Error::custom)
}

fn parsed_some<'de, D: Deserializer<'de>, T: std::str::FromStr<Err: fmt::Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    parsed(from).map(Some)
}

/// An array or, from the environment, a text with commas.
fn listed<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    match toml::Value::deserialize(from)? {
        toml::Value::String(text) => Ok(crate::storage::Layout::names(&text)),
        other => other.try_into().map_err(serde::de::Error::custom),
    }
}

/// A number of bytes, such as `512MB`. Units are powers of 1024.
#[derive(Debug, Clone, Copy)]
pub struct ByteSize(pub usize);

impl std::str::FromStr for ByteSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a size such as 512MB or 4GB";
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let units = ["", "k", "m", "g", "t"];
        let power =
            units.iter().position(|known| *known == unit.trim_end_matches(['i', 'b'])).ok_or(EXPECTED)?;
        let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0).ok_or(EXPECTED)?;
        Ok(Self((number * 1024f64.powi(power as i32)) as usize))
    }
}

/// Text that must not reach a log.
#[derive(Clone, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
