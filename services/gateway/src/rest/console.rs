//! The web console. Its files are part of the binary and hold no data, so they need no token.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// No script but its own can run, and no other site can frame it.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../console/", $name)))),*] };
}

pub(super) fn routes() -> Router {
    let files = files!(
        "index.html",
        "console.css",
        "api.js",
        "catalog.js",
        "chart.js",
        "dom.js",
        "editor.js",
        "grid.js",
        "main.js",
        "pages.js",
        "parameters.js",
        "plan.js",
        "syntax.js"
    );
    files.into_iter().fold(Router::new(), |routes, (name, text)| {
        let (path, media_type) = match name.rsplit_once('.') {
            Some((_, "html")) => ("/".into(), "text/html; charset=utf-8"),
            Some((_, "css")) => (format!("/console/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/console/{name}"), "text/javascript; charset=utf-8"),
        };
        let headers = [
            (header::CONTENT_TYPE, media_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        routes.route(&path, get((headers, text)))
    })
}
