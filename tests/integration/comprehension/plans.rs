//! What reaches a database, and what reaches the evaluator.

use serde_json::{Value, json};

use super::tables::SHOP;
use super::{ask, check};
use crate::support::{Project, SOURCES, Server, Shape};

async fn explain(server: &Server, query: &str) -> Value {
    server.call("/v1/explain", json!({"query": query, "language": "comprehension"})).await.unwrap()
}

/// A query, and words that its one statement holds.
const PUSHED: &[(&str, &str)] = &[
    (
        "[select (c, p, pr) for c in db.client for p in db.product let pr = p.price where c.id == p.client_id]",
        " JOIN ",
    ),
    ("[(a.id, b.id) for a in db.product for b in db.product if a.client_id == b.stock]", " JOIN "),
    ("[select (k, sum(n)) for p in db.product let n = p.stock group by p.client_id as k]", "sum("),
    (
        "[select (k, sum(p.stock * 2 for p in p)) for p in db.product where p.stock > -9 group by p.id % -3 as k]",
        "GROUP BY",
    ),
    (
        "[(c.id, p) for c in db.client for p in outer([p.id for p in db.product if p.client_id == c.id])]",
        "LEFT JOIN",
    ),
    ("[(c.id, len([p for p in db.product if p.client_id == c.id])) for c in db.client]", "LEFT JOIN"),
    ("[c.id for c in db.client if c.name and c.name.startswith('M') and c.id in [1, 2]]", "WHERE"),
    ("[select p.id for p in db.product order by p.id desc][1:3]", "LIMIT 3"),
    ("sum(p.stock for p in db.product)", "sum("),
];

#[tokio::test]
async fn typed_queries_reach_the_source_as_one_statement() {
    let project = Project::with_databases(SHOP).await;
    let server = Server::with(&project, Shape::Split, &[]);
    for source in SOURCES {
        for (query, words) in PUSHED {
            let plan = explain(&server, &query.replace("db.", &format!("{source}."))).await;
            let [fragment] = &plan["fragments"].as_array().unwrap()[..] else {
                panic!("{source}: {query}\n{plan:#}")
            };
            assert!(fragment["sql"].as_str().unwrap().contains(words), "{source}: {query}\n{plan:#}");
            assert!(
                plan["evaluator"] == json!([]) && !plan["plan"].as_str().unwrap().contains("array_agg"),
                "{query}\n{plan:#}"
            );
        }
    }
}

#[tokio::test]
async fn explain_shows_both_plans_and_the_evaluators_parts() {
    let project = Project::with_databases(SHOP).await;
    let server = Server::start(&project);
    let query = "[select (c.id, c.name.title() as title)\n for c in pg.client where c.id == 1]";
    let plan = explain(&server, query).await;
    assert_eq!(
        plan["evaluator"],
        json!([{"expression": "c.name.title()", "span": {"line": 1, "column": 23}}])
    );
    assert!(plan["written"].as_str().unwrap().contains("Filter: client.id = Int64(1)"), "{plan:#}");
    assert!(plan["fragments"][0]["sql"].as_str().unwrap().contains("= 1"), "{plan:#}");
    let rows = ask(&server, &format!("explain analyze {query}"), Value::Null).await.unwrap();
    let mut kinds: Vec<_> =
        rows.as_array().unwrap().iter().map(|row| row["plan_type"].as_str().unwrap()).collect();
    kinds.dedup();
    assert_eq!(kinds, ["as written", "evaluator", "pg (postgres)", "ran", "stays local", "weir"]);
}

#[tokio::test]
async fn a_hint_sets_the_join_and_its_sides() {
    let project = Project::with_databases(SHOP).await;
    let server = Server::start(&project);
    for (hint, operator, held) in [
        ("'index', 'c', 'p'", "HashJoinExec", "product"),
        ("'index', 'p', 'c'", "HashJoinExec", "client"),
        ("'nl', 'c', 'p'", "NestedLoopJoinExec", "product"),
        ("'nl', p, c", "NestedLoopJoinExec", "client"),
    ] {
        let query = format!(
            "[p.id for c in pg.client for p in pg.product where c.id == p.client_id and hint({hint}) order by p.id]"
        );
        let plan = explain(&server, &query).await;
        assert!(plan["plan"].as_str().unwrap().contains(operator), "{plan:#}");
        assert!(plan["fragments"][0]["sql"].as_str().unwrap().contains(held), "{plan:#}");
        check(&server, hint, [(query, "[10, 11, 12]")]).await;
    }
}

/// The rows cross the edges of batches, and some windows are longer than a batch.
#[tokio::test]
async fn fixed_windows_need_no_evaluator_and_agree_with_it() {
    let project = Project::empty();
    let server = Server::start(&project);
    let rows = "[n * n % 1009 for n in range(30000)]";
    for (kind, size) in
        [("sliding", 1), ("sliding", 7), ("tumbling", 7), ("tumbling", 9000), ("sliding", 29_990)]
    {
        let only = if size > 1000 && kind == "sliding" { "only" } else { "" };
        let query = |rows: &str| {
            format!(
                "[select (s, e, p, f, sum(w) as total, max(w) as top, len(w) as n) for {kind} window w in {rows} \
                 start at s previous p when True {only} end at e following f when e - s + 1 == {size}]"
            )
        };
        assert_eq!(explain(&server, &query(rows)).await["evaluator"], json!([]));
        let evaluated =
            ask(&server, &format!("(lambda rows: {})({rows})", query("rows")), Value::Null).await.unwrap();
        let lowered = ask(&server, &query(rows), Value::Null).await.unwrap();
        let [lowered, evaluated] = [&lowered, &evaluated].map(|rows| rows.as_array().unwrap());
        assert_eq!(lowered.iter().zip(evaluated).find(|(a, b)| a != b), None, "{kind} {size}");
        assert_eq!(lowered.len(), evaluated.len(), "{kind} {size}");
    }
}
