//! `/v1/explain`.

use axum::Json;
use axum::extract::State;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_proxy::{Explanation, Question};

use crate::AdminState;
use crate::input::JsonBody;

/// Show the route, cache key, timeouts and limits that a request would get
#[utoipa::path(post, path = "/v1/explain", request_body = Question, responses((status = 200, body = Explanation)))]
pub async fn post(
    State(admin): AdminState,
    JsonBody(question): JsonBody<Question>,
) -> Result<Json<Explanation>, Problem> {
    let identify = |request: &_| admin.hooks.principal(request);
    let found = admin.node.explainer.explain(&question, identify);
    found.map(Json).map_err(bad_request)
}
