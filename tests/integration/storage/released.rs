//! What a released Weir stored still opens. Each folder of `fixtures/released/` is a project that one wrote,
//! by `made_by.sql` or its scripts. A folder is never changed: a new format gets a new one.

use serde_json::json;

use crate::support::{Project, Server};

#[tokio::test]
async fn format_1_opens_and_takes_writes() {
    let project = Project::copy_of("tests/integration/fixtures/released/1");
    let server = Server::start(&project);
    let orders = json!([[1, "EU", 9.5, "2026-01-02T03:04:05Z", ["a"]], [3, null, null, null, null]]);
    assert_eq!(server.rows("FROM shop.orders ORDER BY id").await, orders);
    assert_eq!(server.rows("FROM totals").await, json!([[9.5]]));
    assert_eq!(server.rows("FROM log ORDER BY 1").await, json!([["one"], ["two"]]));

    let table = server.table("shop.orders").await;
    assert_eq!((&table["keys"], &table["partition_by"]), (&json!(["id"]), &json!(["region"])));
    let written = server.put("shop.orders?partial=true", json!([{"id": 3, "price": 1}])).await.unwrap();
    assert!(written["updated"] == 1 && written["version"].as_i64() > table["version"].as_i64());
    assert_eq!(server.rows("FROM totals").await, json!([[10.5]]));
}

#[tokio::test]
async fn format_2_remembers_its_scripts() {
    let project = Project::copy_of("tests/integration/fixtures/released/2");
    let plan = project.output(&["refresh", "totals.mql", "--dry-run", "--format", "json"]).unwrap();
    assert!(plan.contains(r#""status":"fresh""#), "{plan}");
    let server = Server::start(&project);
    assert_eq!(server.rows("FROM totals").await, json!([["EU", 3]]));
    let runs = server.rows("SELECT script, rows FROM information_schema.script_runs").await;
    assert_eq!(runs, json!([["queries/totals.mql", 1]]));
}

#[tokio::test]
async fn format_3_keeps_its_models_functions_and_file_tables() {
    let project = Project::copy_of("tests/integration/fixtures/released/3");
    let server = Server::start(&project);
    for model in ["line", "steps"] {
        let sql =
            format!("SELECT twice(x), round(target, 6) FROM PREDICT (MODEL {model}, points) WHERE x = 3");
        assert_eq!(server.rows(&sql).await, json!([[6, 7.0]]), "{model}");
    }
}

#[test]
fn a_newer_catalog_is_refused() {
    let project = Project::empty();
    project.output(&["query", "CREATE VIEW v AS SELECT 1"]).unwrap();
    rusqlite::Connection::open(project.path(".weir/catalog.db"))
        .unwrap()
        .execute_batch("INSERT INTO weir_format VALUES (999)")
        .unwrap();
    assert!(project.output(&["query", "FROM v"]).unwrap_err().contains("the catalog has format 999"));
}
