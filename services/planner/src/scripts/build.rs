//! Decides whether one script's output is due, and builds it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use weir_catalog::{Run, new_id};
use weir_core::connectors::Dialect;
use weir_core::names::{HOME_CONNECTION, HOME_SCHEMA, Name};
use weir_core::storage::{Layout, Mode};
use weir_core::{Code, Params, Result, stable_hash};
use weir_mql::OutputMode;

use super::Source;
use super::destination::Destination;
use super::graph::{Graph, Node};
use super::scheduler::TICK;
use crate::information_schema::{batch, texts};
use crate::session::{Purpose, Session};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Trigger {
    /// A query reads the output, and builds it only if it is missing.
    Query,
    Exec,
    Refresh,
    Update,
    Scheduler,
}

#[derive(Clone)]
pub(super) struct Order {
    pub(super) trigger: Trigger,
    pub(super) params: Params,
    /// In a dry run, an input that would be rebuilt first.
    pub(super) rebuilt_input: Option<String>,
}

/// What is known of an output's last build. Part of the catalog's format.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Note {
    id: String,
    /// In milliseconds. The rows are as old as the start of their build.
    started: i64,
    took: i64,
    text_hash: u64,
    params: BTreeMap<String, String>,
    /// The build of each input that it read.
    inputs: BTreeMap<String, String>,
}

pub(super) struct Built {
    pub(super) reason: String,
    pub(super) rows: u64,
}

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(3600);

/// The same for `1` from JSON and from a Flight client.
fn value_text(value: &ScalarValue) -> String {
    if value.is_null() { "NULL".into() } else { Dialect::Weir.quote_text(&value.to_string()) }
}

fn given(names: &[String], params: &Params) -> BTreeMap<String, String> {
    names.iter().filter_map(|name| Some((name.clone(), value_text(params.get(name)?)))).collect()
}

impl Session {
    fn now(&self) -> i64 {
        (self.services.clock)()
    }

    async fn note(&self, destination: &Destination) -> Result<Option<Note>> {
        let note = self.services.catalog.note(&destination.key()).await?;
        note.map(|note| serde_json::from_str(&note)).transpose().map_err(|error| Code::Internal.error(error))
    }

    async fn input_builds(&self, graph: &Graph, node: &Node) -> Result<BTreeMap<String, String>> {
        let mut builds = BTreeMap::new();
        for input in node.inputs.iter().filter_map(|input| graph.nodes[*input].destination.as_ref()) {
            builds.insert(input.key(), self.note(input).await?.unwrap_or_default().id);
        }
        Ok(builds)
    }

    /// Why the output must be built, if it must.
    pub(super) async fn due(
        self: &Arc<Self>,
        graph: &Graph,
        index: usize,
        order: &Order,
    ) -> Result<Option<String>> {
        let node = &graph.nodes[index];
        let Some(destination) = &node.destination else { return Ok(None) };
        let (policy, trigger, note) =
            (&node.source.script.policy, order.trigger, self.note(destination).await?);
        // The scheduler looks every second, and would keep a source busy with the question.
        let trusted = trigger == Trigger::Scheduler && note.is_some() && !destination.connections.is_empty();
        let reason = if !trusted && self.trusted().read_output(destination).await?.is_none() {
            Some("its output is missing".to_owned())
        } else if trigger == Trigger::Query {
            None
        } else if trigger == Trigger::Update || (trigger == Trigger::Exec && policy.max_age.is_none()) {
            Some("it was asked for".into())
        } else {
            let inputs = self.input_builds(graph, node).await?;
            let (text_hash, params) = (stable_hash(&node.texts), given(&node.parameters, &order.params));
            let seeded = policy.last.map(|started| Note {
                started,
                text_hash,
                params: params.clone(),
                ..Note::default()
            });
            match note.or(seeded) {
                None => Some("it has never run".into()),
                Some(note) => {
                    let age = Duration::from_millis((self.now() - note.started).max(0) as u64);
                    // The scheduler starts early enough to finish in time, but at half the age at the earliest.
                    let lead = |max_age: Duration| {
                        if trigger == Trigger::Scheduler {
                            (Duration::from_millis(note.took as u64) + TICK).min(max_age / 2)
                        } else {
                            Duration::ZERO
                        }
                    };
                    let newer = inputs.iter().find(|(input, build)| {
                        note.inputs.get(*input).map_or(!build.is_empty(), |read| read != *build)
                    });
                    match order.rebuilt_input.as_ref().or(newer.map(|(input, _)| input)) {
                        _ if note.text_hash != text_hash => Some("its text has changed".into()),
                        _ if params.iter().any(|(name, value)| note.params.get(name) != Some(value)) => {
                            Some("its parameters have changed".into())
                        }
                        _ if policy.max_age.is_some_and(|max_age| age + lead(max_age) >= max_age) => {
                            Some(format!(
                                "it is {} old",
                                humantime::format_duration(Duration::from_secs(age.as_secs()))
                            ))
                        }
                        newer => newer.map(|input| format!("its input {input} is newer")),
                    }
                }
            }
        };
        let repeats = destination.mode == OutputMode::Append
            && !destination.has_watermark(&node.source.script.body, &node.source);
        if repeats
            && !matches!(trigger, Trigger::Exec | Trigger::Query)
            && (reason.is_some() || index == graph.root())
        {
            let error = Code::InvalidQuery.error(format!(
                "it appends to {} with no watermark and no KEYS, so each run would repeat its rows",
                destination.label
            ));
            return Err(node.blame()(
                error.with_hint("add DROP or KEYS to its @output, or run it with exec"),
            ));
        }
        Ok(reason)
    }

