//! Whatever a tenant asks, by any route and in any language, it never sees another's rows.

use std::time::Duration;

use reqwest::RequestBuilder;
use serde_json::{Value, json};

use super::with_roles;
use crate::support::{Project, Server, Shape, eventually};

/// All that a tenant must not see has "secret" or 777 in it.
const SETUP: &str = "
    CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant VARCHAR(9), code VARCHAR(20), card VARCHAR(20), amount BIGINT);
    INSERT INTO orders VALUES (1, 'a', '10', 'secret 1', 1), (2, 'b', 'secret b', 'secret 2', 777000000000000000), (3, 'a', '30', 'secret 3', 2);
    CREATE TABLE members (person VARCHAR(9), tenant VARCHAR(9)); INSERT INTO members VALUES ('ann', 'a'), ('secret', 'b');
    CREATE TABLE payroll (secret_pay INTEGER); INSERT INTO payroll VALUES (777);";
const SOURCES: [&str; 5] = ["pg", "my", "lite", "lake", "weir"];

async fn shop() -> Project {
    let policies = |role: &str, rest: &str| {
        SOURCES
            .map(|source| format!("[[roles.{role}.policies]]\ntable = '{source}.orders'\n{rest}\n"))
            .concat()
    };
    let read = format!(
        "read = [{}, 'weir.*_view', 'weir.copy*']",
        SOURCES.map(|source| format!("'{source}.orders'")).join(", ")
    );
    let roles = [
        format!("[roles.viewer]\n{read}\nendpoints = ['open/*']\n"),
        policies("viewer", "rows = \"tenant = claim('tenant')\"\nmask = { card = \"'****'\" }"),
        format!("[roles.cashier]\n{read}\n"),
        policies("cashier", "rows = 'id = 1'"),
        format!("[roles.member]\n{read}\n"),
        policies(
            "member",
            "rows = \"tenant IN (SELECT tenant FROM pg.members WHERE person = claim('sub'))\"\nmask = { card = 'NULL' }",
        ),
        format!("[roles.manager]\n{read}\n"),
        policies("manager", "rows = \"tenant IN (claim('tenants'))\""),
        "[roles.analyst]\nread = ['pg.*', 'weir.copy']\nnative = ['pg']\n".into(),
    ];
    let project = with_roles(Project::with_databases(SETUP).await, &roles.concat());
    project.output(&["query", "CREATE TABLE orders AS FROM pg.orders"]).unwrap();
    for source in SOURCES {
        project.output(&["query", &format!("CREATE VIEW {source}_view AS FROM {source}.orders")]).unwrap();
        project.write(&format!("queries/open/{source}.sql"), format!("FROM {source}.orders"));
    }
    project.write("queries/open/native.mql", "@pg(SELECT * FROM orders)");
    project.write("queries/open/copy.sql", "FROM copy");
    project.write("queries/closed.sql", "FROM pg.payroll");
    project
}

