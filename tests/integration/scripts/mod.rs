//! `.mql` scripts and pipelines.

mod examples;
mod fragments;
mod outputs;
mod pipelines;
mod refresh;

use serde_json::{Value, json};

use crate::storage::values;
use crate::support::{Problem, Project, Server};

/// The connections of [`Project::with_databases`] that have SQL of their own.
const DATABASES: [&str; 3] = ["pg", "my", "lite"];

impl Server {
    /// Each row as an array.
    async fn mql_with(&self, script: &str, params: Value) -> Result<Value, Problem> {
        Ok(
            values(
                self.call("/v1/query", json!({"query": script, "language": "mql", "params": params})).await?
                    ["data"]
                    .take(),
            ),
        )
    }

    async fn mql(&self, script: &str) -> Value {
        self.mql_with(script, json!({})).await.unwrap_or_else(|problem| panic!("{problem}\n{script}"))
    }

    async fn mql_error(&self, script: &str) -> Problem {
        self.mql_with(script, json!({})).await.expect_err(script)
    }
}

impl Project {
    async fn with_writable_databases(setup: &str) -> Self {
        let project = Self::with_databases(setup).await;
        let urls = [&project.databases[0].url, &project.databases[1].url, "sqlite://lite.db"];
        let mut connections = json!({"lake": "file://data", "fixed": urls[0]});
        for (name, url) in DATABASES.into_iter().zip(urls) {
            connections[name] = json!({"url": url, "writable": true});
        }
        project.write("connections.json", connections.to_string());
        project
    }
}
