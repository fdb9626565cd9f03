//! The saved scripts that have an output: what each reads, and how old its rows are.

use std::time::{Duration, UNIX_EPOCH};

use weir_core::Result;
use weir_core::planner::Materialization;

use super::graph::Graph;
use crate::session::Session;

/// The last good run is looked for among so many.
const RUNS: i64 = 100;

impl Session {
    pub(crate) async fn materializations(&self) -> Result<Vec<Materialization>> {
        self.require_admin("list the materialisations")?;
        let (mut graph, mut broken) = (Graph::default(), Vec::new());
        let unbuilt = |script: &str| Materialization {
            script: script.into(),
            output: None,
            reads: Vec::new(),
            built_at: None,
            rows: None,
            error: None,
        };
        for source in
            self.saved_scripts().await?.into_iter().flatten().filter(|source| source.script.output.is_some())
        {
            if let Err(error) = self.add_node(&mut graph, source.clone(), &[]).await {
                broken.push(Materialization { error: Some(error.to_string()), ..unbuilt(source.name()) });
            }
        }
        let mut all = Vec::new();
        for node in &graph.nodes {
            let runs = self.services.catalog.runs(Some(node.source.name()), RUNS).await?;
            let built = runs.iter().find(|run| run.error.is_none());
            all.push(Materialization {
                output: node.destination.as_ref().map(|destination| destination.label.clone()),
                reads: node.children.iter().map(|child| graph.nodes[*child].source.name().into()).collect(),
                built_at: built.map(|run| {
                    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(run.finished as u64))
                        .to_string()
                }),
                rows: built.and_then(|run| run.rows),
                error: runs.first().and_then(|run| run.error.clone()),
                ..unbuilt(node.source.name())
            });
        }
        Ok([all, broken].concat())
    }
}
