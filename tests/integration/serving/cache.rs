//! A cached answer is never staler than someone asked for.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use futures::future::join_all;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use super::{Served, active_queries, counting_database};
use crate::support::{Project, Server, Shape, eventually, number_setting};

#[tokio::test]
async fn every_kind_of_change_is_seen_at_once() {
    for shape in Shape::BOTH {
        let project = Project::with_files(&[("f.csv", "n\n1\n"), ("parts/a.csv", "n\n1\n")]);
        let server = Server::with(&project, shape, &[]);
        let holds = async |sql: &str, expected: i64| {
            for is_hit in [false, true] {
                server.served(sql, "").await.assert(is_hit, json!([[expected]]));
            }
        };
        // Written by another process.
        for (change, expected) in [
            ("CREATE TABLE t AS SELECT 1 AS n", 0),
            ("CREATE VIEW v AS FROM t", 1),
            ("INSERT INTO t VALUES (2)", 3),
            ("UPDATE t SET n = n * 2", 6),
            ("CREATE OR REPLACE VIEW v AS SELECT * FROM t WHERE n > 2", 4),
            ("CREATE OR REPLACE TABLE t AS SELECT 9 AS n", 9),
        ] {
            project.output(&["query", change]).unwrap();
            if expected > 0 {
                holds("SELECT sum(n) FROM v", expected).await;
            }
        }
        server.data("CREATE TEMPORARY TABLE v AS SELECT 5 AS n").await.unwrap();
        assert_eq!(server.value("SELECT sum(n) FROM v").await, 5);
        Served::of(server.sql("SELECT sum(n) FROM v").header("weir-session", "other"))
            .await
            .assert(false, json!([[9]]));
        server.data("DROP TABLE t").await.unwrap();
        assert_eq!(
            server.sql("SELECT sum(n) FROM v").header("weir-session", "other").send().await.unwrap().status(),
            400
        );

        // The same size, and as soon after as can be.
        for n in 2..6 {
            project.write("data/f.csv", format!("n\n{n}\n"));
            holds("FROM lake.F", n).await;
        }
        holds("SELECT sum(n) FROM lake.parts", 1).await;
        project.write("data/parts/b.csv", "n\n2\n");
        holds("SELECT sum(n) FROM lake.parts", 3).await;
        std::fs::remove_file(project.path("data/parts/a.csv")).unwrap();
        holds("SELECT sum(n) FROM lake.parts", 2).await;
    }
}

#[tokio::test]
async fn random_writes_and_reads_on_two_replicas_agree_with_a_model() {
    let project = Project::empty();
    let redis = crate::support::test_setting("WEIR_TEST_REDIS");
    let replicas = [(); 2].map(|()| Server::with(&project, Shape::One, &[("WEIR_CACHE__REDIS_URL", &redis)]));
    let (mut draw, mut model, mut hits) =
        (StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1)), [0, 0], 0);
    for table in 0..2 {
        replicas[0].data(&format!("CREATE TABLE t{table} AS SELECT 0 AS n")).await.unwrap();
    }
    for _ in 0..150 {
        let (server, table, factor) =
            (&replicas[draw.random_range(0..2)], draw.random_range(0..2), draw.random_range(1..3));
        let ask = json!({"query": format!("SELECT sum(n) * $k FROM t{table}"), "params": {"k": factor}});
        if draw.random_bool(0.2) {
            model[table] += 1;
            // A read that overlaps the write must not leave its older answer behind.
            let insert = format!("INSERT INTO t{table} VALUES (1)");
            let (written, _) = tokio::join!(server.data(&insert), replicas[0].call("/v1/query", ask.clone()));
            written.unwrap();
        }
        let served = Served::of(replicas[draw.random_range(0..2)].post("/v1/query").json(&ask)).await;
        assert_eq!(served.rows, json!([[model[table] * factor]]));
        hits += usize::from(served.is_hit());
    }
    assert!(hits > 40, "{hits}");
}

