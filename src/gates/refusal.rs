//! Every way in which a gate's request ends without a recorded decision.

use http::header::{ALLOW, RETRY_AFTER};
use http::{HeaderValue, StatusCode};

use super::answer::Answer;
use crate::auth::Unauthorized;
use crate::decide::{BadImage, NoModels, RecognizeError};
use crate::exchange::{Failure, Problem, Response, TraceId};
use crate::store::{PoolError, Reason, StoreError};

#[derive(Debug)]
pub enum Refusal {
    Unauthorized(Unauthorized),
    Forbidden(&'static str),
    NotFound,
    /// With the method that the endpoint does take.
    Method(&'static str),
    BadRequest(String),
    KeyReused,
    Upload(Failure),
    Problem(Problem),
    Overloaded,
    /// With the cause, in words that a gate may see.
    Unavailable(&'static str),
}

impl Refusal {
    pub fn into_response(self, trace_id: TraceId) -> Response {
        let problem = |status, code, detail: &str| Problem::new(status, code, detail);
        let fallback = |reason, cause| {
            let answer = Answer::fallback(reason, cause, trace_id);
            let mut response = answer.into_response(StatusCode::SERVICE_UNAVAILABLE);
            response.headers_mut().insert(RETRY_AFTER, 1.into());
            response
        };
        let problem = match self {
            Self::Unauthorized(cause) => return cause.into_response(),
            Self::Overloaded => return fallback(Reason::Overloaded, "the node is overloaded"),
            Self::Unavailable(cause) => return fallback(Reason::Unavailable, cause),
            Self::Method(allowed) => {
                let (status, detail) = (StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
                let mut response = problem(status, "method_not_allowed", &detail).into_response();
                let allowed = HeaderValue::from_static(allowed);
                response.headers_mut().insert(ALLOW, allowed);
                return response;
            }
            Self::Forbidden(detail) => problem(StatusCode::FORBIDDEN, "forbidden", detail),
            Self::NotFound => problem(
                StatusCode::NOT_FOUND,
                "not_found",
                "this path is the gate API's, which has POST recognize and GET events; the admin API has \
                 its own address, and a config file can give this path to an origin",
            ),
            Self::BadRequest(detail) => problem(StatusCode::BAD_REQUEST, "bad_request", &detail),
            Self::Upload(failure) => Problem::from(&failure),
            Self::KeyReused => problem(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "this gate has used this Idempotency-Key with other frames or another purpose",
            ),
            Self::Problem(problem) => problem,
        };
        problem
            .with("trace_id", trace_id.to_string())
            .into_response()
    }
}

/// The same for a gate's frame and an enrolment photo.
pub fn image_problem(error: BadImage) -> Problem {
    match error {
        BadImage::TooLarge(cause) => {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", cause)
        }
        BadImage::Unreadable(cause) => Problem::new(StatusCode::BAD_REQUEST, "bad_image", cause),
    }
}

impl From<Unauthorized> for Refusal {
    fn from(cause: Unauthorized) -> Self {
        Self::Unauthorized(cause)
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<BadImage> for Refusal {
    fn from(error: BadImage) -> Self {
        Self::Problem(image_problem(error))
    }
}

impl From<NoModels> for Refusal {
    fn from(cause: NoModels) -> Self {
        Self::Unavailable(match cause {
            NoModels::Loading => "the node is still loading its models",
            NoModels::Unavailable(_) => "the node has no models, and its log says why",
        })
    }
}

impl From<RecognizeError> for Refusal {
    fn from(error: RecognizeError) -> Self {
        match error {
            RecognizeError::Image(error) => error.into(),
            RecognizeError::Engine(error) => {
                tracing::error!("an attempt was not decided: {error}");
                Self::Unavailable("the engine failed")
            }
        }
    }
}

impl From<PoolError> for Refusal {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Full => Self::Overloaded,
            _ => Self::Unavailable("the engine failed"),
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        tracing::error!("an attempt was not recorded: {error}");
        Self::Unavailable("the node cannot record decisions")
    }
}
