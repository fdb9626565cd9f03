//! The table calls.

use serde_json::{Value, json};

use super::{parquet_files, values};
use crate::support::{Project, Server, Shape};

async fn market(project: &Project, shape: Shape) -> Server {
    let server = Server::with(project, shape, &[]);
    let quotes = "date,code,close,odd name\n2026-01-01,A,10,1\n2026-01-01,B,20,2\n2026-01-02,A,12,3\n2026-01-03,C,,4\n";
    server.upload("quotes?keys=date,code", "text/csv", quotes).await.unwrap();
    server
        .upload(
            "volumes",
            "text/csv",
            "date,code,volume\n2026-01-01,A,100\n2026-01-02,A,300\n2026-01-09,Z,1\n",
        )
        .await
        .unwrap();
    server.upload("names?keys=code", "text/csv", "code,name\nA,Alpha\n").await.unwrap();
    server
}

async fn data(server: &Server, path: &str, body: Value) -> Value {
    server.call(path, body).await.unwrap_or_else(|problem| panic!("{problem}"))["data"].take()
}

#[tokio::test]
async fn select_and_load() {
    let project = Project::empty();
    let server = market(&project, Shape::Split).await;
    let select = async |body| data(&server, "/v1/tables/quotes/select", body).await;
    let grouped = json!({
        "columns": ["code", "sum(close) AS total"], "where": "close > ? -- cheap ones go", "params": [1], "group_by": "code",
        "having": "count(*) > 0", "order_by": "total DESC", "limit": 1, "offset": 1,
    });
    assert_eq!(select(grouped).await, json!([{"code": "B", "total": 20}]));
    assert_eq!(
        values(select(json!({"columns": "code", "distinct": true, "order_by": ["code"]})).await),
        json!([["A"], ["B"], ["C"]])
    );
    assert_eq!(
        select(json!({"columns": ["odd name"], "where": "code = 'C'"})).await,
        json!([{"odd name": 4}])
    );
    assert_eq!(select(json!({})).await.as_array().unwrap().len(), 4);
    let escape = server.call("/v1/tables/quotes/select", json!({"where": "true) OR (true"})).await;
    escape.unwrap_err().assert(400, "syntax_error", "where");
    server.call("/v1/tables/quotes/select", json!({"colums": []})).await.unwrap_err().assert(
        400,
        "bad_request",
        "colums",
    );
    server.call("/v1/tables/nothing/select", json!({})).await.unwrap_err().assert(
        404,
        "not_found",
        "nothing",
    );

    let columns = ["quotes/code", "quotes/close AS price", "volumes/volume", "names/name"];
    let loaded = data(
        &server,
        "/v1/load",
        json!({"columns": columns, "where": "date = '2026-01-01'", "order_by": "code"}),
    )
    .await;
    let expected = json!([{"code": "A", "price": 10, "volume": 100, "name": "Alpha"}, {"code": "B", "price": 20, "volume": null, "name": null}]);
    assert_eq!(loaded, expected);
    let by_code = json!({"columns": ["names:name", "volumes:volume"], "sep": ":", "keys": ["code"], "order_by": "volume"});
    assert_eq!(values(data(&server, "/v1/load", by_code).await), json!([["Alpha", 100], ["Alpha", 300]]));
    server.call("/v1/load", json!({"columns": "quotes/clos"})).await.unwrap_err().assert(
        400,
        "unknown_column",
        "did you mean close?",
    );
}

#[tokio::test]
async fn pivot() {
    let project = Project::empty();
    let server = market(&project, Shape::One).await;
    let pivot = async |options: Value| {
        let mut body = json!({"index": "date", "columns": "code", "values": "close"});
        body.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        data(&server, "/v1/tables/quotes/pivot", body).await
    };
    assert_eq!(
        pivot(json!({})).await,
        json!([{"date": "2026-01-01", "A": 10.0, "B": 20.0}, {"date": "2026-01-02", "A": 12.0, "B": null}])
    );
    let all = pivot(
        json!({"aggfunc": "first", "dropna": false, "fill_value": 0, "order_by": "date DESC", "limit": 1}),
    )
    .await;
    assert_eq!(all, json!([{"date": "2026-01-03", "A": 0, "B": 0, "C": 0}]));
    let margins = pivot(json!({"aggfunc": "sum", "margins": true})).await;
    assert_eq!(
        values(margins),
        json!([["2026-01-01", 10, 20, 30], ["2026-01-02", 12, null, 12], ["All", 22, 20, 42]])
    );
    let several = pivot(json!({"index": [], "values": ["close", "odd name"], "aggfunc": "max", "on_in": ["B"], "where": "close > $n", "params": {"n": 0}})).await;
    assert_eq!(several, json!([{"B_close": 20, "B_odd name": 2}]));
    let two_levels = pivot(json!({"index": [], "columns": ["code", "date"], "aggfunc": "count"})).await;
    assert_eq!(two_levels, json!([{"A_2026-01-01": 1, "A_2026-01-02": 1, "B_2026-01-01": 1}]));
}

