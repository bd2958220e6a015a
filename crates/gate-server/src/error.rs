//! The errors that end a gate's request without a recorded decision, and their responses.

use http::StatusCode;
use menshen_access::{Fingerprint, Reason, Region};
use menshen_exchange::headers::names::ALLOW;
use menshen_exchange::{Body, Failure, Problem, Response, TraceId};
use menshen_people::image_problem;
use menshen_recognition::{BadImage, NoModels, RecognizeError};
use menshen_runtime::thread_pool::PoolError;
use menshen_store::StoreError;
use serde_json::json;

use crate::auth::Unauthorized;
use crate::response::Answer;

#[derive(Debug)]
pub enum GateError {
    Unauthorized(Unauthorized),
    Forbidden(&'static str),
    NotFound,
    /// Holds the allowed method.
    MethodNotAllowed(&'static str),
    BadRequest(String),
    KeyReused,
    Upload(Failure),
    Problem(Problem),
    /// Holds the region configured for the gate.
    WrongRegion(Option<Region>),
    /// Holds the node's model.
    WrongModel(Fingerprint),
    StaleVector,
    Overloaded,
    Deadline,
    StorageFull,
    /// Holds a cause that is safe to show to a gate.
    Unavailable(&'static str),
    /// Like `Unavailable`, but a card would fail too.
    Unrecorded(&'static str),
}

impl GateError {
    /// The node is at fault, and not the request.
    pub(super) fn is_fallback(&self) -> bool {
        self.fallback_cause().is_some()
    }

    fn fallback_cause(&self) -> Option<(Reason, &'static str)> {
        Some(match self {
            Self::Overloaded => (Reason::Overloaded, "the node is overloaded"),
            Self::StorageFull => (
                Reason::Overloaded,
                "the node has no room for more attendance",
            ),
            Self::Deadline => (Reason::Deadline, "the node cannot decide in time"),
            Self::Unavailable(cause) | Self::Unrecorded(cause) => (Reason::Unavailable, cause),
            _ => return None,
        })
    }

    /// A `fallback`, if the node is at fault.
    pub fn into_answer(self, trace_id: TraceId) -> Result<Answer, Self> {
        let advice = match self {
            Self::Unrecorded(_) => "Ask a guard",
            _ => "Use a card or QR code",
        };
        let (reason, cause) = self.fallback_cause().ok_or(self)?;
        Ok(Answer::fallback(
            reason,
            format!("{advice}: {cause}."),
            trace_id,
        ))
    }

    pub fn into_problem(self) -> Problem {
        let problem = |status, code, detail: &str| Problem::new(status, code, detail);
        match self {
            Self::Unauthorized(cause) => cause.into(),
            Self::MethodNotAllowed(allowed) => problem(
                StatusCode::METHOD_NOT_ALLOWED,
                "method_not_allowed",
                &format!("use {allowed}"),
            ),
            Self::Forbidden(detail) => problem(StatusCode::FORBIDDEN, "forbidden", detail),
            Self::NotFound => problem(
                StatusCode::NOT_FOUND,
                "not_found",
                "this path is the gate API's, which has recognize, events and tickets; the admin API has \
                 its own address, and a config file can give this path to an origin",
            ),
            Self::BadRequest(detail) => problem(StatusCode::BAD_REQUEST, "bad_request", &detail),
            Self::Upload(failure) => Problem::from(&failure),
            Self::KeyReused => problem(
                StatusCode::UNPROCESSABLE_ENTITY,
                "idempotency_key_reused",
                "this gate has used this Idempotency-Key with other frames or other parameters",
            ),
            Self::WrongRegion(region) => {
                let detail = "look for the face in this gate's region, and name that region";
                problem(StatusCode::CONFLICT, "wrong_region", detail).with("region", json!(region))
            }
            Self::WrongModel(model) => {
                let detail = "the vector is from another model than the node's; send frames";
                problem(StatusCode::CONFLICT, "wrong_model", detail).with("model", model.0)
            }
            Self::StaleVector => problem(
                StatusCode::CONFLICT,
                "stale_vector",
                "a vector needs a nonce that is new, and a captured_at that is within 30 s of the \
                 node's clock and after its start",
            ),
            Self::Problem(problem) => problem,
            Self::Overloaded
            | Self::Deadline
            | Self::StorageFull
            | Self::Unavailable(_)
            | Self::Unrecorded(_) => {
                let (reason, cause) = self.fallback_cause().unwrap_or((Reason::Unavailable, ""));
                problem(StatusCode::SERVICE_UNAVAILABLE, reason.as_str(), cause)
            }
        }
    }

    pub fn into_response(self, trace_id: TraceId) -> Response {
        let allowed = match self {
            Self::Unauthorized(cause) => return cause.into_response::<Body>().into(),
            Self::MethodNotAllowed(allowed) => Some(allowed),
            _ => None,
        };
        let problem = self.into_problem().with("trace_id", trace_id.to_string());
        let mut response = Response::from(problem.into_response::<Body>());
        response
            .headers_mut()
            .extend(allowed.map(|allowed| (ALLOW, allowed)));
        response
    }
}

impl From<Unauthorized> for GateError {
    fn from(cause: Unauthorized) -> Self {
        Self::Unauthorized(cause)
    }
}

impl From<Problem> for GateError {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem)
    }
}

impl From<BadImage> for GateError {
    fn from(error: BadImage) -> Self {
        Self::Problem(image_problem(error))
    }
}

impl From<NoModels> for GateError {
    fn from(cause: NoModels) -> Self {
        Self::Unavailable(match cause {
            NoModels::Loading => "the node is still loading its models",
            NoModels::Unavailable(_) => "the node has no models, and its log says why",
        })
    }
}

impl From<RecognizeError> for GateError {
    fn from(error: RecognizeError) -> Self {
        match error {
            RecognizeError::Image(error) => error.into(),
            RecognizeError::Vector(error) => {
                Problem::new(StatusCode::BAD_REQUEST, "bad_vector", error.to_string()).into()
            }
            RecognizeError::Engine(error) => {
                tracing::error!("an attempt was not decided: {error}");
                Self::Unavailable("the engine failed")
            }
        }
    }
}

impl From<PoolError> for GateError {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Full => Self::Overloaded,
            _ => Self::Unavailable("the engine failed"),
        }
    }
}

impl From<StoreError> for GateError {
    fn from(error: StoreError) -> Self {
        tracing::error!("an attempt was not recorded: {error}");
        Self::Unrecorded(match error {
            StoreError::DiskFull => "the node's disk is full, so it can record no face and no card",
            _ => "the node cannot record decisions",
        })
    }
}
