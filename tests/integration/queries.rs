//! Runs the sqllogictest files in `queries/`: in one process and split, with pushdown on and off.
//! Those in `each_source/` run once for every source, with its name in place of `db.`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Problem, Project, SOURCES, Server};

struct Client(Arc<Server>);

#[async_trait::async_trait]
impl AsyncDB for Client {
    type Error = Problem;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Problem> {
        let cell = |value: &Value| match value {
            Value::Null => "NULL".into(),
            Value::String(text) if text.is_empty() || text.trim() != text => {
                format!("[{}]", text.replace(' ', "_"))
            }
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let data = self.0.data(sql).await?;
        let rows =
            data.as_array().unwrap().iter().map(|row| row.as_object().unwrap().values().map(cell).collect());
        Ok(DBOutput::Rows { types: Vec::new(), rows: rows.collect() })
    }

    async fn shutdown(&mut self) {}
}

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/integration").join(name)
}

fn files(folder: &Path) -> impl Iterator<Item = (String, String)> + use<> {
    let paths =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    paths.map(|path| {
        (path.file_name().unwrap().to_string_lossy().into(), std::fs::read_to_string(path).unwrap())
    })
}

#[tokio::test]
async fn every_way_gives_the_expected_answers() {
    let project = Project::with_databases(include_str!("fixtures/common.sql")).await;
    let own = [
        include_str!("fixtures/postgres.sql"),
        include_str!("fixtures/mysql.sql"),
        include_str!("fixtures/sqlite.sql"),
    ];
    for (database, fixture) in project.databases.iter().zip(own) {
        database.run(fixture).await;
    }
    let mut scripts: Vec<_> = files(&folder("queries")).collect();
    for (name, text) in files(&folder("queries/each_source")) {
        scripts.extend(
            SOURCES.map(|source| (format!("{name} on {source}"), text.replace("db.", &format!("{source}.")))),
        );
    }
    let mut failures = Vec::new();
    for (way, server) in Server::every_way(&project) {
        let server = Arc::new(server);
        for (name, text) in &scripts {
            let mut runner = Runner::new(|| async { Ok(Client(server.clone())) });
            for record in sqllogictest::parse_with_name(text, name.as_str()).unwrap() {
                failures.extend(
                    runner
                        .run_async(record)
                        .await
                        .err()
                        .map(|error| format!("{way}: {}", error.display(false))),
                );
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
