//! Who is asking, and what the roles of `weir.toml` say.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What a verified token says of its bearer.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub subject: String,
    /// Marks what the bearer makes. It differs between tokens that may see different rows.
    pub owner: String,
    pub roles: Vec<String>,
    /// Only those that the roles' policies read, so that no answer can depend on another.
    pub claims: BTreeMap<String, Value>,
}

/// What no role grants is denied. Each list holds names, in which `*` stands for any text.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Role {
    pub admin: bool,
    pub read: Vec<String>,
    pub write: Vec<String>,
    /// The connections that are open to `@name(...)`.
    pub native: Vec<String>,
    pub endpoints: Vec<String>,
    pub models: Vec<String>,
    pub policies: Vec<Policy>,
    /// Requests a second for each caller, in place of `limits.rate`.
    pub rate: Option<std::num::NonZero<u32>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    pub table: String,
    /// A SQL condition.
    pub rows: Option<String>,
    /// For each column, the SQL that stands in its place.
    #[serde(default)]
    pub mask: BTreeMap<String, String>,
}

impl Policy {
    pub fn claims(&self) -> impl Iterator<Item = &str> {
        self.rows.iter().chain(self.mask.values()).flat_map(|sql| {
            let calls: Vec<_> =
                sql.to_ascii_lowercase().match_indices("claim").map(|(at, word)| at + word.len()).collect();
            calls.into_iter().filter_map(|at| {
                sql[at..].trim_start().strip_prefix('(')?.trim_start().strip_prefix('\'')?.split('\'').next()
            })
        })
    }
}
