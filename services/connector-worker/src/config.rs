//! `connections.json`.

use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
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
    /// The places kept for a Postgres NUMERIC that declares none.
    pub(crate) numeric_scale: Option<u8>,
    #[serde(flatten)]
    pub(crate) text_files: read::Options,
    #[serde(flatten)]
    pub(crate) s3: S3Options,
    #[serde(flatten)]
    unknown: std::collections::BTreeMap<String, IgnoredAny>,
}

fn default_max_connections() -> std::num::NonZeroU16 {
    const { std::num::NonZeroU16::new(16).unwrap() }
}

fn default_connect_timeout() -> Duration {
    Duration::from_secs(5)
}

impl Config {
    pub(crate) fn scheme(&self) -> String {
        self.url.split_once("://").unwrap_or_default().0.to_lowercase()
    }

    /// Tells apart what one name means in different projects, or after a change. No password goes into it.
    pub(crate) fn fingerprint(&self, project: &Path) -> u64 {
        let address = url::Url::parse(&self.url).map(|mut url| {
            let options: Vec<_> =
                url.query_pairs().into_owned().filter(|(name, _)| !name.contains("password")).collect();
            url.query_pairs_mut().clear().extend_pairs(options);
            let _ = url.set_password(None);
            url.to_string()
        });
        let Self { cache_ttl, numeric_scale, text_files, .. } = self;
        let folder = ["file", "sqlite"].contains(&&*self.scheme()).then(|| project.join(self.location()));
        stable_hash(&format!("{:?}", (address.ok(), folder, cache_ttl, numeric_scale, text_files)))
    }

    /// What follows `://`.
    pub(crate) fn location(&self) -> &str {
        self.url.split_once("://").unwrap_or_default().1
    }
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
    let in_password = authority.contains(':') && !authority.contains(['@', '/']);
    if in_password { utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string() } else { value }
}
