//! Tokens, and the web pages that may send them. JWKS and TLS are tested with the Python clients.

use jsonwebtoken::get_current_timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::{SECRET, sign, with_roles};
use crate::support::{Problem, Project, Server, Shape};

#[tokio::test]
async fn only_a_valid_token_passes() {
    let project = with_roles(Project::empty(), "");
    let server =
        Server::with(&project, Shape::One, &[("WEIR_AUTH__ISSUER", "us"), ("WEIR_AUTH__AUDIENCE", "weir")]);
    let now = get_current_timestamp();
    let claims = |name: &str, value: Value| {
        let mut claims = json!({"roles": ["boss"], "exp": now + 60, "iss": "us", "aud": ["other", "weir"]});
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        claims
    };
    let good = sign(&claims("sub", json!("a")), SECRET);
    assert_eq!(server.with_token(&good).value("SELECT 1").await, 1);
    let payload = good.split('.').nth(1).unwrap();
    let key = jsonwebtoken::EncodingKey::from_secret(SECRET.as_bytes());
    let other_algorithm = jsonwebtoken::Header::new(jsonwebtoken::Algorithm::HS512);
    for (token, words) in [
        ("rubbish".into(), "not a signed JWT"),
        (format!("eyJhbGciOiJub25lIn0.{payload}."), "not a signed JWT"),
        (
            jsonwebtoken::encode(&other_algorithm, &claims("sub", json!("a")), &key.unwrap()).unwrap(),
            "algorithm",
        ),
        (sign(&claims("sub", json!("a")), "another secret"), "signature"),
        (sign(&claims("exp", json!(now - 2)), SECRET), "expired"),
        (sign(&claims("exp", Value::Null), SECRET), "exp claim"),
        (sign(&claims("nbf", json!(now + 30)), SECRET), "not valid yet"),
        (sign(&claims("aud", json!("other")), SECRET), "aud"),
        (sign(&claims("aud", Value::Null), SECRET), "aud"),
        (sign(&claims("iss", json!("them")), SECRET), "iss"),
        (sign(&claims("iss", Value::Null), SECRET), "iss"),
    ] {
        server.with_token(&token).data("SELECT 1").await.unwrap_err().assert(401, "unauthenticated", words);
    }
    server
        .with_token(&sign(&claims("roles", json!(["unknown"])), SECRET))
        .data("SELECT 1")
        .await
        .unwrap_err()
        .assert(403, "forbidden", "");

    let brief = server.with_token(&sign(&claims("exp", json!(get_current_timestamp() + 1)), SECRET));
    assert_eq!(brief.value("SELECT 1").await, 1);
    tokio::time::sleep(std::time::Duration::from_millis(2100)).await;
    brief.data("SELECT 1").await.unwrap_err().assert(401, "unauthenticated", "expired");
    assert!(!server.log().contains(SECRET) && !server.log().contains(payload));
}

#[tokio::test]
async fn every_route_but_the_probes_needs_a_token() {
    let project = with_roles(Project::empty(), "");
    let server = Server::start(&project);
    let api = Server::json(server.boss().get("/openapi.json")).await.unwrap();
    let paths = api["paths"].as_object().unwrap();
    assert!(paths.len() > 20);
    for (path, item) in paths.iter().chain([(&"/v1/endpoints/any".to_owned(), &json!({"get": 1}))]) {
        for method in item.as_object().unwrap().keys() {
            let response = server.request(method.to_uppercase().parse().unwrap(), path).send().await.unwrap();
            if path.ends_with('z') {
                assert_eq!(response.status(), 200);
            } else {
                assert_eq!(response.headers()["www-authenticate"], "Bearer", "{method} {path}");
                Problem::of(response).await.assert(401, "unauthenticated", "no token");
            }
        }
    }
}

#[tokio::test]
async fn weir_token_makes_what_the_gateway_accepts() {
    let roles = "[roles.viewer]\nread = ['lake.*']\npolicies = [{ table = 'lake.t', rows = \"n = claim('n')\" }, { table = 'lake.later', rows = 'true' }]";
    let project = with_roles(Project::with_files(&[("t.csv", "n\n1\n2\n")]), roles);
    let server = Server::start(&project);
    let token = project.output(&["token", "--sub", "a", "--role", "viewer", "--claim", "n=2"]).unwrap();
    let query = ["query", "FROM lake.t", "--format", "csv", "--server", &server.url, "--token", token.trim()];
    assert_eq!(project.output(&query).unwrap().trim().lines().collect::<Vec<_>>(), ["n", "2"]);
    assert!(project.output(&["token", "--role", "veiwer"]).unwrap_err().contains("did you mean viewer?"));
    assert!(project.output(&["check"]).unwrap().contains("no such table exists yet"));

    let broken = with_roles(project, &roles.replace("n = claim", "m = claim"));
    assert!(
        String::from_utf8(broken.weir(&["check"]).stdout)
            .unwrap()
            .contains("the policy on lake.t: unknown column m")
    );
}

#[test]
fn unsafe_settings_stop_the_start() {
    for (settings, words) in [
        ("[auth]", "either secret or jwks_url"),
        ("[auth]\nsecret = ''", "empty"),
        ("[auth]\njwks_url = 'http://127.0.0.1:1/keys'", "needs issuer and audience"),
        ("[auth]\nsecret = 'x'\nalgorithm = 'RS256'", "a secret takes"),
        ("[roles.a]\npolicies = [{ table = 't', row = 'false' }]", "unknown field `row`"),
        ("[cors]\norigins = ['*']", "not an origin"),
        ("[tls]\ncert = 'a.pem'\nkey = 'b.pem'", "a.pem"),
    ] {
        let project = Project::empty();
        project.write("weir.toml", settings);
        let error =
            project.output(&["serve", "--http", "127.0.0.1:0", "--flight", "127.0.0.1:0"]).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn only_listed_origins_may_read_replies() {
    for project in [with_roles(Project::empty(), ""), Project::empty()] {
        let server = Server::with(
            &project,
            Shape::One,
            &[("WEIR_CORS__ORIGINS", "https://app.example, https://b.example/")],
        );
        for (origin, is_allowed) in
            [("https://app.example", true), ("https://b.example", true), ("https://app.example.net", false)]
        {
            let preflight =
                server.request(Method::OPTIONS, "/v1/query").header("access-control-request-method", "POST");
            for request in [
                preflight.header("access-control-request-headers", "authorization"),
                server.boss().sql("SELECT 1"),
            ] {
                let response = request.header("origin", origin).send().await.unwrap();
                let allowed = response.headers().get("access-control-allow-origin");
                assert_eq!(allowed.map(|value| value.to_str().unwrap()), is_allowed.then_some(origin));
                assert!(!is_allowed || response.status() == 200);
            }
        }
    }
}
