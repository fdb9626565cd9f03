//! Training, versions and predictions. The Python tests compare the scores and imports with their libraries.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;

use super::POINTS;
use crate::support::{Project, Server, Shape};

const LINE: &str = "CREATE OR REPLACE MODEL line WITH (model_class = 'LinearRegression', target_column = 'y') AS (SELECT value AS x, value * SLOPE + 1 AS y FROM range(20))";

#[tokio::test]
async fn every_class_learns_from_text_booleans_and_nulls_the_same_way_each_time() {
    let project = Project::empty();
    let server = Server::start(&project);
    server.all(&[POINTS]).await;
    let labelled = "SELECT x, colour, flag, CASE WHEN y > 2 THEN 'high' WHEN y > 0.5 THEN 'middle' ELSE 'low' END AS y FROM points";
    let families = [
        "GradientBoosting",
        "HistGradientBoosting",
        "xgboost.XGB",
        "lightgbm.LGBM",
        "RandomForest",
        "DecisionTree",
    ];
    let named = |suffix: &'static str| families.map(|family| format!("{family}{suffix}")).into_iter();
    let classifiers =
        named("Classifier").chain(["LogisticRegression".into()]).map(|class| (class, labelled, "target = y"));
    let regressors = named("Regressor").chain(["Ridge".into(), "LinearRegression".into()]);
    let regressors =
        regressors.map(|class| (class, "SELECT x, colour, flag, y FROM points", "abs(target - y) < 0.3"));
    for (class, rows, is_right) in classifiers.chain(regressors) {
        let mut runs = Vec::new();
        for _ in 0..2 {
            server.all(&[&format!("CREATE OR REPLACE MODEL m WITH (model_class = '{class}', target_column = 'y') AS ({rows})")]).await;
            runs.push(server.rows(&format!("FROM PREDICT (MODEL m, {rows}) ORDER BY x, colour, flag")).await);
        }
        assert!(runs[0] == runs[1], "{class} is not repeatable");
        let right = server
            .value(&format!("SELECT count(*) FILTER (WHERE {is_right}) FROM PREDICT (MODEL m, {rows})"))
            .await;
        assert!(right.as_i64() > Some(520), "{class}: {right} of 600");
    }
    let blobs = "SELECT value % 3 * 10 + sin(value) AS x FROM range(90)";
    server
        .all(&[&format!("CREATE MODEL k WITH (model_class = 'KMeans', n_clusters = 3) AS ({blobs})")])
        .await;
    let sizes =
        server.rows(&format!("SELECT count(*) FROM PREDICT (MODEL k, {blobs}) GROUP BY target")).await;
    assert_eq!(sizes, json!([[30], [30], [30]]));
}

#[tokio::test]
async fn a_model_is_versioned_exported_and_called_in_every_way() {
    for shape in Shape::BOTH {
        let project = Project::with_files(&[("t.csv", "x\n1\n2\n3\n")]);
        let server = Server::with(&project, shape, &[]);
        let query = "SELECT round(target) FROM PREDICT (MODEL line, lake.t) ORDER BY x";
        server.all(&[&LINE.replace("SLOPE", "2")]).await;
        assert_eq!(server.rows(query).await, json!([[3.0], [5.0], [7.0]]));
        server
            .all(&[&LINE.replace("SLOPE", "3"), "EXPORT MODEL line WITH (location = 'out/line.weir')"])
            .await;
        assert_eq!(server.rows(query).await, json!([[4.0], [7.0], [10.0]]));
        assert_eq!(server.rows(&query.replace("line", "line VERSION 1")).await, json!([[3.0], [5.0], [7.0]]));

        let limited =
            "SELECT count(*) FROM (FROM PREDICT (MODEL line, SELECT x FROM lake.t LIMIT 2) LIMIT 50)";
        assert_eq!(server.value(limited).await, 2);
        let joined =
            "SELECT t.x FROM PREDICT (MODEL line, lake.t) p JOIN lake.t ON t.x = p.x WHERE p.target > 9";
        assert_eq!(server.value(joined).await, 3);
        let comprehension = "[(round(predict('line', r)) as a, round(predict('line', x=0)) as b) for r in lake.t where r.x == 2]";
        assert_eq!(server.rows_in("comprehension", comprehension).await, json!([[7, 1]]));
        assert_eq!(server.rows_in("mql", query).await, json!([[4.0], [7.0], [10.0]]));

        let file = std::fs::read(project.path("out/line.weir")).unwrap();
        Server::json(server.request(Method::PUT, "/v1/models/sent").body(file)).await.unwrap();
        server.all(&["CREATE MODEL copy WITH (location = 'out/line.weir')", "DROP MODEL line"]).await;
        server.refuses(&[(query, "line")]).await;
        drop(server);

        let server = Server::with(&project, shape, &[]);
        for name in ["copy", "sent"] {
            let reply = server
                .call(&format!("/v1/models/{name}/predict"), json!({"rows": [{"x": 10}]}))
                .await
                .unwrap();
            assert!((reply["data"][0]["target"].as_f64().unwrap() - 31.0).abs() < 1e-9, "{reply}");
        }
    }
}

