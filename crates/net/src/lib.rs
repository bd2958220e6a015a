//! Sockets, TLS and QUIC, and each HTTP version's streams as an exchange's bodies.

pub mod bind;
pub mod http2;
pub mod http3;
pub mod inflow;
pub mod mark;
pub mod proxy_protocol;
pub mod quic;
pub mod race;
pub mod steering;
pub mod tcp;
pub mod tls;
pub mod tunnel;
pub mod uplink;
