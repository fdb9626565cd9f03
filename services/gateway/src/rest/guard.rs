//! Keeps web pages out. A page can reach a loopback port directly, which its Origin gives away,
//! or through a DNS name of its own, which the Host does.

use axum::extract::Request;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use url::{Host, Url};
use weir_core::Code;

use super::problem::Problem;

pub(super) async fn local_only(request: Request, next: Next) -> Result<Response, Problem> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let host = request
        .headers()
        .get(header::HOST)
        .map(text)
        .or_else(|| request.uri().authority().map(|a| a.to_string()));
    let own_origin =
        host.as_ref().and_then(|host| Url::parse(&format!("http://{host}")).ok()).filter(is_loopback);
    if host.is_some() && own_origin.is_none() {
        return Err(Code::Forbidden
            .error("the Host header does not name this machine")
            .with_hint("use localhost")
            .into());
    }
    if let Some(origin) = request.headers().get(header::ORIGIN).map(text)
        && own_origin.is_none_or(|own| own.origin().ascii_serialization() != origin)
    {
        return Err(Code::Forbidden.error("requests from the pages of another origin are refused").into());
    }
    Ok(next.run(request).await)
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
