//! Crashes, concurrent writers, and readers that outlive their version.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use futures::future::join_all;
use rand::prelude::*;
use serde_json::{Value, json};

use super::parquet_files;
use crate::support::{Database, Project, Server, Shape, eventually, number_setting};

const PATIENCE: Duration = Duration::from_secs(60);
const SHORT_RETENTION: [(&str, &str); 1] = [("WEIR_STORAGE__RETENTION", "2s")];

/// `WEIR_TEST_ROUNDS=200` is the full run.
#[tokio::test]
async fn a_kill_loses_no_write_and_leaves_none_half_done() {
    const WRITERS: i64 = 3;
    const ROWS: i64 = 12;
    let mut random = StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1));
    let project = Project::with_connections(json!({"outside": "file://store/tables/root"}));
    project.write("weir.toml", "[storage]\nurl = \"file://store\"");
    let acknowledged: Vec<_> = (0..WRITERS).map(|_| AtomicI64::new(0)).collect();
    // Each write sets all of its writer's rows to one number, moves them between partitions, and adds a row.
    let rows = |writer: i64, n: i64| -> Value {
        let fixed = (0..ROWS).map(|id| json!({"writer": writer, "id": id, "part": (id + n) % 3, "n": n}));
        fixed.chain([json!({"writer": writer, "id": ROWS + n, "part": 3, "n": n})]).collect()
    };
    let mut server = Server::with(&project, Shape::One, &SHORT_RETENTION);
    for writer in 0..WRITERS {
        server.put("t?keys=writer,id&partition_by=part", rows(writer, 0)).await.unwrap();
    }
    let summary = |table| {
        format!(
            "SELECT min(n) FILTER (WHERE id < {ROWS}), max(n), count(*) FROM {table} GROUP BY writer ORDER BY writer"
        )
    };
    for round in 0..number_setting("WEIR_TEST_ROUNDS", 12) {
        let (writing, pid) = (&server, server.processes[0].id().to_string());
        let write = async |(writer, last): (i64, &AtomicI64)| loop {
            let next = last.load(Ordering::SeqCst) + 1;
            let request = writing.post("/v1/tables/t/rows").json(&rows(writer, next));
            let Ok(reply) = request.send().await else { break };
            assert_eq!(reply.status(), 200, "{:?}", reply.text().await);
            last.store(next, Ordering::SeqCst);
        };
        let compact = async { while writing.post("/v1/tables/t/compact").send().await.is_ok() {} };
        let kill = async {
            // On a busy machine, no write might otherwise ever get through.
            let all_wrote = async || acknowledged.iter().all(|last| last.load(Ordering::SeqCst) > 0);
            eventually("each writer has written", PATIENCE, all_wrote).await;
            tokio::time::sleep(Duration::from_millis(random.random_range(20..500))).await;
            std::process::Command::new("kill").args(["-KILL", &pid]).status().unwrap();
        };
        tokio::join!(join_all((0..).zip(&acknowledged).map(write)), compact, kill);

        server = Server::with(&project, Shape::One, &SHORT_RETENTION);
        let found = server.rows(&summary("t")).await;
        for (found, last) in found.as_array().unwrap().iter().zip(&acknowledged) {
            let n = found[0].as_i64().unwrap();
            assert_eq!(*found, json!([n, n, ROWS + n + 1]), "round {round}: half of a write");
            assert!(
                (0..=1).contains(&(n - last.swap(n, Ordering::SeqCst))),
                "round {round}: a write was lost"
            );
        }
    }

    // What the crashes left is cleaned up, and the folder for other tools is whole again.
    eventually("only live files are left", PATIENCE, async || {
        let live = server.table("t").await["files"].as_array().unwrap().len();
        ["store/data", "store/tables"].iter().all(|folder| parquet_files(&project.path(folder)).len() == live)
    })
    .await;
    assert_eq!(server.rows(&summary("outside.t")).await, server.rows(&summary("t")).await);
}

#[tokio::test]
async fn writers_in_different_processes_all_succeed() {
    for settings in [String::new(), format!("[catalog]\nurl = \"{}\"", Database::postgres().await.url)] {
        let project = Project::empty();
        project.write("weir.toml", settings);
        let servers = [Server::start(&project), Server::with(&project, Shape::Split, &[])];
        let work = async |writer: usize| {
            let server = &servers[writer % 2];
            for id in 1..=5 {
                server.put("t?keys=id", json!([{"id": writer * 10 + id, "n": 0}])).await.unwrap();
                server.data("MERGE INTO t USING (SELECT 0 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (0, 1)").await.unwrap();
            }
        };
        join_all((0..6).map(work)).await;
        assert_eq!(servers[0].rows("SELECT count(*), sum(n) FROM t").await, json!([[31, 30]]));
    }
}

#[tokio::test]
async fn a_reader_keeps_its_version_and_then_the_files_go() {
    const ROWS: usize = 600_000;
    let project = Project::empty();
    let (reader, writer) = (
        Server::with(&project, Shape::Split, &SHORT_RETENTION),
        Server::with(&project, Shape::One, &SHORT_RETENTION),
    );
    writer
        .data(&format!(
            "CREATE TABLE t WITH (partition_by = 'p') AS SELECT value, value % 30 AS p FROM range({ROWS})"
        ))
        .await
        .unwrap();
    let wide = json!({"query": "SELECT repeat('x', 200), * FROM t"});
    let paused = reader.post("/v1/query?format=csv").json(&wide).send().await.unwrap();

    writer.data("CREATE TABLE other AS SELECT 1 AS x").await.unwrap();
    writer.data("DROP TABLE t, other").await.unwrap();
    let files = || parquet_files(&project.path(".weir/data")).len();
    eventually("the unread table's file is removed", PATIENCE, async || files() <= 30).await;
    assert_eq!(paused.text().await.unwrap().lines().count(), ROWS + 1);
    eventually("the read table's files are removed", PATIENCE, async || files() == 0).await;
}

#[tokio::test]
async fn small_appends_are_compacted_by_themselves() {
    let project = Project::empty();
    let server = Server::start(&project);
    for n in 0..60 {
        server.put("t", json!([{"n": n}])).await.unwrap();
    }
    eventually("few files", PATIENCE, async || {
        server.table("t").await["files"].as_array().unwrap().len() < 16
    })
    .await;
    let compacted = server.call("/v1/tables/t/compact", json!({})).await.unwrap();
    assert_eq!(
        (&compacted["files_after"], server.rows("SELECT count(*), sum(n) FROM t").await),
        (&json!(1), json!([[60, 1770]]))
    );
}

/// Or a load that fills the disk would leave it full.
#[test]
fn a_command_that_fails_takes_its_files_away() {
    let project = Project::empty();
    let late_failure = "CREATE TABLE t AS SELECT 1 / (value - 1500000) AS n FROM range(1500001)";
    assert!(project.output(&["query", late_failure]).unwrap_err().contains("zero"));
    assert_eq!(parquet_files(&project.path(".weir")).len(), 0);
}
