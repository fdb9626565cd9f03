//! Update policies and the scheduler. The services run in the test's process here, on a clock that it moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use weir_core::planner::{Language, Planner, Query};
use weir_core::{Result, runtime};
use weir_planner::QueryPlanner;

use crate::storage::values;
use crate::support::{Database, Project, Server, Shape, eventually};

const HOUR: i64 = 3600;

#[derive(Clone)]
struct Weir {
    planner: Arc<QueryPlanner>,
    seconds: Arc<AtomicI64>,
}

impl Weir {
    fn open(project: &Project, seconds: &Arc<AtomicI64>) -> Self {
        let settings = weir_core::settings::Settings::load(&project.path("")).unwrap();
        let (engine, catalog) = (
            Arc::new(weir_engine::Engine::new(&settings).unwrap()),
            Arc::new(weir_catalog::Catalog::new(&settings).unwrap()),
        );
        let worker = Arc::new(weir_connector_worker::Worker::new(&settings, engine.clone()).unwrap());
        let storage =
            Arc::new(weir_storage::ParquetStorage::new(&settings, engine.clone(), catalog.clone()).unwrap());
        let ml = Arc::new(weir_ml::Models::new(&settings, engine.clone()).unwrap());
        let now = seconds.clone();
        let clock = Arc::new(move || now.load(Ordering::SeqCst) * 1000);
        Self {
            planner: Arc::new(QueryPlanner::new(&settings, engine, catalog, worker, storage, ml, clock)),
            seconds: seconds.clone(),
        }
    }

    /// At 2026-01-01 00:00 UTC.
    fn new(project: &Project) -> Self {
        Self::open(project, &Arc::new(AtomicI64::new(1_767_225_600)))
    }

    fn wait(&self, seconds: i64) {
        self.seconds.fetch_add(seconds, Ordering::SeqCst);
    }

    async fn run(&self, text: String, language: Language) -> Result<Value> {
        let planner = self.planner.clone();
        runtime::run(async move {
            Ok(weir_pipeline::rows_of(planner.execute(Query { text, language, ..Query::default() }).await?)
                .await?
                .into())
        })
        .await
    }

    async fn rows(&self, sql: &str) -> Value {
        values(self.run(sql.into(), Language::Sql).await.unwrap())
    }

    /// What became of each script, in the order of the events.
    async fn refresh(&self, request: Value) -> Result<Vec<String>> {
        let scripts = self.run(json!({"refresh": request}).to_string(), Language::TableCall).await?;
        let line = |script: &Value| {
            ["script", "status", "reason"].map(|key| script[key].as_str().unwrap_or_default()).join(" ")
        };
        Ok(scripts
            .as_array()
            .unwrap()
            .iter()
            .map(|script| line(script).trim().replace("queries/", ""))
            .collect())
    }

    async fn tick(&self) {
        let planner = self.planner.clone();
        runtime::run(async move {
            planner.refresh_due().await;
            Ok(())
        })
        .await
        .unwrap();
    }
}

fn family(parent_age: &str, child_age: &str) -> Project {
    let project = Project::with_files(&[("t.csv", "n\n1\n")]);
    project.write("queries/parent.mql", format!("@output(parent, DROP) @update_policy(MAX_AGE={parent_age}) SELECT 10 / n AS n FROM sub/inlined.mql"));
    project.write("queries/sub/inlined.mql", "SELECT * FROM @../child.mql");
    project.write(
        "queries/child.mql",
        format!(
            "@input(lake) @output(xdb-query.child, DROP) @cache(MAX_AGE={child_age}) SELECT 2 / n AS n FROM t"
        ),
    );
    project
}

