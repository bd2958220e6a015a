//! The request path, from a client's connection to an origin's.

mod admin_gate_api;
mod auth;
mod builder;
pub mod cache;
mod cors;
mod direct_response;
mod encoding;
mod explain;
mod forwarding;
pub mod limit;
pub mod listener;
pub mod managed_sites;
mod meter;
pub mod normalise;
mod pipeline;
mod rewrite;
pub mod route;
pub mod upstream;
mod welcome;

pub use admin_gate_api::AdminGateApi;
pub use auth::ValidKeys;
pub use builder::{Proxy, ProxyBuilder};
pub use explain::{Explainer, Explanation, Question};
pub use meter::FirstEventScanner;
pub use upstream::UpstreamMonitor;
