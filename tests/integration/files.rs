//! CSV, JSON and Parquet files, as people and programs save them.

use serde_json::{Value, json};

use crate::support::{Project, Server};

async fn read(server: &Server, table: &str) -> Value {
    server
        .data(&format!("FROM lake.{table} ORDER BY 1"))
        .await
        .unwrap_or_else(|problem| panic!("{table}: {problem}"))
}

#[tokio::test]
async fn every_spelling_of_a_csv_gives_the_same_table() {
    let files = [
        (
            "clean.csv",
            "id,zip,price,day,paid,note\n1,00123,1234.5,2026-03-04,true,\"a,b\"\n2,,0.25,2026-12-31,false,\"\"\n",
        ),
        (
            "windows.CSV",
            "\u{feff}id,zip,price,day,paid,note\r\n1,00123,\"1,234.50\",3/4/2026,TRUE,\"a,b\"\r\n2,,.25,12/31/2026,FALSE,\"\"",
        ),
        (
            "german.csv",
            "id;zip;price;day;paid;note\n1;00123;1.234,5;04.03.2026;True;a,b\n2;;0,25;31.12.2026;False;\"\"\n",
        ),
        (
            "tabs.tsv",
            "id\tzip\tprice\tday\tpaid\tnote\n1\t00123\t1234.5\t4 Mar 2026\ttrue\ta,b\n2\t\t2.5e-1\tDecember 31, 2026\tfalse\t\"\"\n",
        ),
        (
            "report.csv",
            "Sales report,,,,,\n\n id , zip,price,day,paid,note\n,,,,,\n 1,00123, 1234.5 ,04/03/2026,true,\"a,b\"\n\n2,,0.25,31/12/2026,false,\"\"\n,,,,,\n",
        ),
        (
            "typed.csv",
            "id, zip, price, day, paid, note\n1, 00123, 1234.5, 2026-03-04, true, \"a,b\"\n2, , 0.25, 2026-12-31, false, \"\"\n",
        ),
        (
            "ended.csv",
            "id|zip|price|day|paid|note|\n1|00123|1234.5|2026-03-04|true|a,b|\n2||0.25|2026-12-31|false|\"\"|\n",
        ),
    ];
    let project = Project::with_files(&files);
    for (tool, extension) in [("gzip", "gz"), ("bzip2", "bz2")] {
        let packed =
            std::process::Command::new(tool).arg("-c").arg(project.path("data/clean.csv")).output().unwrap();
        project.write(&format!("data/{tool}.csv.{extension}"), packed.stdout);
    }
    let expected = json!([
        {"id": 1, "zip": "00123", "price": 1234.5, "day": "2026-03-04", "paid": true, "note": "a,b"},
        {"id": 2, "zip": null, "price": 0.25, "day": "2026-12-31", "paid": false, "note": ""},
    ]);
    let server = Server::start(&project);
    for table in ["clean", "windows", "german", "tabs", "report", "typed", "ended", "gzip", "bzip2"] {
        assert_eq!(read(&server, table).await, expected, "{table}");
    }
}

#[tokio::test]
async fn types_fit_every_value() {
    let late = format!("v\n{}n/b\n", "1\n".repeat(50_000));
    let project = Project::with_files(&[
        ("late.csv", &late),
        ("signs.csv", "amount,label\n\"(1,000.50)\",(1)\n2.25-,(2)\n−3,(3)\n"),
        (
            "digits.csv",
            "big,exact,moment,missing\n123456789012345678901,1234567890123456.789,2026-01-02 03:04:05+01:00,NA\n1,1,2026-01-02T03:04Z,2\n",
        ),
        (
            "events.jsonl",
            "{\"id\": 1, \"big\": 123456789012345678901, \"at\": \"2026-01-02\", \"user\": {\"tags\": [\"a\"]}}\n\n{\"id\": 2.5, \"code\": \"7\"}\n",
        ),
    ]);
    let server = Server::start(&project);
    assert_eq!(server.value("SELECT max(v) FROM lake.late").await, "n/b");
    let signs = server.rows("SELECT sum(amount), min(label) FROM lake.signs").await;
    assert_eq!(signs, json!([[-1005.75, "(1)"]]));
    assert_eq!(
        read(&server, "digits").await,
        json!([
            {"big": 1, "exact": 1.0, "moment": "2026-01-02T03:04:00Z", "missing": 2},
            {"big": "123456789012345678901", "exact": "1234567890123456.789", "moment": "2026-01-02T02:04:05Z", "missing": null},
        ])
    );
    assert_eq!(
        read(&server, "events").await,
        json!([
            {"id": 1.0, "big": "123456789012345678901", "at": "2026-01-02", "user": {"tags": ["a"]}, "code": null},
            {"id": 2.5, "big": null, "at": null, "user": null, "code": "7"},
        ])
    );
    assert_eq!(server.value("SELECT count(*) FROM lake.events").await, 2);

    project.write("data/late.csv", "v,w\n1,2\n");
    assert_eq!(read(&server, "late").await, json!([{"v": 1, "w": 2}]));
}

