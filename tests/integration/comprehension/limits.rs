//! Queries that ask for too much.

use std::time::Duration;

use serde_json::{Value, json};

use super::ask;
use crate::support::{Project, Server, eventually};

fn project() -> Project {
    Project::with_files(&[("t.csv", "n\n1\n2\n")])
}

#[tokio::test]
async fn what_is_too_large_or_too_deep_is_refused_and_try_does_not_catch_it() {
    let project = project();
    let server = Server::with(&project, crate::support::Shape::One, &[("WEIR_LIMITS__MEMORY", "64MB")]);
    let doubling: String = (1..60).map(|n| format!(", a{n} = [a{0}, a{0}]", n - 1)).collect();
    let sums: String = (1..200).map(|n| format!(", a{n} = a{0} + a{0} - a{0}", n - 1)).collect();
    assert_eq!(
        ask(&server, &format!("[a199 for r in lake.t let a0 = r.n{sums} order by r.n]"), Value::Null)
            .await
            .unwrap(),
        json!([1, 2])
    );
    for (query, code) in [
        ("range(10**12)", "too_large"),
        ("[n for n in range(10**12)]", "too_large"),
        ("try list(range(10**12)) except 0", "too_large"),
        ("try sum(range(10**12)) except 0", "too_large"),
        ("[[range(10**12)]]", "too_large"),
        ("[try 'a' * 10**12 * r.n except '' for r in lake.t]", "too_large"),
        ("[0] * 10**12", "too_large"),
        ("'a'.ljust(10**12)", "too_large"),
        ("f'{1:999999999999}'", "too_large"),
        ("('a' * 10**5).replace('a', 'b' * 10**5)", "too_large"),
        ("try ['a' * 10**6 for n in range(1000)] except 0", "out_of_memory"),
        ("len([(a, b, c) for a in range(9999) for b in range(9999) for c in range(9999)])", "out_of_memory"),
        (&format!("[a59 let a0 = 1{doubling}]"), "out_of_memory"),
        (&format!("[a59 for r in lake.t let a0 = r.n{doubling}]"), "out_of_memory"),
        ("9**9**9", "OverflowError"),
        ("[2**62 * 2 * r.n for r in lake.t]", "OverflowError"),
        ("[2**62 * r.n for r in lake.t]", "OverflowError"),
        ("sum(2**62 + r.n for r in lake.t)", "OverflowError"),
        ("99999999999999999999", "OverflowError"),
        ("try (lambda f: f(f))(lambda f: f(f)) except 0", "too_complex"),
        (&"[".repeat(100_000), "too_complex"),
        (&"not ".repeat(100_000), "too_complex"),
        (&format!("1{}", " + 1".repeat(100_000)), "too_complex"),
        (&format!("'a'{}", ".upper()".repeat(100_000)), "too_complex"),
        (&format!("[1 {}]", "for n in [1] ".repeat(5000)), "too_complex"),
        ("json.loads('[' * 100000)", "too_complex"),
        ("xml('<a>' * 100000)", "too_complex"),
    ] {
        let problem =
            ask(&server, query, Value::Null).await.map(drop).expect_err(&query[..query.len().min(80)]);
        assert_eq!(problem.body["code"], code, "{problem}\n{}", &query[..query.len().min(80)]);
    }
    assert_eq!(ask(&server, "len('a' * 40 * 10**6)", Value::Null).await.unwrap(), 40_000_000);
}

/// User and system time, in ticks.
fn processor_time(server: &Server) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", server.processes[0].id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
}

#[tokio::test]
async fn endless_work_stops_at_the_deadline() {
    let project = project();
    let server = Server::start(&project);
    let endless =
        "sum(1 for a in range(9999) for b in range(9999) for c in range(9999) if a == r.n - b - c - 9)";
    for query in [
        format!("[try {endless} except 0 let r = {{'n': 1}}]"),
        format!("[try {endless} except 0 for r in lake.t]"),
        format!("explain analyze [{endless} for r in lake.t]"),
        "sum(1 for a in range(10**6) for b in range(10**9) if a + b < 0)".into(),
        "max(a + b for a in range(10**6) for b in range(10**9))".into(),
    ] {
        let request = json!({"query": query, "language": "comprehension", "timeout": "500ms"});
        server.call("/v1/query", request).await.unwrap_err().assert(504, "timeout", "500ms");
        eventually(&query, Duration::from_secs(20), async || {
            let before = processor_time(&server);
            tokio::time::sleep(Duration::from_millis(300)).await;
            processor_time(&server) - before < 2
        })
        .await;
    }
}
