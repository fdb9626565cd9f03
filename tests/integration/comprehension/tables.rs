//! The language over databases, files and stored tables.

use serde_json::json;

use super::{ask, cases_in, check};
use crate::support::{Project, SOURCES, Server};

pub(super) const SHOP: &str = r#"
    CREATE TABLE client (id INTEGER PRIMARY KEY, name VARCHAR(20), since DATE, note JSON);
    INSERT INTO client VALUES (1, 'Mira', '2024-02-29', '{"tags": ["new", "web"], "home": {"town": "Cork"}}'),
        (2, 'olek', '2025-01-01', '{"tags": [], "home": {"town": "Linz", "floor": 2}}'), (3, NULL, NULL, NULL);
    CREATE TABLE product (id INTEGER PRIMARY KEY, client_id INTEGER, price DECIMAL(9,2), stock INTEGER, weight DOUBLE PRECISION);
    INSERT INTO product VALUES (10, 2, 30.00, -7, 0.5), (11, 1, 12.50, 7, 2.5), (12, 2, 0.05, 0, NULL), (13, NULL, NULL, NULL, 1.5);
"#;

#[tokio::test]
async fn every_source_gives_pythons_answer() {
    let project = Project::with_databases(SHOP).await;
    let cases = cases_in(include_str!("tables.txt"));
    for (way, server) in Server::every_way(&project) {
        for source in SOURCES {
            check(
                &server,
                &way,
                cases.iter().map(|(query, value)| (query.replace("db.", &format!("{source}.")), *value)),
            )
            .await;
        }
    }
}

#[tokio::test]
async fn a_column_that_is_declared_json_is_a_value() {
    let project = Project::with_databases(SHOP).await;
    for (way, server) in Server::every_way(&project).skip(1).step_by(2) {
        for source in &SOURCES[..3] {
            let query = format!(
                "[select (c.note, len(c.note or []) as keys) for c in {source}.client order by c.id desc][:2]"
            );
            check(&server, &way, [(query, r#"[{"note": null, "keys": 0}, {"note": {"tags": [], "home": {"town": "Linz", "floor": 2}}, "keys": 2}]"#)]).await;
        }
    }
}

#[tokio::test]
async fn paths_and_patterns_work_on_files_and_stored_tables() {
    let pets = r#"
        {"name": "Fig", "years": 3, "home": {"town": "Cork", "floor": 2}, "toys": [{"kind": "ball", "price": 2}, {"kind": "mouse"}]}
        {"name": "Rex", "years": 9, "home": {"town": "Cork", "floor": 0, "yard": true}, "toys": []}
        {"name": "Pip", "years": 12, "chip": "A7", "home": {"town": "Linz", "floor": 5}, "toys": [{"kind": "bell", "price": 5}]}
        {"name": "Moe"}"#;
    let feeds = "id,body\n1,<feed><entry id='a'><title>Tea &amp; jam</title></entry><entry id='b'><title>Oil</title></entry></feed>\n";
    let project = Project::with_files(&[("pets.ndjson", pets), ("feeds 2026.csv", feeds)]);
    project.output(&["query", "CREATE TABLE pets AS SELECT * FROM lake.pets"]).unwrap();
    let cases = cases_in(include_str!("documents.txt"));
    for (way, server) in Server::every_way(&project).skip(1).step_by(2) {
        for table in ["lake.pets", "pets"] {
            check(&server, &way, cases.iter().map(|(query, value)| (query.replace("PETS", table), *value)))
                .await;
        }
    }
}

#[tokio::test]
async fn a_parameter_joins_a_table() {
    let project = Project::with_databases(SHOP).await;
    let server = Server::start(&project);
    let query = "[select (w.label, p.id) for w in wanted for p in pg.product where p.client_id == w.client and p.id >= first order by p.id desc]";
    for (first_client, expected) in
        [(json!(1), json!([12, 11])), (json!("1"), json!([12])), (json!(null), json!([13, 12]))]
    {
        let wanted = json!([{"client": first_client, "label": "a"}, {"client": 2, "label": "b"}]);
        let rows = ask(&server, query, json!({"wanted": wanted, "first": 11})).await.unwrap();
        assert_eq!(
            rows.as_array().unwrap().iter().map(|row| row["id"].clone()).collect::<serde_json::Value>(),
            expected
        );
    }
    assert_eq!(
        ask(&server, "[c.name for c in pg.client where low <= c.id < high]", json!([1, 2])).await.unwrap(),
        json!(["Mira"])
    );
}

/// Over a column, a text is read straight into the variables. Over a parameter, it becomes a document first.
#[tokio::test]
async fn a_column_of_irregular_texts_gives_what_a_list_of_them_does() {
    let texts = [
        r#"{"a": {"b": 1, "c": "x"}, "k": 5}"#,
        r#" {"k": 6, "\u0061": {"c": null, "b": {"b": [2, {"b": 3}]}}} "#,
        r#"{"a": {"b": 4, "c": 1}, "a": {"c": 2}, "k": 7}"#,
        r#"{"a": 1, "a": {"b": 5, "b": 6, "c": 3}, "k": "7"}"#,
        r#"{"a": [{"b": 7, "c": 0}, {"b": 8}], "k": 8}"#,
        r#"{"a": "{\"b\": 9, \"c\": 9}", "k": 9}"#,
        r#"[{"a": {"b": 10, "c": 0}, "k": 1}]"#,
        r#"{"a": {"b": 11, "c": 0}, "k": 9} and more"#,
        r#"{"a": null, "k": 9}"#,
        "<r><a><b>12</b></a></r>",
        "13",
        "",
    ];
    let rows = json!(
        texts
            .iter()
            .map(Some)
            .chain([None])
            .zip(0..)
            .map(|(text, id)| json!({"id": id, "doc": text}))
            .collect::<Vec<_>>()
    );
    let project = Project::empty();
    let server = Server::start(&project);
    server.put("docs", rows.clone()).await.unwrap();
    for clauses in [
        "for v in r.doc ./ 'a' ./ 'b'",
        "for v in r.doc .// 'b'",
        "let v = r.doc ./ 'a'",
        "match {'a': {'b': as v, 'c': as c}, 'k': as k} in r.doc where k != 5",
        "match {'a': {}, 'k': as k} in r.doc let v = try k + 1 except 0",
    ] {
        let query = format!("[select [r.id, v] for r in ROWS {clauses} order by r.id, str(v)]");
        let expected = ask(&server, &query.replace("ROWS", "given"), json!({"given": rows})).await.unwrap();
        assert!(expected.as_array().unwrap().len() > 3, "{expected}");
        assert_eq!(
            ask(&server, &query.replace("ROWS", "docs"), json!({})).await.unwrap(),
            expected,
            "{query}"
        );
    }
}
