//! With Redis down, slow or holding rubbish, answers stay right.

use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::{Project, Server, Shape, eventually};

struct Redis {
    port: String,
    process: Child,
}

impl Redis {
    async fn start(port: &str) -> Self {
        let mut command = Command::new("redis-server");
        let process = command
            .args(["--port", port, "--bind", "127.0.0.1", "--save", ""])
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let redis = Self { port: port.into(), process };
        eventually("Redis starts", Duration::from_secs(10), async || redis.run(&["PING"]) == "PONG\n").await;
        redis
    }

    fn run(&self, command: &[&str]) -> String {
        String::from_utf8(
            Command::new("redis-cli").args(["-p", &self.port]).args(command).output().unwrap().stdout,
        )
        .unwrap()
    }

    fn signal(&self, signal: &str) {
        assert!(
            Command::new("kill").args([signal, &self.process.id().to_string()]).status().unwrap().success()
        );
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
async fn redis_is_never_needed_and_is_found_again() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let (project, url) = (Project::empty(), format!("redis://127.0.0.1:{port}"));
    let start = || Server::with(&project, Shape::One, &[("WEIR_CACHE__REDIS_URL", &url)]);
    let (one, two, counter) = (start(), start(), AtomicU32::new(0));
    // Asks both a new question, and says whether the second got the first's answer.
    let is_shared = async || {
        let n = counter.fetch_add(1, Ordering::Relaxed);
        let sql = format!("SELECT {n}");
        one.served(&sql, "").await.assert(false, json!([[n]]));
        let second = two.served(&sql, "").await;
        assert_eq!(second.rows, json!([[n]]));
        one.served(&sql, "").await.assert(true, json!([[n]]));
        second.is_hit()
    };
    let recovers = async || eventually("sharing", Duration::from_secs(20), &is_shared).await;

    assert!(!is_shared().await);
    let redis = Redis::start(&port).await;
    recovers().await;
    redis.signal("-STOP");
    assert!(!is_shared().await && !is_shared().await);
    redis.signal("-CONT");
    recovers().await;
    drop(redis);
    assert!(!is_shared().await);
    let redis = Redis::start(&port).await;
    recovers().await;

    for spoil in [
        "redis.call('SET', k, 'rubbish')",
        "redis.call('SETRANGE', k, redis.call('STRLEN', k) - 9, '7')",
        "redis.call('SET', k, values[i % #values + 1])",
        "redis.call('DEL', k) redis.call('LPUSH', k, 'a list')",
        "redis.call('DEL', k) redis.call('SET', (string.gsub(k, 'answer', 'running')), 'for ever')",
    ] {
        redis.run(&["FLUSHALL"]);
        let questions =
            ["'x'", "'y'"].map(|text| format!("SELECT {text}, {}", counter.fetch_add(1, Ordering::Relaxed)));
        let answers = [one.served(&questions[0], "").await, one.served(&questions[1], "").await];
        let count = |pattern| redis.run(&["KEYS", pattern]).split_whitespace().count();
        eventually("two entries", Duration::from_secs(5), async || {
            count("*answer*") == 2 && count("*running*") == 0
        })
        .await;
        let script = format!(
            "local keys = redis.call('KEYS', '*answer*') local values = redis.call('MGET', unpack(keys)) for i, k in ipairs(keys) do {spoil} end return 1"
        );
        assert_eq!(redis.run(&["EVAL", &script, "0"]), "1\n");
        for (sql, answer) in questions.iter().zip(answers) {
            two.served(sql, "").await.assert(false, answer.rows);
        }
    }
}
