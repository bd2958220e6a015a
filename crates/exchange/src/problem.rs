//! An error as a problem document (RFC 9457).

use std::fmt::Display;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use serde_json::{Map, Value};

#[derive(Debug, Clone)]
pub struct Problem {
    status: StatusCode,
    members: Map<String, Value>,
}

impl Problem {
    /// Programs rely on `code`, so it never changes; `detail` is for people.
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self {
            status,
            members: Map::new(),
        }
        .with("status", status.as_u16())
        .with("title", status.canonical_reason())
        .with("code", code)
        .with("detail", detail.into())
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn detail(&self) -> &str {
        self.members["detail"].as_str().unwrap_or_default()
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.members.insert(name.to_owned(), value.into());
        self
    }

    /// Names the field of the request that is wrong.
    pub fn about_field(self, field: Option<&str>) -> Self {
        field
            .into_iter()
            .fold(self, |problem, it| problem.with("field", it))
    }

    pub fn into_response<B: From<Bytes>>(self) -> http::Response<B> {
        let document = Bytes::from(Value::Object(self.members).to_string());
        let mut response = http::Response::new(document.into());
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        );
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

impl From<Problem> for Value {
    fn from(problem: Problem) -> Self {
        Self::Object(problem.members)
    }
}

impl axum::response::IntoResponse for Problem {
    fn into_response(self) -> axum::response::Response {
        Problem::into_response(self)
    }
}

pub fn bad_request(detail: impl Display) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, "bad_request", detail.to_string())
}

pub fn not_found(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
}

pub fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, "forbidden", detail)
}

pub fn internal(error: impl Display) -> Problem {
    tracing::error!("a request failed: {error}");
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    Problem::new(status, "internal", error.to_string())
}

pub fn in_use(detail: impl Into<String>) -> Problem {
    Problem::new(StatusCode::CONFLICT, "in_use", detail)
}
