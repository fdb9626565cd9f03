//! What moves between the sources, as EXPLAIN ANALYZE counts it.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Database, Project, Server, Shape, eventually};

const ORDERS: &str = "
    CREATE TABLE orders AS SELECT id, id % 1000 AS customer, id % 500 AS product, id % 7 AS amount,
        DATE '2020-01-01' + id / 100 AS day, 'note ' || id AS note FROM generate_series(0, 99999) id;
    ALTER TABLE orders ADD PRIMARY KEY (id); CREATE INDEX ON orders (customer); ANALYZE";
const CUSTOMERS: &str = "
    CREATE TABLE customers (id INT PRIMARY KEY, name VARCHAR(20), region INT, INDEX (name));
    INSERT INTO customers SELECT seq, concat('c', seq), seq % 4 FROM seq_0_to_999; ANALYZE TABLE customers";

async fn shop() -> Project {
    let (pg, my) = (Database::postgres().await, Database::mysql().await);
    pg.run(ORDERS).await;
    my.run(CUSTOMERS).await;
    let mut project = Project::with_connections(json!({"pg": pg.url, "my": my.url, "lake": "file://data"}));
    project.databases = vec![pg, my];
    project
        .write_parquet("data/products.parquet", "SELECT value AS id, 'p' || value AS title FROM range(500)");
    project
}

async fn fragments(server: &Server, sql: &str) -> Vec<Value> {
    let mut plan =
        server.call("/v1/explain", json!({"query": format!("EXPLAIN ANALYZE {sql}")})).await.unwrap();
    serde_json::from_value(plan["fragments"].take()).unwrap()
}

/// A figure of what ran in one connection, over all of its fragments.
async fn total(server: &Server, sql: &str, connection: &str, figure: &str) -> u64 {
    let own =
        fragments(server, sql).await.into_iter().filter(|fragment| fragment["connection"] == connection);
    own.map(|fragment| fragment["actual"][figure].as_u64().unwrap()).sum()
}

#[tokio::test]
async fn only_the_rows_that_can_match_move() {
    let project = shop().await;
    let join = "pg.orders o JOIN my.customers c ON c.id = o.customer";
    // A query, its answer, and the rows that Postgres and MySQL send for it.
    let cases = [
        (format!("SELECT max(note) FROM {join} WHERE name = 'c7'"), json!([["note 99007"]]), [1, 1]),
        (format!("SELECT count(DISTINCT note) FROM {join} WHERE name = 'c7'"), json!([[100]]), [100, 1]),
        (format!("SELECT name FROM {join} WHERE o.id = 1234"), json!([["c234"]]), [1, 1]),
        (format!("SELECT note FROM {join} WHERE name = 'nobody'"), json!([]), [0, 0]),
        (format!("SELECT name FROM {join} WHERE c.id = 3 AND o.id < 1000"), json!([["c3"]]), [1, 1]),
        (
            format!("SELECT note FROM {join} WHERE (o.id = 1 AND name = 'c1') OR (o.id = 2 AND name = 'c9')"),
            json!([["note 1"]]),
            [1, 2],
        ),
        (
            "SELECT count(DISTINCT note) FROM pg.orders o, lake.products p, my.customers c \
             WHERE p.id = o.product AND c.id = o.customer AND title = 'p3'"
                .into(),
            json!([[200]]),
            [200, 1000],
        ),
        (
            "SELECT count(DISTINCT note) FROM my.customers c LEFT JOIN pg.orders o ON c.id = o.customer WHERE name = 'c7'".into(),
            json!([[100]]),
            [100, 1],
        ),
        (
            "SELECT name FROM my.customers WHERE id IN (SELECT customer FROM pg.orders WHERE id = 1005)".into(),
            json!([["c5"]]),
            [1, 1],
        ),
        (format!("SELECT o.id, name FROM {join} ORDER BY o.id DESC LIMIT 2"), json!([[99999, "c999"], [99998, "c998"]]), [4, 4]),
        (
            format!("SELECT region, count(*), sum(amount) FROM {join} GROUP BY 1 ORDER BY 1 LIMIT 1"),
            json!([[0, 25000, (0..100_000).step_by(4).map(|id| id % 7).sum::<i64>()]]),
            [1000, 1000],
        ),
    ];
    for shape in Shape::BOTH {
        let server = Server::with(&project, shape, &[]);
        for (sql, answer, most_rows) in &cases {
            assert_eq!(server.rows(sql).await, *answer, "{sql}");
            for (connection, most) in ["pg", "my"].into_iter().zip(most_rows) {
                let rows = total(&server, sql, connection, "rows").await;
                assert!(rows <= most * 2, "{connection} sent {rows} rows for {sql}");
            }
        }
    }
}

#[tokio::test]
async fn a_shortcut_that_finds_too_few_rows_gives_way_to_the_whole_join() {
    let project = shop().await;
    let sql = "SELECT o.id FROM pg.orders o JOIN my.customers c ON c.id = o.customer AND c.id * 1000 > o.id + 997000 \
        ORDER BY o.id DESC LIMIT 2";
    assert_eq!(Server::start(&project).rows(sql).await, json!([[1999], [999]]));
}

