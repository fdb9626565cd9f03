//! Sources that are down, slow or changing, and clients that leave.

use std::time::Duration;

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Database, Project, Server, Shape, eventually, test_setting};

const PATIENCE: Duration = Duration::from_secs(20);

async fn both_servers() -> [Database; 2] {
    [Database::postgres().await, Database::mysql().await]
}

fn address(database: &Database) -> String {
    database.url.split(['@', '/']).nth(3).unwrap().into()
}

/// Forwards connections to `target` until it is dropped, which cuts them.
fn relay(listener: TcpListener, target: String) -> tokio::task::JoinSet<()> {
    let mut task = tokio::task::JoinSet::new();
    task.spawn(async move {
        let mut connections = tokio::task::JoinSet::new();
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect(&target).await.unwrap();
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    task
}

#[tokio::test]
async fn a_source_that_is_down_fails_alone_and_recovers() {
    for (database, shape) in both_servers().await.into_iter().zip(Shape::BOTH) {
        database.run("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1)").await;
        let listener = TcpListener::bind("127.0.0.2:0").await.unwrap();
        let port = listener.local_addr().unwrap();
        let url = database.url.replace(&address(&database), &port.to_string());
        let project = Project::with_connections(json!({
            "flaky": {"url": url, "connect_timeout": "2s"},
            "locked": database.url.replace("test-password", "wrong-password"),
            "unset": "postgres://app:${WEIR_TEST_UNSET}@127.0.0.1:1/x",
            "garbled": "postgres://app:wrong-password@127.0.0.1:port/x",
            "missing": "sqlite://missing.db",
            "fine": database.url,
        }));
        let server = Server::with(&project, shape, &[]);

        // The port is open, and nothing answers.
        server.data("FROM flaky.t").await.unwrap_err().assert(504, "timeout", "connection flaky");
        drop(listener);
        for name in ["flaky", "locked", "unset", "garbled", "missing"] {
            let problem = server.data(&format!("FROM {name}.t")).await.unwrap_err();
            problem.assert(502, "source_unavailable", &format!("connection {name}"));
            assert!(!problem.to_string().contains("-password"), "{problem}");
        }
        assert_eq!(server.value("FROM fine.t").await, 1);
        assert!(server.data("SHOW TABLES").await.unwrap().to_string().contains("fine"));
        let catalog = server.get("/v1/catalog").send().await.unwrap().text().await.unwrap();
        assert!(catalog.contains("source_unavailable") && !(catalog + &server.log()).contains("-password"));

        for _restart in 0..2 {
            let mut up = relay(TcpListener::bind(port).await.unwrap(), address(&database));
            assert_eq!(server.value("FROM flaky.t").await, 1);
            up.shutdown().await;
        }
    }
}

#[tokio::test]
async fn a_source_that_dies_midway_aborts_the_download() {
    let database = Database::postgres().await;
    database.run("CREATE VIEW endless AS SELECT generate_series(1, 2000000000) AS id").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = database.url.replace(&address(&database), &listener.local_addr().unwrap().to_string());
    let up = relay(listener, address(&database));
    let project = Project::with_connections(json!({"db": url}));
    let server = Server::with(&project, Shape::Split, &[]);
    let reply =
        server.post("/v1/query?format=csv").json(&json!({"query": "FROM db.endless"})).send().await.unwrap();
    assert_eq!(reply.status(), 200);
    drop(up);
    assert!(reply.bytes().await.is_err());
}

#[tokio::test]
async fn a_query_that_is_given_up_stops_in_its_source() {
    let [postgres, mysql] = both_servers().await;
    postgres
        .run("CREATE VIEW slow AS SELECT pg_sleep(60)::text AS x; CREATE VIEW quick AS SELECT 1 AS x")
        .await;
    mysql.run("CREATE VIEW slow AS SELECT sleep(60) AS x; CREATE VIEW quick AS SELECT 1 AS x").await;
    for (database, running) in [
        (
            postgres,
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
        ),
        (
            mysql,
            "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND state = 'User sleep'",
        ),
    ] {
        let project = Project::with_connections(json!({"db": {"url": database.url, "max_connections": 1}}));
        let expect = async |count| {
            eventually("the source's activity", PATIENCE, async || database.number(running).await == count)
                .await
        };
        for shape in Shape::BOTH {
            let server = Server::with(&project, shape, &[]);
            tokio::select! {
                _ = server.data("FROM db.slow") => panic!("the slow query ended"),
                () = expect(1) => {}
            }
            expect(0).await;
            let timed_out = server.call("/v1/query", json!({"query": "FROM db.slow", "timeout": "1s"})).await;
            timed_out.unwrap_err().assert(504, "timeout", "waiting for connection db");
            expect(0).await;
            assert_eq!(server.value("FROM db.quick").await, 1);
        }
        let mut command = project.command(&["query", "FROM db.slow"]).spawn().unwrap();
        expect(1).await;
        std::process::Command::new("kill").args(["-INT", &command.id().to_string()]).status().unwrap();
        assert_eq!(command.wait().unwrap().code(), Some(130));
        expect(0).await;
    }
}

#[tokio::test]
async fn sqlite_stops_a_query_that_is_given_up() {
    let project = Project::with_connections(json!({"db": {"url": "sqlite://x.db", "max_connections": 1}}));
    let views = "CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n";
    rusqlite::Connection::open(project.path("x.db")).unwrap().execute_batch(views).unwrap();
    let server = Server::start(&project);
    let endless = json!({"query": "SELECT max(i) FROM db.endless", "timeout": "500ms"});
    server.call("/v1/query", endless).await.unwrap_err().assert(504, "timeout", "connection db");
    let next = server.call("/v1/query", json!({"query": "FROM db.endless LIMIT 1", "timeout": "20s"})).await;
    assert_eq!(next.unwrap()["data"], json!([{"i": 1}]));
}

#[tokio::test]
async fn a_changed_table_is_noticed() {
    let project = Project::with_databases("CREATE TABLE t (id INTEGER); INSERT INTO t VALUES (1)").await;
    let server = Server::start(&project);
    for (database, name) in project.databases.iter().zip(["pg", "my", "lite"]) {
        assert_eq!(server.data(&format!("FROM {name}.t")).await.unwrap(), json!([{"id": 1}]));
        database
            .run("DROP TABLE t; CREATE TABLE t (id REAL, note TEXT); INSERT INTO t VALUES (0.5, 'new')")
            .await;
        assert_eq!(
            server.data(&format!("FROM {name}.t")).await.unwrap(),
            json!([{"id": 0.5, "note": "new"}])
        );
    }
}

#[tokio::test]
async fn ranges_of_a_large_table_share_one_snapshot() {
    const ROWS: i64 = 200_000;
    let database = Database::postgres().await;
    let create = format!("CREATE TABLE t AS SELECT i AS id, 0 AS balance FROM generate_series(1, {ROWS}) i");
    database.run(&format!("{create}; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t")).await;
    let project = Project::with_connections(json!({"db": database.url}));
    let server = Server::with(&project, Shape::One, &[("WEIR_PLANNER__PUSHDOWN", "false")]);
    // Each transfer moves two rows to other pages, and keeps the count and the total.
    let transfers = async {
        let mut connection = database.connect().await;
        for from in (1..ROWS / 2).step_by(37).cycle() {
            let transfer =
                "UPDATE t SET balance = balance + CASE id WHEN $1 THEN -1 ELSE 1 END WHERE id IN ($1, $2)";
            sqlx::query(transfer).bind(from).bind(ROWS - from).execute(&mut connection).await.unwrap();
        }
    };
    let reads = async {
        for _ in 0..5 {
            let totals =
                server.data("SELECT count(*) AS n, sum(id) AS ids, sum(balance) AS total FROM db.t").await;
            assert_eq!(totals.unwrap(), json!([{"n": ROWS, "ids": ROWS * (ROWS + 1) / 2, "total": 0}]));
        }
    };
    tokio::select! { () = transfers => unreachable!(), () = reads => {} }
    let readers = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'weir'";
    assert!(database.number(readers).await > 1, "the table was not read in parallel");

    // Each local filter and limit drops its scan early. More of them than the pool holds must not clog it.
    for _ in 0..20 {
        assert_eq!(server.value("SELECT count(*) FROM (FROM db.t LIMIT 5)").await, 5);
    }
    let both_ends =
        format!("SELECT count(*) FROM db.t a JOIN db.t b ON a.id = b.id WHERE a.id IN (1, {ROWS})");
    assert_eq!(server.value(&both_ends).await, 2);
}

#[tokio::test]
async fn tls_checks_the_server() {
    let authority = test_setting("WEIR_TEST_CA");
    let options = ["sslmode=verify-full&sslrootcert=", "ssl-mode=verify_identity&ssl-ca="];
    for (database, options) in both_servers().await.into_iter().zip(options) {
        database.run("CREATE VIEW t AS SELECT 1 AS id").await;
        let by_name = database.url.replace("127.0.0.1", "localhost");
        let project = Project::with_connections(json!({
            "trusted": format!("{by_name}?{options}{authority}"),
            "other_name": format!("{}?{options}{authority}", database.url),
            "untrusted": format!("{by_name}?{}", options.split('&').next().unwrap()),
        }));
        let server = Server::start(&project);
        assert_eq!(server.value("FROM trusted.t").await, 1);
        for name in ["other_name", "untrusted"] {
            server.data(&format!("FROM {name}.t")).await.unwrap_err().assert(
                502,
                "source_unavailable",
                "certificate",
            );
        }
    }
}

#[tokio::test]
async fn a_service_that_is_down_gives_503() {
    let project = Project::with_files(&[("t.csv", "a\n1\n")]);
    let mut server = Server::with(&project, Shape::Split, &[]);
    assert_eq!(server.value("FROM lake.t").await, 1);
    server.processes[0].kill().unwrap();
    server.processes[0].wait().unwrap();
    server.data("FROM lake.t").await.unwrap_err().assert(503, "unavailable", "cluster.workers");
    assert_eq!(server.value("SELECT 1").await, 1);
}
