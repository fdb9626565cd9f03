//! The REST routes.

mod catalog;
mod guard;
mod problem;
mod query;
mod reply;
mod scripts;
mod tables;
mod upload;

use std::sync::Arc;

use axum::extract::Request;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use bytes::Bytes;
use futures::TryStreamExt;
use tokio::net::TcpListener;
use weir_core::{Code, Result};

use self::problem::Problem;
use crate::Gateway;

pub(crate) async fn serve(gateway: Arc<Gateway>, listener: TcpListener) -> Result<()> {
    let api = Router::new()
        .route("/v1/query", post(query::query))
        .route("/v1/explain", post(query::explain))
        .route("/v1/catalog", get(catalog::catalog))
        .route("/v1/refresh", post(scripts::refresh))
        .route("/v1/pipelines", post(scripts::pipeline))
        .merge(tables::routes())
        .with_state(gateway);
    listen(probes().merge(api).layer(middleware::from_fn(guard::local_only)), listener).await
}

/// The HTTP port of an inner role.
pub async fn serve_probes(listener: TcpListener) -> Result<()> {
    listen(probes(), listener).await
}

/// A source that is down fails only its own queries, so it does not make a service unready.
fn probes() -> Router {
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get("ok\n"))
}

async fn listen(routes: Router, listener: TcpListener) -> Result<()> {
    let routes = routes
        .fallback(async |request: Request| {
            Problem(Code::NotFound.error(format!("no route {}", request.uri().path())))
        })
        .method_not_allowed_fallback(async |request: Request| {
            Problem(Code::MethodNotAllowed.error(format!(
                "{} does not take {}",
                request.uri().path(),
                request.method()
            )))
        });
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    axum::serve(listener, routes).await.map_err(|error| Code::Internal.error(error))
}

/// A body that is over the limit is read on for a while, or the client would see a reset instead of the reason.
async fn read_body(body: axum::body::Body, limit: usize) -> Result<Bytes> {
    let mut chunks = body.into_data_stream().map_err(|error| Code::BadRequest.error(error));
    let (mut bytes, mut size) = (Vec::new(), 0);
    while size <= limit.saturating_mul(16)
        && let Some(chunk) = chunks.try_next().await?
    {
        size += chunk.len();
        if size <= limit {
            bytes.extend_from_slice(&chunk);
        }
    }
    if size > limit {
        let error = Code::TooLarge.error(format!("the request's body is larger than {limit} bytes"));
        return Err(error.with_hint("the limit is limits.body_size"));
    }
    Ok(bytes.into())
}
