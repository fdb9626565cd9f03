//! Writes under a policy.

use serde_json::json;

use super::with_roles;
use crate::support::{Project, Server, Shape};

const ROLES: &str = r#"
    [roles.editor]
    read = ["weir.*"]
    write = ["weir.*"]
    policies = [
        { table = "weir.notes", rows = "tenant = claim('tenant')" },
        { table = "weir.cards", mask = { number = "'****'" } },
    ]
    [roles.reader]
    read = ["weir.mine", "weir.out"]"#;

#[tokio::test]
async fn a_write_reaches_and_adds_only_the_callers_rows() {
    for shape in Shape::BOTH {
        let project = with_roles(Project::empty(), ROLES);
        project.write("queries/shared.mql", "@output(shared, DROP)\nSELECT * FROM notes");
        let server = Server::with(&project, shape, &[]);
        let (boss, a) = (server.boss(), server.tenant("editor", "a"));
        boss.data("CREATE TABLE notes (id INT PRIMARY KEY, tenant TEXT, n TEXT) AS VALUES (1, 'a', '1'), (2, 'b', 'x'), (3, 'a', '3')").await.unwrap();
        boss.data("CREATE TABLE cards AS SELECT '4111' AS number").await.unwrap();
        for sql in [
            "INSERT INTO notes VALUES (4, 'a', '4'), (5, 'b', '5')",
            "INSERT INTO notes (id) VALUES (5)",
            "INSERT OR REPLACE INTO notes VALUES (2, 'a', 'taken')",
            "UPDATE notes SET tenant = 'b'",
            "CREATE OR REPLACE TABLE notes AS SELECT 1 AS id, 'a' AS tenant",
            "TRUNCATE notes",
            "DROP TABLE notes",
            "ALTER TABLE notes DROP COLUMN tenant",
            "ALTER TABLE notes RENAME TO free",
            "UPDATE cards SET number = number",
        ] {
            a.data(sql).await.expect_err(sql).assert(403, "forbidden", "");
        }
        a.put("notes", json!([{"id": 2, "tenant": "a", "n": "taken"}])).await.unwrap_err().assert(
            403,
            "forbidden",
            "upsert",
        );
        a.call("/v1/refresh", json!({"file": "shared.mql"})).await.unwrap_err().assert(
            403,
            "forbidden",
            "hides rows",
        );

        assert_eq!(a.value("INSERT INTO notes VALUES (4, 'a', '4')").await, 1);
        assert_eq!(a.value("UPDATE notes SET n = n || '0' WHERE CAST(n AS INT) < 4").await, 2);
        assert_eq!(a.value("DELETE FROM notes WHERE id IN (2, 3)").await, 1);
        let merge = "MERGE INTO notes t USING (VALUES (2), (4)) s (id) ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = 'merged'";
        assert_eq!(a.value(merge).await, 1);
        assert_eq!(
            boss.rows("FROM notes ORDER BY id").await,
            json!([[1, "a", "10"], [2, "b", "x"], [4, "a", "merged"]])
        );

        a.data("CREATE TABLE mine AS FROM notes, cards").await.unwrap();
        a.call("/v1/query", json!({"query": "@output(out, DROP)\nSELECT id FROM notes", "language": "mql"}))
            .await
            .unwrap();
        let reader = server.called_by(json!({"roles": ["reader"]}));
        assert_eq!(
            reader.rows("SELECT id, number FROM mine JOIN out USING (id) ORDER BY 1").await,
            json!([[1, "****"], [4, "****"]])
        );
        assert_eq!(reader.value("SELECT count(*) FROM out").await, 2);

        // Nor do rows escape through a temporary table, an insert or a new name.
        for sql in [
            "CREATE TEMPORARY TABLE between AS FROM notes",
            "CREATE TABLE later (id INT)",
            "INSERT INTO later SELECT id FROM between",
            "ALTER TABLE cards RENAME TO moved",
        ] {
            boss.data(&sql.replace("between", "passing")).await.unwrap();
        }
        for table in ["mine", "out", "later", "moved"] {
            server.tenant("editor", "b").data(&format!("FROM {table}")).await.unwrap_err().assert(
                403,
                "forbidden",
                "granted by its name",
            );
        }
    }
}

#[tokio::test]
async fn roles_cover_models_and_functions() {
    let roles = "[roles.scorer]\nmodels = ['open*']\n[roles.nobody]\n";
    let project = with_roles(Project::empty(), roles);
    let server = Server::start(&project);
    let train = |name: &str| {
        format!(
            "CREATE OR REPLACE MODEL {name} WITH (model_class = 'Ridge', target_column = 'y') AS (SELECT value AS x, value AS y FROM range(9))"
        )
    };
    let predict = |name: &str| format!("SELECT count(*) FROM PREDICT (MODEL {name}, SELECT 1 AS x)");
    for name in ["open", "closed"] {
        server.boss().rows(&train(name)).await;
        assert_eq!(server.boss().value(&predict(name)).await, 1);
    }
    let (scorer, nobody) = (server.tenant("scorer", "a"), server.tenant("nobody", "a"));
    assert_eq!(scorer.value(&predict("open")).await, 1);
    assert_eq!(scorer.rows("SHOW MODELS").await.as_array().unwrap().len(), 1);
    for sql in [
        &predict("closed"),
        &train("open"),
        "DROP MODEL open",
        "DESCRIBE MODEL closed",
        "CREATE FUNCTION f(x INT) RETURN x",
        "EXPORT MODEL open WITH (location = 'a.weir')",
    ] {
        assert!((400..500).contains(&scorer.data(sql).await.unwrap_err().status), "{sql}");
    }
    nobody.call("/v1/models/open/predict", json!({"rows": [{"x": 1}]})).await.unwrap_err();
    nobody.data(&predict("open")).await.unwrap_err();
}
