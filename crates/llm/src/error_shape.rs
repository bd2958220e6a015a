//! Renders the node's own errors as the API would, so that an SDK raises the right exception and
//! shows the cause.

use bytes::Bytes;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::{CONTENT_LENGTH, CONTENT_TYPE};
use menshen_exchange::{ErrorFormat, Failure, RequestHead, Response};
use serde_json::json;

use crate::Api;

pub const ANTHROPIC_VERSION: Name = Name::from_static("anthropic-version");

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ErrorShape {
    OpenAi,
    Anthropic,
}

impl ErrorShape {
    pub fn for_head(head: &RequestHead) -> Self {
        let is_anthropic = head.headers.contains_key(ANTHROPIC_VERSION)
            || Api::of(&head.method, head.uri.path()) == Api::Messages;
        match is_anthropic {
            true => Self::Anthropic,
            false => Self::OpenAi,
        }
    }

    /// The header from which this API's SDKs read a request's id.
    pub fn request_id_header(self) -> Name<'static> {
        Name::from_static(match self {
            Self::OpenAi => "x-request-id",
            Self::Anthropic => "request-id",
        })
    }

    pub fn render(self, failure: &Failure, request_id: &str) -> Response {
        let (message, code) = (failure.to_string(), failure.code());
        let kind = match (failure.status().as_u16(), self) {
            (401, _) => "authentication_error",
            (403, _) => "permission_error",
            (404, Self::Anthropic) => "not_found_error",
            (413, Self::Anthropic) => "request_too_large",
            (429, Self::OpenAi) if code == "insufficient_quota" => code,
            (429, _) => "rate_limit_error",
            (..500, _) => "invalid_request_error",
            (504, Self::Anthropic) => "timeout_error",
            (_, Self::Anthropic) => "api_error",
            (_, Self::OpenAi) => "server_error",
        };
        let document = match self {
            Self::OpenAi => {
                json!({ "error": { "message": message, "type": kind, "param": null, "code": code } })
            }
            Self::Anthropic => {
                let error = json!({ "type": kind, "message": message, "code": code });
                json!({ "type": "error", "error": error, "request_id": request_id })
            }
        };
        let mut response = ErrorFormat::Http.render(failure);
        response.body = Bytes::from(document.to_string()).into();
        let headers = response.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, "application/json");
        headers.insert(self.request_id_header(), request_id);
        headers.insert(Self::OpenAi.request_id_header(), request_id);
        if let Failure::RateLimited { retry_after, .. } = failure {
            let reset = format!("{}ms", retry_after.as_micros().div_ceil(1000));
            headers.insert(Name::from_static("x-ratelimit-remaining-requests"), "0");
            headers.insert(Name::from_static("x-ratelimit-reset-requests"), reset);
        }
        response
    }
}