#[tokio::test]
async fn many_keys_go_in_batches_or_as_a_range() {
    let project = shop().await;
    let setup = "CREATE TABLE wide (id INT PRIMARY KEY, tag INT); INSERT INTO wide SELECT seq, 1 FROM seq_1_to_300000; \
        ANALYZE TABLE wide";
    project.databases[1].run(setup).await;
    project.write_parquet("data/sparse.parquet", "SELECT value AS id FROM generate_series(1, 300000, 12)");
    project.write_parquet("data/dense.parquet", "SELECT value AS id FROM generate_series(1, 90000)");
    let server = Server::start(&project);
    for (keys, rows, statements, sent) in [("sparse", 25_000, 2, 25_000), ("dense", 90_000, 1, 2)] {
        let sql = format!("SELECT sum(tag) FROM lake.{keys} k JOIN my.wide w ON w.id = k.id");
        let run = fragments(&server, &sql).await[0]["actual"].take();
        assert_eq!([&run["rows"], &run["statements"], &run["keys"]], [rows, statements, sent], "{run}");
        assert!(run["bytes"].as_u64() >= Some(rows * 8) && run["elapsed_ms"].as_f64() > Some(0.0), "{run}");
        assert_eq!(server.value(&sql).await, rows);
    }
}

#[tokio::test]
async fn estimates_use_ranges_and_then_what_a_run_saw() {
    let project = shop().await;
    let server = Server::start(&project);
    let estimate = async |sql| fragments(&server, sql).await[0]["estimated_rows"].as_u64().unwrap();
    let ten_days =
        estimate("SELECT id FROM pg.orders WHERE day >= '2021-01-01' AND day < '2021-01-11'").await;
    assert!((800..1200).contains(&ten_days), "{ten_days}");
    let pattern = "SELECT id FROM pg.orders WHERE note LIKE '%9999'";
    assert_eq!([estimate(pattern).await, estimate(pattern).await], [5000, 10]);
}

#[tokio::test]
async fn a_repeated_fragment_is_read_once() {
    let project = shop().await;
    let server = Server::start(&project);
    let best = "WITH totals AS (SELECT product, sum(id) AS total FROM pg.orders GROUP BY 1) \
        SELECT product FROM totals WHERE total = (SELECT max(total) FROM totals)";
    let twice = "SELECT count(DISTINCT n) FROM (SELECT name AS n FROM my.customers UNION ALL SELECT upper(name) FROM my.customers)";
    let others = "SELECT count(DISTINCT n) FROM (SELECT name AS n FROM my.customers WHERE name <> 't1' \
        UNION ALL SELECT name FROM my.customers WHERE name <> 't2')";
    for (sql, answer, connection, statements) in
        [(best, 499, "pg", 1), (twice, 2000, "my", 1), (others, 1000, "my", 2)]
    {
        assert_eq!(server.value(sql).await, answer, "{sql}");
        assert_eq!(total(&server, sql, connection, "statements").await, statements, "{sql}");
    }
}

#[tokio::test]
async fn hot_columns_and_cached_plans_follow_values_files_and_types() {
    let project = Project::with_connections(json!({"lake": "file://data"}));
    let write = |value: &str| {
        project
            .write_parquet("data/t.parquet", &format!("SELECT value AS id, {value} AS v FROM range(50000)"))
    };
    let lookup = |id: i64| format!("SELECT v FROM lake.t WHERE id = {id}");
    let is_hot = async |server: &Server| {
        server
            .data(&format!("EXPLAIN {}", lookup(1)))
            .await
            .unwrap()
            .to_string()
            .contains("HotScan: columns=[id, v], batches=1")
    };
    write("value * 2");
    let server = Server::with(&project, Shape::One, &[("WEIR_CACHE__ENABLED", "false")]);
    eventually("the columns are hot", Duration::from_secs(30), async || is_hot(&server).await).await;
    for id in [0, 8191, 8192, 49_999] {
        assert_eq!(server.value(&lookup(id)).await, id * 2);
    }
    assert_eq!(server.rows(&lookup(50_000)).await, json!([]));
    for (low, high, count) in [(8191, 8192, 2), (5, 5, 1), (9, 3, 0), (-5, 99_999, 50_000)] {
        let sql = format!("SELECT count(v) FROM lake.t WHERE id >= {low} AND id <= {high}");
        assert_eq!(server.value(&sql).await, count, "{sql}");
    }
    write("value * 3");
    assert_eq!(server.value(&lookup(7)).await, 21);
    write("'n' || value");
    assert_eq!(server.value(&lookup(7)).await, "n7");

    let without = Server::with(&project, Shape::One, &[("WEIR_CACHE__COLUMNS", "0")]);
    for _ in 0..10 {
        assert!(!is_hot(&without).await);
    }
}
