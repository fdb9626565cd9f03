//! How a name that a user typed finds the thing that it means.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Code, Result};

/// The built-in connection, which holds views and stored tables.
pub const HOME_CONNECTION: &str = "weir";
pub const HOME_ALIAS: &str = "xdb-query";
pub const HOME_SCHEMA: &str = "root";
pub const INFORMATION_SCHEMA: &str = "information_schema";

/// One part of a name, as it was typed.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Name {
    pub text: String,
    pub quoted: bool,
}

impl Name {
    pub fn exact(text: impl Into<String>) -> Self {
        Self { text: text.into(), quoted: true }
    }

    pub fn unquoted(text: impl Into<String>) -> Self {
        Self { text: text.into(), quoted: false }
    }

    /// The parts of a name such as `schema.table` that did not come from SQL.
    pub fn path(text: &str) -> Vec<Self> {
        let parts: Vec<_> = text.split('.').map(Self::unquoted).collect();
        if parts.iter().any(|part| part.text.is_empty()) { vec![Self::unquoted(text)] } else { parts }
    }

    pub fn matches(&self, candidate: &str) -> bool {
        self.text == candidate || (!self.quoted && same_but_for_case(&self.text, candidate))
    }

    /// The exact match or else, for an unquoted name, the one candidate that differs only in letter case.
    pub fn pick<'a>(&self, candidates: impl IntoIterator<Item = &'a str>) -> Result<Option<&'a str>> {
        let mut matches: Vec<_> = candidates.into_iter().filter(|name| self.matches(name)).collect();
        matches.sort_unstable();
        matches.dedup();
        match matches.iter().find(|name| **name == self.text) {
            Some(exact) => Ok(Some(exact)),
            None if matches.len() < 2 => Ok(matches.pop()),
            None => Err(Code::InvalidQuery
                .error(format!("{self} could mean \"{}\"", matches.join("\" or \"")))
                .with_hint("write the name in double quotes, with its exact letter case")),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn same_but_for_case(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The full and exact name of a table or view.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub connection: String,
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(connection: impl Into<String>, schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { connection: connection.into(), schema: schema.into(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.connection, self.schema, self.name)
    }
}

/// The candidate that a misspelt name most likely means, if any is close.
pub fn nearest<'a>(misspelt: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let short = |name: &str| name.chars().take(128).flat_map(char::to_lowercase).collect::<String>();
    let misspelt = short(misspelt);
    let score = |name: &str| {
        let name = short(name);
        let bonus = if name.contains(&misspelt) || misspelt.contains(&name) { 0.3 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&misspelt, &name) + bonus
    };
    let scored = candidates.into_iter().map(|name| (score(name), name));
    scored.filter(|(score, _)| *score >= 0.45).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Numbers the repeats among `names`: `id`, `id_1`.
pub fn number_repeats(names: Vec<String>) -> Vec<String> {
    let mut taken: std::collections::HashSet<_> = names.iter().cloned().collect();
    let mut repeats = std::collections::HashMap::new();
    let number = |name: String| {
        let Some(count) = repeats.get_mut(&name) else {
            repeats.insert(name.clone(), 0);
            return name;
        };
        loop {
            *count += 1;
            let numbered = format!("{name}_{count}");
            if taken.insert(numbered.clone()) {
                return numbered;
            }
        }
    };
    names.into_iter().map(number).collect()
}
