//! Native fragments, nested in every direction.

use rand::prelude::*;
use serde_json::{Value, json};

use super::DATABASES;
use crate::support::{Database, Project, Server, Shape, number_setting};

#[tokio::test]
async fn fragments_nest_in_every_direction() {
    let project = Project::with_databases(include_str!("../fixtures/common.sql")).await;
    let server = Server::with(&project, Shape::Split, &[]);
    for outer in ["pg", "my", "lite", "lake"] {
        for inner in ["pg", "my", "lite", "lake"] {
            for (sql, expected) in [
                (
                    "SELECT a.id, x.tag FROM a JOIN @in(SELECT * FROM b) x ON x.id = a.id ORDER BY 1",
                    json!([[2, "x"], [3, "y"]]),
                ),
                ("SELECT count(*) FROM a, @in(SELECT * FROM b WHERE id > 9)", json!([[0]])),
                ("WITH x AS (@in(SELECT id FROM b)) SELECT max(id) FROM x", json!([[4]])),
                ("SELECT id FROM a WHERE id = @in(SELECT min(id) FROM b);", json!([[2]])),
                ("SELECT count(*) FROM a WHERE @in(SELECT id FROM b WHERE id > 9) IS NULL", json!([[3]])),
                ("SELECT id FROM a WHERE id IN @in(SELECT id FROM c)", json!([[3]])),
                ("SELECT count(*) FROM a WHERE id NOT IN (@in(SELECT id FROM b WHERE id > 9))", json!([[3]])),
                (
                    "SELECT id FROM events WHERE moment = @in(SELECT moment FROM events WHERE id = @out(SELECT 2))",
                    json!([[2]]),
                ),
            ] {
                let script = format!(
                    "@{outer}({})",
                    sql.replace("@in(", &format!("@{inner}(")).replace("@out(", &format!("@{outer}("))
                );
                assert_eq!(server.mql(&script).await, expected, "{script}");
            }
        }
        server.mql_error(&format!("@{outer}(SELECT @pg(SELECT id FROM a))")).await.assert(
            422,
            "invalid_value",
            "row",
        );
    }
}

#[tokio::test]
async fn a_fragment_has_its_sources_meaning() {
    let project = Project::with_databases(include_str!("../fixtures/common.sql")).await;
    let server = Server::start(&project);
    for (script, expected) in [
        (
            "@my(SELECT count(*), 9 / 4, sum(price) FROM colours, numbers WHERE s = 'red' AND id = 1)",
            json!([[2, 2.25, 39.98]]),
        ),
        (
            r"@my(SELECT ')\'@a', `id`, @n := 5, @n = 5, @@autocommit FROM a WHERE id = 1 # )@b
           )",
            json!([[")'@a", 1, 5, 1, 1]]),
        ),
        (
            r"@pg(SELECT $x$)@a$x$, E'\')', ARRAY[1] <@ARRAY[1], ARRAY[1] @> ARRAY[2] /* /* ) */ @b */, '{}'::jsonb, 1, 1)",
            json!([[")@a", "')", true, false, "{}", 1, 1]]),
        ),
        ("@lite(SELECT id AS [)@a], typeof(1.5) FROM a WHERE id = 1 -- )\n)", json!([[1, "real"]])),
        (
            "@input(pg)\nSELECT price, s FROM numbers, fruit WHERE id = 1 ORDER BY s LIMIT 2",
            json!([[19.99, "apple"], [19.99, "Mango"]]),
        ),
        ("@xdb-query(SELECT count(*) FROM my.a JOIN @lake(SELECT * FROM b) USING (id))", json!([[2]])),
    ] {
        assert_eq!(server.mql(script).await, expected, "{script}");
    }
    for source in DATABASES {
        let reply = server
            .call(
                "/v1/query",
                json!({"query": format!("@{source}(SELECT price FROM numbers)"), "language": "mql"}),
            )
            .await;
        assert_eq!(reply.unwrap()["columns"][0]["type"], "decimal(10,2)");
        for write in
            ["DELETE FROM a", "DELETE FROM a RETURNING id", "SELECT 1; DELETE FROM a", "DROP TABLE a"]
        {
            server.mql_error(&format!("@{source}({write})")).await;
        }
        assert_eq!(server.value(&format!("SELECT count(*) FROM {source}.a")).await, 3);
    }
    server.mql("@pg(SELECT set_config('default_transaction_read_only', 'off', false))").await;
    assert_eq!(
        server.mql("@pg(SELECT current_setting('default_transaction_read_only'))").await,
        json!([["on"]])
    );
}

#[tokio::test]
async fn siblings_run_at_once() {
    let database = Database::postgres().await;
    // Each call ends only once the other has begun.
    let meet = "CREATE FUNCTION meet(own int, other int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN
        PERFORM pg_advisory_lock(own);
        WHILE NOT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = other) LOOP PERFORM pg_sleep(0.01); END LOOP;
        RETURN 1; END $$";
    database.run(meet).await;
    let project = Project::with_connections(json!({"pg": database.url}));
    let server = Server::with(&project, Shape::One, &[("WEIR_LIMITS__QUERY_TIMEOUT", "30s")]);
    assert_eq!(
        server
            .mql("SELECT x FROM @pg(SELECT meet(71, 72) x) a JOIN @pg(SELECT meet(72, 71) x) b USING (x)")
            .await,
        json!([[1]])
    );
    assert_eq!(
        server.mql("@pg(SELECT @pg(SELECT meet(73, 74)) + @pg(SELECT meet(74, 73)))").await,
        json!([[2]])
    );
}

