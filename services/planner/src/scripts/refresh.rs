//! Brings a script and all that it reads up to date: children first, and independent ones at once.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Float64Array, Int64Array, RecordBatch, StringArray};
use futures::future::{BoxFuture, Shared, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::Semaphore;
use weir_core::planner::Refresh;
use weir_core::{Code, Error, Params, Result, Rows, runtime};

use super::build::{Order, Trigger};
use super::graph::Graph;
use crate::information_schema::batch;
use crate::session::Session;

const PARALLEL_BUILDS: usize = 4;

#[derive(Clone)]
pub(super) struct Outcome {
    index: usize,
    status: Status,
    reason: Option<String>,
    rows: Option<u64>,
    seconds: f64,
    pub(super) error: Option<Error>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Status {
    Built,
    /// In a dry run, for what would be built.
    Due,
    Fresh,
    Inlined,
    Failed,
    /// Because a child failed.
    Skipped,
}

type Pending = Shared<BoxFuture<'static, Outcome>>;

impl Session {
    /// One for each node. Nothing happens until they are awaited.
    pub(super) fn outcomes(
        self: &Arc<Self>,
        graph: &Arc<Graph>,
        order: &Order,
        dry_run: bool,
    ) -> Vec<Pending> {
        let slots = Arc::new(Semaphore::new(PARALLEL_BUILDS));
        let mut pending: Vec<Pending> = Vec::new();
        for (index, node) in graph.nodes.iter().enumerate() {
            let below: Vec<_> =
                node.children.iter().chain(&node.inputs).map(|child| pending[*child].clone()).collect();
            let (session, graph, order, slots) = (self.clone(), graph.clone(), order.clone(), slots.clone());
            let outcome = async move {
                let (below, node) = (join_all(below).await, &graph.nodes[index]);
                let mut outcome = Outcome {
                    index,
                    status: Status::Inlined,
                    reason: None,
                    rows: None,
                    seconds: 0.0,
                    error: None,
                };
                if let Some(child) =
                    below.iter().find(|child| matches!(child.status, Status::Failed | Status::Skipped))
                {
                    return Outcome {
                        status: Status::Skipped,
                        reason: Some(format!("{} was not built", graph.nodes[child.index].source.name())),
                        ..outcome
                    };
                }
                if node.destination.is_none() {
                    return outcome;
                }
                let due_input = below
                    .iter()
                    .find(|child| child.status == Status::Due)
                    .and_then(|child| graph.nodes[child.index].destination.as_ref());
                let order = Order { rebuilt_input: due_input.map(|input| input.key()), ..order };
                let (_slot, started, graph) = (slots.acquire().await, Instant::now(), graph.clone());
                let work = runtime::run(async move {
                    Ok(match dry_run {
                        true => session
                            .due(&graph, index, &order)
                            .await?
                            .map(|reason| (Status::Due, reason, None)),
                        false => session
                            .build(&graph, index, &order)
                            .await?
                            .map(|built| (Status::Built, built.reason, Some(built.rows))),
                    })
                });
                match work.await {
                    Ok(Some((status, reason, rows))) => {
                        (outcome.status, outcome.reason, outcome.rows) = (status, Some(reason), rows)
                    }
                    Ok(None) => outcome.status = Status::Fresh,
                    Err(error) => {
                        (outcome.status, outcome.reason, outcome.error) =
                            (Status::Failed, Some(error.to_string()), Some(error))
                    }
                }
                Outcome { seconds: started.elapsed().as_millis() as f64 / 1000.0, ..outcome }
            };
            pending.push(outcome.boxed().shared());
        }
        pending
    }

    /// A row for each script as it ends or, in a dry run, in the order of the tree. Then the first failure, if any.
    pub(crate) async fn refresh(self: &Arc<Self>, request: Refresh, params: Params) -> Result<Rows> {
        let graph = Arc::new(
            self.graph(self.load_script(&request.file, None).await?, &self.saved_scripts().await?).await?,
        );
        if graph.nodes.iter().all(|node| node.destination.is_none()) {
            return Err(Code::InvalidQuery
                .error(format!("{} has no @output, and reads none", request.file))
                .with_hint("run it with exec"));
        }
        for destination in graph.nodes.iter().flat_map(|node| &node.destination) {
            self.require_destination(destination).await?;
        }
        let order = Order {
            trigger: if request.force { Trigger::Update } else { Trigger::Refresh },
            params,
            rebuilt_input: None,
        };
        let (pending, tree) = (self.outcomes(&graph, &order, request.dry_run), tree(&graph));
        let mut outcomes = match request.dry_run {
            true => futures::stream::iter(
                tree.iter().map(|(index, _)| pending[*index].clone()).collect::<Vec<_>>(),
            )
            .then(|outcome| outcome)
            .boxed(),
            false => pending.into_iter().collect::<FuturesUnordered<_>>().boxed(),
        };
        let schema = row(
            &graph,
            &tree,
            &Outcome { index: 0, status: Status::Fresh, reason: None, rows: None, seconds: 0.0, error: None },
        )?
        .schema();
        let rows = async_stream::try_stream! {
            let mut failure = None;
            while let Some(outcome) = outcomes.next().await {
                yield row(&graph, &tree, &outcome)?;
                failure = failure.or(outcome.error);
            }
            failure.map_or(Ok(()), Err)?;
        };
        Ok(Rows::new(schema, rows))
    }
}

/// Each node once, with its depth, parents first.
fn tree(graph: &Graph) -> Vec<(usize, usize)> {
    let (mut tree, mut stack) = (Vec::<(usize, usize)>::new(), vec![(graph.root(), 0)]);
    while let Some((index, depth)) = stack.pop() {
        if tree.iter().all(|(seen, _)| *seen != index) {
            tree.push((index, depth));
            stack.extend(graph.nodes[index].children.iter().rev().map(|child| (*child, depth + 1)));
        }
    }
    tree
}

fn row(graph: &Graph, tree: &[(usize, usize)], outcome: &Outcome) -> Result<RecordBatch> {
    let (node, text) =
        (&graph.nodes[outcome.index], |text: Option<&str>| Arc::new(StringArray::from(vec![text])));
    let depth = tree.iter().find(|(index, _)| *index == outcome.index).map(|(_, depth)| *depth as i64);
    batch([
        ("script", text(Some(node.source.name()))),
        ("depth", Arc::new(Int64Array::from(vec![depth]))),
        ("output", text(node.destination.as_ref().map(|destination| destination.label.as_str()))),
        ("status", text(Some(&format!("{:?}", outcome.status).to_lowercase()))),
        ("reason", text(outcome.reason.as_deref())),
        ("rows", Arc::new(Int64Array::from(vec![outcome.rows.map(|rows| rows as i64)]))),
        ("seconds", Arc::new(Float64Array::from(vec![outcome.seconds]))),
    ])
}
