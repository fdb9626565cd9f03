//! Models, user functions, and the statements that dask-sql users know.

mod functions;
mod models;
mod statements;

use serde_json::{Value, json};

use crate::storage::values;
use crate::support::Server;

/// `y` depends on a number, a text and a boolean, and some of each are NULL.
const POINTS: &str = "CREATE TABLE points AS SELECT id, x, colour, flag,
        coalesce(x, 0) + CASE colour WHEN 'red' THEN 2 ELSE 0 END + CASE WHEN flag THEN 1 ELSE 0 END AS y
    FROM (SELECT value AS id, CASE WHEN value % 17 > 0 THEN sin(value) END AS x,
            ['red', 'green', 'blue', NULL][value % 4 + 1] AS colour, CASE WHEN value % 11 > 0 THEN value % 3 = 0 END AS flag
        FROM range(600))";

impl Server {
    async fn all(&self, statements: &[&str]) {
        for statement in statements {
            self.rows(statement).await;
        }
    }

    async fn rows_in(&self, language: &str, query: &str) -> Value {
        let reply = self.call("/v1/query", json!({"query": query, "language": language})).await;
        let data = reply.unwrap_or_else(|problem| panic!("{problem}\n{query}"))["data"].take();
        if data[0].is_object() { values(data) } else { data }
    }

    /// Each statement is the caller's fault, and its error has these words.
    async fn refuses(&self, cases: &[(&str, &str)]) {
        let mut wrong = Vec::new();
        for (statement, words) in cases {
            match self.data(statement).await {
                Err(problem) if problem.status < 500 && problem.to_string().contains(words) => {}
                other => wrong.push(format!("{statement}\n  wanted {words}, found {other:?}")),
            }
        }
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}
