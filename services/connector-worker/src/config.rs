//! `connections.json`.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use weir_core::names::{HOME_ALIAS, HOME_CONNECTION, INFORMATION_SCHEMA};
use weir_core::settings::{CONNECTIONS_FILE, expand, read_optional};
use weir_core::{Code, Error, Result, stable_hash};
use weir_engine::S3Options;
use weir_formats::read;

/// One connection. It has no `Debug`, because its URL may hold a password.
#[derive(Deserialize)]
pub(crate) struct Config {
    #[serde(skip)]
    pub(crate) name: String,
    /// As it was written, it may also be an ADO string.
    #[serde(alias = "connection_string")]
    pub(crate) url: String,
    provider: Option<String>,
    #[serde(default)]
    pub(crate) writable: bool,
    #[serde(default = "default_max_connections")]
    pub(crate) max_connections: std::num::NonZeroU16,
    #[serde(default = "default_connect_timeout", with = "humantime_serde")]
    pub(crate) connect_timeout: Duration,
    #[serde(default, with = "humantime_serde")]
    pub(crate) cache_ttl: Duration,
    numeric_scale: Option<u8>,
    /// Reads timestamps that declare more digits as microseconds, which reach the years 1 and 9999.
    #[serde(default)]
    pub(crate) truncate_timestamps: bool,
    /// For files over HTTP, and for Flight SQL.
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, String>,
    /// The files of a folder on a web server.
    #[serde(default)]
    pub(crate) files: Vec<String>,
    pub(crate) token: Option<String>,
    /// Google's JSON, or the path of it.
    pub(crate) credentials: Option<String>,
    /// Where Hive's tables may be on local disk.
    pub(crate) warehouse: Option<String>,
    #[serde(flatten)]
    pub(crate) text_files: read::Options,
    #[serde(flatten)]
    pub(crate) s3: S3Options,
    #[serde(flatten)]
    unknown: BTreeMap<String, IgnoredAny>,
}

fn default_max_connections() -> std::num::NonZeroU16 {
    const { std::num::NonZeroU16::new(16).unwrap() }
}

fn default_connect_timeout() -> Duration {
    Duration::from_secs(5)
}

impl Config {
    /// The places kept for a decimal that declares none. The default holds what Postgres's own division gives.
    pub(crate) fn numeric_scale(&self) -> Result<i8> {
        match self.numeric_scale.unwrap_or(20) {
            scale @ ..=75 => Ok(scale as i8),
            _ => Err(invalid("numeric_scale must be at most 75")),
        }
    }

    pub(crate) fn address(&self) -> Result<Address> {
        let url: url::Url = self.url.parse().map_err(invalid_url)?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        Ok(Address {
            host: decoded(url.host_str().unwrap_or_default()),
            port: url.port(),
            user: decoded(url.username()),
            password: decoded(url.password().unwrap_or_default()),
            path: decoded(url.path().trim_start_matches('/')),
            options: url
                .query_pairs()
                .map(|(name, value)| (name.to_lowercase().replace('_', ""), value.into()))
                .collect(),
        })
    }

    pub(crate) fn scheme(&self) -> String {
        self.url.split_once("://").unwrap_or_default().0.to_lowercase()
    }

    /// Tells apart what one name means in different projects, or after a change. No password goes into it.
    pub(crate) fn fingerprint(&self, project: &Path) -> u64 {
        if self.scheme() == "odbc" {
            let parts = self.location().split(';').filter(|part| {
                !["pwd", "password"].iter().any(|key| part.trim().to_lowercase().starts_with(key))
            });
            return stable_hash(&format!("{:?}", (parts.collect::<Vec<_>>(), self.cache_ttl)));
        }
        let address = url::Url::parse(&self.url).map(|mut url| {
            let options: Vec<_> =
                url.query_pairs().into_owned().filter(|(name, _)| !name.contains("password")).collect();
            url.query_pairs_mut().clear().extend_pairs(options);
            let _ = url.set_password(None);
            url.to_string()
        });
        let Self { cache_ttl, numeric_scale, truncate_timestamps, text_files, .. } = self;
        let folder = ["file", "sqlite"].contains(&&*self.scheme()).then(|| project.join(self.location()));
        stable_hash(&format!(
            "{:?}",
            (address.ok(), folder, cache_ttl, numeric_scale, truncate_timestamps, text_files)
        ))
    }

    /// What follows `://`.
    pub(crate) fn location(&self) -> &str {
        self.url.split_once("://").unwrap_or_default().1
    }
}

/// The parts of a URL, decoded.
#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) path: String,
    /// By their names in lower case, without underscores.
    pub(crate) options: BTreeMap<String, String>,
}

impl Address {
    /// Fails if the URL has an option that nothing took.
    pub(crate) fn finish(&self) -> Result<()> {
        self.options
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(invalid(format!("unknown option {name} in the URL"))))
    }
}

/// A driver's own message may quote part of the URL.
pub(crate) fn invalid_url<E>(_: E) -> Error {
    invalid("the URL is not valid")
        .with_hint("check its port and options, and percent-encode special characters in its password")
}

/// An option's value, with the environment's variables in it.
pub(crate) fn resolved(text: &str) -> Result<String> {
    expand(text, |_, value| value)
}

fn invalid(detail: impl std::fmt::Display) -> Error {
    Code::InvalidSettings.error(detail)
}

pub(crate) fn load(project: &Path) -> Result<Vec<(String, Result<Config>)>> {
    let text = read_optional(&project.join(CONNECTIONS_FILE))?.filter(|text| !text.trim().is_empty());
    let json = serde_json::from_str(text.as_deref().unwrap_or("{}"))
        .map_err(|e| invalid(e).within(CONNECTIONS_FILE))?;
    let Value::Object(mut entries) = json else {
        return Err(invalid(format!("{CONNECTIONS_FILE} must hold an object of connections by name")));
    };
    // A file that was written for xdb-query names its warehouse, whose place the built-in connection takes.
    entries.shift_remove(HOME_ALIAS);
    let reserved = |name: &&String| {
        [HOME_CONNECTION, HOME_ALIAS, INFORMATION_SCHEMA, weir_core::connectors::FILE_TABLES]
            .contains(&&*name.to_lowercase())
    };
    if let Some(name) = entries.keys().find(reserved) {
        return Err(invalid(format!("{CONNECTIONS_FILE}: the name {name} is built in")));
    }
    Ok(entries.into_iter().map(|(name, entry)| (name.clone(), parse(name, entry))).collect())
}

fn parse(name: String, entry: Value) -> Result<Config> {
    let options = match entry {
        Value::Object(options) => options,
        url => Map::from_iter([("url".into(), url)]),
    };
    let config = Config::deserialize(Value::Object(options)).map_err(invalid)?;
    if let Some(option) = config.unknown.keys().next() {
        return Err(invalid(format!("unknown option {option}")));
    }
    let is_ado = |text: &str| text.split("://").next().is_some_and(|start| start.contains('='));
    let url = if is_ado(&config.url) { config.url.clone() } else { expand(&config.url, escape_password)? };
    let url = if is_ado(&url) { crate::ado::to_url(&url, config.provider.as_deref())? } else { url };
    Ok(Config { name, url, ..config })
}

/// A password from the environment may hold any character.
fn escape_password(before: &str, value: String) -> String {
    let authority = before.split_once("://").unwrap_or_default().1;
    let in_password =
        !before.starts_with("odbc:") && authority.contains(':') && !authority.contains(['@', '/']);
    if in_password { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value }
}
