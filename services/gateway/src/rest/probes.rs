//! What an orchestrator and Prometheus ask.

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use weir_core::drain::Drain;
use weir_core::{Code, metrics};

use super::Reply;
use super::call::Call;
use super::problem::Problem;

/// A source that is down fails only its own queries, so it does not make a service unready.
pub(super) fn probes(drain: &Drain) -> Router {
    let unready = drain.unready.clone();
    let ready = move || async move {
        if unready.is_cancelled() {
            Err(Problem(Code::Unavailable.error("the server is stopping")))
        } else {
            Ok("ok\n")
        }
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

pub(super) async fn metrics() -> Response {
    ([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], metrics::text()).into_response()
}

/// They name connections and scripts that a role may not see.
pub(super) async fn metrics_for_admins(call: Call) -> Reply {
    let is_admin = |role: &String| call.gateway.settings.roles.get(role).is_some_and(|role| role.admin);
    if call.caller.identity.as_ref().is_some_and(|identity| !identity.roles.iter().any(is_admin)) {
        return Err(Code::Forbidden
            .error("no role of yours may read the metrics")
            .with_hint("that takes admin = true")
            .into());
    }
    Ok(metrics().await)
}

/// A client that is told to hang up does not send its next request just as the connection closes.
pub(super) fn hang_up_if_stopping(drain: &Drain, mut response: Response) -> Response {
    if drain.unready.is_cancelled() || drain.closed.is_cancelled() {
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}