    /// After failures, each retry of the scheduler's waits twice as long as the last.
    async fn check_back_off(&self, source: &Source) -> Result<()> {
        let runs = self.services.catalog.runs(Some(source.name()), 16).await?;
        let failures = runs.iter().take_while(|run| run.error.is_some()).count() as u32;
        let longest = source
            .script
            .policy
            .max_age
            .map_or(LONGEST_RETRY, |max_age| max_age.clamp(FIRST_RETRY, LONGEST_RETRY));
        let pause = (FIRST_RETRY * 2u32.pow(failures.saturating_sub(1))).min(longest);
        match runs.first().and_then(|last| {
            last.error.as_ref().filter(|_| self.now() < last.finished + pause.as_millis() as i64)
        }) {
            Some(error) => Err(Code::Unavailable.error(error)),
            None => Ok(()),
        }
    }

    /// Builds the output if it is due. Of several processes, one builds it and the others then find it fresh.
    pub(super) async fn build(
        self: &Arc<Self>,
        graph: &Graph,
        index: usize,
        order: &Order,
    ) -> Result<Option<Built>> {
        let node = &graph.nodes[index];
        let (Some(destination), Some(_)) = (&node.destination, self.due(graph, index, order).await?) else {
            return Ok(None);
        };
        let _lease = self.services.catalog.lock(&format!("script:{}", destination.key())).await?;
        let Some(reason) = self.due(graph, index, order).await? else { return Ok(None) };
        if order.trigger == Trigger::Scheduler {
            self.check_back_off(&node.source).await?;
        }
        let (session, started) = (self.fork(Purpose::Build), self.now());
        let written = session
            .in_time(session.write_output(graph, node, destination, &order.params, started))
            .await
            .map_err(node.blame());
        let run = Run {
            script: node.source.name().into(),
            output: destination.label.clone(),
            trigger: format!("{:?}", order.trigger).to_lowercase(),
            reason: reason.clone(),
            started,
            finished: self.now(),
            rows: written.as_ref().ok().copied(),
            error: written.as_ref().err().map(ToString::to_string),
        };
        if let Err(error) = self.services.catalog.add_run(&run).await {
            tracing::warn!("a run of {} is missing from the history: {error}", run.script);
        }
        written.map(|rows| Some(Built { reason, rows }))
    }

