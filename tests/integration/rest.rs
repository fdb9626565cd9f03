//! The shapes of requests and replies.

use arrow::array::RecordBatch;
use serde_json::{Value, json};

use crate::support::{Problem, Project, Server, Shape};

async fn text(server: &Server, path: &str, sql: &str) -> String {
    let request = server.post(path).header("content-type", "application/sql").body(sql.to_owned());
    request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn the_reply_names_and_types_its_columns() {
    let server = Server::start(&Project::empty());
    let sql = "SELECT t.id, t.id, id + 1, NULL AS note, * FROM (SELECT 1 AS id) t";
    let reply = server.call("/v1/query", json!({"query": sql})).await.unwrap();
    assert_eq!(reply["data"].to_string(), r#"[{"id":1,"id_1":1,"id + 1":2,"note":null,"id_2":1}]"#);
    assert_eq!(reply["columns"][0], json!({"name": "id", "type": "bigint"}));
    assert_eq!(reply["meta"]["rows"], 1);
    assert!(reply["meta"]["query_id"].is_string());
    assert_eq!(server.data("SELECT 1 WHERE false").await.unwrap(), json!([]));
}

#[tokio::test]
async fn json_loses_no_digit() {
    let server = Server::start(&Project::empty());
    let sql = "SELECT 9007199254740992 AS a, 9007199254740995 AS b, 1234567890123.45 AS c, 12345678901234.56 AS d, \
        -0.05 AS e, 'inf'::double AS f, 'nan'::double AS g, NULL::double AS h, 0.5::double AS i";
    let floats = r#""f":"Infinity","g":"NaN","h":null,"i":0.5}"#;
    for (numbers, exact) in [
        (
            "auto",
            r#"{"a":9007199254740992,"b":"9007199254740995","c":1234567890123.45,"d":"12345678901234.56","e":-0.05,"#,
        ),
        (
            "number",
            r#"{"a":9007199254740992,"b":9007199254740995,"c":1234567890123.45,"d":12345678901234.56,"e":-0.05,"#,
        ),
        (
            "string",
            r#"{"a":"9007199254740992","b":"9007199254740995","c":"1234567890123.45","d":"12345678901234.56","e":"-0.05","#,
        ),
    ] {
        let reply = server
            .post("/v1/query?format=ndjson")
            .json(&json!({"query": sql, "numbers": numbers}))
            .send()
            .await;
        assert_eq!(reply.unwrap().text().await.unwrap(), format!("{exact}{floats}\n"));
    }
    let nested = "SELECT [{a: 9007199254740995, b: 'x\"'}, NULL] AS l, MAP {1: [1.5]} AS m, INTERVAL '-90 minutes' AS i";
    let expected =
        json!([{"l": [{"a": "9007199254740995", "b": "x\""}, null], "m": {"1": [1.5]}, "i": "PT-1H-30M"}]);
    assert_eq!(server.data(nested).await.unwrap(), expected);
}

#[tokio::test]
async fn every_format_holds_the_same_rows() {
    let project = Project::with_files(&[("keep.csv", "")]);
    let server = Server::start(&project);
    let sql = "SELECT value AS id, CASE value % 3 WHEN 0 THEN NULL WHEN 1 THEN '' ELSE upper('a,\"b\"\n') END AS note \
        FROM range(100000) ORDER BY 1";
    assert!(
        text(&server, "/v1/query?format=csv", sql)
            .await
            .starts_with("id,note\n0,\n1,\"\"\n2,\"A,\"\"B\"\"\n\"\n")
    );
    let fetch = async |accept: &str| {
        let reply = server
            .post("/v1/query")
            .header("accept", accept)
            .json(&json!({"query": sql}))
            .send()
            .await
            .unwrap();
        assert!(
            accept.contains(reply.headers()["content-type"].to_str().unwrap().split(';').next().unwrap())
        );
        reply.bytes().await.unwrap()
    };
    let whole: Value = serde_json::from_slice(&fetch("text/csv;q=0.5, application/json").await).unwrap();
    project.write("data/a.json", whole["data"].to_string());
    project.write("data/b.ndjson", fetch("application/x-ndjson").await);
    project.write("data/c.csv", fetch("*/*, text/csv").await);
    project.write("data/d.parquet", fetch("application/vnd.apache.parquet").await);
    for table in ["a", "b", "c", "d"] {
        let same = format!("SELECT count(*) FROM (SELECT * FROM lake.{table} INTERSECT ({sql}))");
        assert_eq!(server.value(&same).await, 100_000, "{table}");
    }
    let arrow = fetch("application/vnd.apache.arrow.stream").await;
    let batches: Vec<RecordBatch> =
        arrow::ipc::reader::StreamReader::try_new(&arrow[..], None).unwrap().flatten().collect();
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 100_000);
    // Browsers and JDBC can't read the view layout.
    assert_eq!(batches[0].schema().field(1).data_type(), &arrow::datatypes::DataType::Utf8);
}

#[tokio::test]
async fn parameters_are_values() {
    let project = Project::with_databases(include_str!("fixtures/common.sql")).await;
    for shape in Shape::BOTH {
        let server = Server::with(&project, shape, &[]);
        for (sql, params, expected) in [
            ("SELECT id FROM pg.b WHERE tag = $tag AND id > $id", json!({"tag": "x", "id": 2}), json!([4])),
            ("SELECT id FROM my.a WHERE id > ? ORDER BY id LIMIT ?", json!([1, 1]), json!([2])),
            ("SELECT $2 + $1 * $1 AS id", json!([3, 0.5]), json!([9.5])),
            (
                "SELECT id FROM lite.a WHERE id IN ($ids) ORDER BY 1",
                json!({"ids": [1, 3, null]}),
                json!([1, 3]),
            ),
            ("SELECT id FROM pg.a WHERE id NOT IN $ids AND id < 2", json!({"ids": []}), json!([1])),
            ("SELECT id FROM pg.a WHERE id = ANY($ids)", json!({"ids": [2]}), json!([2])),
            ("SELECT id FROM my.texts WHERE s = $s", json!({"s": "\\' OR 1=1 -- "}), json!([6])),
            ("SELECT id FROM pg.texts WHERE s = $s", json!({"s": 123}), json!([])),
            ("SELECT id FROM pg.events WHERE day = $day", json!({"day": "2025-02-20"}), json!([2])),
            ("SELECT id FROM my.numbers WHERE price = $price", json!({"price": 19.99}), json!([1])),
            (
                "SELECT id FROM pg.b WHERE ($tag IS NULL OR tag = $tag) AND id = 3",
                json!({"tag": null}),
                json!([3]),
            ),
            (
                "SELECT id FROM lake.a WHERE id = (SELECT max(id) FROM pg.a WHERE id < $n)",
                json!({"n": 3}),
                json!([2]),
            ),
        ] {
            let reply = server.call("/v1/query", json!({"query": sql, "params": params})).await;
            let data = reply.unwrap_or_else(|problem| panic!("{problem}\n{sql}"))["data"].take();
            assert_eq!(
                data.as_array().unwrap().iter().map(|row| row["id"].clone()).collect::<Value>(),
                expected,
                "{sql}"
            );
        }
    }
}

#[tokio::test]
async fn a_bad_request_gets_a_problem() {
    let server = Server::start(&Project::empty());
    let sql = json!({"query": "SELECT 1"});
    for (request, status, code, words) in [
        (server.post("/v1/query").body("SELECT 1"), 400, "bad_request", "application/sql"),
        (
            server.post("/v1/query").json(&json!({"query": "SELECT 1", "param": {}})),
            400,
            "bad_request",
            "param",
        ),
        (
            server.post("/v1/query").json(&json!({"query": "SELECT 1", "params": 1})),
            400,
            "invalid_parameter",
            "array",
        ),
        (
            server.post("/v1/query").json(&json!({"query": "1", "language": "lisp"})),
            400,
            "unsupported",
            "lisp",
        ),
        (server.post("/v1/query?format=xml").json(&sql), 400, "bad_request", "xml"),
        (
            server.post("/v1/query").header("accept", "image/png").json(&sql),
            406,
            "not_acceptable",
            "text/csv",
        ),
        (server.get("/v1/query"), 405, "method_not_allowed", "GET"),
        (server.get("/v2"), 404, "not_found", "/v2"),
    ] {
        Problem::of(request.send().await.unwrap()).await.assert(status, code, words);
    }
    assert!(server.get("/readyz").send().await.unwrap().status().is_success());
}

#[tokio::test]
async fn a_failure_cannot_pass_for_a_result() {
    for shape in Shape::BOTH {
        let server = Server::with(&Project::empty(), shape, &[]);
        let failing_at = |row| format!("SELECT value, 1 / (value - {row}) AS error FROM range(1000000)");
        server.data(&failing_at(10_000)).await.unwrap_err().assert(422, "invalid_value", "division by zero");
        for format in ["json", "ndjson", "csv", "arrow"] {
            let request = server
                .post(&format!("/v1/query?format={format}"))
                .json(&json!({"query": failing_at(900_000)}));
            let reply = request.send().await.unwrap();
            assert_eq!(reply.status(), 200);
            assert!(reply.bytes().await.is_err(), "{format}");
        }
    }
}
