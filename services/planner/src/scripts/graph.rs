//! Which scripts a script reads, and those in turn.

use std::sync::Arc;

use futures::future::BoxFuture;
use weir_core::{Code, Error, Result};
use weir_mql::Item;

use super::Source;
use super::destination::Destination;
use crate::session::Session;

const MAX_DEPTH: usize = 64;

/// A node's children come before it, so the last is the root.
#[derive(Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
}

pub(super) struct Node {
    pub(super) source: Arc<Source>,
    /// `None` for a script that is inlined where it is read.
    pub(super) destination: Option<Destination>,
    pub(super) children: Vec<usize>,
    /// The nearest nodes below it that have an output.
    pub(super) inputs: Vec<usize>,
    /// Its own, and those of the scripts that it inlines.
    pub(super) texts: String,
    pub(super) parameters: Vec<String>,
}

impl Graph {
    pub(super) fn root(&self) -> usize {
        self.nodes.len() - 1
    }
}

pub(super) fn check_cycle(chain: &[String], next: &Source) -> Result<()> {
    match chain.iter().position(|file| Some(file) == next.file.as_ref()) {
        Some(start) => Err(Code::InvalidQuery.error(format!(
            "the scripts form a cycle: {} -> {}",
            chain[start..].join(" -> "),
            next.name()
        ))),
        None if chain.len() > MAX_DEPTH => {
            Err(Code::TooComplex.error(format!("scripts nest more than {MAX_DEPTH} deep")))
        }
        None => Ok(()),
    }
}

impl Session {
    /// Each saved script's name, and what keeps it from running.
    pub(crate) async fn check_scripts(&self) -> Result<Vec<(String, Option<Error>)>> {
        let (saved, mut findings) = (self.saved_scripts().await?, Vec::new());
        for script in &saved {
            findings.push(match script {
                Ok(source) => (source.name().into(), self.graph(source.clone(), &saved).await.err()),
                Err(error) => ("a script".into(), Some(error.clone())),
            });
        }
        Ok(findings)
    }

    /// No other script, of the graph or of those in `saved`, may have the output of one of its nodes.
    pub(super) async fn graph(&self, root: Arc<Source>, saved: &[Result<Arc<Source>>]) -> Result<Graph> {
        let mut graph = Graph::default();
        self.add_node(&mut graph, root, &[]).await?;
        let mut writers: Vec<_> = graph
            .nodes
            .iter()
            .filter_map(|node| Some((node.source.clone(), node.destination.as_ref()?.key())))
            .collect();
        let in_graph = writers.len();
        for source in saved.iter().flatten() {
            writers.extend(
                self.destination(source)
                    .await
                    .ok()
                    .flatten()
                    .map(|destination| (source.clone(), destination.key())),
            );
        }
        for (index, (source, output)) in writers[..in_graph].iter().enumerate() {
            // A text that came with a request may write what a saved script does.
            let rivals = if source.file.is_some() { &writers[index + 1..] } else { &[] };
            let rivals = writers[..index].iter().chain(rivals);
            if let Some((other, _)) =
                rivals.into_iter().find(|(other, theirs)| theirs == output && other.file != source.file)
            {
                let error = Code::InvalidQuery
                    .error(format!("{} also writes {output}", other.name()))
                    .with_hint("give each script an output of its own");
                return Err(source.blame(source.script.output.as_ref().map_or(0, |output| output.offset))(
                    error,
                ));
            }
        }
        Ok(graph)
    }

    pub(super) fn add_node<'a>(
        &'a self,
        graph: &'a mut Graph,
        source: Arc<Source>,
        chain: &'a [String],
    ) -> BoxFuture<'a, Result<usize>> {
        Box::pin(async move {
            if let Some(known) = graph.nodes.iter().position(|node| node.source.file == source.file) {
                return Ok(known);
            }
            let chain: Vec<_> = chain.iter().chain(&source.file).cloned().collect();
            let destination = self.destination(&source).await?;
            let (texts, parameters) = (source.text.clone(), source.parameters());
            let mut node = Node {
                source: source.clone(),
                destination,
                children: Vec::new(),
                inputs: Vec::new(),
                texts,
                parameters,
            };
            for item in source.script.body.all_items() {
                let Item::Reference { path, place } = item else { continue };
                let child = self
                    .load_script(path, source.file.as_deref())
                    .await
                    .map_err(source.blame(place.offset))?;
                if child.file == source.file && node.destination.is_some() {
                    continue;
                }
                check_cycle(&chain, &child).map_err(source.blame(place.offset))?;
                let index = self.add_node(graph, child, &chain).await?;
                if node.children.contains(&index) {
                    continue;
                }
                let child = &graph.nodes[index];
                node.children.push(index);
                node.inputs.extend(if child.destination.is_some() {
                    vec![index]
                } else {
                    child.inputs.clone()
                });
                node.parameters.extend_from_slice(&child.parameters);
                if child.destination.is_none() {
                    node.texts += &weir_core::stable_hash(&child.texts).to_string();
                }
            }
            node.inputs.sort_unstable();
            node.inputs.dedup();
            node.parameters.sort_unstable();
            node.parameters.dedup();
            graph.nodes.push(node);
            Ok(graph.root())
        })
    }
}
