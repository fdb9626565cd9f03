//! Stored tables.

mod calls;
mod durability;
mod model;
mod released;
mod uploads;

use serde_json::Value;

use crate::support::{Problem, Server};

impl Server {
    /// `target` is a table's name, and perhaps `?` and options.
    pub(crate) async fn upload(
        &self,
        target: &str,
        media_type: &str,
        body: impl Into<reqwest::Body>,
    ) -> Result<Value, Problem> {
        let (table, options) = target.split_once('?').unwrap_or((target, ""));
        let request =
            self.post(&format!("/v1/tables/{table}/rows?{options}")).header("content-type", media_type);
        Self::json(request.body(body)).await
    }

    pub(crate) async fn put(&self, target: &str, rows: Value) -> Result<Value, Problem> {
        self.upload(target, "application/json", rows.to_string()).await
    }

    pub(crate) async fn table(&self, name: &str) -> Value {
        Self::json(self.get(&format!("/v1/tables/{name}"))).await.unwrap()
    }

    /// Each row as an array.
    pub(crate) async fn rows(&self, sql: &str) -> Value {
        values(self.data(sql).await.unwrap_or_else(|problem| panic!("{problem}\n{sql}")))
    }
}

pub(crate) fn values(data: Value) -> Value {
    data.as_array()
        .unwrap()
        .iter()
        .map(|row| row.as_object().unwrap().values().cloned().collect::<Value>())
        .collect()
}

/// The Parquet files below a folder.
fn parquet_files(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { parquet_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "parquet")).collect()
}