#[tokio::test]
async fn errors_name_the_file_line_and_column() {
    let project = Project::with_databases("CREATE TABLE a (id INTEGER); INSERT INTO a VALUES (0)").await;
    project.write("queries/bad.mql", "SELECT *\n  FROM @pg(SELECT nothing FROM a) x");
    project.write("queries/one.mql", "FROM two.mql");
    project.write("queries/two.mql", "FROM @one.mql");
    project.write("queries/p.mql", "@output(same) FROM q.mql");
    project.write("queries/q.mql", "@output(weir.SAME) SELECT 1");
    let server = Server::with(&project, Shape::Split, &[]);
    for (script, status, words) in [
        ("SELECT 1,\n @pg(SELECT max(id FROM a)", 400, "@pg( is never closed at 2:2"),
        ("SELECT @pgg(SELECT 1)", 400, "unknown connection pgg at 1:8; did you mean pg?"),
        ("@my(SELECT\n 1 + @gone)", 400, "the parameter @gone has no value at 2:6"),
        ("@pg(SELECT 'open)", 400, "a quote is never closed at 1:12"),
        ("SELECT * FROM @pg(\nSELECT id FROM a\n) x WHERE idd = 1", 400, "unknown column idd at 3:11"),
        ("SELECT * FROM @pg(SELECT 1 / id FROM a)", 422, "connection pg: division by zero at 1:19"),
        (
            "SELECT * FROM @bad.mql",
            400,
            "queries/bad.mql: connection pg: column \"nothing\" does not exist at 2:12",
        ),
        ("FROM one.mql", 400, "a cycle: queries/one.mql -> queries/two.mql -> queries/one.mql at 1:6"),
        ("FROM p.mql", 400, "also writes weir.same"),
        ("FROM @../../outside.mql", 403, "outside the project at 1:6"),
        ("FROM @missing.mql", 404, "there is no file missing.mql"),
        ("@output(t, DROPP) SELECT 1", 400, "DROPP"),
        ("@output(t, DROP) @cache(MAX_AGE=3X) SELECT 1", 400, "MAX_AGE=24H, found \"MAX_AGE=3X\" at 1:18"),
        ("@output(t) SELECT 1 AS id WHERE 1 > 1 + @weir(SELECT max(id) FROM t)", 400, "COALESCE"),
        ("@output(t, DROP) SELECT id FROM pg.a WHERE id > @weir(SELECT max(id) FROM t)", 400, "remove DROP"),
    ] {
        let problem = server.mql_error(script).await;
        assert!(problem.status == status && problem.to_string().contains(words), "{script}\n{problem}");
    }
    server.mql_error(&"@weir(".repeat(100_000)).await.assert(400, "syntax_error", "nested 32 deep");
}

#[tokio::test]
async fn no_value_changes_the_structure_of_a_query() {
    const PIECES: &[&str] = &[
        "'", "\"", "\\", "`", "--", "/*", "*/", "#", "$$", ";", ")", "(", "@x", "@pg(", "{{v}}", " OR 1=1",
        "\n", "é", "%", "]", "{", ",", "E", "NULL", "?",
    ];
    let mut random = StdRng::seed_from_u64(number_setting("WEIR_TEST_SEED", 1));
    let project = Project::with_databases("CREATE TABLE a (id INTEGER)").await;
    let server = Server::start(&project);
    let texts: Vec<String> = (0..number_setting("WEIR_TEST_ROUNDS", 40))
        .map(|_| (0..random.random_range(0..6)).map(|_| *PIECES.choose(&mut random).unwrap()).collect())
        .collect();
    for source in ["pg", "my", "lite", "weir"] {
        for text in &texts {
            let script = format!(
                "@{source}(SELECT @v AS a, x.v, 1-@n AS n FROM @weir(SELECT @v AS v) x WHERE x.v IN (@list))"
            );
            let rows = server.mql_with(&script, json!({"v": text, "n": -1, "list": ["other", text]})).await;
            assert_eq!(
                rows.unwrap_or_else(|problem| panic!("{source}: {text}: {problem}")),
                json!([[text, text, 2]]),
                "{source}"
            );
        }
        let quote = if source == "my" { '`' } else { '"' };
        let template =
            format!("@{source}(SELECT '<{{{{v}}}}>' AS {quote}n{{{{v}}}}.{quote}, 1-{{{{n}}}} AS n)");
        let rows: Value = texts.iter().map(|text| json!({"v": text, "n": -1})).collect();
        let runs = server
            .call(
                "/v1/pipelines",
                json!({"template": template, "language": "mql", "rows": rows, "parallel": 4}),
            )
            .await
            .unwrap();
        for (text, run) in texts.iter().zip(runs.as_array().unwrap()) {
            assert_eq!(run["data"], json!([{format!("n{text}."): format!("<{text}>"), "n": 2}]), "{run}");
        }
    }
}
