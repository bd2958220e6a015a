//! Serves the web console's files.

use axum::Router;
use axum::extract::{Path, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::*;
use menshen_console::{FILES, IMPORT_MAP_HASH, VERSION};
use menshen_exchange::Problem;
use menshen_exchange::problem::not_found;

use crate::csrf::check_host;

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let named = async |Path(name): Path<String>, request| file(&name, &request);
    Router::new()
        .route("/", get(async |request| file("index.html", &request)))
        .route("/console/{*name}", get(named))
}

fn file(name: &str, request: &Request) -> Result<Response, Problem> {
    check_host(request)?;
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, bytes) = found.ok_or_else(|| not_found("the console has no such file"))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    // Requiring Trusted Types with no policy stops any string from becoming markup.
    let policy = format!(
        "default-src 'none'; script-src 'self' 'sha256-{IMPORT_MAP_HASH}'; style-src 'self'; \
         img-src 'self' data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    );
    let tag = format!("\"{VERSION}\"");
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, &policy),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // `no-store` keeps the page out of the back/forward cache.
        (
            CACHE_CONTROL,
            if name == "index.html" {
                "no-store"
            } else {
                "no-cache"
            },
        ),
        (ETAG, &tag),
    ];
    Ok(
        match request
            .headers()
            .get(IF_NONE_MATCH)
            .is_some_and(|it| *it == tag)
        {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, *bytes).into_response(),
        },
    )
}