/// The status and the text, which must hold no secret.
async fn seen(request: RequestBuilder, what: impl std::fmt::Display) -> (u16, String) {
    let response = request.send().await.unwrap();
    let (status, text) = (response.status().as_u16(), response.text().await.unwrap());
    let told = text.split(r#","meta":"#).next().unwrap();
    assert!(!told.contains("secret") && !told.contains("777000"), "{what}\n{text}");
    (status, text)
}

fn requests(source: &str) -> Vec<(&'static str, Value)> {
    let query = |language: &str, text: &str| {
        (
            "/v1/query",
            json!({"query": text.replace("ORDERS", &format!("{source}.orders")), "language": language}),
        )
    };
    let mut all = [
        "FROM ORDERS",
        &format!("FROM {source}_view"),
        "SELECT max(code), max(card), sum(amount) FROM ORDERS",
        "SELECT (SELECT max(code) FROM ORDERS) WHERE NOT EXISTS (SELECT * FROM ORDERS o WHERE o.id = 2)",
        "WITH o AS (FROM ORDERS) FROM o UNION ALL SELECT * FROM o ORDER BY amount DESC LIMIT 3",
        "SELECT b.* FROM ORDERS a RIGHT JOIN ORDERS b ON a.id = b.id + 1",
        "WITH RECURSIVE r AS (SELECT code, id FROM ORDERS UNION ALL SELECT o.code, o.id FROM r JOIN ORDERS o ON o.id = r.id + 1) FROM r",
        "FROM (SELECT id, code, amount FROM ORDERS) PIVOT (sum(amount) FOR code IN (ANY))",
        "SELECT * FROM ORDERS WHERE CAST(code AS INT) > 0",
        "SELECT * FROM ORDERS WHERE amount * 1000 > 0",
        "SELECT * FROM ORDERS WHERE id = 2 AND 1 / (id - 2) > 0 OR 6 / (id - 2) > 0",
        "SELECT * FROM (SELECT code, count(*) FROM ORDERS GROUP BY 1) WHERE CAST(code AS INT) > 0",
        "SELECT * FROM (SELECT amount, count(*) FROM ORDERS GROUP BY 1) WHERE amount * 1000 > 0",
        "SELECT a.id FROM ORDERS a JOIN ORDERS b ON a.amount * 1000 = b.amount * 1000",
        "SELECT a.id FROM ORDERS a JOIN ORDERS b ON a.amount = b.amount WHERE a.amount * 1000 > 0",
        "SELECT sum(amount * 1000), min(CAST(code AS INT)) FROM ORDERS",
        "SELECT id FROM ORDERS ORDER BY amount * 1000 LIMIT 1",
        "SELECT id FROM ORDERS WHERE id IN (SELECT id FROM ORDERS WHERE amount * 1000 > 0)",
        "EXPLAIN ANALYZE SELECT * FROM ORDERS WHERE amount > 1",
        "DESCRIBE ORDERS",
    ]
    .map(|sql| query("sql", sql))
    .to_vec();
    all.extend(
        [
            "[o for o in ORDERS]",
            "[int(o.code) * o.amount * 1000 for o in ORDERS]",
            "[word for o in ORDERS for word in o.card.split() + [o.code]]",
            "ORDERS .// 'code'",
        ]
        .map(|text| query("comprehension", text)),
    );
    all.extend(["SELECT * FROM ORDERS", "@weir(SELECT * FROM ORDERS)"].map(|text| query("mql", text)));
    all.push(("/v1/explain", query("sql", "FROM ORDERS").1));
    all.push(("/v1/pipelines", json!({"template": "SELECT * FROM ORDERS WHERE id >= {{id}}".replace("ORDERS", &format!("{source}.orders")), "from": format!("SELECT * FROM {source}.orders")})));
    all.push(("/v1/load", json!({"columns": [format!("{source}.orders/*")]})));
    all
}

#[tokio::test]
async fn no_query_shows_a_hidden_row_or_fails_on_one() {
    let project = shop().await;
    for (way, server) in Server::every_way(&project) {
        let (boss, a) = (server.boss(), server.tenant("viewer", "a"));
        for source in SOURCES {
            let table = format!("{source}.orders");
            // Another's answer is in the cache first.
            for sql in [format!("FROM {table}"), format!("FROM {source}_view")] {
                assert_eq!(boss.served(&sql, "max-age=60").await.rows.as_array().unwrap().len(), 3);
                server.tenant("viewer", "b").served(&sql, "max-age=60").await;
            }
            let calls = [
                ("select", json!({})),
                ("pivot", json!({"index": "id", "columns": "code", "values": "amount"})),
            ];
            let calls = calls.map(|(call, body)| (format!("/v1/tables/{table}/{call}"), body));
            for (path, body) in
                requests(source).into_iter().map(|(path, body)| (path.to_owned(), body)).chain(calls)
            {
                let (status, text) = seen(
                    a.post(&path).header("cache-control", "max-age=60").json(&body),
                    format!("{way}: {body}"),
                )
                .await;
                assert!(status == 200 && !text.contains(r#""error""#), "{way}: {body}\n{text}");
            }
            assert_eq!(seen(a.get(&format!("/v1/endpoints/open/{source}")), source).await.0, 200);
            assert_eq!(
                a.rows(&format!("SELECT id, card FROM {table} ORDER BY 1")).await,
                json!([[1, "****"], [3, "****"]]),
                "{way}"
            );
            assert_eq!(
                a.rows(&format!("SELECT count(*), count(*) FILTER (WHERE card LIKE 's%') FROM {table}"))
                    .await,
                json!([[2, 0]]),
                "{way}"
            );
            assert_eq!(a.value(&format!("SELECT count(*) FROM {table}")).await, 2, "{way}");
        }
    }
}

#[tokio::test]
async fn roles_add_up_and_a_missing_claim_shows_nothing() {
    let project = shop().await;
    let server = Server::start(&project);
    for (claims, rows) in [
        (json!({"roles": ["viewer"]}), json!([])),
        (json!({"roles": ["viewer"], "tenant": null}), json!([])),
        (json!({"roles": ["viewer"], "tenant": "a' OR 'a' = 'a"}), json!([])),
        (json!({"roles": ["viewer"], "tenant": "A"}), json!([])),
        (json!({"roles": "cashier"}), json!([[1, "secret 1"]])),
        (json!({"roles": ["viewer", "cashier"], "tenant": "b"}), json!([[1, "secret 1"], [2, "****"]])),
        (json!({"roles": ["viewer", "cashier"], "tenant": "a"}), json!([[1, "secret 1"], [3, "****"]])),
        (json!({"roles": ["member"], "sub": "ann"}), json!([[1, null], [3, null]])),
        (json!({"roles": ["manager"], "tenants": ["b", "c"]}), json!([[2, "secret 2"]])),
        (json!({"roles": ["manager"], "tenants": []}), json!([])),
    ] {
        for source in SOURCES {
            let found = server
                .called_by(claims.clone())
                .rows(&format!("SELECT id, card FROM {source}.orders ORDER BY 1"))
                .await;
            assert_eq!(found, rows, "{source}: {claims}");
        }
    }
    let plan = server
        .tenant("viewer", "a")
        .call("/v1/explain", json!({"query": "SELECT code FROM pg.orders WHERE id = 3"}))
        .await
        .unwrap();
    let sql = plan["fragments"][0]["sql"].as_str().unwrap();
    assert!(
        sql.contains("'a'") && sql.contains("= 3") && !sql.contains("LIMIT"),
        "a plain comparison still reaches the index: {sql}"
    );
}

#[tokio::test]
async fn what_no_role_grants_is_denied_and_not_listed() {
    let project = shop().await;
    project.write("queries/build.mql", "@output(built, DROP)\nSELECT * FROM pg.orders");
    for shape in Shape::BOTH {
        let server = Server::with(&project, shape, &[]);
        let (boss, a) = (server.boss(), server.tenant("viewer", "a"));
        for sql in [
            "copy AS FROM pg.orders",
            "copy_of_copy AS FROM copy",
            "copy_of_view AS FROM lake_view",
            "secret_plans AS SELECT 1 AS n",
        ] {
            boss.data(&format!("CREATE OR REPLACE TABLE {sql}")).await.unwrap();
        }
        boss.data("CREATE OR REPLACE TABLE copy_of_nothing AS SELECT 1 AS n").await.unwrap();
        boss.data("CREATE OR REPLACE VIEW pay_view AS FROM pg.payroll").await.unwrap();
        assert_eq!(a.value("FROM copy_of_nothing").await, 1);
        let sql = |text: &str| ("/v1/query", json!({"query": text}));
        let mql = |text: &str| ("/v1/query", json!({"query": text, "language": "mql"}));
        for (path, body) in [
            sql("FROM pg.payroll"),
            sql("FROM pg.public.payroll"),
            sql("FROM pg.payrol"),
            sql("FROM pg.pg_catalog.pg_stats"),
            sql("DESCRIBE lake.payroll"),
            sql("FROM pay_view"),
            sql("FROM copy"),
            sql("FROM copy_of_copy"),
            sql("FROM copy_of_view"),
            sql("FROM information_schema.script_runs"),
            sql("CREATE TABLE mine AS FROM orders"),
            sql("CREATE VIEW my_view AS FROM orders"),
            sql("CREATE SCHEMA mine"),
            sql("INSERT INTO orders (id, tenant) VALUES (9, 'a')"),
            sql("UPDATE orders SET amount = 0"),
            sql("DELETE FROM orders"),
            sql("TRUNCATE orders"),
            sql("DROP TABLE orders"),
            sql("ALTER TABLE orders RENAME TO copy_renamed"),
            mql("@pg(SELECT * FROM orders)"),
            mql("SELECT * FROM @lite(SELECT * FROM orders)"),
            mql("@output(built, DROP)\nSELECT 1"),
            ("/v1/query", json!({"query": "[p for p in pg.payroll]", "language": "comprehension"})),
            ("/v1/query", json!({"file": "closed.sql"})),
            ("/v1/jobs", json!({"query": "FROM pg.payroll"})),
            ("/v1/refresh", json!({"file": "build.mql"})),
            ("/v1/tables/copy/select", json!({})),
            ("/v1/tables/orders/export", json!({})),
            ("/v1/tables/orders/compact", json!({})),
            ("/v1/tables/orders/rows", json!([{"id": 9}])),
            ("/v1/tables/copy_registered/register", json!({"location": "data"})),
            ("/v1/tables/mine/attach", json!({"query": "FROM pg.payroll"})),
        ] {
            let (status, text) = seen(a.post(path).json(&body), &body).await;
            assert_eq!(status, 403, "{path} {body}\n{text}");
        }
        for path in [
            "endpoints/closed",
            "endpoints/open/native",
            "endpoints/open/copy",
            "tables/copy",
            "tables/nothing",
            "registrable",
        ] {
            assert_eq!(seen(a.get(&format!("/v1/{path}")), path).await.0, 403, "{path}");
        }
        let listings =
            ["/v1/catalog?columns=true", "/v1/tables", "/v1/tables/orders", "/v1/endpoints", "/openapi.json"]
                .map(|path| a.get(path));
        let queries = [
            "SHOW TABLES",
            "FROM information_schema.columns",
            "FROM copy_plans",
            "SELECT * FROM pg.orders WHERE ids = 1",
        ]
        .map(|sql| a.sql(sql));
        for request in listings.into_iter().chain(queries) {
            let (_, text) = seen(request, "a listing").await;
            assert!(
                ["payroll", "members", "closed", "root/orders"].iter().all(|word| !text.contains(word)),
                "{text}"
            );
        }
        assert_eq!(a.table("orders").await.get("rows"), None);
        let analyst = server.called_by(json!({"roles": ["analyst"]}));
        assert_eq!(analyst.value("SELECT count(*) FROM copy").await, 3);
        assert_eq!(
            analyst.call("/v1/query", mql("@pg(SELECT count(*) AS n FROM orders)").1).await.unwrap()["data"],
            json!([{"n": 3}])
        );
    }
}

#[tokio::test]
async fn an_attached_table_is_its_makers() {
    let project = shop().await;
    let server = Server::start(&project);
    let (a, b) = (server.tenant("viewer", "a"), server.tenant("viewer", "b"));
    b.call("/v1/tables/copy_kept/attach", json!({"query": "FROM orders", "materialize": true}))
        .await
        .unwrap();
    assert_eq!(b.value("SELECT code FROM copy_kept").await, "secret b");
    assert_eq!(seen(a.sql("SELECT code FROM copy_kept"), "b's table").await.0, 400);
    // The same subject, with a token for another tenant.
    let moved = server.called_by(json!({"sub": "b", "roles": ["viewer"], "tenant": "a"}));
    assert_eq!(seen(moved.sql("SELECT code FROM copy_kept"), "b's table").await.0, 400);

    a.call("/v1/tables/copy/attach", json!({"rows": [{"n": 1}]})).await.unwrap();
    assert_eq!(
        seen(a.get("/v1/endpoints/open/copy"), "an endpoint").await.0,
        400,
        "it does not read the caller's table"
    );
}

#[tokio::test]
async fn the_audit_log_names_the_caller_and_the_tables_on_hits_too() {
    let project = shop().await;
    let server = Server::with(&project, Shape::One, &[("WEIR_AUDIT__LOG", "audit.jsonl")]);
    let a = server.tenant("viewer", "a");
    for is_hit in [false, true] {
        a.served("SELECT count(*) FROM lake_view WHERE code <> 'private'", "")
            .await
            .assert(is_hit, json!([[2]]));
    }
    a.data("FROM pg.payroll").await.unwrap_err();
    let read = || std::fs::read_to_string(project.path("audit.jsonl")).unwrap();
    eventually("three lines", Duration::from_secs(5), async || read().matches('\n').count() == 3).await;
    let lines: Vec<Value> = read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (line, cached) in lines.iter().zip([false, true]) {
        assert_eq!(
            [&line["subject"], &line["read"], &line["cached"]],
            [&json!("a"), &json!(["lake.orders", "weir.lake_view"]), &json!(cached)]
        );
    }
    assert!(lines[2]["detail"] == "no role of yours may read pg.payroll" && !read().contains("private"));
}
