//! What every call from a peer passes: the check of the cluster's secret, its trace, and the move to the runtime that
//! computes.

use std::convert::Infallible;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::{HeaderMap, Request, Response};
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tower::Service;
use weir_core::settings::Secret;
use weir_core::telemetry::Step;
use weir_core::{Code, runtime};
use weir_formats::flight;

use crate::SECRET_HEADER;

#[derive(Clone)]
pub(crate) struct Guarded<S>(pub(crate) S, pub(crate) Option<Secret>);

fn carries(headers: &HeaderMap, secret: &Secret) -> bool {
    let metadata = MetadataMap::from_headers(headers.clone());
    let offered = metadata.get_bin(SECRET_HEADER).and_then(|value| value.to_bytes().ok()).unwrap_or_default();
    let secret = secret.reveal().as_bytes();
    // Every byte is compared, so the time taken tells nothing.
    offered.len() == secret.len() && offered.iter().zip(secret).fold(0, |bits, (a, b)| bits | (a ^ b)) == 0
}

impl<S: NamedService> NamedService for Guarded<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for Guarded<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let step = Step::serving(request.uri().path().trim_start_matches('/'), request.headers());
        let is_peer = self.1.as_ref().is_none_or(|secret| carries(request.headers(), secret));
        let reply = is_peer.then(|| self.0.call(request));
        let reply = runtime::run(step.run(async {
            let stranger = || Code::Unavailable.error("cluster.secret differs between the services");
            let Ok(reply) = reply.ok_or_else(stranger)?.await;
            Ok(reply)
        }));
        Box::pin(async { Ok(reply.await.unwrap_or_else(|error| flight::status(error).into_http())) })
    }
}