    async fn write_output(
        self: &Arc<Self>,
        graph: &Graph,
        node: &Node,
        destination: &Destination,
        params: &Params,
        started: i64,
    ) -> Result<u64> {
        let mut inputs = self.input_builds(graph, node).await?;
        // Locked before the watermark is read.
        let path = [
            Name::exact(HOME_CONNECTION),
            destination.schema.clone().unwrap_or(Name::exact(HOME_SCHEMA)),
            destination.name.clone(),
        ];
        let target = if destination.connections.is_empty() {
            Some(self.target(&path, Some(false)).await?)
        } else {
            None
        };
        let plan = self.compile_script(&node.source, params, &[]).await?;
        if node.source.file.is_some() && self.reads.is_policed() {
            let error = Code::Forbidden
                .error(format!("a policy hides rows from you that belong in {}", destination.label));
            return Err(error.with_hint("leave it to the scheduler, or to an admin"));
        }
        // An input that was missing has been built just now.
        for (input, build) in self.input_builds(graph, node).await? {
            inputs.entry(input).and_modify(|read| {
                if read.is_empty() {
                    *read = build
                }
            });
        }
        let last_run = self.services.catalog.runs(Some(node.source.name()), 1).await?.pop();
        let took = last_run.filter(|run| run.error.is_none()).map_or(0, |run| run.finished - run.started);
        let note = Note {
            id: new_id(),
            started,
            took,
            text_hash: stable_hash(&node.texts),
            params: given(&node.parameters, params),
            inputs,
        };
        let note =
            (destination.key(), serde_json::to_string(&note).map_err(|error| Code::Internal.error(error))?);
        let rows = self.run(plan).await?;
        let Some(target) = target else {
            let count = self.write_sources(destination, rows).await?;
            return self.services.catalog.put_note(&note).await.map(|()| count);
        };
        let (mode, keys) = match &destination.mode {
            OutputMode::Append => (Mode::Load { partial: false }, None),
            OutputMode::Replace(keys) => (Mode::Replace, Some(keys.clone())),
            OutputMode::Upsert(keys) => (Mode::Load { partial: false }, Some(keys.clone())),
        };
        Ok(self.write_noted(target, mode, Layout { keys, ..Layout::default() }, Some(note), rows).await?.rows)
    }

    /// The rows of a script's output, which is built first if it is missing.
    pub(super) fn built_output<'a>(
        self: &'a Arc<Self>,
        source: Arc<Source>,
        destination: &'a Destination,
        params: &'a Params,
        chain: &'a [String],
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        Box::pin(async move {
            let has_references = source
                .script
                .body
                .all_items()
                .iter()
                .any(|item| matches!(item, weir_mql::Item::Reference { .. }));
            let may_have_values =
                params.names().next().is_some() && (has_references || !source.parameters().is_empty());
            for _attempt in 0..3 {
                let note = if may_have_values { self.note(destination).await? } else { None };
                let Some(plan) = self.read_output(destination).await? else {
                    // What others will read is built only by those who see every row.
                    if self.purpose == Purpose::Describe || self.is_endpoint || !self.is_admin() {
                        return self.compile_script(&source, params, chain).await;
                    }
                    let graph = self.graph(source.clone(), &self.saved_scripts().await?).await?;
                    self.build(
                        &graph,
                        graph.root(),
                        &Order { trigger: Trigger::Query, params: params.clone(), rebuilt_input: None },
                    )
                    .await?;
                    continue;
                };
                let Some(note) = note.filter(|_| may_have_values) else {
                    if may_have_values && self.note(destination).await?.is_some() {
                        break;
                    }
                    return Ok(plan);
                };
                if let Some((name, _)) = note
                    .params
                    .iter()
                    .find(|(name, value)| params.get(name).is_some_and(|ours| value_text(ours) != **value))
                {
                    let error = Code::Conflict
                        .error(format!("{} was built with another value of @{name}", destination.label));
                    return Err(error.with_hint(format!(
                        "run {} with this value first, or filter its output instead",
                        source.name()
                    )));
                }
                // A build in between may have had other values.
                if self.note(destination).await?.is_some_and(|after| after.params == note.params) {
                    return Ok(plan);
                }
                break;
            }
            Err(Code::Conflict
                .error(format!("{} changed while it was being read", destination.label))
                .with_hint("try again"))
        })
    }
}

impl Node {
    fn blame(&self) -> impl Fn(weir_core::Error) -> weir_core::Error + '_ {
        self.source.blame(self.source.script.output.as_ref().map_or(0, |output| output.offset))
    }
}

/// `information_schema.script_runs`.
pub(crate) fn history(runs: &[Run]) -> Result<RecordBatch> {
    let times = |time: fn(&Run) -> i64| -> ArrayRef {
        Arc::new(
            TimestampMicrosecondArray::from_iter_values(runs.iter().map(|run| time(run) * 1000))
                .with_timezone("UTC"),
        )
    };
    batch([
        ("script", texts(runs, |run| &run.script)),
        ("output", texts(runs, |run| &run.output)),
        ("trigger", texts(runs, |run| &run.trigger)),
        ("reason", texts(runs, |run| &run.reason)),
        ("started", times(|run| run.started)),
        ("finished", times(|run| run.finished)),
        ("status", texts(runs, |run| if run.error.is_some() { "failed" } else { "built" })),
        ("rows", Arc::new(runs.iter().map(|run| run.rows.map(|rows| rows as i64)).collect::<Int64Array>())),
        ("error", Arc::new(runs.iter().map(|run| run.error.as_deref()).collect::<StringArray>())),
    ])
}