#[tokio::test]
async fn a_stale_child_rebuilds_its_fresh_parent() {
    let project = family("7D", "1H");
    let (weir, parent) = (Weir::new(&project), json!({"file": "parent.mql"}));
    let built = [
        "child.mql built its output is missing",
        "sub/inlined.mql inlined",
        "parent.mql built its output is missing",
    ];
    assert_eq!(weir.refresh(parent.clone()).await.unwrap(), built);
    assert_eq!(
        weir.refresh(parent.clone()).await.unwrap(),
        ["child.mql fresh", "sub/inlined.mql inlined", "parent.mql fresh"]
    );

    project.write("data/t.csv", "n\n2\n");
    weir.wait(2 * HOUR);
    let plan = [
        "parent.mql due its input weir.child is newer",
        "sub/inlined.mql inlined",
        "child.mql due it is 2h old",
    ];
    assert_eq!(weir.refresh(json!({"file": "parent.mql", "dry_run": true})).await.unwrap(), plan);
    assert_eq!(weir.rows("FROM parent").await, json!([[5]]));
    assert_eq!(
        weir.refresh(parent.clone()).await.unwrap()[2],
        "parent.mql built its input weir.child is newer"
    );
    assert_eq!(weir.rows("FROM parent").await, json!([[10]]));

    project.write("queries/sub/inlined.mql", "SELECT n + 1 AS n FROM @../child.mql");
    assert_eq!(
        weir.refresh(parent).await.unwrap(),
        ["child.mql fresh", "sub/inlined.mql inlined", "parent.mql built its text has changed"]
    );
}

#[tokio::test]
async fn a_stale_parent_leaves_its_fresh_child_alone() {
    let project = family("1H", "7D");
    let weir = Weir::new(&project);
    // Reading a script builds what is missing.
    assert_eq!(weir.run("FROM parent.mql".into(), Language::Mql).await.unwrap(), json!([{"n": 5}]));
    weir.wait(2 * HOUR);
    let outcome = weir.refresh(json!({"file": "parent.mql"})).await.unwrap();
    assert_eq!(outcome, ["child.mql fresh", "sub/inlined.mql inlined", "parent.mql built it is 2h old"]);
    assert_eq!(
        weir.refresh(json!({"file": "parent.mql", "force": true})).await.unwrap()[0],
        "child.mql built it was asked for"
    );
}

#[tokio::test]
async fn last_seeds_the_time_and_a_plain_append_is_refused() {
    let project = Project::empty();
    project.write(
        "queries/seeded.mql",
        "@output(t, DROP) @cache(MAX_AGE=1D,LAST=2025-12-31T11:30PM) SELECT 2 AS n",
    );
    project.write("queries/log.mql", "@output(log) SELECT 1 AS n");
    let weir = Weir::new(&project);
    weir.rows("CREATE TABLE t AS SELECT 1 AS n").await;
    assert_eq!(weir.refresh(json!({"file": "seeded.mql"})).await.unwrap(), ["seeded.mql fresh"]);
    weir.wait(24 * HOUR);
    assert_eq!(
        weir.refresh(json!({"file": "seeded.mql"})).await.unwrap(),
        ["seeded.mql built it is 1day 30m old"]
    );

    for command in ["refresh", "update"] {
        assert!(project.output(&[command, "log.mql"]).unwrap_err().contains("would repeat its rows"));
        assert_eq!(project.output(&["exec", "log.mql", "--format", "csv"]).unwrap(), "count\n1\n");
    }
    assert_eq!(weir.rows("SELECT count(*) FROM log").await, json!([[2]]));
}

#[tokio::test]
async fn the_scheduler_retries_with_back_off_and_one_replica_runs_each_script() {
    let project = family("7D", "1H");
    project.write("weir.toml", format!("[catalog]\nurl = \"{}\"", Database::postgres().await.url));
    let weir = Weir::new(&project);
    let replica = Weir::open(&project, &weir.seconds);
    let runs_after = async |seconds| {
        weir.wait(seconds);
        tokio::join!(weir.tick(), replica.tick());
        let counts = "count(*) FILTER (WHERE status = 'built'), count(*) FILTER (WHERE error LIKE '%division by zero%')";
        weir.rows(&format!("SELECT {counts} FROM information_schema.script_runs WHERE trigger = 'scheduler'"))
            .await[0]
            .take()
    };
    assert_eq!(runs_after(0).await, json!([2, 0]));
    assert_eq!(runs_after(HOUR - 10).await, json!([2, 0]));
    assert_eq!(runs_after(9).await, json!([4, 0]));

    // The failed child stops its parent, and both keep their rows.
    project.write("data/t.csv", "n\n0\n");
    for (seconds, failures) in [(HOUR, 1), (4, 1), (1, 2), (9, 2), (1, 3)] {
        assert_eq!(runs_after(seconds).await, json!([4, failures]));
    }
    assert_eq!(weir.rows("FROM parent, child").await, json!([[5, 2]]));
    project.write("data/t.csv", "n\n2\n");
    assert_eq!(runs_after(20).await, json!([6, 3]));
}

