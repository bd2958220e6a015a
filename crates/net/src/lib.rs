//! Sockets, TLS and QUIC, and each HTTP version's streams as an exchange's bodies.

pub mod bind;
pub mod dscp;
pub mod field_compression;
mod flush_delay;
pub mod h3_client;
pub mod happy_eyeballs;
pub mod http1;
pub mod http2;
pub mod http3;
pub mod proxy_protocol;
pub mod quic;
mod read_buffer;
mod request_target;
pub mod steering;
pub mod tcp;
pub mod tls;
pub mod uplink;
mod write_buffer;
mod write_order;
