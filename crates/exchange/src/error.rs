//! The reasons why an exchange fails. Clients read these messages, so none names an origin.

use std::io;
use std::time::Duration;

use http::StatusCode;

use crate::Headers;
use crate::headers::names::RETRY_AFTER;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("the client ended the request early")]
    ClientAborted,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("the request head is over {0} bytes (limits.head_size)")]
    HeadTooLarge(usize),
    #[error("the request head has over {0} fields (limits.head_fields)")]
    TooManyFields(usize),
    #[error("the request head took over {0:?} (limits.head_timeout)")]
    HeadTimeout(Duration),
    #[error("the request body came too slowly (limits.body_timeout, limits.min_read_rate)")]
    BodyTimeout,
    #[error("early data may be replayed, so send this request again after the handshake")]
    TooEarly,
    #[error("no site has this host")]
    UnknownHost,
    #[error("no route has this path")]
    NoRoute,
    /// Holds the allowed methods.
    #[error("this method is not allowed here")]
    MethodNotAllowed(String),
    #[error("the request lacks a field that this path's route asks for (match_headers)")]
    ConditionUnmet,
    #[error("the request has come through this route before, or through too many proxies")]
    Loop,
    #[error("the request says only-if-cached, and no usable response is stored")]
    NotCached,
    #[error("the request is over a limit ({setting})")]
    RateLimited {
        setting: &'static str,
        retry_after: Duration,
    },

    #[error("this address may not use this site or route")]
    AddressDenied,
    #[error("{0}")]
    InvalidApiKey(&'static str),
    #[error("the server that authorises requests gave no verdict (forward_auth)")]
    AuthUnavailable,
    #[error("the request body is over {0} bytes (max_body)")]
    BodyTooLarge(usize),
    #[error("{}", .0.detail)]
    Refused(Box<Refusal>),

    #[error("every origin is failing, so none was tried (breaker.fail_fast)")]
    OriginsDown,
    #[error("the node has run out of file descriptors")]
    OutOfDescriptors,
    #[error("the origin's name does not resolve")]
    Dns,
    #[error("the origin cannot be reached: {0}")]
    Unreachable(io::ErrorKind),
    #[error("the origin did not accept a connection within {0:?} (connect_timeout)")]
    ConnectTimeout(Duration),
    /// The cause is only logged, since it may list the names in the origin's certificate.
    #[error("TLS with the origin failed")]
    Tls { cause: String },
    #[error("no connection to the origin came free within {0:?} (pool_size, pool_timeout)")]
    PoolFull(Duration),
    #[error("the origin did not answer within {0:?} (response_timeout)")]
    ResponseTimeout(Duration),
    #[error("the origin sent no token within {0:?} (first_token_timeout)")]
    FirstTokenTimeout(Duration),
    #[error("the origin did not finish within {0:?} (the request's grpc-timeout)")]
    Deadline(Duration),
    #[error("the origin was silent for {0:?} (read_timeout)")]
    ReadTimeout(Duration),
    #[error("the stream was silent for {0:?} (stream_idle_timeout)")]
    StreamIdle(Duration),
    /// The origin reported that it did not process the request, so a retry is safe.
    #[error("the origin refused the request unread")]
    OriginRefused,
    #[error("the origin ended the exchange early")]
    OriginAborted,
    #[error("the origin's response is invalid: {0}")]
    OriginMalformed(&'static str),
}

/// A refusal whose words depend on the request.
#[derive(Debug, Clone, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub detail: String,
    /// For the response, such as `Retry-After`.
    pub headers: Headers,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self {
            status,
            code,
            detail: detail.into(),
            headers: Headers::new(),
        }
    }

    pub fn retry_after(mut self, wait: Duration) -> Self {
        let seconds = wait.as_millis().div_ceil(1000).max(1) as u64;
        self.headers.insert(RETRY_AFTER, seconds);
        self
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}

impl Failure {
    pub fn from_connect_error(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE) => Self::OutOfDescriptors,
            _ => Self::Unreachable(error.kind()),
        }
    }
}
