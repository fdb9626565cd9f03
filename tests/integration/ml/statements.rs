//! Tables over files, schemas, samples and statistics.

use serde_json::json;

use crate::support::{Project, Server, Shape};

const SURVEY: &str = "surveys/data/2021-user-survey-results.csv";

#[tokio::test]
async fn a_dask_sql_session_runs_as_written_and_survives_a_restart() {
    for shape in Shape::BOTH {
        let project = Project::empty();
        project.write(SURVEY, "Timestamp,Answer\n6/21/2021 9:14:03,yes\n7/1/2021 18:00:00,no\n");
        assert!(std::process::Command::new("gzip").arg(project.path(SURVEY)).status().unwrap().success());
        let server = Server::with(&project, shape, &[]);
        server.all(&[
            "CREATE TABLE dask AS SELECT value AS id, ['Zelda', 'Bob'][value % 2 + 1] AS name, sin(value) AS x, cos(value * 1.7) AS y FROM range(400)",
            r#"CREATE OR REPLACE TABLE "local" WITH (location = 'surveys/data/2021-user-survey-results.csv.gz', format = 'csv', parse_dates = ARRAY [ 'Timestamp' ])"#,
            "CREATE TABLE filtered AS (SELECT id, name FROM dask WHERE name = 'Zelda')",
            "CREATE FUNCTION f(x DOUBLE) RETURNS DOUBLE LANGUAGE python AS 'x ** 2'",
            "CREATE FUNCTION g(x DOUBLE, y DOUBLE) RETURNS DOUBLE LANGUAGE python AS 'x - y if x > y else y - x'",
            "CREATE AGGREGATE my_sum(x DOUBLE) RETURNS DOUBLE WITH (partial = 'x', combine = 'a + b')",
            "CREATE MODEL sql_model WITH (model_class = 'sklearn.ensemble.GradientBoostingClassifier', wrap_predict = True, target_column = 'target')
                AS (SELECT x, y, x * y > 0 AS target FROM dask LIMIT 50)",
        ]).await;
        drop(server);

        let server = Server::with(&project, shape, &[]);
        let tables = server.rows("SHOW TABLES FROM root").await.to_string();
        assert!(["dask", "filtered", "local"].iter().all(|name| tables.contains(name)), "{tables}");
        let survey = json!([["2021-06-21T09:14:03", "yes"], ["2021-07-01T18:00:00", "no"]]);
        assert_eq!(server.rows(r#"FROM "local" ORDER BY 1"#).await, survey);
        let wrong = "SELECT count(*) FROM dask WHERE abs(F(x) - x * x) > 1e-12 OR G(x, y) <> abs(x - y)";
        assert_eq!(server.value(wrong).await, 0);
        assert_eq!(server.value("SELECT abs(MY_SUM(x) - sum(x)) < 1e-9 FROM dask").await, true);
        assert_eq!(server.rows("SHOW MODELS").await[0][0], "sql_model");
        let predict =
            "SELECT * FROM PREDICT (MODEL sql_model, SELECT x, y, x * y > 0 AS actual FROM dask OFFSET 50)";
        let summary =
            format!("SELECT count(*), count(*) FILTER (WHERE target = actual) > 245 FROM ({predict})");
        assert_eq!(server.rows(&summary).await, json!([[350, true]]));
    }
}

#[tokio::test]
async fn a_table_follows_its_files_unless_it_persists() {
    let project = Project::empty();
    project.write("in/a.txt", "1|x\n2|y\n");
    let server = Server::start(&project);
    server.all(&[
        "CREATE TABLE live WITH (location = 'in/*.txt', format = 'csv', sep = '|', header = false)",
        "CREATE TABLE held WITH (location = 'in/a.txt', format = 'csv', sep = '|', header = false, persist = true)",
    ]).await;
    let counts = "SELECT (SELECT count(*) FROM live) AS live, (SELECT count(*) FROM held) AS held";
    assert_eq!(server.rows(counts).await, json!([[2, 2]]));
    project.write("in/a.txt", "1|x\n2|y\n3|z\n");
    assert_eq!(server.rows(counts).await, json!([[3, 2]]));
    server.call("/v1/tables/held/refresh", json!({})).await.unwrap();
    assert_eq!(server.rows(counts).await, json!([[3, 3]]));

    project.write("connections.json", "{}");
    project.write("weir.toml", "[jobs]\nconcurrency = 2");
    server
        .refuses(&[
            ("CREATE TABLE t WITH (location = 'in/a.txt', format = 'csv', gpu = true)", "GPU"),
            ("CREATE TABLE t WITH (location = 'in/a.txt', format = 'csv', colour = 1)", "colour"),
            ("CREATE OR REPLACE TABLE held WITH (location = 'in/none.csv')", "none.csv"),
            ("CREATE TABLE t WITH (location = '../outside.csv')", "outside.csv"),
            ("CREATE TABLE t WITH (location = 'connections.json')", "connections.json"),
            ("CREATE TABLE t WITH (location = '*.toml', format = 'csv')", "no data file"),
            ("INSERT INTO live VALUES (1, 'a')", "live"),
        ])
        .await;
    assert_eq!(server.rows(counts).await, json!([[3, 3]]));
    let misnamed = server.data("CREATE TABLE t WITH (location = 'in/a.txt', format = 'parquet')").await;
    misnamed.unwrap_err().assert(502, "source_error", "a.txt: Parquet error");
    server.all(&["DROP TABLE live"]).await;
    assert!(project.path("in/a.txt").exists());
}

#[tokio::test]
async fn use_sets_one_sessions_schema() {
    let project = Project::empty();
    let server = Server::start(&project);
    server
        .all(&[
            "CREATE SCHEMA s",
            "CREATE TABLE t AS SELECT 'root' AS v",
            "CREATE TABLE s.t AS SELECT 's' AS v",
        ])
        .await;
    let ask = async |session: &str, sql: &str| {
        let request = server.post("/v1/query").header("weir-session", session).json(&json!({"query": sql}));
        Server::json(request).await.map(|mut reply| reply["data"].take())
    };
    ask("one", "USE SCHEMA s").await.unwrap();
    assert_eq!(ask("one", "FROM t").await.unwrap(), json!([{"v": "s"}]));
    assert_eq!(ask("two", "FROM t").await.unwrap(), json!([{"v": "root"}]));
    ask("one", "USE SCHEMA nowhere").await.unwrap_err().assert(400, "unknown_connection", "nowhere");
}

#[tokio::test]
async fn samples_have_their_size_and_repeat_on_request() {
    let project = Project::empty();
    let server = Server::start(&project);
    server.all(&["CREATE TABLE t AS SELECT value AS n, nullif(value % 3, 0) AS m FROM range(20000)"]).await;
    for method in ["BERNOULLI (10)", "SYSTEM (10)", "BERNOULLI (10) REPEATABLE (1)"] {
        let count = server.value(&format!("SELECT count(*) FROM t TABLESAMPLE {method}")).await;
        assert!((1700..2300).contains(&count.as_i64().unwrap()), "{method}: {count}");
    }
    let sum = async |seed| {
        server.value(&format!("SELECT sum(n) FROM t TABLESAMPLE BERNOULLI (10) REPEATABLE ({seed})")).await
    };
    assert_ne!(sum(1).await, sum(2).await);
    assert_eq!(
        sum(1).await,
        server.value("SELECT sum(s.n) FROM t s TABLESAMPLE BERNOULLI (10) REPEATABLE (1)").await
    );
    assert_eq!(server.value("SELECT count(DISTINCT n) FROM t TABLESAMPLE (7 ROWS)").await, 7);
    server.refuses(&[("FROM t TABLESAMPLE BERNOULLI (101)", "100")]).await;

    let statistics = server.rows("ANALYZE TABLE t COMPUTE STATISTICS FOR ALL COLUMNS").await.to_string();
    assert!(statistics.contains("19999") && statistics.contains("13333"), "{statistics}");
}
