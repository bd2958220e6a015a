//! `/v1/explain`.

use axum::Json;
use axum::extract::State;

use super::Shared;
use super::input::JsonBody;
use super::problems::bad_request;
use crate::auth::{Caller, Proof};
use crate::exchange::Problem;
use crate::proxy::{Explanation, Question};

/// Show what a request would get
#[utoipa::path(post, path = "/v1/explain", request_body = Question, responses((status = 200, body = Explanation)))]
pub async fn post(
    State(admin): Shared,
    JsonBody(question): JsonBody<Question>,
) -> Result<Json<Explanation>, Problem> {
    let identify = |request: &_| match admin.auth.caller(Proof::of(request)) {
        Ok(Caller::Gate(gate)) => Some(gate.id),
        _ => None,
    };
    let found = admin.explainer.explain(&question, identify);
    found.map(Json).map_err(bad_request)
}
