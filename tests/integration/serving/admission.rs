//! Limits on concurrency, the queue, each caller's rate, and memory.

use std::time::Duration;

use futures::future::join_all;
use reqwest::RequestBuilder;
use serde_json::json;

use super::{active_queries, counting_database, with_roles};
use crate::support::{Problem, Project, Server, Shape, eventually};

async fn refused(request: RequestBuilder, status: u16, code: &str) {
    let response = request.send().await.unwrap();
    assert_eq!(response.headers()["retry-after"], "1");
    Problem::of(response).await.assert(status, code, "");
}

#[tokio::test]
async fn a_full_server_sheds_load_still_serves_hits_and_recovers() {
    let database = counting_database().await;
    let project =
        with_roles(Project::with_connections(json!({"pg": database.url})), "[roles.user]\nread = ['pg.*']");
    let limits = [
        ("WEIR_LIMITS__CONCURRENCY", "4"),
        ("WEIR_LIMITS__QUEUE", "2"),
        ("WEIR_LIMITS__QUEUE_TIMEOUT", "300ms"),
    ];
    let server = Server::with(&project, Shape::One, &limits);
    let [a, b, c] = ["a", "b", "c"].map(|name| server.tenant("user", name));
    let running = async |count| {
        eventually("queries run", Duration::from_secs(10), async || active_queries(&database).await == count)
            .await
    };
    let mut held = tokio::task::JoinSet::new();
    for _ in 0..3 {
        held.spawn(a.sql("FROM pg.endless").send());
    }
    running(3).await;
    refused(a.sql("SELECT 1"), 429, "too_many_requests").await;
    assert_eq!(b.value("SELECT 1").await, 1, "one caller can't take all of the room");
    held.spawn(b.sql("FROM pg.endless").send());
    running(4).await;
    join_all((0..2).map(|n| refused(c.sql(&format!("SELECT {n} + 5")), 503, "unavailable"))).await;
    c.served("SELECT 1", "").await.assert(true, json!([[1]]));
    assert_eq!(server.get("/readyz").send().await.unwrap().status(), 200);
    held.shutdown().await;
    running(0).await;
    assert_eq!(a.value("SELECT 2").await, 2);
}

#[tokio::test]
async fn a_queued_query_runs_when_there_is_room() {
    let database = counting_database().await;
    let project = Project::with_connections(json!({"pg": database.url}));
    let server =
        Server::with(&project, Shape::One, &[("WEIR_LIMITS__CONCURRENCY", "1"), ("WEIR_LIMITS__QUEUE", "2")]);
    let replies = join_all((0..5).map(|n| server.sql(&format!("SELECT n, {n} FROM pg.slow")).send())).await;
    let mut statuses: Vec<_> = replies.into_iter().map(|reply| reply.unwrap().status().as_u16()).collect();
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 503, 503]);
}

#[tokio::test]
async fn each_caller_has_a_rate() {
    let project =
        with_roles(Project::empty(), "rate = 1000\n[roles.user]\nread = ['weir.*']\n[limits]\nrate = 2");
    let server = Server::start(&project);
    let passed = async |caller: &Server| {
        let replies = join_all((0..20).map(|_| caller.sql("SELECT 1").send())).await;
        replies
            .into_iter()
            .map(Result::unwrap)
            .filter(|reply| reply.status() != 429 || !reply.headers().contains_key("retry-after"))
            .count()
    };
    let (a, b) = (server.tenant("user", "a"), server.tenant("user", "b"));
    assert!((2..10).contains(&passed(&a).await) && (2..10).contains(&passed(&b).await));
    assert_eq!(passed(&server.boss()).await, 20);
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(a.value("SELECT 1").await, 1);
}

#[tokio::test]
async fn large_sorts_joins_and_aggregates_spill() {
    let project = Project::empty();
    project.output(&["query", "CREATE TABLE t AS SELECT value AS n, repeat('x', 100) || (value * 7919 % 600000) AS text FROM range(600000)"]).unwrap();
    let server = Server::with(&project, Shape::One, &[("WEIR_LIMITS__MEMORY", "96MB")]);
    for sql in [
        "SELECT max(place) FROM (SELECT row_number() OVER (ORDER BY text) AS place FROM t)",
        "SELECT sum(rows) FROM (SELECT text, count(*) AS rows FROM t GROUP BY 1)",
        "SELECT count(*) FROM t a JOIN t b ON a.text = b.text AND a.n = b.n",
    ] {
        assert_eq!(server.value(sql).await, 600_000, "{sql}");
    }
}

#[tokio::test]
async fn small_queries_run_beside_heavy_ones() {
    let project = Project::empty();
    let server = Server::start(&project);
    let mut heavy = tokio::task::JoinSet::new();
    for n in 0..2 {
        heavy.spawn(
            server
                .sql(&format!(
                    "SELECT sum(a.value % (b.value + {n} + 1)) FROM range(9000000) a, range(9000000) b"
                ))
                .send(),
        );
    }
    for n in 0..30 {
        assert_eq!(server.value(&format!("SELECT {n}")).await, n);
    }
    assert!(heavy.try_join_next().is_none());
}
