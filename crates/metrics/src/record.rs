//! The final record of a request, which a worker sends to the recorder thread.

use std::net::IpAddr;
use std::time::Instant;

use http::{Method, StatusCode, Version};
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::{HOST, REFERER, USER_AGENT};
use menshen_exchange::{
    CacheOutcome, Caller, ConnectionSample, Generation, Label, PhaseTimings, Request, TraceContext,
};
use menshen_runtime::timings::Span;
use smallvec::SmallVec;

use crate::{Count, Subject};

/// Length limits for the recorded host and path, in bytes.
const MAX_HOST: usize = 260;
const MAX_PATH: usize = 512;

/// But for [`LogFields`], it holds no query, body or header other than the host, and so no token or image.
#[derive(Debug, Clone)]
pub struct Record {
    pub kind: RecordKind,
    pub trace: TraceContext,
    pub site: &'static Subject,
    pub gate: Option<&'static Subject>,
    pub route: Option<&'static Label>,
    /// The last that was tried.
    pub origin: Option<&'static Label>,
    pub key: Option<&'static Subject>,
    pub grpc_status: Option<u8>,
    pub client: IpAddr,
    pub version: Version,
    pub method: Method,
    /// The host, then the path. Most fit inline, which avoids freeing memory on another thread.
    pub target: SmallVec<[u8; 80]>,
    /// `None` if the client left before the response began.
    pub status: Option<StatusCode>,
    pub outcome: Outcome,
    /// The `code` of the node's own failure.
    pub error: Option<&'static str>,
    pub cache: Option<CacheOutcome>,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub started: Instant,
    /// Microseconds until the response ended, or until a stream's first data.
    pub latency: u64,
    pub duration: u64,
    pub phases: PhaseTimings,
    /// Boxed, since few records have details.
    pub details: Option<Box<RecordDetails>>,
}

#[derive(Debug, Clone, Default)]
pub struct RecordDetails {
    /// The stages of an attempt, on the gate and on the node.
    pub spans: Vec<Span>,
    /// A decision and its reason.
    pub decision: Option<(&'static str, &'static str)>,
    /// How far the gate's clock is ahead of ours.
    pub skew_seconds: Option<i64>,
    pub connection: Option<ConnectionSample>,
    pub generation: Option<Box<Generation>>,
    /// Each origin that failed, with the cause.
    pub origin_failures: Vec<String>,
    pub log_fields: LogFields,
}

/// What only the access log gets.
#[derive(Debug, Clone, Default, serde::Serialize)]
pub struct LogFields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub referer: Option<String>,
}

impl LogFields {
    /// Without `with_query`, the referer loses its query too.
    pub fn new(request: &Request, with_query: bool) -> Self {
        let text = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_PATH)]).into_owned()
        };
        let header = |name| request.headers().get(name).map(Value::as_bytes);
        let referer =
            header(REFERER).and_then(|it| it.split(|byte| !with_query && *byte == b'?').next());
        Self {
            query: request
                .uri()
                .query()
                .filter(|_| with_query)
                .map(|it| text(it.as_bytes())),
            user_agent: header(USER_AGENT).map(text),
            referer: referer.map(text),
        }
    }
}

/// A stream may last for days, so it is recorded at its first data and again at its end.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RecordKind {
    Complete,
    StreamStart,
    StreamEnd,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Outcome {
    Completed,
    /// By the client, or with its connection.
    Cancelled,
    /// The client read too slowly.
    Stalled,
    TimedOut,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Completed => "completed",
            Self::Cancelled => "cancelled",
            Self::Stalled => "stalled",
            Self::TimedOut => "timed_out",
            Self::Failed => "failed",
        }
    }

    pub fn count(self) -> Count {
        match self {
            Self::Completed => Count::Completed,
            Self::Cancelled => Count::Cancelled,
            Self::Stalled => Count::Stalled,
            Self::TimedOut => Count::TimedOut,
            Self::Failed => Count::Failed,
        }
    }
}

/// Why a trace is stored on disk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RetentionReason {
    Failed,
    Slow,
    Gate,
}

impl RetentionReason {
    pub const ALL: [Self; 3] = [Self::Failed, Self::Slow, Self::Gate];

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Slow => "slow",
            Self::Gate => "gate",
        }
    }
}

impl Record {
    /// Starts the record of a new request. Its outcome is `Cancelled` until another is set.
    #[inline]
    pub fn new(request: &Request, caller: &Caller, site: &'static Subject) -> Self {
        let host = match request.uri().authority() {
            Some(authority) => authority.as_str().as_bytes(),
            None => request.headers().get(HOST).map_or(&[][..], Value::as_bytes),
        };
        let path = request.uri().path().as_bytes();
        let mut target = SmallVec::from_slice(if host.len() > MAX_HOST { &[] } else { host });
        target.extend_from_slice(&path[..path.len().min(MAX_PATH)]);
        Self {
            kind: RecordKind::Complete,
            trace: caller.context.trace.get(),
            site,
            gate: None,
            route: None,
            origin: None,
            key: None,
            grpc_status: None,
            client: caller.address.ip(),
            version: request.version(),
            method: request.method().clone(),
            target,
            status: None,
            outcome: Outcome::Cancelled,
            error: None,
            cache: None,
            bytes_in: 0,
            bytes_out: 0,
            started: caller.context.started,
            latency: 0,
            duration: 0,
            phases: PhaseTimings::default(),
            details: None,
        }
    }

    /// A 4xx is not a failure, since any client can cause any number of them.
    pub fn has_failed(&self) -> bool {
        !matches!(self.outcome, Outcome::Completed | Outcome::Cancelled)
            || self.status.is_some_and(|status| status.is_server_error())
    }

    pub fn retention_reason(&self, slow_micros: u64) -> Option<RetentionReason> {
        if self.has_failed() {
            Some(RetentionReason::Failed)
        } else if self.latency >= slow_micros {
            Some(RetentionReason::Slow)
        } else {
            self.gate.map(|_| RetentionReason::Gate)
        }
    }
}
