//! `@output` to stored tables and to each database.

use std::time::Duration;

use serde_json::json;

use super::DATABASES;
use crate::support::{Project, Server, Shape, eventually};

#[tokio::test]
async fn create_append_upsert_and_replace() {
    let project = Project::with_writable_databases("CREATE TABLE a (id INTEGER)").await;
    let server = Server::with(&project, Shape::Split, &[]);
    let kinds = "SELECT id, 'it''s \\ é' AS t, -1234.05 AS d, 0.1e0 AS f, true AS b, DATE '2026-01-02' AS day, \
        TIMESTAMP '2026-01-02 03:04:05.000006' AS moment, decode('00ff', 'hex') AS bytes, NULL::int AS nothing FROM (VALUES (1), (2)) v (id)";
    let expected = server.rows(&format!("{kinds} ORDER BY id")).await;
    for target in ["pg", "my", "lite", "weir"] {
        let read = async |sql: &str| server.rows(&sql.replace("db.", &format!("{target}."))).await;
        assert_eq!(server.mql(&format!("@output({target}.kinds) {kinds}")).await, json!([[2]]));
        assert_eq!(read("FROM db.kinds ORDER BY id").await, expected, "{target}");
        server.mql(&format!("@output({target}.KINDS) {kinds}")).await;
        assert_eq!(read("SELECT count(*) FROM db.kinds").await, json!([[4]]));

        let write = |options: &str, rows: &str| {
            format!("@output({target}.t, {options}) SELECT * FROM (VALUES {rows}) v (k, part, v)")
        };
        server.mql(&write("KEYS=k,part", "(7, 'a', 'old'), (8, 'a', 'kept')")).await;
        server.mql(&write("KEYS=k, part", "(7, 'a', 'new'), (7, 'A', 'added')")).await;
        let upserted = json!([[7, "A", "added"], [7, "a", "new"], [8, "a", "kept"]]);
        assert_eq!(read("FROM db.t ORDER BY k, part").await, upserted, "{target}");

        // No failure changes the table.
        server.mql_error(&write("KEYS=k,part", "(1, 'a', 'x'), (1, 'a', 'y')")).await.assert(
            409,
            "duplicate_key",
            "",
        );
        server.mql_error(&write("KEYS=k,part", "(1, 'a', 'x'), (1.5, 'a', 'y')")).await.assert(
            422,
            "invalid_value",
            "column k",
        );
        for options in ["", ", DROP", ", KEYS=k,part"] {
            let late =
                "SELECT 100 + value + 0 / (value - 30000) AS k, 'a' AS part, 'x' AS v FROM range(40000)";
            server.mql_error(&format!("@output({target}.t{options}) {late}")).await.assert(
                422,
                "invalid_value",
                "division by zero",
            );
        }
        assert_eq!(read("FROM db.t ORDER BY k, part").await, upserted, "{target}");

        server.mql(&format!("@output({target}.t, DROP) SELECT count(*) AS n FROM {target}.t")).await;
        assert_eq!(read("FROM db.t").await, json!([[3]]));
        let left_over = format!("SHOW TABLES FROM {target} LIKE 'weir%'");
        let own_database = project.databases[1].url.rsplit('/').next().unwrap();
        let is_ours = |table: &serde_json::Value| target != "my" || table[1] == own_database;
        eventually("no table is left aside", Duration::from_secs(20), async || {
            !server.rows(&left_over).await.as_array().unwrap().iter().any(is_ours)
        })
        .await;
    }
    server.mql_error("@output(fixed.t) SELECT 1").await.assert(403, "read_only", "writable");
}

#[tokio::test]
async fn every_postgres_type_is_copied() {
    let project = Project::with_writable_databases(include_str!("../fixtures/common.sql")).await;
    project.databases[0].run(include_str!("../fixtures/postgres.sql")).await;
    project.databases[0].run("CREATE TABLE same (LIKE kinds)").await;
    let server = Server::start(&project);
    for (output, table) in [("made", "kinds"), ("same", "kinds"), ("bare_copy", "bare")] {
        server.mql(&format!("@output(pg.{output}) @pg(SELECT * FROM {table})")).await;
        assert_eq!(
            server.rows(&format!("FROM pg.{output} ORDER BY 1")).await,
            server.rows(&format!("FROM pg.{table} ORDER BY 1")).await
        );
    }
    assert_eq!(server.mql("@pg(SELECT v::text FROM bare_copy WHERE id = 2)").await, json!([["2.375"]]));
}

