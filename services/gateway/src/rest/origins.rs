//! Which web pages may call the gateway.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, header};
use axum::middleware::Next;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use url::{Host, Url};
use weir_core::settings::Settings;
use weir_core::{Code, Result};

use super::Reply;
use super::reply::{CACHE_STATUS, QUERY_ID};
use crate::Gateway;

/// As a browser writes it.
fn origin_of(text: &str) -> Option<String> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| url.path() == "/" && url.origin().is_tuple() && !text.contains('*'))?;
    Some(url.origin().ascii_serialization())
}

pub(crate) fn cors(settings: &Settings) -> Result<Option<CorsLayer>> {
    let value = |text: &String| {
        let error = || {
            Code::InvalidSettings
                .error(format!("cors.origins: {text} is not an origin"))
                .with_hint("list each one, as in https://app.example.com")
        };
        origin_of(text).and_then(|origin| HeaderValue::try_from(origin).ok()).ok_or_else(error)
    };
    let origins = settings.cors.origins.iter().map(value).collect::<Result<Vec<_>>>()?;
    Ok((!origins.is_empty()).then(|| {
        CorsLayer::new()
            .allow_origin(AllowOrigin::list(origins))
            .allow_methods([Method::GET, Method::POST, Method::PUT, Method::DELETE])
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers([
                CACHE_STATUS,
                QUERY_ID,
                header::AGE,
                header::ETAG,
                header::LINK,
                header::LOCATION,
                header::RETRY_AFTER,
            ])
            .max_age(Duration::from_secs(3600))
    }))
}

/// For a gateway that asks for no token. A page can reach a loopback port directly, which its Origin gives away,
/// or through a DNS name of its own, which the Host does.
pub(super) async fn local_only(State(gateway): State<Arc<Gateway>>, request: Request, next: Next) -> Reply {
    let scheme = if gateway.certificate.is_some() { "https" } else { "http" };
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let host = request
        .headers()
        .get(header::HOST)
        .map(text)
        .or_else(|| request.uri().authority().map(|a| a.to_string()));
    let own_origin =
        host.as_ref().and_then(|host| Url::parse(&format!("{scheme}://{host}")).ok()).filter(is_loopback);
    if host.is_some() && own_origin.is_none() {
        return Err(Code::Forbidden
            .error("the Host header does not name this machine")
            .with_hint("use localhost")
            .into());
    }
    if let Some(origin) = request.headers().get(header::ORIGIN).map(text)
        && own_origin.is_none_or(|own| own.origin().ascii_serialization() != origin)
        && !gateway.settings.cors.origins.iter().any(|listed| origin_of(listed).as_ref() == Some(&origin))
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
