//! Saved queries as endpoints.

use serde_json::json;

use super::{Served, counting_database, with_roles};
use crate::support::{Project, Server, Shape};

const SALES: &str = "-- Sales in one country.
-- @param country text = 'US'
-- @param ids bigint[] optional
-- @param since date = '2026-01-01'
-- @param least decimal = 0.5
SELECT id FROM lake.sales
WHERE country = $country AND day >= $since AND price >= $least AND ($ids IS NULL OR id IN ($ids)) ORDER BY id";

fn project() -> Project {
    let rows = "id,country,day,price\n1,US,2026-01-05,1.5\n2,US,2026-02-01,9.25\n3,O'Z,2026-03-01,2\n4,US,2025-01-01,3\n";
    let project = Project::with_files(&[("sales.csv", rows)]);
    project.write("queries/shop/sales.sql", SALES);
    project
        .write("queries/double.pql", "# @param n integer\n[s.id * n for s in lake.sales order by s.id][:2]");
    project
}

#[tokio::test]
async fn parameters_are_typed_validated_and_defaulted() {
    let project = project();
    for shape in Shape::BOTH {
        let server = Server::with(&project, shape, &[]);
        let get = |rest: &str| server.get(&format!("/v1/endpoints/{rest}"));
        for (rest, rows) in [
            ("shop/sales", json!([[1], [2]])),
            ("shop/sales?country=O'Z", json!([[3]])),
            ("shop/sales?country=US'%20OR%20''='", json!([])),
            ("shop/sales?ids=2,4&since=2020-01-01", json!([[2], [4]])),
            ("shop/sales?ids=1&ids=9", json!([[1]])),
            ("shop/sales?ids=", json!([])),
            ("shop/sales?least=1.51", json!([[2]])),
            ("double?n=5", json!([5, 10])),
        ] {
            Served::of(get(rest)).await.assert(false, rows.clone());
            Served::of(get(rest)).await.assert(true, rows);
        }
        for (rest, status, words) in [
            ("shop/sales?ids=1,x", 400, "parameter ids: \"x\" is not a bigint"),
            ("shop/sales?since=2026-02-30", 400, "is not a date"),
            ("shop/sales?country=a&country=b", 400, "takes one value"),
            ("shop/sales?contry=US", 400, "did you mean country?"),
            ("double", 400, "the parameter n needs a value"),
            ("double?n=1&lake=1", 400, "no parameter lake"),
            ("double?n=99999999999", 400, "is not a"),
            ("nothing", 404, "no endpoint nothing"),
            ("..%2Fconnections", 404, "no endpoint"),
            ("%FF", 400, "UTF-8"),
        ] {
            let problem = Server::json(get(rest)).await.expect_err(rest);
            assert!(problem.status == status && problem.to_string().contains(words), "{rest}: {problem}");
        }
        assert_eq!(
            get("shop/sales?format=csv&ids=2")
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap()
                .trim()
                .lines()
                .last(),
            Some("2")
        );
        let api = Server::json(server.get("/openapi.json")).await.unwrap();
        let described = &api["paths"]["/v1/endpoints/shop/sales"]["get"];
        let ids = described["parameters"]
            .as_array()
            .unwrap()
            .iter()
            .find(|parameter| parameter["name"] == "ids")
            .unwrap();
        assert!(
            described["summary"] == "Sales in one country."
                && ids["schema"]["items"]["type"] == "integer"
                && ids["required"] == false
        );
    }
    assert_eq!(
        project.output(&["exec", "shop/sales.sql", "-p", "ids=[2]", "--format", "json"]).unwrap().trim(),
        r#"[{"id":2}]"#
    );
}

#[tokio::test]
async fn a_changed_file_holds_from_the_next_request() {
    let project = project();
    let server = Server::start(&project);
    let get = || server.get("/v1/endpoints/n");
    for n in 1..4 {
        project.write("queries/n.sql", format!("SELECT {n}"));
        Served::of(get()).await.assert(false, json!([[n]]));
        Served::of(get()).await.assert(true, json!([[n]]));
    }
    project.write("queries/n.mql", "SELECT 4");
    Server::json(get()).await.unwrap_err().assert(409, "conflict", "queries/n.sql or queries/n.mql");
    std::fs::remove_file(project.path("queries/n.sql")).unwrap();
    Served::of(get()).await.assert(false, json!([[4]]));
    project.write("queries/n.mql", "-- @param n number\nSELECT @n");
    Server::json(get()).await.unwrap_err().assert(
        400,
        "invalid_query",
        "queries/n.mql: unknown type number at 1:1",
    );
    let listed = Server::json(server.get("/v1/endpoints")).await.unwrap()["endpoints"].take();
    assert!(
        listed[0]["name"] == "double"
            && listed[1]["error"].is_object()
            && listed[2]["parameters"][0]["default"] == json!(["US"]),
        "{listed}"
    );
}

#[tokio::test]
async fn a_get_never_writes() {
    let project = project();
    project.write("queries/totals.mql", "@output(totals, DROP)\nSELECT count(*) AS n FROM lake.sales");
    project.write("queries/make.sql", "CREATE TABLE made AS SELECT 1");
    let server = Server::start(&project);
    Server::json(server.get("/v1/endpoints/make")).await.unwrap_err().assert(
        405,
        "method_not_allowed",
        "a GET never",
    );
    Server::json(server.get("/v1/endpoints/totals")).await.unwrap_err().assert(
        409,
        "conflict",
        "not been built",
    );
    assert!(!project.path(".weir").exists());
    project.output(&["refresh", "totals.mql"]).unwrap();
    project.write("data/sales.csv", "id\n1\n");
    Served::of(server.get("/v1/endpoints/totals")).await.assert(false, json!([[4]]));
    project.output(&["update", "totals.mql"]).unwrap();
    Served::of(server.get("/v1/endpoints/totals")).await.assert(false, json!([[1]]));
}

#[tokio::test]
async fn a_role_may_have_an_endpoint_and_no_queries_of_its_own() {
    let database = counting_database().await;
    let project = with_roles(
        Project::with_connections(json!({"pg": database.url})),
        "[roles.widget]\nendpoints = ['open_*']",
    );
    project.write("queries/open_n.mql", "-- @param k integer = 1\n-- @max_age 1h\n@pg(SELECT n * @k FROM t)");
    project.write("queries/closed.sql", "SELECT 1");
    let server = Server::start(&project);
    let widget = server.called_by(json!({"roles": ["widget"]}));
    Served::of(widget.get("/v1/endpoints/open_n?k=3")).await.assert(false, json!([[3]]));
    database.run("UPDATE t SET n = 2").await;
    Served::of(widget.get("/v1/endpoints/open_n?k=3")).await.assert(true, json!([[3]]));
    Served::of(widget.get("/v1/endpoints/open_n?k=3").header("cache-control", "max-age=0"))
        .await
        .assert(false, json!([[6]]));
    widget.data("SELECT 1").await.unwrap_err().assert(403, "forbidden", "queries of its own");
    Server::json(widget.get("/v1/endpoints/closed")).await.unwrap_err().assert(403, "forbidden", "closed");
    assert_eq!(
        Server::json(widget.get("/v1/endpoints")).await.unwrap()["endpoints"].as_array().unwrap().len(),
        1
    );
}
