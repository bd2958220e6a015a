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

pub use body::{Body, CollectError, Throttled, collect, detach_small};
pub use connection_info::{Link, LinkSample};
pub use content_length::Declared;
pub use error::Failure;
pub use error_response::{Dialect, grpc_fields};
pub use fetch::{Fetch, FromOrigin, Renditions, Stored};
pub use handler::{Caller, ClientCertificate, Handler};
pub use phase_timings::{Leg, Legs};
pub use problem::Problem;
pub use request_context::{CacheOutcome, Decided, Trail};
pub use sink::{Closed, Cut, Flushed, Sink, send_body};
pub use throughput::Throughput;
pub use timeouts::{Pace, Timer};
pub use trace::{TraceContext, TraceId};

/// After normalisation, the URI holds only the path and query, and `Host` holds the authority.
pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
/// A response without its body.
pub type Head = http::Response<()>;