#[tokio::test]
async fn a_server_keeps_scripts_fresh_and_readers_see_whole_builds() {
    let project = Project::empty();
    project.write(
        "queries/ticks.mql",
        "@output(ticks, DROP) @cache(MAX_AGE=1S) SELECT value, now() AS built FROM range(20000)",
    );
    let server = Server::with(&project, Shape::Split, &[]);
    let mut builds = std::collections::BTreeSet::new();
    eventually("three builds", Duration::from_secs(60), async || {
        let seen = server.mql("SELECT count(*), count(DISTINCT built), max(built) FROM ticks.mql").await;
        assert_eq!((&seen[0][0], &seen[0][1]), (&json!(20_000), &json!(1)));
        builds.insert(seen[0][2].to_string());
        builds.len() == 3
    })
    .await;
}

#[tokio::test]
async fn a_killed_refresh_changes_nothing_and_its_retry_repeats_no_row() {
    let project =
        Project::with_writable_databases("CREATE TABLE src (id INTEGER); INSERT INTO src VALUES (1)").await;
    let source = &project.databases[0];
    let waiting =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    for target in ["weir", "pg", "my", "lite"] {
        let (file, own) = (format!("{target}.mql"), format!("@{target}(SELECT max(id) FROM copy)"));
        let rows = format!("SELECT id FROM src WHERE id > {own} AND (id < 50000 OR pg_sleep(60) IS NULL)");
        project.write(&file, format!("@output({target}.copy) @cache(MAX_AGE=0S) @pg({rows})"));
        let count = || {
            project
                .output(&["query", &format!("SELECT count(*) AS n FROM {target}.copy"), "--format", "csv"])
                .unwrap()
        };
        project.output(&["refresh", &file]).unwrap();

        source.run("INSERT INTO src SELECT generate_series(2, 50000)").await;
        let mut refresh = project.command(&["refresh", &file]).spawn().unwrap();
        eventually("most rows are sent", Duration::from_secs(60), async || source.number(waiting).await == 1)
            .await;
        refresh.kill().unwrap();
        refresh.wait().unwrap();
        eventually("the source's query ends", Duration::from_secs(20), async || {
            source.number(waiting).await == 0
        })
        .await;
        assert_eq!(count(), "n\n1\n", "{target}");

        source.run("DELETE FROM src WHERE id > 100").await;
        project.output(&["refresh", &file]).unwrap();
        assert_eq!(count(), "n\n100\n", "{target}");
        source.run("DELETE FROM src WHERE id > 1").await;
    }
}

#[tokio::test]
async fn an_output_built_with_values_is_not_read_with_others() {
    let project = Project::empty();
    project.write("queries/made.mql", "@output(made, DROP) SELECT @region AS region");
    let server = Server::start(&project);
    assert_eq!(server.mql_with("FROM made.mql", json!({"region": "EU"})).await.unwrap(), json!([["EU"]]));
    server.mql_with("FROM made.mql", json!({"region": "US"})).await.unwrap_err().assert(
        409,
        "conflict",
        "another value of @region",
    );
    let report =
        project.output(&["refresh", "made.mql", "-p", "region=US", "--server", &server.url]).unwrap();
    assert!(
        report.starts_with("queries/made.mql: built weir.made with 1 row in")
            && report.contains("parameters have changed"),
        "{report}"
    );
    assert_eq!(server.mql_with("FROM made.mql", json!({"region": "US"})).await.unwrap(), json!([["US"]]));
}
