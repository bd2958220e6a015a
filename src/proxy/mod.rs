//! The request path, from a client's connection to an origin's.

pub mod cache;
mod encoding;
mod forwarding;
pub mod listener;
mod normalise;
mod pipeline;
pub mod route;
mod upstream;
mod welcome;

pub use pipeline::Blueprint;
