//! The comprehension language.

mod cases;
mod limits;
mod plans;
mod random;
mod tables;

use serde_json::{Value, json};

use crate::support::{Problem, Server};

async fn ask(server: &Server, query: &str, params: Value) -> Result<Value, Problem> {
    let request = json!({"query": query, "language": "comprehension", "params": params});
    Ok(server.call("/v1/query", request).await?["data"].take())
}

/// A query, and its value as JSON or the code of its error.
async fn check(server: &Server, way: &str, cases: impl IntoIterator<Item = (String, &str)>) {
    let mut wrong = Vec::new();
    for (query, expected) in cases {
        let expected = serde_json::from_str(expected).unwrap_or_else(|_| json!({"error": expected}));
        let found = ask(server, &query, Value::Null).await;
        let comparable =
            found.as_ref().map_or_else(|problem| json!({"error": problem.body["code"]}), Value::clone);
        if comparable != expected {
            let found = found.map_or_else(|problem| problem.to_string(), |value| value.to_string());
            wrong.push(format!("{way}: {query}\n   found {found}\nexpected {expected}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

/// Each case is a query, then `=>` at the start of a line, and what it gives. A blank line ends it.
fn cases_in(text: &str) -> Vec<(&str, &str)> {
    let cases: Vec<_> = text
        .split("\n\n")
        .filter_map(|case| case.split_once("\n=> "))
        .map(|(query, value)| (query, value.trim()))
        .collect();
    assert_eq!(cases.len(), text.matches("\n=> ").count());
    cases
}