#[tokio::test]
async fn shards_split_and_gather() {
    let shard = |name: &str| json!({"url": format!("sqlite://{name}.db"), "writable": true});
    let project = Project::with_connections(
        json!({"shard-1": shard("1"), "shard-2": shard("2"), "shard-3": shard("3")}),
    );
    let server = Server::start(&project);
    for value in ["value", "value::int"] {
        server.mql(&format!("@output(shard-*.t, BY=id, KEYS=id) SELECT {value} AS id FROM range(300)")).await;
    }
    let counts =
        server.mql("SELECT count(*), sum(n), min(n) > 50 FROM @shard-*(SELECT count(*) AS n FROM t)").await;
    assert_eq!(counts, json!([[3, 300, true]]));
    // A key must stay in its shard in every release.
    assert_eq!(server.mql("@shard-1(SELECT count(*), sum(id) FROM t WHERE id < 10)").await, json!([[4, 23]]));

    std::fs::remove_file(project.path("2.db")).unwrap();
    std::fs::create_dir(project.path("2.db")).unwrap();
    server.mql_error("@shard-*(SELECT * FROM t)").await.assert(
        502,
        "source_unavailable",
        "connection shard-2",
    );
}

#[tokio::test]
async fn an_import_goes_on_from_its_watermark() {
    let setup = "CREATE TABLE src (id INTEGER, stamp TIMESTAMP(6)); INSERT INTO src VALUES (1, '2026-01-02 12:00:00.123456')";
    let project = Project::with_writable_databases(setup).await;
    let server = Server::start(&project);
    let mut imports = Vec::new();
    for source in DATABASES {
        for (kind, options, condition) in [
            ("after", "", "stamp > @own(SELECT max(stamp) FROM self) AND id > 0"),
            ("ties", ", KEYS=id", "(stamp >= (@own(SELECT max(stamp) FROM self)))"),
            ("reversed", "", "@own(SELECT max(id) FROM self) < abs(id)"),
            ("outside", "", "id - 1 >= COALESCE(@own(SELECT max(id) FROM self), 0)"),
            ("inside", "", "id >= 1 + @weir(SELECT coalesce(max(id), 0) FROM own.self)"),
            ("absent", "", "id NOT IN @own(SELECT id FROM self)"),
        ] {
            let (own, table) = (if kind == "ties" { "pg" } else { "weir" }, format!("{source}_{kind}"));
            let condition = condition.replace("own", own).replace("self", &table);
            project.write(
                &format!("queries/{table}.mql"),
                format!("@output({own}.{table}{options}) @{source}(SELECT * FROM src WHERE {condition})"),
            );
            imports.push((table, own, kind));
        }
    }
    for added in [false, true] {
        for (table, own, kind) in &imports {
            for _ in 0..2 {
                server
                    .call("/v1/refresh", json!({"file": format!("{table}.mql"), "force": true}))
                    .await
                    .unwrap_or_else(|problem| panic!("{problem}"));
            }
            // A strict watermark misses a row that ties with it, which is why `>=` with KEYS exists.
            let expected = if added && *kind != "after" { json!([[1], [2]]) } else { json!([[1]]) };
            assert_eq!(
                server.rows(&format!("SELECT id FROM {own}.{table} ORDER BY id")).await,
                expected,
                "{table}"
            );
        }
        for database in &project.databases {
            database.run("INSERT INTO src VALUES (2, '2026-01-02 12:00:00.123456')").await;
        }
    }
}

#[tokio::test]
async fn ado_strings_connect() {
    let project = Project::with_databases("CREATE TABLE a (id INTEGER); INSERT INTO a VALUES (1)").await;
    let parts = |index: usize| {
        let (port, database) =
            project.databases[index].url.rsplit(':').next().unwrap().split_once('/').unwrap();
        format!("Port={port};Initial Catalog={database};User ID=weir;Password=\"${{PASSWORD}}\";")
    };
    let connections = json!({
        "named": format!("Provider=PostgreSQL OLE DB Provider;Data Source=127.0.0.1;{}", parts(0)),
        "told": {"url": format!("server=127.0.0.1;SslMode=Required;{}", parts(1)), "provider": "MariaDB"},
        "file": "Data Source=lite.db;Version=3;",
        "unclear": "server=db;user id=app;password=hunter2",
        "xdb-query": "<its own warehouse>",
    });
    project.write("connections.json", connections.to_string());
    let server = Server::with(&project, Shape::One, &[("PASSWORD", "test-password")]);
    assert_eq!(server.value("SELECT count(*) FROM named.a x, told.a y, file.a z").await, 1);
    let problem = server.data("FROM unclear.a").await.unwrap_err();
    assert!(
        problem.to_string().contains("add a provider") && !problem.to_string().contains("hunter2"),
        "{problem}"
    );
}
