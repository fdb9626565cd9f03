//! Rows that come in over REST and from the command line.

use serde_json::{Value, json};

use super::parquet_files;
use crate::support::{Project, Server, Shape};

#[tokio::test]
async fn every_format_loads() {
    for shape in Shape::BOTH {
        let project = Project::empty();
        let server = Server::with(&project, shape, &[]);
        let sql = "SELECT value AS id, CASE value % 3 WHEN 0 THEN NULL WHEN 1 THEN '' ELSE '0' || value END AS note FROM range(20000)";
        for (round, format) in weir_formats::Format::READ[..5].iter().copied().enumerate() {
            let reply = server
                .post(&format!("/v1/query?format={}", format.name()))
                .json(&json!({"query": sql}))
                .send()
                .await;
            let mut body = reply.unwrap().bytes().await.unwrap();
            if format.name() == "json" {
                body = serde_json::from_slice::<Value>(&body).unwrap()["data"].to_string().into();
            }
            let written = server.upload("t?keys=id", format.media_type(), body).await.unwrap();
            assert_eq!(
                (&written["rows"], &written["updated"]),
                (&json!(20_000), &json!(round.min(1) * 20_000))
            );
            assert_eq!(
                server.value(&format!("SELECT count(*) FROM (FROM t INTERSECT ({sql}))")).await,
                20_000
            );
        }
    }
}

#[tokio::test]
async fn an_upsert_replaces_whole_rows_across_partitions() {
    let project = Project::empty();
    let server = Server::start(&project);
    let row = |k: Value, year: Value, region: Value, v: &str| json!({"k": k, "_year": year, "a/b c": region, "v": v});
    let first = json!([
        row(json!(7), json!(2025), json!("x/y"), "old"),
        row(json!(null), json!(2025), json!("5%"), "old"),
        row(json!(1), json!(null), json!(null), "keep"),
        row(json!(2), json!(2025), json!("007"), "keep"),
        row(json!(3), json!(2025), json!("7"), "keep"),
    ]);
    server.put("t?keys=k&partition_by=_year,a/b c", first).await.unwrap();
    let second = json!([
        row(json!(7), json!(2026), json!("NULL"), "new"),
        row(json!(null), json!(2025), json!("5%"), "new")
    ]);
    assert_eq!(server.put("T", second).await.unwrap()["updated"], 2);
    let expected = json!([
        [1, null, null, "keep"],
        [2, 2025, "007", "keep"],
        [3, 2025, "7", "keep"],
        [7, 2026, "NULL", "new"],
        [null, 2025, "5%", "new"],
    ]);
    assert_eq!(server.rows("FROM t ORDER BY k").await, expected);
    server.call("/v1/tables/t/compact", json!({"compression": "zstd"})).await.unwrap();
    assert_eq!(server.rows("FROM t ORDER BY k").await, expected);
    assert_eq!(server.value("SELECT k FROM t WHERE _year IS NULL").await, 1);

    // A partial update keeps the other values, also of a row that moves. A new column is added.
    server
        .put("t?partial=true", json!([{"K": 2, "_year": 2030, "extra": true}, {"K": 9, "_year": 2030}]))
        .await
        .unwrap();
    let moved = json!([[2, 2030, "007", "keep", true], [9, 2030, null, null, null]]);
    assert_eq!(server.rows("SELECT * FROM t WHERE _year = 2030 OR k = 2 ORDER BY k").await, moved);
    let table = server.table("t").await;
    assert_eq!(
        (&table["keys"], &table["compression"], &table["rows"]),
        (&json!(["k"]), &json!("zstd"), &json!(6))
    );
    assert_eq!(
        parquet_files(table["location"].as_str().unwrap().as_ref()).len(),
        table["files"].as_array().unwrap().len()
    );
}

