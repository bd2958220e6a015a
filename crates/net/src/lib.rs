//! Sockets, TLS and QUIC, and each HTTP version's streams as an exchange's bodies.

pub mod bind;
pub mod dscp;
pub mod h3_client;
pub mod happy_eyeballs;
pub mod http2;
pub mod http3;
pub mod proxy_protocol;
pub mod quic;
pub mod read_buffer;
pub mod steering;
pub mod tcp;
pub mod tls;
pub mod tunnel;
pub mod uplink;
