//! The request path, from a client's connection to an origin's.

mod admin_gate_api;
mod auth;
mod buffered_body;
mod builder;
pub mod cache;
mod cors;
mod direct_response;
mod encoding;
mod explain;
mod failover;
mod forwarding;
pub mod limit;
pub mod listener;
mod llm;
pub mod managed_sites;
mod meter;
pub mod normalise;
mod pipeline;
pub mod resume;
mod rewrite;
pub mod route;
mod shared_memory;
pub mod upstream;
mod welcome;

pub use admin_gate_api::AdminGateApi;
pub use auth::ValidKeys;
pub use builder::{Proxy, ProxyBuilder};
pub use explain::{Explainer, Explanation, Question};
pub use meter::FirstEventScanner;
pub use upstream::UpstreamMonitor;
