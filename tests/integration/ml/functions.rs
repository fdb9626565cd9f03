//! CREATE FUNCTION and CREATE AGGREGATE.

use serde_json::json;

use crate::support::{Project, SOURCES, Server};

const GCD: &str = r#"CREATE FUNCTION euclid(a BIGINT, b BIGINT) RETURNS BIGINT LANGUAGE wasm AS '(module
    (func $euclid (export "euclid") (param i64 i64) (result i64)
        (if (result i64) (i64.eqz (local.get 1)) (then (local.get 0))
            (else (call $euclid (local.get 1) (i64.rem_u (local.get 0) (local.get 1)))))))'"#;

#[tokio::test]
async fn functions_work_in_every_language_and_never_reach_a_source_by_name() {
    let project =
        Project::with_databases("CREATE TABLE a (id INTEGER); INSERT INTO a VALUES (1), (2), (3), (NULL);")
            .await;
    for statement in [
        "CREATE FUNCTION twice(x BIGINT) RETURN x * 2",
        "CREATE FUNCTION quadruple(x BIGINT) LANGUAGE python AS 'twice(twice(x))'",
        "CREATE FUNCTION digits(x BIGINT) RETURNS TEXT LANGUAGE python AS '\"-\".join(str(n) for n in range(x))'",
        "CREATE AGGREGATE multiply(x BIGINT) WITH (partial = 'x', combine = 'a * b')",
        "CREATE AGGREGATE mean_square(x DOUBLE) WITH (partial = '[x * x, 1]', combine = '[a[1] + b[1], a[2] + b[2]]', final = 'state[1] / state[2]')",
        GCD,
    ] {
        project.output(&["query", statement]).unwrap();
    }
    for (way, server) in Server::every_way(&project) {
        for source in SOURCES {
            let query = format!("SELECT id FROM {source}.a WHERE twice(id) = 4");
            assert_eq!(server.rows(&query).await, json!([[2]]), "{way}");
            let fragments =
                server.call("/v1/explain", json!({"query": query})).await.unwrap()["fragments"].take();
            assert!(!fragments[0]["sql"].to_string().contains("twice"), "{fragments}");

            let all = format!("SELECT quadruple(id), digits(id), euclid(id, 6) FROM {source}.a ORDER BY id");
            let rows = json!([[4, "0", 1], [8, "0-1", 2], [12, "0-1-2", 3], [null, null, null]]);
            assert_eq!(server.rows(&all).await, rows, "{way}");
            let totals =
                format!("SELECT multiply(id), mean_square(id) FILTER (WHERE id <> 2) FROM {source}.a");
            assert_eq!(server.rows(&totals).await, json!([[6, 5.0]]), "{way}");
        }
        let comprehension = "[(twice(r.id) as a, euclid(r.id, 6) as b) for r in pg.a where r.id == 3]";
        assert_eq!(server.rows_in("comprehension", comprehension).await, json!([[6, 3]]), "{way}");
        let script = "SELECT twice(id) AS n FROM @pg(SELECT max(id) AS id FROM a) t";
        assert_eq!(server.rows_in("mql", script).await, json!([[6]]), "{way}");
    }
}

#[tokio::test]
async fn an_argument_is_computed_once_and_a_new_body_counts_at_once() {
    let project = Project::empty();
    let server = Server::start(&project);
    server
        .all(&["CREATE FUNCTION same(x DOUBLE) RETURN x = x", "CREATE FUNCTION f(x INT) RETURN x + 1"])
        .await;
    assert_eq!(server.value("SELECT bool_and(same(random())) FROM range(100)").await, true);
    assert_eq!(server.value("SELECT f(1)").await, 2);
    server.all(&["CREATE OR REPLACE FUNCTION f(x INT) RETURN x + 2"]).await;
    assert_eq!(server.value("SELECT f(1)").await, 3);
    assert!(server.rows("SHOW FUNCTIONS").await.to_string().contains("\"same\""));
    server.all(&["DROP FUNCTION f"]).await;
    server.data("SELECT f(1)").await.unwrap_err().assert(400, "unknown_function", "f");
}

#[tokio::test]
async fn a_bad_function_is_named_and_changes_nothing() {
    let project = Project::empty();
    let server = Server::start(&project);
    let wasm = |name: &str, module: &str| {
        format!("CREATE FUNCTION {name}(x INT) RETURNS INT LANGUAGE wasm AS '(module {module})'")
    };
    let exporting = |name: &str, body: &str| {
        wasm(name, &format!("(memory 1) (func $f (export \"{name}\") (param i32) (result i32) {body})"))
    };
    server
        .all(&[
            "CREATE FUNCTION f(x INT) RETURN x + 1",
            "CREATE FUNCTION g(x INT) RETURN f(x)",
            &exporting("endless", "(loop (br 0)) (i32.const 0)"),
            &exporting("deep", "(call $f (local.get 0))"),
            &exporting("greedy", "(memory.grow (i32.const 60000))"),
        ])
        .await;
    server.refuses(&[
        ("CREATE OR REPLACE FUNCTION f(x INT) RETURN f(x - 1)", "calls itself"),
        ("CREATE OR REPLACE FUNCTION f(x INT) RETURN g(x)", "calls itself"),
        ("CREATE OR REPLACE FUNCTION f(x INT) RETURN y", "y"),
        ("CREATE OR REPLACE FUNCTION f(x INT) LANGUAGE python AS 'x +'", "SyntaxError"),
        ("CREATE OR REPLACE FUNCTION f(x INT) LANGUAGE cobol AS 'x'", "cobol"),
        ("CREATE FUNCTION f(x INT) RETURN x", "already exists"),
        ("CREATE FUNCTION abs(x INT) RETURN x", "abs"),
        ("CREATE AGGREGATE a(x INT) WITH (partial = 'x')", "combine"),
        (&wasm("clock", r#"(import "wasi" "now" (func)) (func (export "clock") (param i32) (result i32) (i32.const 0))"#), "import"),
        ("CREATE FUNCTION w(x INT) RETURNS INT LANGUAGE wasm AS 'AAAA'", "module of w"),
        ("SELECT endless(1)", "did not end"),
        ("SELECT deep(1)", "deep"),
        ("SELECT greedy(1)", "64 MB"),
        ("SELECT f(1, 2)", "f"),
    ]).await;
    assert_eq!(server.value("SELECT g(1)").await, 2);
}
