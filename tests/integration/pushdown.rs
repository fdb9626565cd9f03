//! What reaches each source, and what must not.

use serde_json::{Value, json};

use crate::support::{Project, SOURCES, Server, Shape};

async fn fragments(server: &Server, sql: &str) -> Vec<Value> {
    let mut plan = server.call("/v1/explain", json!({"query": sql})).await.unwrap();
    serde_json::from_value(plan["fragments"].take()).unwrap()
}

/// A query, and words that its one fragment holds.
const PUSHED: &[(&str, &str)] = &[
    ("SELECT tag FROM db.b WHERE id = 2 AND tag = 'x'", "WHERE"),
    ("SELECT id FROM db.events WHERE moment >= '2025-03-01' AND day < DATE '2025-02-10'", "2025-03-01"),
    ("SELECT id FROM db.events WHERE moment > now() - INTERVAL '1 day'", "WHERE"),
    ("SELECT id FROM db.numbers WHERE f > 1.5", "WHERE"),
    ("SELECT id FROM db.texts WHERE s LIKE 'x%' OR s IN ('a', 'b', 'c', 'd')", "WHERE"),
    ("SELECT id FROM db.a LIMIT 2 OFFSET 1", "LIMIT 2 OFFSET 1"),
    ("SELECT s FROM db.fruit ORDER BY s DESC LIMIT 2", "LIMIT 2"),
    ("SELECT tag, avg(id) FROM db.b GROUP BY tag", "count("),
    ("SELECT count(DISTINCT tag) FROM db.b", "count("),
    ("SELECT tag, sum(id * 2) FROM db.b GROUP BY tag HAVING count(*) > 1", "GROUP BY"),
    ("SELECT tag, count(*) FROM db.a JOIN db.b ON a.id = b.id GROUP BY tag ORDER BY 2 LIMIT 1", " JOIN "),
    ("SELECT a.id, tag FROM db.a LEFT JOIN db.b ON a.id = b.id", "LEFT JOIN"),
    ("SELECT id FROM db.a WHERE NOT EXISTS (SELECT 1 FROM db.b WHERE a.id = b.id)", "NOT EXISTS"),
];

/// A query, words that its fragments must not hold, and the reason that EXPLAIN gives.
const LOCAL: &[(&str, &str, &str)] = &[
    ("SELECT id FROM db.a WHERE to_hex(id) = '2' LIMIT 1", "to_hex", "the function to_hex is not pushed"),
    ("SELECT id FROM db.a WHERE to_hex(id) = '2' LIMIT 1", "LIMIT", "to_hex"),
    ("SELECT id FROM db.numbers WHERE a / b = 2", "WHERE", "division by zero"),
    ("SELECT median(id) FROM db.a", "median", "median"),
    ("SELECT a.id FROM db.a FULL JOIN db.b ON a.id = b.id", "JOIN", "full join"),
    (
        "SELECT a.id FROM db.a JOIN (VALUES (1)) v (id) ON a.id = v.id LIMIT 1",
        "LIMIT",
        "not in the same source",
    ),
];

#[tokio::test]
async fn each_source_gets_what_it_can_do_exactly() {
    let project = Project::with_databases(include_str!("fixtures/common.sql")).await;
    // Files have fragments only when another process holds them.
    let server = Server::with(&project, Shape::Split, &[]);
    for source in SOURCES {
        for (sql, words) in PUSHED {
            let sql = sql.replace("db.", &format!("{source}."));
            let [fragment] = &fragments(&server, &sql).await[..] else { panic!("not one fragment: {sql}") };
            assert!(fragment["sql"].as_str().unwrap().contains(words), "{sql}\n{fragment}");
            assert_eq!(fragment["connection"], source);
            assert!(
                fragment["local"].as_array().unwrap().iter().all(|work| work["operation"] == "projection"),
                "{fragment}"
            );
        }
        for (sql, words, reason) in LOCAL {
            for fragment in fragments(&server, &sql.replace("db.", &format!("{source}."))).await {
                assert!(!fragment["sql"].as_str().unwrap().contains(words), "{fragment}");
                assert!(fragment["local"].to_string().contains(reason), "{fragment}");
            }
        }
    }
}

#[tokio::test]
async fn explain_shows_the_sql_and_the_reasons() {
    let project = Project::with_databases(include_str!("fixtures/common.sql")).await;
    let sql = "SELECT id FROM my.b WHERE tag = 'x' AND (id = 2 OR (id = 4 AND tag ILIKE 'X%'))";
    let server = Server::start(&project);
    let plan = server.data(&format!("EXPLAIN {sql}")).await.unwrap();
    let remote = plan[0]["plan"].as_str().unwrap();
    assert_eq!(plan[0]["plan_type"], "my (mysql)");
    // The bare comparison is what can use an index.
    assert!(
        remote.contains("t1.`tag` = 'x' AND") && remote.contains("(t1.`id` = 2) OR (t1.`id` = 4)"),
        "{remote}"
    );
    assert!(plan[1]["plan"].as_str().unwrap().contains("letter case"), "{plan}");
    let analyzed = server.data(&format!("EXPLAIN ANALYZE {sql}")).await.unwrap().to_string();
    assert!(analyzed.contains("output_rows=2"), "{analyzed}");

    let without = Server::with(&project, Shape::One, &[("WEIR_PLANNER__PUSHDOWN", "false")]);
    assert!(!fragments(&without, sql).await[0]["sql"].as_str().unwrap().contains("WHERE"));
}
