//! Jobs, asked about through another replica than the one that runs them.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Served, active_queries, counting_database, with_roles};
use crate::support::{Project, Server, Shape, eventually};

const PATIENCE: Duration = Duration::from_secs(30);

impl Server {
    /// Returns the job's path.
    async fn submit(&self, body: Value) -> String {
        let response = self.post("/v1/jobs").json(&body).send().await.unwrap();
        assert_eq!(response.status(), 202);
        response.headers()["location"].to_str().unwrap().into()
    }

    async fn await_job(&self, path: &str, status: &str) -> Value {
        eventually(status, PATIENCE, async || Self::json(self.get(path)).await.unwrap()["status"] == status)
            .await;
        Self::json(self.get(path)).await.unwrap()
    }
}

#[tokio::test]
async fn a_job_is_paged_by_its_maker_alone() {
    let project = with_roles(Project::empty(), "[roles.user]\nread = ['weir.*']");
    let (first, second) = (Server::with(&project, Shape::Split, &[]), Server::start(&project));
    let (maker, reader) = (first.tenant("user", "a"), second.tenant("user", "a"));
    let job = maker
        .submit(json!({"query": "SELECT value FROM range(1300000) WHERE value < $n ORDER BY 1", "params": {"n": 1_200_000}}))
        .await;
    assert_eq!(reader.await_job(&job, "succeeded").await["progress"]["rows"], 1_200_000);
    for server in [&maker, &reader] {
        Served::of(server.get(&format!("{job}/results?offset=524287&limit=2")))
            .await
            .assert(false, json!([[524_287], [524_288]]));
        Served::of(server.get(&format!("{job}/results?offset=5000000"))).await.assert(false, json!([]));
    }
    let (mut next, mut count) = (Some(format!("{job}/results?limit=500000&format=csv")), 0);
    while let Some(path) = next {
        let page = reader.get(&path).send().await.unwrap();
        next = page
            .headers()
            .get("link")
            .map(|link| link.to_str().unwrap()[1..].split('>').next().unwrap().into());
        for line in page.text().await.unwrap().lines().skip(1) {
            assert_eq!(line.parse(), Ok(count));
            count += 1;
        }
    }
    assert_eq!(count, 1_200_000);
    let other = second.tenant("user", "b");
    for request in [other.get(&job), other.get(&format!("{job}/results")), other.delete(&job)] {
        Server::json(request).await.unwrap_err().assert(404, "not_found", "no such job");
    }
    Server::json(reader.delete(&job)).await.unwrap();
    Server::json(maker.get(&job)).await.unwrap_err().assert(404, "not_found", "");

    let job = maker.submit(json!({"query": "{'a': [1, 2]}", "language": "comprehension"})).await;
    reader.await_job(&job, "succeeded").await;
    Served::of(reader.get(&format!("{job}/results"))).await.assert(false, json!({"a": [1, 2]}));
}

#[tokio::test]
async fn a_job_fails_is_cancelled_and_expires() {
    let database = counting_database().await;
    let project = Project::with_connections(json!({"pg": database.url}));
    let settings = [("WEIR_JOBS__RETENTION", "3s"), ("WEIR_JOBS__CONCURRENCY", "1")];
    let [first, second] = [(); 2].map(|()| Server::with(&project, Shape::One, &settings));
    first.call("/v1/jobs", json!({"query": "FROM nothing"})).await.unwrap_err().assert(
        400,
        "unknown_table",
        "",
    );
    let failing = first.submit(json!({"query": "SELECT 1 / (n - 1) FROM pg.t"})).await;
    assert!(
        second.await_job(&failing, "failed").await["error"]["detail"]
            .as_str()
            .unwrap()
            .contains("division by zero")
    );

    let endless = first.submit(json!({"query": "FROM pg.endless"})).await;
    second.await_job(&endless, "running").await;
    let queued = first.submit(json!({"query": "CREATE TABLE made AS FROM pg.t"})).await;
    second.await_job(&queued, "queued").await;
    Server::json(second.get(&format!("{endless}/results")))
        .await
        .unwrap_err()
        .assert(409, "conflict", "running");
    assert_eq!(Server::json(second.delete(&endless)).await.unwrap()["status"], "cancelled");
    eventually("the source stops", PATIENCE, async || active_queries(&database).await == 0).await;
    second.await_job(&queued, "succeeded").await;
    assert_eq!(second.value("FROM made").await, 1);

    let results = project.path(&format!(".weir/jobs/{}", queued.rsplit('/').next().unwrap()));
    assert!(results.exists());
    eventually("the result goes", PATIENCE, async || !results.exists()).await;
    Server::json(second.get(&queued)).await.unwrap_err().assert(404, "not_found", "expired");
}