#[tokio::test]
async fn an_experiment_keeps_its_best_model() {
    let project = Project::empty();
    let server = Server::start(&project);
    let experiment = "CREATE EXPERIMENT e WITH (model_class = 'DecisionTreeClassifier', target_column = 'high', tune_parameters = (max_depth = ARRAY[1, 6]))
        AS (SELECT id % 2 AS noise, x, colour, flag, y > 1.5 AS high FROM points)";
    server.all(&[POINTS]).await;
    let scores = server.data(experiment).await.unwrap();
    assert_eq!(scores[0]["parameters"], r#"{"max_depth":6}"#);
    assert!(scores[0]["mean_score"].as_f64() > scores[1]["mean_score"].as_f64());
    let model = Server::json(server.get("/v1/models/e")).await.unwrap();
    assert_eq!((&model["parameters"]["max_depth"], &model["training_rows"]), (&json!(6), &json!(600)));
    assert!(model["importances"]["colour"].as_f64() > model["importances"]["noise"].as_f64(), "{model}");
    assert_eq!(
        server.data("DESCRIBE MODEL e").await.unwrap()[0]["validation_score"],
        scores[0]["mean_score"]
    );
    let likely = "SELECT bool_and(target = (probability_true > 0.5)) FROM PREDICT (MODEL e WITH PROBABILITIES, SELECT *, 0 AS noise FROM points)";
    assert_eq!(server.value(likely).await, true);
}

#[tokio::test]
async fn bad_input_is_named_and_leaves_the_model_alone() {
    let project = Project::empty();
    project.write("junk.onnx", "not a model");
    let server = Server::start(&project);
    server
        .all(&[POINTS, &LINE.replace("SLOPE", "2"), "EXPORT MODEL line WITH (location = 'line.weir')"])
        .await;
    let whole = std::fs::read(project.path("line.weir")).unwrap();
    project.write("cut.weir", &whole[..whole.len() - 3]);
    let train =
        |options: &str, rows: &str| format!("CREATE OR REPLACE MODEL line WITH ({options}) AS ({rows})");
    let tree = "model_class = 'DecisionTreeClassifier', target_column = 'flag'";
    server
        .refuses(&[
            (
                &train("model_class = 'Oracle', target_column = 'y'", "FROM points"),
                "unknown model_class Oracle",
            ),
            (&train(&format!("{tree}, depth = 2"), "FROM points"), "depth"),
            (&train(&format!("{tree}, max_depth = 'deep'"), "FROM points"), "max_depth"),
            (&train(&format!("{tree}, gpu = true"), "FROM points"), "GPU"),
            (&train("model_class = 'Ridge'", "FROM points"), "target_column"),
            (&train("model_class = 'Ridge', target_column = 'colour'", "FROM points"), "colour"),
            (&train(tree, "SELECT x FROM points"), "flag"),
            (&train(tree, "SELECT flag FROM points"), "feature"),
            (&train(tree, "SELECT * FROM points WHERE id < 0"), "no rows"),
            (&train(tree, "SELECT * FROM points WHERE flag"), "one class"),
            ("CREATE OR REPLACE MODEL line WITH (location = 'junk.onnx')", "not an ONNX"),
            ("CREATE OR REPLACE MODEL line WITH (location = 'cut.weir')", "model file"),
            ("EXPORT MODEL line WITH (location = '../line.weir')", "forbidden"),
            ("FROM PREDICT (MODEL line, SELECT 1 AS z)", "x"),
            ("FROM PREDICT (MODEL line VERSION 2, points)", "version 2"),
        ])
        .await;
    assert_eq!(server.value("SELECT round(target) FROM PREDICT (MODEL line, SELECT 4 AS x)").await, 9.0);
}

#[tokio::test]
async fn training_ends_at_its_deadline_or_its_memory_limit() {
    let project = Project::empty();
    let server = Server::with(&project, Shape::One, &[("WEIR_LIMITS__MEMORY", "64MB")]);
    let train = |rows: u32| {
        format!(
            "CREATE MODEL m WITH (model_class = 'XGBRegressor', target_column = 'y', n_estimators = 100000)
        AS (SELECT sin(value) AS x, cos(value * 3) AS y FROM range({rows}))"
        )
    };
    let started = Instant::now();
    server
        .call("/v1/query", json!({"query": train(20_000), "timeout": "1s"}))
        .await
        .unwrap_err()
        .assert(504, "timeout", "");
    server.data(&train(50_000_000)).await.unwrap_err().assert(503, "out_of_memory", "");
    assert!(started.elapsed() < Duration::from_secs(60));
    assert_eq!(server.rows("SHOW MODELS").await, json!([]));
}