#[tokio::test]
async fn an_attached_table_is_its_callers_alone() {
    let project = Project::empty();
    let server = market(&project, Shape::Split).await;
    let post = async |session: &str, path: &str, body: Value| {
        Server::json(server.post(path).header("weir-session", session).json(&body)).await
    };
    let query = async |session, sql: &str| {
        post(session, "/v1/query", json!({"query": sql})).await.map(|mut reply| values(reply["data"].take()))
    };
    post("one", "/v1/tables/mine/attach", json!({"rows": [{"code": "A"}]})).await.unwrap();
    for (name, materialize) in [("live", false), ("frozen", true)] {
        let count = json!({"query": "SELECT count(*) FROM quotes JOIN mine USING (code);", "materialize": materialize});
        post("one", &format!("/v1/tables/{name}/attach"), count).await.unwrap();
    }
    let again =
        post("one", "/v1/tables/mine/attach", json!({"rows": [{"code": "B"}], "replace": false})).await;
    again.unwrap_err().assert(409, "already_exists", "mine");
    post("one", "/v1/tables/mine/attach", json!({"rows": [{"code": "B"}], "replace": true})).await.unwrap();
    assert_eq!(query("one", "SELECT * FROM live, temp.frozen").await.unwrap(), json!([[1, 2]]));

    query("two", "FROM mine").await.unwrap_err().assert(400, "unknown_table", "mine");
    query("two", "FROM \"temp:one\".mine").await.unwrap_err();
    assert!(!query("two", "SHOW TABLES").await.unwrap().to_string().contains("mine"));
    query("one", "CREATE VIEW lasting AS FROM mine").await.unwrap_err().assert(400, "unknown_table", "mine");
    query("one", "DROP TABLE mine").await.unwrap();
}

#[tokio::test]
async fn a_registered_folder_is_never_changed() {
    let project = Project::empty();
    let server = Server::start(&project);
    project.write_parquet("exports/sales/year=2025/a.parquet", "SELECT 1 AS id");
    project.write_parquet(".weir/tables/root/beside/a.parquet", "SELECT 5 AS id");
    let registrable =
        async || Server::json(server.get("/v1/registrable")).await.unwrap()["registrable"].take();
    assert_eq!(
        registrable().await.as_array().unwrap().iter().map(|folder| &folder["name"]).collect::<Vec<_>>(),
        ["beside", "sales"]
    );
    assert_eq!(
        server.call("/v1/tables/sales/register", json!({})).await.unwrap()["partition_by"],
        json!(["year"])
    );
    server.call("/v1/tables/beside/register", json!({"keys": ["id"]})).await.unwrap();
    assert_eq!(registrable().await, json!([]));
    for location in ["..", "/etc", ".weir/tables/root/beside"] {
        server.call("/v1/tables/x/register", json!({"location": location})).await.unwrap_err().assert(
            403,
            "forbidden",
            "inside the project",
        );
    }

    project.write_parquet("exports/sales/year=2026/b.parquet", "SELECT 2 AS id");
    assert_eq!(server.rows("FROM sales").await, json!([[1, 2025]]));
    server.call("/v1/tables/sales/refresh", json!({})).await.unwrap();
    server.data("DELETE FROM sales WHERE id = 1").await.unwrap();
    assert_eq!(server.rows("FROM sales").await, json!([[2, 2026]]));
    server.data("DROP TABLE sales, beside").await.unwrap();
    assert_eq!(parquet_files(&project.path("exports")).len(), 2);
    assert_eq!(parquet_files(&project.path(".weir/tables")).len(), 1);
}

#[tokio::test]
async fn refresh_picks_up_files_changed_by_hand() {
    let project = Project::empty();
    let server = Server::start(&project);
    server
        .put(
            "t?keys=id&partition_by=p",
            json!([{"id": 1, "p": "a"}, {"id": 2, "p": "b"}, {"id": 3, "p": "c"}]),
        )
        .await
        .unwrap();
    std::fs::remove_dir_all(project.path(".weir/tables/root/t/p=a")).unwrap();
    project.write_parquet(".weir/tables/root/t/p=d/mine.parquet", "SELECT unnest([2, 4]) AS id");
    for _ in 0..2 {
        server.call("/v1/tables/t/refresh", json!({})).await.unwrap();
        assert_eq!(server.rows("FROM t ORDER BY id").await, json!([[2, "d"], [3, "c"], [4, "d"]]));
    }
    assert_eq!(parquet_files(&project.path(".weir/tables")).len(), 2);

    let version = server.table("t").await["version"].as_i64();
    Server::json(server.delete("/v1/tables/t")).await.unwrap();
    Server::json(server.get("/v1/tables/t/columns")).await.unwrap_err().assert(404, "not_found", "t");
    assert!(server.put("t", json!([{"id": 1}])).await.unwrap()["version"].as_i64() > version);
}

#[tokio::test]
async fn files_that_a_filter_rules_out_are_not_opened() {
    let project = Project::empty();
    let server = Server::start(&project);
    for (id, part, word) in [(1, "a", "x"), (50, "a", "y"), (2, "b", "z")] {
        server.put("t?partition_by=part", json!([{"id": id, "part": part, "word": word}])).await.unwrap();
    }
    let filters = ["part = 'b'", "id BETWEEN 2 AND 9", "word > 'y'"];
    parquet_files(&project.path(".weir/data"))
        .iter()
        .filter(|file| file.to_string_lossy().contains("part=a"))
        .for_each(|file| std::fs::remove_file(file).unwrap());
    for filter in filters {
        assert_eq!(server.value(&format!("SELECT id FROM t WHERE {filter}")).await, 2);
    }
    server.data("SELECT sum(id) FROM t").await.unwrap_err();
}