#[tokio::test]
async fn a_database_is_cached_only_as_long_as_someone_allows() {
    let database = counting_database().await;
    let project = Project::with_connections(
        json!({"live": database.url, "kept": {"url": database.url, "cache_ttl": "1h"}}),
    );
    let server = Server::start(&project);
    let set = async |n: i32| database.run(&format!("UPDATE t SET n = {n}")).await;
    for (sql, control) in [
        ("FROM live.t", ""),
        ("FROM live.t", "max-age=60"),
        ("FROM kept.t", ""),
        ("SELECT a.n FROM kept.t a, live.t b", ""),
    ] {
        server.served(sql, control).await.assert(false, json!([[1]]));
    }
    set(2).await;
    server.served("FROM live.t", "max-age=60").await.assert(true, json!([[1]]));
    server.served("FROM live.t", "").await.assert(false, json!([[2]]));
    server.served("SELECT a.n FROM kept.t a, live.t b", "").await.assert(false, json!([[2]]));
    server.served("FROM kept.t", "").await.assert(true, json!([[1]]));
    server.served("FROM kept.t", "no-cache").await.assert(false, json!([[2]]));
    set(3).await;
    server.served("FROM kept.t", "no-store").await.assert(false, json!([[3]]));
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let kept = server.served("FROM kept.t", "").await;
    assert!(kept.rows == json!([[2]]) && kept.age >= 1);
    server.served("FROM kept.t", "max-age=1").await.assert(false, json!([[3]]));
}

#[tokio::test]
async fn the_clock_and_chance_are_not_cached_unless_asked() {
    let project = Project::empty();
    let server = Server::start(&project);
    server.data("CREATE VIEW clock AS SELECT CURRENT_TIMESTAMP AS at").await.unwrap();
    for (query, language) in [
        ("SELECT now()", "sql"),
        ("SELECT RANDOM()", "sql"),
        ("SELECT uuid()", "mql"),
        ("FROM clock", "sql"),
        ("SELECT current_date", "sql"),
        ("SELECT count(*) FROM generate_series(now(), now(), INTERVAL '1 day')", "sql"),
        ("[datetime.now()]", "comprehension"),
        ("[f() for f in [date.today]]", "comprehension"),
        ("SHOW TABLES", "sql"),
    ] {
        for _ in 0..2 {
            assert!(
                !Served::of(server.post("/v1/query").json(&json!({"query": query, "language": language})))
                    .await
                    .is_hit(),
                "{query}"
            );
        }
    }
    let first = server.served("SELECT now()", "max-age=60").await;
    server.served("SELECT now()", "max-age=60").await.assert(true, first.rows);
}

#[tokio::test]
async fn a_stale_answer_is_made_again_with_its_parameters_and_its_tables() {
    let database = counting_database().await;
    let project = Project::with_connections(json!({"pg": database.url}));
    let server = Server::start(&project);
    server.data("CREATE TABLE s AS SELECT 0 AS n").await.unwrap();
    let body = json!({"query": "SELECT (t.n + s.n) * $k FROM pg.t, s", "params": {"k": 10}});
    let ask = async || {
        Served::of(
            server
                .post("/v1/query")
                .header("cache-control", "max-age=1, stale-while-revalidate=60")
                .json(&body),
        )
        .await
    };
    ask().await.assert(false, json!([[10]]));
    database.run("UPDATE t SET n = 2").await;
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let stale = ask().await;
    assert!(stale.rows == json!([[10]]) && stale.status.contains("ttl=-"), "{stale:?}");
    eventually("the new answer", Duration::from_secs(5), async || {
        Some(ask().await).is_some_and(|served| served.is_hit() && served.rows == json!([[20]]))
    })
    .await;
    server.data("UPDATE s SET n = 1").await.unwrap();
    ask().await.assert(false, json!([[30]]));
}

#[tokio::test]
async fn a_slow_read_does_not_leave_its_old_answer() {
    let database = counting_database().await;
    let project = Project::with_connections(json!({"pg": {"url": database.url, "cache_ttl": "1h"}}));
    let server = Server::start(&project);
    server.data("CREATE TABLE s AS SELECT 1 AS n").await.unwrap();
    let sql = "SELECT s.n * slow.n FROM s, pg.slow";
    let write = async {
        eventually("the read", Duration::from_secs(10), async || active_queries(&database).await == 1).await;
        server.data("UPDATE s SET n = 2").await.unwrap();
    };
    tokio::join!(server.served(sql, ""), write).0.assert(false, json!([[1]]));
    server.served(sql, "").await.assert(false, json!([[2]]));
}

