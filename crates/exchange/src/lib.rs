//! The protocol-neutral request and response, and how an exchange ended. Everything between a
//! listener and an origin speaks these types, and never learns which HTTP version carries them.

mod allowance;
mod body;
mod declared;
mod failure;
mod fetch;
pub mod fields;
mod handler;
mod legs;
mod link;
mod pace;
mod problem;
mod render;
mod sink;
mod throughput;
mod timings;
mod trace;
mod trail;

pub use allowance::{Allowance, Holding, Share};
pub use body::{Body, CollectError, Throttled, collect, detach_small};
pub use declared::Declared;
pub use failure::Failure;
pub use fetch::{Fetch, FromOrigin, Renditions, Stored};
pub use handler::{Caller, ClientCertificate, Handler};
pub use legs::{Leg, Legs};
pub use link::{Link, LinkSample};
pub use pace::{Pace, Timer};
pub use problem::Problem;
pub use render::{Dialect, grpc_fields};
pub use sink::{Closed, Cut, Flushed, Sink, send_body};
pub use throughput::Throughput;
pub use timings::{Span, Stage, Timings};
pub use trace::{TraceContext, TraceId};
pub use trail::{CacheOutcome, Decided, Trail};

/// Past the pipeline's first stage, the URI holds only the path and query, and `Host` the authority.
pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
/// A response without its body.
pub type Head = http::Response<()>;
