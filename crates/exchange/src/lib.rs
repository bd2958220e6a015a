//! The protocol-neutral request, response and failure types. Every stage between a listener and an
//! origin uses them, whichever HTTP version carries the exchange.

mod body;
mod connection_info;
mod content_length;
mod error;
mod error_response;
mod fetch;
mod generation;
mod handler;
pub mod headers;
mod label;
pub mod local_service;
mod message;
mod phase_timings;
mod priority;
pub mod problem;
mod request_context;
mod sink;
pub mod sse;
mod throughput;
mod timeouts;
mod trace;

pub use body::{Body, CollectError, Throttled, collect, copy_if_small};
pub use connection_info::{CertificateChain, ConnectionInfo, ConnectionSample};
pub use content_length::ContentLength;
pub use error::{Failure, Refusal};
pub use error_response::{ErrorFormat, grpc_status_headers};
pub use fetch::{Fetch, Fetching, PinnedOrigin, Renditions};
pub use generation::{Generation, Tokens};
pub use handler::{Caller, ClientCertificate, Handler};
pub use headers::Headers;
pub use label::Label;
pub use message::{Head, Request, RequestHead, Response};
pub use phase_timings::{Phase, PhaseTimings};
pub use priority::Priority;
pub use problem::Problem;
pub use request_context::{CacheOutcome, GateDecision, RequestContext};
pub use sink::{Closed, Flushed, SendError, Sink, send_body};
pub use throughput::Throughput;
pub use timeouts::{BodyTimeout, Timer};
pub use trace::{TraceContext, TraceId};