#[tokio::test]
async fn identical_misses_run_once_also_across_replicas() {
    let database = counting_database().await;
    let project = Project::with_connections(
        json!({"pg": {"url": database.url, "cache_ttl": "1h"}, "live": database.url}),
    );
    let redis = crate::support::test_setting("WEIR_TEST_REDIS");
    let replicas = [(); 2].map(|()| Server::with(&project, Shape::One, &[("WEIR_CACHE__REDIS_URL", &redis)]));
    let runs = async |sql| {
        let answers = join_all((0..12).map(|index| replicas[index % 2].served(sql, ""))).await;
        answers.iter().map(|served| served.rows.to_string()).collect::<BTreeSet<_>>().len()
    };
    assert_eq!(runs("FROM pg.slow").await, 1);
    assert_eq!(
        runs("FROM live.slow").await,
        12,
        "nobody allowed these an answer that began before they asked"
    );

    // Another project that shares the Redis has another database under the same name.
    let other = counting_database().await;
    other.run("UPDATE t SET n = 2").await;
    let neighbour = Project::with_connections(json!({"pg": {"url": other.url, "cache_ttl": "1h"}}));
    replicas[0].served("FROM pg.t", "").await.assert(false, json!([[1]]));
    Server::with(&neighbour, Shape::One, &[("WEIR_CACHE__REDIS_URL", &redis)])
        .served("FROM pg.t", "")
        .await
        .assert(false, json!([[2]]));
}

#[tokio::test]
async fn replies_have_tags_and_are_compressed() {
    let project = Project::empty();
    let server = Server::start(&project);
    // Within the held megabyte, past it, and past cache.max_result.
    for (rows, is_kept) in [(500, true), (150_000, true), (900_000, false)] {
        server
            .data(&format!("CREATE OR REPLACE TABLE t AS SELECT value AS n FROM range({rows})"))
            .await
            .unwrap();
        let sql = "FROM t ORDER BY n";
        let (first, second) = (server.served(sql, "").await, server.served(sql, "").await);
        assert!(
            !first.is_hit()
                && second.is_hit() == is_kept
                && first.rows == second.rows
                && first.etag == second.etag
                && !first.etag.is_empty()
        );
        for control in ["", "no-cache"] {
            let known = server
                .sql(sql)
                .header("if-none-match", format!("\"x\", {}", first.etag))
                .header("cache-control", control)
                .send()
                .await
                .unwrap();
            assert_eq!((known.status().as_u16(), known.bytes().await.unwrap().len()), (304, 0));
            let packed = server
                .sql(sql)
                .header("accept-encoding", "gzip")
                .header("cache-control", control)
                .send()
                .await
                .unwrap();
            assert_eq!(packed.headers()["content-encoding"], "gzip");
            let mut text = String::new();
            flate2::read::GzDecoder::new(&packed.bytes().await.unwrap()[..])
                .read_to_string(&mut text)
                .unwrap();
            assert_eq!(serde_json::from_str::<Value>(&text).unwrap()["data"][rows - 1]["n"], rows - 1);
        }
        let csv = server
            .sql(sql)
            .header("accept", "text/csv")
            .header("if-none-match", &first.etag)
            .send()
            .await
            .unwrap();
        assert!(csv.text().await.unwrap().starts_with('n'));
        server.data("DELETE FROM t WHERE n = 0").await.unwrap();
        assert_eq!(server.sql(sql).header("if-none-match", &first.etag).send().await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn the_cache_keeps_to_its_size() {
    let project = Project::empty();
    let server = Server::with(&project, Shape::One, &[("WEIR_CACHE__SIZE", "1MB")]);
    let sql = |n| format!("SELECT repeat('x', 100000), {n}");
    for n in 0..200 {
        server.served(&sql(n), "").await;
    }
    assert!(server.served(&sql(199), "").await.is_hit() && !server.served(&sql(0), "").await.is_hit());
}
