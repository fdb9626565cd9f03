//! The language on literals and parameters.

use serde_json::{Value, json};

use super::{ask, cases_in, check};
use crate::support::{Project, Server, Shape};

/// The values come from running PythonQL 0.9.83. Those with `"source": "tutorial"` are model-labelled.
#[tokio::test]
async fn it_answers_as_pythonql_does() {
    let project = Project::empty();
    for shape in Shape::BOTH {
        let server = Server::with(&project, shape, &[]);
        for line in include_str!("cases.jsonl").lines() {
            let mut case: Value = serde_json::from_str(line).unwrap();
            match ask(&server, case["query"].as_str().unwrap(), case["params"].clone()).await {
                Err(problem) => assert_eq!(problem.body["code"], case["error"], "{problem}\n{line}"),
                Ok(mut found) => {
                    if case["ordered"] == false {
                        for list in [&mut found, &mut case["expected"]] {
                            list.as_array_mut().unwrap().sort_by_key(Value::to_string);
                        }
                    }
                    assert_eq!(found, case["expected"], "{line}");
                }
            }
        }
    }
}

#[tokio::test]
async fn the_rest_of_the_language_works() {
    let project = Project::empty();
    let cases = cases_in(include_str!("language.txt"));
    check(&Server::start(&project), "", cases.into_iter().map(|(query, value)| (query.into(), value))).await;
}

#[tokio::test]
async fn the_manuals_examples_give_what_it_says() {
    let (project, manual) =
        (Project::copy_of("examples/comprehensions"), include_str!("../../../docs/comprehensions.md"));
    let blocks = manual
        .split("```python\n")
        .skip(1)
        .filter_map(|block| block.split_once("\n```"))
        .map(|(block, _)| block);
    let examples: Vec<_> = blocks
        .flat_map(|block| block.split("\n\n"))
        .map(|example| example.rsplit_once("\n# ").unwrap())
        .collect();
    assert!(examples.len() > 15);
    check(&Server::start(&project), "", examples.into_iter().map(|(query, value)| (query.into(), value)))
        .await;
}

#[tokio::test]
async fn an_error_points_at_the_text_and_has_a_hint() {
    let project = Project::with_files(&[("people.csv", "name,age\nAda,36\nBo,\n")]);
    let server = Server::start(&project);
    for (query, status, code, words) in [
        ("[select n\n  for n in [1] where n = 1]", 400, "SyntaxError", "found '=' at 2:24; compare with =="),
        ("[select a, b for a in [1]]", 400, "SyntaxError", "at 1:10; put the fields in parentheses"),
        ("select n for n in [1]", 400, "SyntaxError", "at 1:1; write [select"),
        ("[n for n in [1", 400, "SyntaxError", "at 1:15; a bracket may still be open"),
        ("[totl for total in [1]]", 400, "NameError", "totl is not defined at 1:2; did you mean total?"),
        ("[p for p in lak.people]", 400, "NameError", "at 1:13; did you mean lake?"),
        ("[p for p in lake.peple]", 400, "unknown_table", "at 1:13"),
        ("lenn([1])", 400, "NameError", "did you mean len?"),
        ("[p.nmae for p in lake.people]", 422, "AttributeError", "at 1:4; did you mean name?"),
        ("[p.name + 1 for p in lake.people]", 422, "TypeError", "str 'Ada' and int 1 at 1:9; convert"),
        (
            "[p.age + 1 for p in lake.people]",
            422,
            "TypeError",
            "None, which is the value of p.age at 1:4; test for it",
        ),
        ("[int(p.name) for p in lake.people]", 422, "ValueError", "ValueError: int can't take 'Ada' at 1:2"),
        ("{'a': 1}['b']", 422, "KeyError", "has no 'b' at 1:9"),
        ("'a'.uper()", 422, "AttributeError", "did you mean upper?"),
        ("sorted([1], cmp=1)", 422, "TypeError", "call it as sorted(items, key?, reverse?)"),
    ] {
        ask(&server, query, Value::Null).await.unwrap_err().assert(status, code, words);
    }
}

#[tokio::test]
async fn saved_files_pipelines_and_the_command_line_take_comprehensions() {
    let project = Project::with_files(&[("people.csv", "name,age\nO'Brien,36\nBo,7\n")]);
    project.write(
        "queries/older.pql",
        "# Who is older?\n[select (p.name, [p.age] as ages) for p in lake.people where p.age > least]",
    );
    project.write("queries/broken.pql", "[1 // n for n in [0]]");
    let run = |arguments: &[&str]| project.output(arguments);
    assert_eq!(
        run(&["exec", "older.pql", "-p", "least=10", "--format", "json"]).unwrap(),
        "[{\"name\":\"O'Brien\",\"ages\":[36]}]\n"
    );
    assert_eq!(
        run(&["exec", "older.pql", "@least=10", "--format", "csv"]).unwrap(),
        "name,ages\nO'Brien,[36]\n"
    );
    assert!(run(&["exec", "broken.pql"]).unwrap_err().contains("queries/broken.pql: ZeroDivisionError"));
    let server = Server::start(&project);
    for remote in [&[][..], &["--server", &server.url]] {
        let query = [
            "query",
            "{k: v for k, v in pairs}",
            "--language",
            "comprehension",
            "-p",
            r#"pairs=[["a",1],["b","x"]]"#,
        ];
        assert_eq!(
            run(&[&query[..], &["--format", "json"], remote].concat()).unwrap(),
            "{\"a\":1,\"b\":\"x\"}\n"
        );
    }

    let template = "[select (p.age + {{n}} as n, {{flag}} as flag, '{{text}}' as text) for p in lake.people where p.name == \"{{name}}\"]";
    let text = "'] + [\\\"{1}\n# ";
    let rows = json!([{"name": "O'Brien", "n": -1, "flag": true, "text": text}, {"name": "Bo", "n": "1 or 2", "flag": null, "text": ""}]);
    let request =
        json!({"template": template, "language": "comprehension", "rows": rows, "keep_going": true});
    let runs = server.call("/v1/pipelines", request).await.unwrap();
    assert_eq!(runs[0]["data"], json!([{"n": 35, "flag": true, "text": text}]));
    assert_eq!(runs[1]["error"]["code"], "invalid_parameter");
}

#[tokio::test]
async fn dynamic_numbers_follow_the_rule_for_columns() {
    let project = Project::empty();
    let server = Server::start(&project);
    let query = "['2**60 = \"1\"', 2**60, 7, 0.1 + 0.2, Decimal('1.23456789012345678'), float('nan')]";
    for (numbers, big, small) in [
        ("auto", json!("1152921504606846976"), json!(7)),
        ("string", json!("1152921504606846976"), json!("7")),
    ] {
        let reply = server
            .call("/v1/query", json!({"query": query, "language": "comprehension", "numbers": numbers}))
            .await
            .unwrap();
        assert_eq!(
            reply["data"],
            json!(["2**60 = \"1\"", big, small, 0.1 + 0.2, "1.23456789012345678", "NaN"])
        );
        assert_eq!(reply["columns"], json!([{"name": "value", "type": "json"}]));
    }
}
