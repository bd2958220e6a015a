//! The protocol-neutral request and response, and how an exchange ended. Everything between a
//! listener and an origin speaks these types, and never learns which HTTP version carries them.

mod body;
mod failure;
mod problem;
mod trace;

pub use body::{Body, CollectError};
pub use failure::Failure;
pub use problem::Problem;
pub use trace::TraceId;

pub type Request = http::Request<Body>;
pub type Response = http::Response<Body>;
