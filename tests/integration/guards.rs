//! What a caller can't reach, and the limits on what it can send.

use serde_json::json;

use crate::support::{Problem, Project, Server, Shape};

#[tokio::test]
async fn web_pages_are_kept_out() {
    let server = Server::start(&Project::empty());
    let send = async |name, value: &str| {
        server.post("/v1/query").header(name, value).json(&json!({"query": "SELECT 1"})).send().await.unwrap()
    };
    for (name, value) in [
        ("host", "weir.example"),
        ("host", "localhost.weir.example:8080"),
        ("origin", "https://weir.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        Problem::of(send(name, value).await).await.assert(403, "forbidden", "");
    }
    for (name, value) in [("host", "localhost:8080"), ("host", "[::1]:8080"), ("origin", &server.url)] {
        assert_eq!(send(name, value).await.status(), 200, "{value}");
    }
}

#[test]
fn an_open_port_needs_authentication() {
    let project = Project::empty();
    for (role, open, closed) in [
        ("all", "--http", "--flight"),
        ("all", "--flight", "--http"),
        ("connector-worker", "--flight", "--http"),
    ] {
        let refusal =
            project.output(&["serve", "--role", role, open, "0.0.0.0:0", closed, "127.0.0.1:0"]).unwrap_err();
        assert!(refusal.contains("use a loopback address"), "{refusal}");
    }
}

#[tokio::test]
async fn services_refuse_a_peer_without_their_secret() {
    let project = Project::with_files(&[("t.csv", "a\n1\n")]);
    let mut server = Server::unstarted();
    let worker = server.spawn(
        project.command(&["serve", "--role", "connector-worker"]).env("WEIR_CLUSTER__SECRET", "right"),
    );
    let planner =
        server.spawn(project.command(&["serve", "--role", "planner"]).env("WEIR_CLUSTER__WORKERS", worker));
    server.spawn(project.command(&["serve", "--role", "gateway"]).env("WEIR_CLUSTER__PLANNER", planner));
    server.data("SELECT * FROM lake.t").await.unwrap_err().assert(503, "unavailable", "cluster.secret");
}

#[tokio::test]
async fn only_data_files_of_a_connection_can_be_read() {
    let outside = Project::with_files(&[("secret.csv", "a\nhidden\n")]);
    let secret = outside.path("data/secret.csv");
    let project = Project::with_connections(
        json!({"here": "file://.", "lake": "file://data", "state": "file://.weir"}),
    );
    project.write("data/folder/fine.csv", "a\nfine\n");
    project.write("open.csv", "a\nfine\n");
    project.write(".weir/private.csv", "a\nhidden\n");
    for (target, link) in [
        (&secret, "data/link.csv"),
        (&secret, "data/folder/link.csv"),
        (&project.path("connections.json"), "alias.json"),
    ] {
        std::os::unix::fs::symlink(target, project.path(link)).unwrap();
    }
    let server = Server::start(&project);
    assert_eq!(server.value("SELECT * FROM here.open").await, "fine");
    let secret = secret.display();
    for sql in [
        format!("SELECT * FROM '{secret}'"),
        format!("SELECT * FROM lake.\"{secret}\""),
        format!("SELECT * FROM read_csv('{secret}')"),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{secret}'"),
        format!("COPY (SELECT 1) TO '{secret}'"),
    ]
    .into_iter()
    .chain(
        [
            "here.connections",
            "here.\"connections.json\"",
            "here.alias",
            "here.\".weir\"",
            "state.private",
            "lake.\"../open\"",
            "lake.link",
            "lake.folder",
        ]
        .map(|table| format!("SELECT * FROM {table}")),
    ) {
        let problem = server.data(&sql).await.unwrap_err();
        assert!(
            (400..500).contains(&problem.status) && !problem.to_string().contains("hidden"),
            "{sql}: {problem}"
        );
    }
}

#[tokio::test]
async fn a_view_in_the_source_cannot_write() {
    let project = Project::with_databases("CREATE TABLE a (id INTEGER)").await;
    let setup =
        "CREATE FUNCTION add_row() RETURNS int LANGUAGE sql AS 'INSERT INTO a VALUES (1) RETURNING id';
        CREATE VIEW writing AS SELECT add_row()";
    project.databases[0].run(setup).await;
    Server::start(&project).data("SELECT * FROM pg.writing").await.unwrap_err().assert(
        502,
        "source_error",
        "read-only",
    );
}

#[tokio::test]
async fn deep_or_huge_queries_are_refused() {
    let server = Server::with(&Project::empty(), Shape::Split, &[("WEIR_LIMITS__BODY_SIZE", "2MB")]);
    let nest = |open: &str, inner: &str, close: &str, times| {
        format!("SELECT {}{inner}{}", open.repeat(times), close.repeat(times))
    };
    let doubling: String =
        (1..40).map(|n| format!(", t{n} AS (FROM t{0} UNION ALL FROM t{0})", n - 1)).collect();
    for sql in [
        nest("(", "1", ")", 100_000),
        nest("[", "1", "]", 100),
        nest("* FROM (SELECT ", "1", ")", 1000),
        nest("", "1", "+1", 900_000),
        nest("", "1", "+1", 90_000),
        nest("", "true", " OR true", 2000),
        nest("", "1", "::int", 30_000),
        nest("", "a", "[1]", 200_000),
        nest("- ", "1", "", 50_000),
        nest("NOT ", "true", "", 50_000),
        nest("CASE WHEN true THEN ", "1", " END", 5000),
        nest("", "1", " UNION SELECT 1", 5000),
        nest("", "1::int", "[]", 20_000),
        format!("SELECT NULL::{}int{}", "ARRAY<".repeat(20_000), "> ".repeat(20_000)),
        format!("SELECT arrow_cast(NULL, '{}Int8{}')", "List(".repeat(200_000), ")".repeat(200_000)),
        nest("", "1 FROM range(1)", ", range(1)", 5000),
        format!("WITH t0 AS (SELECT 1){doubling} FROM t39"),
    ] {
        let problem = server.data(&sql).await.err().unwrap_or_else(|| panic!("accepted: {sql:.80}"));
        assert!(problem.status == 400, "{sql:.80}: {:.200}", problem.to_string());
    }
    server.data(&" ".repeat(3 << 20)).await.unwrap_err().assert(413, "too_large", "limits.body_size");

    assert_eq!(server.value(&nest("(", "1", ")", 60)).await, 1);
    assert_eq!(server.value(&nest("* FROM (SELECT ", "1", ")", 60)).await, 1);
    assert_eq!(server.value(&nest("", "1", "+1", 300)).await, 301);
}

#[tokio::test]
async fn the_memory_budget_holds() {
    let server = Server::with(&Project::empty(), Shape::One, &[("WEIR_LIMITS__MEMORY", "8MB")]);
    server.data("SELECT cardinality(array_agg(value)) FROM range(9000000)").await.unwrap_err().assert(
        503,
        "out_of_memory",
        "limits.memory",
    );
    assert_eq!(server.value("SELECT 1").await, 1);
}
