//! A project folder, with databases of its own.

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};
use tempfile::TempDir;

/// The connections of [`Project::with_databases`].
pub(crate) const SOURCES: [&str; 4] = ["pg", "my", "lite", "lake"];

pub(crate) fn test_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests with `make test`"))
}

#[derive(Clone)]
pub(crate) struct Database {
    pub(crate) url: String,
}

impl Database {
    /// Its collation is not C.
    pub(crate) async fn postgres() -> Self {
        let options = "TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'";
        Self::create(&test_setting("WEIR_TEST_POSTGRES"), "postgres", options).await
    }

    /// Its collation ignores letter case and trailing spaces.
    pub(crate) async fn mysql() -> Self {
        Self::create(&test_setting("WEIR_TEST_MYSQL"), "mysql", "COLLATE utf8mb4_general_ci").await
    }

    async fn create(server: &str, first: &str, options: &str) -> Self {
        let name = format!("test_{:x}", rand::random::<u64>());
        Self { url: format!("{server}/{first}") }.run(&format!("CREATE DATABASE {name} {options}")).await;
        Self { url: format!("{server}/{name}") }
    }

    pub(crate) async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let mut connection = AnyConnection::connect(&self.url).await.unwrap();
        if self.url.starts_with("mysql") {
            let standard = "SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,ALLOW_INVALID_DATES'";
            sqlx::raw_sql(standard).execute(&mut connection).await.unwrap();
        }
        connection
    }

    pub(crate) async fn run(&self, sql: &str) {
        let mut connection = self.connect().await;
        sqlx::raw_sql(AssertSqlSafe(sql))
            .execute(&mut connection)
            .await
            .unwrap_or_else(|error| panic!("{error}\n{sql}"));
        connection.close().await.unwrap();
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut self.connect().await).await.unwrap()
    }
}

pub(crate) struct Project {
    folder: TempDir,
    /// Postgres, MariaDB and SQLite.
    pub(crate) databases: Vec<Database>,
}

impl Project {
    pub(crate) fn empty() -> Self {
        Self { folder: TempDir::new().unwrap(), databases: Vec::new() }
    }

    /// `folder` is in the repository.
    pub(crate) fn copy_of(folder: &str) -> Self {
        let (project, from) = (Self::empty(), format!("{}/../{folder}/.", env!("CARGO_MANIFEST_DIR")));
        assert!(Command::new("cp").arg("-R").arg(from).arg(project.path("")).status().unwrap().success());
        project
    }

    pub(crate) fn with_connections(connections: Value) -> Self {
        let project = Self::empty();
        project.write("connections.json", connections.to_string());
        project
    }

    /// A project whose connection `lake` holds these files.
    pub(crate) fn with_files(files: &[(&str, &str)]) -> Self {
        let project = Self::with_connections(json!({"lake": "file://data"}));
        files.iter().for_each(|(name, text)| project.write(&format!("data/{name}"), text));
        project
    }

    /// Runs `setup` in each database, and copies the tables that it makes to Parquet files.
    pub(crate) async fn with_databases(setup: &str) -> Self {
        let mut project = Self::empty();
        let sqlite = Database { url: format!("sqlite://{}?mode=rwc", project.path("lite.db").display()) };
        project.databases = vec![Database::postgres().await, Database::mysql().await, sqlite];
        let urls = json!({"pg": project.databases[0].url, "my": project.databases[1].url, "lite": "sqlite://lite.db", "lake": "file://data"});
        project.write("connections.json", urls.to_string());
        std::fs::create_dir(project.path("data")).unwrap();
        for database in &project.databases {
            let mysql = database.url.starts_with("mysql");
            database.run(&if mysql { setup.replace(" TIMESTAMP", " DATETIME") } else { setup.into() }).await;
        }
        for table in setup.split("CREATE TABLE ").skip(1).filter_map(|rest| rest.split(' ').next()) {
            project.write_parquet(&format!("data/{table}.parquet"), &format!("SELECT * FROM pg.{table}"));
        }
        project
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn write_parquet(&self, name: &str, query: &str) {
        let output = self.weir(&["query", query, "--format", "parquet"]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.write(name, output.stdout);
    }

    /// In a time zone that is not UTC, which must make no difference.
    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command.args(arguments).arg("--project").arg(self.folder.path()).env("TZ", "Asia/Tokyo");
        command
    }

    pub(crate) fn weir(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// What a command prints: its standard output, or its standard error if it fails.
    pub(crate) fn output(&self, arguments: &[&str]) -> Result<String, String> {
        let output = self.weir(arguments);
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}
