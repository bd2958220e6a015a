//! The admin API of a proxy-only build. It has no store, so only the owner's token is accepted.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::header::{AUTHORIZATION, CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderMap, StatusCode};
use menshen_exchange::headers::bearer_token;
use menshen_exchange::problem::{Problem, not_found};
use menshen_runtime::token::Token;
use utoipa_axum::router::OpenApiRouter;

use crate::{Actor, Hooks, NodeAdmin, NodeHandles};

struct NoStore;

impl Hooks for NoStore {}

pub fn owner_only(node: NodeHandles, token: Arc<Token>) -> Router {
    let routes = (crate::report_routes().into_iter())
        .chain(crate::operator_routes())
        .chain(crate::owner_routes());
    Router::from(routes.fold(OpenApiRouter::new(), OpenApiRouter::routes))
        .method_not_allowed_fallback(crate::method_not_allowed)
        .fallback(async || not_found("this proxy-only build has no such route"))
        .layer(from_fn_with_state(token, authenticate))
        .with_state(Arc::new(NodeAdmin {
            node,
            hooks: Arc::new(NoStore),
        }))
}

pub fn check_owner(token: &Token, headers: &HeaderMap) -> Result<(), Problem> {
    let detail = "send the token in admin.token, as \"Authorization: Bearer TOKEN\"";
    let offered = headers
        .get(AUTHORIZATION)
        .and_then(|it| bearer_token(it.as_bytes()));
    (offered.is_some_and(|offered| token.matches(offered)))
        .then_some(())
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail))
}

async fn authenticate(
    State(token): State<Arc<Token>>,
    mut request: Request,
    next: Next,
) -> Response {
    if let Err(problem) = check_owner(&token, request.headers()) {
        return ([(WWW_AUTHENTICATE, "Bearer")], problem).into_response();
    }
    request.extensions_mut().insert(Actor("owner".to_owned()));
    ([(CACHE_CONTROL, "no-store")], next.run(request).await).into_response()
}
