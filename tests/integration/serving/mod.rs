//! Serving dashboards: tokens, policies, the cache, endpoints, jobs and limits.

mod admission;
mod cache;
mod endpoints;
mod jobs;
mod redis;
mod tenants;
mod tokens;
mod writes;

use jsonwebtoken::{EncodingKey, Header, get_current_timestamp};
use reqwest::RequestBuilder;
use serde_json::{Value, json};

use crate::storage::values;
use crate::support::{Database, Problem, Project, Server};

const SECRET: &str = "a secret that only these tests know";

fn with_roles(project: Project, roles: &str) -> Project {
    project.write("weir.toml", format!("[auth]\nsecret = '{SECRET}'\n[roles.boss]\nadmin = true\n{roles}"));
    project
}

fn sign(claims: &Value, secret: &str) -> String {
    jsonwebtoken::encode(&Header::default(), claims, &EncodingKey::from_secret(secret.as_bytes()).unwrap())
        .unwrap()
}

/// A reply of rows.
#[derive(Debug)]
struct Served {
    status: String,
    etag: String,
    age: u64,
    rows: Value,
}

impl Served {
    async fn of(request: RequestBuilder) -> Self {
        let response = request.send().await.unwrap();
        assert!(response.status().is_success(), "{}", Problem::of(response).await);
        let header =
            |name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        let (status, etag, age) = (header("cache-status"), header("etag"), header("age").parse().unwrap());
        let data = response.json::<Value>().await.unwrap()["data"].take();
        Self { status, etag, age, rows: if data[0].is_object() { values(data) } else { data } }
    }

    fn is_hit(&self) -> bool {
        self.status.starts_with("weir; hit")
    }

    #[track_caller]
    fn assert(&self, is_hit: bool, rows: Value) {
        assert_eq!((self.is_hit(), &self.rows), (is_hit, &rows), "{}", self.status);
    }
}

impl Server {
    /// The same server, as the bearer of these claims sees it.
    fn called_by(&self, mut claims: Value) -> Self {
        claims["exp"] = json!(get_current_timestamp() + 600);
        self.with_token(&sign(&claims, SECRET))
    }

    fn boss(&self) -> Self {
        self.called_by(json!({"sub": "boss", "roles": ["boss"]}))
    }

    fn tenant(&self, role: &str, tenant: &str) -> Self {
        self.called_by(json!({"sub": tenant, "roles": [role], "tenant": tenant}))
    }

    fn sql(&self, sql: &str) -> RequestBuilder {
        self.post("/v1/query").json(&json!({"query": sql}))
    }

    async fn served(&self, sql: &str, cache_control: &str) -> Served {
        Served::of(self.sql(sql).header("cache-control", cache_control)).await
    }
}

/// Postgres, with a view `slow` that takes half a second and differs in each run.
async fn counting_database() -> Database {
    let database = Database::postgres().await;
    let setup = "CREATE TABLE t AS SELECT 1 AS n;
        CREATE FUNCTION pause() RETURNS INT LANGUAGE sql AS 'SELECT 0 FROM pg_sleep(0.5)';
        CREATE VIEW slow AS SELECT n + pause() AS n, clock_timestamp()::text AS run FROM t;
        CREATE VIEW endless AS SELECT pg_sleep(60)::text AS x";
    database.run(setup).await;
    database
}

async fn active_queries(database: &Database) -> i64 {
    database.number("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'").await
}
