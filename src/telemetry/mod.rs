//! What a node tells its operator: metrics and logs.

pub mod log;
mod metrics;

pub use metrics::{Counter, Family, Metrics};

pub const REQUESTS: Family = Family {
    name: "menshen_requests_total",
    help: "Requests received, by the site's first host.",
};

pub const ORIGIN_UNCOMPRESSED: Family = Family {
    name: "menshen_origin_uncompressed_total",
    help: "Compressible responses that an origin sent plain, though it was asked to compress.",
};

pub const MIGRATIONS: Family = Family {
    name: "menshen_quic_migrations_total",
    help: "QUIC connections that carried on from a new client address.",
};

pub const MIGRATIONS_REFUSED: Family = Family {
    name: "menshen_quic_migrations_refused_total",
    help: "Packets from a new client address that the QUIC stack would not follow.",
};

pub const RETRIES: Family = Family {
    name: "menshen_quic_retries_total",
    help: "QUIC clients asked to prove their address, because many handshakes were in progress.",
};

pub const CONNECTIONS_REFUSED: Family = Family {
    name: "menshen_connections_refused_total",
    help: "Client connections refused or closed for passing a limit.",
};
