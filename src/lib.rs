//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.

pub mod admin;
pub mod auth;
pub mod cli;
pub mod client;
pub mod decide;
pub mod exchange;
pub mod gates;
pub mod net;
pub mod node;
pub mod people;
pub mod proxy;
pub mod store;
pub mod telemetry;

#[doc(hidden)]
pub use cli::main;

/// For the fuzz targets. None of it is a stable interface.
#[doc(hidden)]
pub mod internals {
    pub use crate::net::http3::frames::{Piece, Splitter};
    pub use crate::net::http3::section::pseudo_headers;
    pub use crate::proxy::route::Routes;
}

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
