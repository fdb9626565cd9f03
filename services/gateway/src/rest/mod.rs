//! The REST routes.

mod call;
mod catalog;
mod console;
mod endpoints;
mod jobs;
mod models;
mod openapi;
mod origins;
mod probes;
mod problem;
mod queries;
mod query;
mod reply;
mod scripts;
mod tables;
mod upload;

use std::sync::Arc;

use axum::extract::{MatchedPath, Request};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::serve::ListenerExt;
use axum::{Router, middleware};
use tokio::net::TcpListener;
use tower_http::CompressionLevel;
use tower_http::compression::predicate::{NotForContentType, SizeAbove};
use tower_http::compression::{CompressionLayer, Predicate};
use weir_core::drain::Drain;
use weir_core::telemetry::{self, Step};
use weir_core::{Code, Result};
use weir_formats::Format;

pub(crate) use self::origins::cors;
use self::probes::probes;
use self::problem::Problem;
use crate::Gateway;
use crate::tls::Certificate;

pub(crate) const MIN_COMPRESSED_BYTES: u16 = 1024;

type Reply = Result<Response, Problem>;

pub(crate) async fn serve(gateway: Arc<Gateway>, listener: TcpListener, drain: Drain) -> Result<()> {
    let mut api = Router::new()
        .route("/openapi.json", get(openapi::document))
        .route("/metrics", get(probes::metrics_for_admins))
        .route("/v1/query", post(query::query))
        .route("/v1/explain", post(query::explain))
        .route("/v1/catalog", get(catalog::catalog))
        .route("/v1/endpoints", get(endpoints::list))
        .route("/v1/endpoints/{*name}", get(endpoints::run))
        .route("/v1/jobs", post(jobs::submit))
        .route("/v1/jobs/{id}", get(jobs::report).delete(jobs::cancel))
        .route("/v1/jobs/{id}/results", get(jobs::results))
        .route("/v1/queries", get(queries::list))
        .route("/v1/queries/{id}", delete(queries::cancel))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{name}", get(models::describe).put(models::import))
        .route("/v1/models/{name}/predict", post(models::predict))
        .route("/v1/materializations", get(scripts::materializations))
        .route("/v1/refresh", post(scripts::refresh))
        .route("/v1/pipelines", post(scripts::pipeline))
        .merge(tables::routes())
        .with_state(gateway.clone());
    if telemetry::is_tracing() {
        api = api.route_layer(middleware::from_fn(traced));
    }
    let worthwhile = SizeAbove::new(MIN_COMPRESSED_BYTES)
        .and(NotForContentType::new(Format::Parquet.media_type()))
        .and(NotForContentType::new(Format::Xlsx.media_type()));
    let compression = CompressionLayer::new().quality(CompressionLevel::Fastest).compress_when(worthwhile);
    let mut routes = with_refusals(probes(&drain).merge(console::routes()).merge(api)).layer(compression);
    if let Some(cors) = cors(&gateway.settings)? {
        routes = routes.layer(cors);
    }
    if gateway.auth.is_none() {
        routes = routes.layer(middleware::from_fn_with_state(gateway.clone(), origins::local_only));
    }
    listen(routes, listener, gateway.certificate.as_ref(), drain).await
}

async fn traced(route: MatchedPath, request: Request, next: Next) -> Response {
    let step = Step::serving(&format!("{} {}", request.method(), route.as_str()), request.headers());
    let response = step.around(next.run(request)).await;
    step.with("http.response.status_code", response.status().as_str());
    response
}

/// The HTTP port of an inner role, and that of `metrics.listen`.
pub async fn serve_probes(listener: TcpListener, drain: Drain) -> Result<()> {
    listen(with_refusals(probes(&drain).route("/metrics", get(probes::metrics))), listener, None, drain).await
}

fn with_refusals(routes: Router) -> Router {
    routes
        .fallback(async |request: Request| {
            Problem(Code::NotFound.error(format!("no route {}", request.uri().path())))
        })
        .method_not_allowed_fallback(async |request: Request| {
            Problem(Code::MethodNotAllowed.error(format!(
                "{} does not take {}",
                request.uri().path(),
                request.method()
            )))
        })
}

async fn listen(
    routes: Router,
    listener: TcpListener,
    certificate: Option<&Certificate>,
    drain: Drain,
) -> Result<()> {
    let closed = drain.closed.clone().cancelled_owned();
    let hang_up = move |response| std::future::ready(probes::hang_up_if_stopping(&drain, response));
    let routes = routes.layer(middleware::map_response(hang_up));
    let (listener, routes) =
        (listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes.into_make_service());
    let served = match certificate {
        Some(certificate) => {
            axum::serve(certificate.secure(listener), routes).with_graceful_shutdown(closed).await
        }
        None => axum::serve(listener, routes).with_graceful_shutdown(closed).await,
    };
    served.map_err(|error| Code::Internal.error(error))
}
