//! What a query read. The cache keeps it beside the answer, and the audit log names its tables.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Rows;

const METADATA_KEY: &str = "weir.footprint";

/// Something that an answer holds for only as long as it stays the same.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dependency {
    /// Whatever has this name in the built-in connection, also if nothing has.
    Stored(String),
    /// The files of a table or, for a database, only which database it is.
    Source {
        connection: String,
        table: String,
    },
    /// The text of a saved query.
    Saved(String),
    Function(String),
    Model(String),
    /// One of the catalog's notes.
    Note(String),
    /// What one planner holds in its memory.
    Process,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Footprint {
    pub read: BTreeSet<String>,
    pub written: BTreeSet<String>,
    /// Each as it was before the query read it.
    pub states: BTreeSet<(Dependency, String)>,
    /// Whether the answer can change while no state does, as with a database or the clock. If so, for how long its
    /// sources allow it to be kept.
    pub live: Option<Duration>,
    /// What a saved query says in place of that.
    pub max_age: Option<Duration>,
    pub stale_while_revalidate: Option<Duration>,
    /// Set for a write, and for an answer that is only one caller's.
    pub uncacheable: bool,
}

/// How much of a [`Footprint`] comes with a query's rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Tracking {
    #[default]
    Off,
    Tables,
    /// Also the states, which cost a call to a source each.
    States,
}

impl Footprint {
    /// Rows cross between services with their schema, and so this does.
    pub fn attach(&self, rows: &mut Rows) {
        Arc::make_mut(&mut rows.schema)
            .metadata
            .insert(METADATA_KEY.into(), serde_json::to_string(self).unwrap_or_default());
    }

    pub fn detach(rows: &mut Rows) -> Self {
        let json = Arc::make_mut(&mut rows.schema).metadata.remove(METADATA_KEY).unwrap_or_default();
        serde_json::from_str(&json).unwrap_or(Self { uncacheable: true, ..Self::default() })
    }
}
