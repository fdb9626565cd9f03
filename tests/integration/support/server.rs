//! `weir serve` on free ports. It dies when it is dropped.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::{Value, json};

use super::Project;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    One,
    Split,
    /// Split, with two workers that share every table.
    Spread,
}

impl Shape {
    pub(crate) const BOTH: [Self; 2] = [Self::One, Self::Split];
}

pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) processes: Vec<Child>,
    log: Arc<Mutex<String>>,
    client: Client,
}

/// An error reply.
#[derive(Debug, PartialEq)]
pub(crate) struct Problem {
    pub(crate) status: u16,
    pub(crate) body: Value,
}

impl Problem {
    pub(crate) async fn of(response: Response) -> Self {
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        Self { status: response.status().as_u16(), body: response.json().await.unwrap() }
    }

    #[track_caller]
    pub(crate) fn assert(&self, status: u16, code: &str, words: &str) {
        assert!(
            self.status == status && self.body["code"] == code && self.to_string().contains(words),
            "{self}"
        );
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let text = |key: &str| self.body[key].as_str().unwrap_or_default();
        write!(f, "{} {}: {}", self.status, text("code"), text("detail"))?;
        if let Some(span) = self.body.get("span") {
            write!(f, " at {}:{}", span["line"], span["column"])?;
        }
        self.body.get("hint").map_or(Ok(()), |_| write!(f, "; {}", text("hint")))
    }
}

impl std::error::Error for Problem {}

impl Server {
    pub(crate) fn start(project: &Project) -> Self {
        Self::with(project, Shape::One, &[])
    }

    pub(crate) fn with(project: &Project, shape: Shape, env: &[(&str, &str)]) -> Self {
        let roles: &[_] = match shape {
            Shape::One => &[("all", "")],
            Shape::Split => &[
                ("connector-worker", "WORKERS"),
                ("storage", "STORAGE"),
                ("ml", "ML"),
                ("planner", "PLANNER"),
                ("gateway", ""),
            ],
            Shape::Spread => &[
                ("connector-worker", "WORKERS"),
                ("connector-worker", "WORKERS"),
                ("storage", "STORAGE"),
                ("ml", "ML"),
                ("planner", "PLANNER"),
                ("gateway", ""),
            ],
        };
        let mut server = Self::unstarted();
        let mut peers = HashMap::from([("WEIR_CLUSTER__SECRET".to_owned(), "between-services".to_owned())]);
        peers.extend((shape == Shape::Spread).then(|| ("WEIR_CLUSTER__SPREAD_ROWS".into(), "0".into())));
        for (role, setting) in roles {
            let mut command = project.command(&["serve", "--role", role]);
            let flight = server.spawn(command.envs(peers.clone()).envs(env.iter().copied()));
            if !setting.is_empty() {
                let addresses = peers.entry(format!("WEIR_CLUSTER__{setting}"));
                addresses.and_modify(|others| *others += &format!(",{flight}")).or_insert(flight);
            }
        }
        server
    }

    /// Every way to run a query, which must all give the same answer.
    pub(crate) fn every_way(project: &Project) -> impl Iterator<Item = (String, Self)> {
        let ways =
            Shape::BOTH.into_iter().flat_map(|shape| ["false", "true"].map(|pushdown| (shape, pushdown)));
        ways.chain([(Shape::Spread, "true")]).map(|(shape, pushdown)| {
            (
                format!("{shape:?}, pushdown {pushdown}"),
                Self::with(project, shape, &[("WEIR_PLANNER__PUSHDOWN", pushdown)]),
            )
        })
    }

    pub(crate) fn unstarted() -> Self {
        Self { url: String::new(), processes: Vec::new(), log: Arc::default(), client: Client::new() }
    }

    /// Adds a process, whose HTTP port becomes the server's. Returns its Flight address.
    pub(crate) fn spawn(&mut self, command: &mut Command) -> String {
        command.args(["--http", "127.0.0.1:0", "--flight", "127.0.0.1:0"]);
        self.processes.push(command.stderr(Stdio::piped()).spawn().unwrap());
        let stderr = self.processes.last_mut().unwrap().stderr.take().unwrap();
        let mut lines = BufReader::new(stderr).lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let ports = first.split_once("listening on ").and_then(|(_, ports)| ports.split_once(" and grpc://"));
        let (url, flight) = ports.unwrap_or_else(|| panic!("weir did not start: {first}"));
        let log = self.log.clone();
        std::thread::spawn(move || lines.for_each(|line| *log.lock().unwrap() += &(line + "\n")));
        self.url = url.into();
        flight.into()
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The same server, with this token on each request.
    pub(crate) fn with_token(&self, token: &str) -> Self {
        let headers = [(reqwest::header::AUTHORIZATION, format!("Bearer {token}").parse().unwrap())];
        let client =
            Client::builder().default_headers(headers.into_iter().collect()).tls_built_in_root_certs(false);
        Self {
            url: self.url.clone(),
            processes: Vec::new(),
            log: Arc::default(),
            client: client.build().unwrap(),
        }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub(crate) fn get(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(crate) fn post(&self, path: &str) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    pub(crate) async fn call(&self, path: &str, body: Value) -> Result<Value, Problem> {
        Self::json(self.post(path).json(&body)).await
    }

    pub(crate) fn delete(&self, path: &str) -> RequestBuilder {
        self.request(Method::DELETE, path)
    }

    pub(crate) async fn json(request: RequestBuilder) -> Result<Value, Problem> {
        let response = request.send().await.unwrap();
        if response.status().is_success() {
            Ok(response.json().await.unwrap())
        } else {
            Err(Problem::of(response).await)
        }
    }

    pub(crate) async fn data(&self, sql: &str) -> Result<Value, Problem> {
        Ok(self.call("/v1/query", json!({"query": sql})).await?["data"].take())
    }

    /// The only value of a result.
    pub(crate) async fn value(&self, sql: &str) -> Value {
        let data = self.data(sql).await.unwrap_or_else(|problem| panic!("{problem}\n{sql}"));
        assert_eq!(data.as_array().unwrap().len(), 1, "{sql}");
        data[0].as_object().unwrap().values().next().unwrap().clone()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        for process in &mut self.processes {
            let _ = process.kill();
            let _ = process.wait();
        }
        let log = self.log();
        if std::thread::panicking() {
            eprintln!("the server's log:\n{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}