#[tokio::test]
async fn bad_rows_change_nothing() {
    let project = Project::empty();
    let server = Server::with(&project, Shape::Split, &[("WEIR_LIMITS__UPLOAD_SIZE", "1MB")]);
    server
        .data("CREATE TABLE t (id INT PRIMARY KEY, price DECIMAL(20,2), day DATE, code TEXT)")
        .await
        .unwrap();
    server
        .upload("t", "text/csv", "id,price,day,code\n1,123456789012345678.5,2026-01-02,1.50\n")
        .await
        .unwrap();
    let before = server.table("t").await;
    let late_failure: String =
        (0..20_000).map(|id| format!("{id},1,,\n")).chain(["2.5,1,,".into()]).collect();
    for (target, rows, status, words) in [
        ("t", "2,1,,\n2,1,,", 409, "duplicate key: id = 2 is in the rows more than once"),
        ("t", &late_failure, 422, "row 20001, column id: 2.5 can't be stored as integer"),
        ("t", "3000000000,1,,", 422, "row 1, column id"),
        ("t", "2,1.005,,", 422, "row 1, column price"),
        ("t", "2,1,,\n3,cheap,,", 422, "row 2, column price: cheap"),
        ("t", "2,1,2026-01-02 03:04:05,", 422, "row 1, column day"),
        ("t", "2,1,,\n3,1", 422, "line 3"),
        ("t?keys=day", "2,1,,", 400, "the table's keys are id"),
        ("t?key=id", "2,1,,", 400, "unknown field `key`"),
        ("u?keys=idd", "2,1,,", 400, "did you mean id?"),
        ("..%2Fx", "2,1,,", 400, "\"../x\" can't be the name"),
        ("nowhere.t", "2,1,,", 400, "unknown connection or schema nowhere"),
    ] {
        let problem =
            server.upload(target, "text/csv", format!("id,price,day,code\n{rows}")).await.unwrap_err();
        assert!(problem.status == status && problem.to_string().contains(words), "{problem}");
    }
    server.put("t", json!([{"id": 2}])).await.unwrap_err().assert(
        422,
        "invalid_value",
        "the rows lack the column price",
    );
    server.upload("t", "text/html", "").await.unwrap_err().assert(415, "unsupported_media_type", "text/csv");
    server.upload("t", "application/vnd.apache.parquet", "junk").await.unwrap_err().assert(
        422,
        "invalid_value",
        "parquet",
    );
    let failing = "INSERT INTO t (id) SELECT 10 + value + 0 * (1 / (value - 90000)) FROM range(100000)";
    server.data(failing).await.unwrap_err().assert(422, "invalid_value", "division by zero");
    assert_eq!(server.put("t", json!([])).await.unwrap()["rows"], 0);

    assert_eq!(server.table("t").await, before);
    assert_eq!(server.rows("FROM t").await, json!([[1, "123456789012345678.50", "2026-01-02", "1.50"]]));
    assert_eq!(Server::json(server.get("/v1/tables")).await.unwrap()["tables"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn a_load_larger_than_memory_streams() {
    let project = Project::empty();
    let server = Server::with(&project, Shape::One, &[("WEIR_LIMITS__MEMORY", "32MB")]);
    let shuffled = "SELECT value * 7919 % 300000 AS id, value % 3 AS part, 'old' AS v FROM range(300000)";
    server
        .data(&format!("CREATE TABLE t WITH (keys = 'id', partition_by = 'part') AS {shuffled}"))
        .await
        .unwrap();
    server.data("INSERT OR REPLACE INTO t SELECT value * 2, 0, 'new' FROM range(200000)").await.unwrap();
    let totals = server.rows("SELECT v, count(*), sum(id) FROM t GROUP BY v ORDER BY v").await;
    assert_eq!(totals, json!([["new", 200_000, 39_999_800_000i64], ["old", 150_000, 22_500_000_000i64]]));
    let repeated = "INSERT OR REPLACE INTO t SELECT value % 299999, 0, 'x' FROM range(300000)";
    server.data(repeated).await.unwrap_err().assert(409, "duplicate_key", "id = 0");
}

#[tokio::test]
async fn the_command_loads_embedded_and_through_a_server() {
    let project = Project::empty();
    let server = Server::start(&project);
    project.write("rows.csv", "id;day;v\n1;03/04/2026;a\n2;03/04/2026;b\n");
    std::process::Command::new("gzip").arg(project.path("rows.csv")).status().unwrap();
    let file = project.path("rows.csv.gz");
    for (target, summary) in
        [(&[][..], "2 rows added, 0 replaced"), (&["--server", &server.url], "0 rows added, 2 replaced")]
    {
        let load =
            [&["load", "t", file.to_str().unwrap(), "--keys", "id", "--partition-by", "v"], target].concat();
        assert!(project.output(&load).unwrap_err().contains("day_first"));
        let output = project.weir(&[&load[..], &["--day-first", "true"]].concat());
        assert!(String::from_utf8_lossy(&output.stderr).contains(summary), "{output:?}");
    }
    assert_eq!(
        server.rows("FROM t ORDER BY id").await,
        json!([[1, "2026-04-03", "a"], [2, "2026-04-03", "b"]])
    );
}

#[test]
fn a_full_disk_changes_nothing() {
    let project = Project::empty();
    project.output(&["query", "CREATE TABLE t AS SELECT 'first' AS v"]).unwrap();
    // Past a limit on the size of files, a write fails as it does on a full disk.
    let weir = project.command(&["query", "INSERT INTO t SELECT md5(value::text) FROM range(100000)"]);
    let mut limited = std::process::Command::new("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 1000; exec \"$@\"", "sh"])
        .arg(weir.get_program())
        .args(weir.get_args());
    let error = String::from_utf8(limited.output().unwrap().stderr).unwrap();
    assert!(error.contains("the disk is full"), "{error}");
    assert_eq!(project.output(&["query", "FROM t", "--format", "csv"]).unwrap(), "v\nfirst\n");
    assert_eq!(parquet_files(&project.path(".weir/data")).len(), 1);
}
