//! The proxy, seen from a client and from an origin.

mod bad_http1;
mod bad_http2;
mod bad_http3;
mod bodies;
mod compression;
mod differential;
mod draining;
mod early_answers;
mod fairness;
mod grpc;
mod limits;
mod origins;
mod pauses;
mod priorities;
mod quic;
mod rate_limits;
mod routing;
mod stalled;
mod streams;
mod translation;
mod websocket;
