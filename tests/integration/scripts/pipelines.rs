//! Templates, and the runs of a pipeline.

use serde_json::{Value, json};

use crate::support::{Project, Server, Shape};

#[tokio::test]
async fn templates_render_for_the_query() {
    let project = Project::with_connections(json!({"my-db": "mysql://127.0.0.1:1/unused"}));
    let server = Server::start(&project);
    let row = json!({
        "name": "O'Brien \\", "n": -2, "digits": "123", "none": null, "empty": "", "source": "my-db", "yes": true,
        "json": "{\"inner\": {\"k\": \"v\"}}", "list": "[{\"a\": \"x\"}, {\"a\": \"y\"}]", "plain": [1, 2],
    });
    for (template, expected) in [
        ("'{{name}}' \"{{{name}}}\" E'{{& name}}'", Ok(r#"'O''Brien \' "O'Brien \" E'O''Brien \\'"#)),
        ("@{{source}}(SELECT '{{name}}')", Ok(r"@my-db(SELECT 'O''Brien \\')")),
        (
            "1-{{n}}, {{digits}}, {{none}}, t{{empty}}, {{json.inner.k}}{{! a comment }}",
            Ok("1- -2, 123, NULL, t, v"),
        ),
        ("{{#list}}{{-index}} {{a}}{{n}}{{^-last}}, {{/-last}}{{/list}}", Ok("1 x-2, 2 y-2")),
        (
            "{{#plain}}{{^-first}}+{{/-first}}{{.}}{{/plain}} {{^none}}no{{/none}} {{#yes}}yes{{/yes}}{{#empty}}never{{/empty}}",
            Ok("1+2 no yes"),
        ),
        ("SELECT\n {{nme}}", Err("the row has no nme")),
        ("SELECT {{name}}", Err("is not a number or a name")),
        ("SELECT 1 -- {{name}}", Err("is not a number or a name")),
        ("SELECT $${{name}}$$", Err("is not a number or a name")),
        ("SELECT 1 -{{empty}}- 1", Err("is not a number or a name")),
        ("SELECT '{{none}}'", Err("is NULL")),
        (r"SELECT E'\{{name}}'", Err("follows a backslash")),
    ] {
        let request = json!({"template": template, "language": "mql", "rows": [row], "dry_run": true});
        let run = server.call("/v1/pipelines", request).await.unwrap()[0].take();
        match expected {
            Ok(query) => assert_eq!(run, json!({"row": 1, "query": query})),
            Err(words) => assert!(
                run["error"]["detail"].as_str().is_some_and(|detail| detail.contains(words))
                    && run["error"]["span"].is_object(),
                "{run}"
            ),
        }
    }
    let unclosed = server.call("/v1/pipelines", json!({"template": "SELECT\n{{#list}}", "rows": []})).await;
    unclosed.unwrap_err().assert(400, "syntax_error", "the section list is never closed at 2:1");
}

#[tokio::test]
async fn each_row_has_its_result_or_its_error() {
    let project = Project::with_files(&[("rows.csv", "n\n1\n0\n3\n")]);
    let server = Server::with(&project, Shape::Split, &[]);
    let outcomes = |runs: Value| {
        runs.as_array()
            .unwrap()
            .iter()
            .map(|run| run.get("data").unwrap_or(&run["error"]["code"]).clone())
            .collect::<Value>()
    };
    let (template, all) = ("SELECT 6 / {{n}} AS v", json!([[{"v": 6}], "invalid_value", [{"v": 2}]]));
    let run = async |options: Value| {
        let mut request = json!({"template": template});
        request.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        outcomes(server.call("/v1/pipelines", request).await.unwrap())
    };
    assert_eq!(run(json!({"from": "FROM lake.rows"})).await, json!([[{"v": 6}], "invalid_value"]));
    assert_eq!(run(json!({"from": "@lake(FROM rows)", "keep_going": true, "parallel": 3})).await, all);
    assert_eq!(run(json!({"rows": []})).await, json!([]));

    project.write("queries/divide.sql", template);
    let rows = project.path("data/rows.csv");
    for target in [&[][..], &["--server", &server.url]] {
        let output = project.weir(
            &[
                &[
                    "pipeline",
                    "divide.sql",
                    "--rows",
                    rows.to_str().unwrap(),
                    "--keep-going",
                    "--format",
                    "json",
                ],
                target,
            ]
            .concat(),
        );
        assert!(!output.status.success());
        assert_eq!(outcomes(serde_json::from_slice(&output.stdout).unwrap()), all);
    }
    let dry_run = project.output(&["pipeline", template, "--from", "SELECT 0 AS n", "--dry-run"]);
    assert_eq!(dry_run.unwrap(), "-- row 1\nSELECT 6 / 0 AS v\n");
}
