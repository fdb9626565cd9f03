//! The commands.

use serde_json::json;

use crate::support::{Database, Project, Server};

#[test]
fn query_prints_the_same_embedded_and_through_a_server() {
    let project = Project::with_files(&[("t.csv", "id,code\n1,007\n22,\"a\u{1b}b\"\n")]);
    let server = Server::start(&project);
    for target in [&[][..], &["--server", &server.url]] {
        let query = |arguments: &[&str]| project.output(&[&["query"], arguments, target].concat());
        let table = "+----+----------+\n| id | code     |\n+----+----------+\n|  1 | 007      |\n| 22 | a\\u{1b}b |\n+----+----------+\n";
        assert_eq!(query(&["FROM lake.t"]).unwrap(), table);
        let sql = "SELECT id FROM lake.t WHERE code = $code AND id IN ($ids)";
        assert_eq!(
            query(&[sql, "-p", "code=007", "-p", "ids=[1,2]", "--format", "json"]).unwrap(),
            "[{\"id\":1}]\n"
        );
        assert_eq!(query(&["-- none\nFROM lake.t LIMIT 0", "--format", "csv"]).unwrap(), "id,code\n");
        let expected = "  SELECT cod FROM lake.t\n         ^\nerror: unknown column cod (line 1, column 8)\nhint: did you mean code?\n";
        assert_eq!(query(&["SELECT cod FROM lake.t"]).unwrap_err(), expected);
    }
    assert!(!project.path(".weir").exists(), "reading left state behind");
}

#[tokio::test]
async fn views_outlive_the_process_in_either_catalog() {
    let postgres = format!("[catalog]\nurl = \"{}\"", Database::postgres().await.url);
    for settings in ["", &postgres] {
        let project = Project::empty();
        project.write("weir.toml", settings);
        let server = Server::start(&project);
        server.data("FROM v").await.unwrap_err();
        assert_eq!(project.output(&["query", "CREATE VIEW v AS SELECT 1 AS x"]).unwrap(), "");
        assert_eq!(server.value("FROM v").await, 1);
        assert_eq!(project.path(".weir").exists(), settings.is_empty());
    }
}

#[tokio::test]
async fn check_tries_every_connection() {
    let database = Database::postgres().await;
    let mut connections = json!({"db": database.url.replace("test-password", "${PASSWORD}")});
    let project = Project::with_connections(connections.clone());
    let check = || project.command(&["check"]).env("PASSWORD", "test-password").output().unwrap();
    assert!(check().status.success());

    connections["typo"] = json!({"url": "file://.", "max_conections": 2});
    project.write("connections.json", connections.to_string());
    let output = check();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(!output.status.success());
    assert!(
        report.contains("ok      db    postgres, 0 tables")
            && report.contains("unknown option max_conections"),
        "{report}"
    );
}

#[test]
fn bad_settings_are_named_but_not_quoted() {
    for (file, text, words) in [
        ("weir.toml", "[planner]\npushdwn = false", "pushdwn"),
        ("weir.toml", "[limits]\nmemory = \"lots\"", "512MB"),
        ("weir.toml", "[cluster]\nsecret = hunter2", "weir.toml, line 2"),
        ("connections.json", "{\n\"db\": \"postgres://a:hunter2@b\",\n}", "line 3"),
        ("connections.json", "{\"weir\": \"file://.\"}", "built in"),
    ] {
        let project = Project::empty();
        project.write(file, text);
        let error = project.output(&["check"]).unwrap_err();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_demo_joins_its_sources() {
    let project = Project::empty();
    project.write("notes.txt", "mine");
    let mut server = Server::unstarted();
    server.spawn(&mut project.command(&["demo"]));
    let sql = "SELECT count(*) FROM shop.orders o JOIN shop.customers c ON c.id = o.customer_id
        JOIN lake.products p ON p.id = o.product_id JOIN lake.countries n ON n.code = c.country";
    assert_eq!(server.value(sql).await, 20_000);
    assert!(project.path("weir-demo/shop.db").exists() && !project.path("connections.json").exists());
}

#[test]
fn check_finds_faulty_scripts() {
    let project = Project::empty();
    project.write("queries/good.mql", "SELECT 1");
    assert!(project.output(&["check"]).unwrap().contains("queries/good.mql"));
    project.write("queries/loop.mql", "SELECT * FROM loop.mql");
    project.write("queries/open.mql", "SELECT * FROM @weir(SELECT 1");
    assert!(project.output(&["check"]).unwrap_err().contains("2 of 4 checks failed"));
}