#[tokio::test]
async fn a_file_that_is_unclear_gets_a_reason() {
    let project = Project::with_files(&[
        ("dates.csv", "day\n03/04/2026\n"),
        ("ragged.csv", "a,b\r\n1,2\r\n\r\n1,2,3\r\n"),
        ("open.csv", "a,b\n1,\"2\n3,4\n"),
        ("broken.jsonl", "{\"a\": 1}\n{\"a\": }\n"),
        ("fake.parquet", "not Parquet at all"),
        ("twice.csv", "a\n1\n"),
        ("twice.jsonl", "{\"a\": 2}"),
    ]);
    project.write("data/latin.csv", b"a\nfine\ncaf\xe9\n");
    let server = Server::start(&project);
    for (table, words) in [
        ("dates", "dates.csv: column day: 03/04/2026 can be read in two ways"),
        ("ragged", "ragged.csv: line 4: the row has 3 fields and the header 2"),
        ("open", "open.csv: line 2: a quote is never closed"),
        ("latin", "latin.csv: line 3: the text is not UTF-8"),
        ("broken", "broken.jsonl: row 2"),
        ("fake", "fake.parquet"),
        ("twice", "twice.csv or twice.jsonl"),
    ] {
        let problem = server.data(&format!("FROM lake.{table}")).await.unwrap_err();
        assert!(problem.to_string().contains(words), "{problem}");
    }
    assert_eq!(server.value("FROM lake.\"twice.jsonl\"").await, 2);
    project.write("connections.json", json!({"lake": {"url": "file://data", "day_first": true}}).to_string());
    assert_eq!(Server::start(&project).value("FROM lake.dates").await, "2026-04-03");
}

#[tokio::test]
async fn folder_names_are_columns() {
    let project = Project::with_files(&[]);
    project.write("data/parquet/_SUCCESS", "");
    project.write("data/parquet/_temporary/half.parquet", "still being written");
    for (id, folder) in (1..).zip([
        "_place=in%2Fout/month=03/code=007",
        "_place=New%20York/month=11/code=7",
        "_place=5%25/month=__HIVE_DEFAULT_PARTITION__/code=7",
    ]) {
        // Later files have one more column.
        let (query, csv) = match id {
            1 => ("SELECT 1::int AS id".into(), "id\n1\n".into()),
            _ => (format!("SELECT 'n' AS note, {id} AS id"), format!("note,id\nn,{id}\n")),
        };
        project.write_parquet(&format!("data/parquet/{folder}/part.parquet"), &query);
        project.write(&format!("data/csv/{folder}/part.csv"), csv);
    }
    for (way, server) in Server::every_way(&project) {
        for table in ["parquet", "csv"] {
            let all = server
                .data(&format!("SELECT id, note, _place, month, code FROM lake.{table} ORDER BY id"))
                .await;
            let expected = json!([
                {"id": 1, "note": null, "_place": "in/out", "month": 3, "code": "007"},
                {"id": 2, "note": "n", "_place": "New York", "month": 11, "code": "7"},
                {"id": 3, "note": "n", "_place": "5%", "month": null, "code": "7"},
            ]);
            assert_eq!(all.unwrap(), expected, "{way}");
            for (filter, id) in
                [("month = 3", 1), ("_place = 'New York'", 2), ("month IS NULL", 3), ("note IS NULL", 1)]
            {
                assert_eq!(
                    server.value(&format!("SELECT id FROM lake.{table} WHERE {filter}")).await,
                    id,
                    "{way}"
                );
            }
        }
    }
}
