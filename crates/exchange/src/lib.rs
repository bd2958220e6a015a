//! The protocol-neutral request, response and failure types. Every stage between a listener and an
//! origin uses them, whichever HTTP version carries the exchange.

mod body;
mod connection_info;
mod content_length;
mod error;
mod error_response;
mod fetch;
mod handler;
pub mod headers;
pub mod local_service;
mod phase_timings;
pub mod problem;
mod request_context;
mod sink;
mod throughput;
mod timeouts;
mod trace;

pub use body::{Body, CollectError, Throttled, collect, copy_if_small};
pub use connection_info::{ConnectionInfo, ConnectionSample};
pub use content_length::ContentLength;
pub use error::Failure;
pub use error_response::{ErrorFormat, grpc_status_headers};
pub use fetch::{Fetch, PinnedOrigin, RenditionCache, Renditions};
pub use handler::{Caller, ClientCertificate, Handler};
pub use phase_timings::{Phase, PhaseTimings};
pub use problem::Problem;
pub use request_context::{CacheOutcome, GateDecision, RequestContext};
pub use sink::{Closed, Flushed, SendError, Sink, send_body};
pub use throughput::Throughput;
pub use timeouts::{BodyTimeout, Timer};
pub use trace::{TraceContext, TraceId};

/// After normalisation, the URI holds only the path and query, and `Host` holds the authority.
pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
/// A response without its body.
pub type Head = http::Response<()>;
