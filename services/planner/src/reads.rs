//! Records what a query reads as it is planned: for the cache, the audit log, and the origins of a table that it writes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use datafusion::logical_expr::Volatility;
use parking_lot::Mutex;
use weir_catalog::{Routine, RoutineKind};
use weir_core::Result;
use weir_core::footprint::{Dependency, Footprint};
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, TableName};

use crate::Services;
use crate::session::Session;

#[derive(Default)]
pub(crate) struct Reads {
    /// Whether anyone will look at the states, which cost a call to a source each.
    tracked: bool,
    footprint: Mutex<Footprint>,
    origins: Mutex<BTreeSet<TableName>>,
    policed: AtomicBool,
    /// Those of the query that this one works for.
    outer: Option<Arc<Reads>>,
}

fn shown(table: &TableName) -> String {
    match table.schema.as_str() {
        HOME_SCHEMA | "main" | "public" | "*" | "" => format!("{}.{}", table.connection, table.name),
        schema if schema.starts_with(weir_catalog::TEMPORARY) => {
            format!("{HOME_CONNECTION}.temp.{}", table.name)
        }
        _ => table.to_string(),
    }
}

impl Reads {
    pub(crate) fn new(tracked: bool) -> Arc<Self> {
        Arc::new(Self { tracked, ..Self::default() })
    }

    pub(crate) fn inner(self: &Arc<Self>) -> Arc<Self> {
        Arc::new(Self { tracked: self.tracked, outer: Some(self.clone()), ..Self::default() })
    }

    pub(crate) fn note(&self, change: impl Fn(&mut Footprint)) {
        std::iter::successors(Some(self), |reads| reads.outer.as_deref())
            .for_each(|reads| change(&mut reads.footprint.lock()));
    }

    pub(crate) fn note_table(&self, table: &TableName, origins: &BTreeSet<TableName>) {
        self.note(|footprint| _ = footprint.read.insert(shown(table)));
        self.origins.lock().extend(origins.iter().chain([table]).cloned());
    }

    pub(crate) fn note_write(&self, table: &TableName) {
        self.note(|footprint| _ = footprint.written.insert(shown(table)));
    }

    pub(crate) fn note_state(&self, dependency: Dependency, state: &str) {
        if !self.tracked {
            return;
        }
        self.note(|footprint| _ = footprint.states.insert((dependency.clone(), state.into())));
    }

    /// For what changes by itself, and may be kept for `allowed`.
    pub(crate) fn note_live(&self, allowed: Duration) {
        self.note(|footprint| {
            footprint.live = Some(footprint.live.map_or(allowed, |known| known.min(allowed)))
        });
    }

    pub(crate) fn note_uncacheable(&self) {
        self.note(|footprint| footprint.uncacheable = true);
    }

    pub(crate) fn note_policy(&self) {
        self.policed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn is_policed(&self) -> bool {
        self.policed.load(Ordering::Relaxed)
    }

    pub(crate) fn footprint(&self) -> Footprint {
        self.footprint.lock().clone()
    }

    /// The tables that rows written now may have come from.
    pub(crate) fn origins(&self, target: &TableName) -> BTreeSet<TableName> {
        let is_other =
            |origin: &&TableName| *origin != target && !origin.schema.starts_with(weir_catalog::TEMPORARY);
        self.origins.lock().iter().filter(is_other).cloned().collect()
    }
}

/// Of the objects that have one name, each as its schema and its commit.
pub(crate) fn stored_state<'a>(objects: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    objects.map(|(schema, commit)| format!("{schema}@{commit} ")).collect()
}

pub(crate) fn routine_state(routine: Option<&Routine>) -> String {
    crate::saved::state(routine.map(|(_, details)| details.as_str()))
}

impl Services {
    pub(crate) async fn state(&self, dependency: &Dependency) -> Result<String> {
        Ok(match dependency {
            Dependency::Stored(name) => stored_state(
                self.catalog
                    .commits_named(name)
                    .await?
                    .iter()
                    .map(|(schema, commit)| (schema.as_str(), commit.as_str())),
            ),
            Dependency::Source { connection, table } => self.connectors.state(connection, table).await?.text,
            Dependency::Function(name) => {
                routine_state(self.catalog.routine(RoutineKind::Function, name, None).await?.as_ref())
            }
            Dependency::Model(name) => {
                routine_state(self.catalog.routine(RoutineKind::Model, name, None).await?.as_ref())
            }
            Dependency::Note(name) => self.catalog.note(name).await?.unwrap_or_default(),
            Dependency::Process => self.persisted.process.clone(),
            Dependency::Saved(path) => {
                crate::saved::state(std::fs::read_to_string(self.settings.project.join(path)).ok().as_deref())
            }
        })
    }
}

impl Session {
    /// By the names in the text, because planning already replaces some calls by their values.
    pub(crate) fn note_volatile_calls(&self, names: &[String]) {
        let mut functions = names.iter().filter_map(|name| self.state.scalar_functions().get(name));
        if functions.any(|function| function.signature().volatility != Volatility::Immutable) {
            self.reads.note_live(Duration::ZERO);
        }
    }

    /// Before the source is read, so that a change during the query makes its answer miss from then on.
    pub(crate) async fn note_source(&self, connection: &str, table: &str) {
        if !self.reads.tracked {
            return;
        }
        match self.services.connectors.state(connection, table).await {
            Ok(state) => {
                self.reads.note_state(
                    Dependency::Source { connection: connection.into(), table: table.into() },
                    &state.text,
                );
                state.live.into_iter().for_each(|allowed| self.reads.note_live(allowed));
            }
            Err(_) => self.reads.note_uncacheable(),
        }
    }
}
