//! Runs the commands in the README of `examples/agency`.

use std::process::Command;

use serde_json::json;

use crate::support::{Database, Project};

#[tokio::test]
async fn the_agency_example_works_on_each_database() {
    let [postgres, mysql] = [Database::postgres().await.url, Database::mysql().await.url]
        .map(|url| json!({"url": url, "writable": true}));
    let servers =
        json!({"accounting": postgres, "web_events": mysql, "support": postgres, "seed": "file://data"});
    for connections in [None, Some(servers)] {
        let project = Project::copy_of("examples/agency");
        connections.inspect(|connections| project.write("connections.json", connections.to_string()));
        let readme = std::fs::read_to_string(project.path("README.md")).unwrap();
        let run = |line: &str| {
            let script = format!("weir() {{ '{}' \"$@\"; }}\n{line}", env!("CARGO_BIN_EXE_weir"));
            let output =
                Command::new("sh").args(["-c", &script]).current_dir(project.path("")).output().unwrap();
            assert!(output.status.success(), "{line}\n{}", String::from_utf8_lossy(&output.stderr));
            String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
        };
        let outputs: Vec<_> = readme.lines().filter(|line| line.starts_with("weir ")).map(run).collect();
        let expected = [
            "| 4 |",
            "| Client A | 1150000 | 2026-12-12 | 1 | +",
            "queries/revenue.mql: due (its output is missing) queries/import_invoices.mql: due",
            "built weir.invoices with 4 rows",
            "| 790000 |",
            "| repository | o'dev | bot-1 |",
        ];
        assert_eq!(outputs.len(), expected.len());
        outputs.iter().zip(expected).for_each(|(output, words)| assert!(output.contains(words), "{output}"));
    }
}
