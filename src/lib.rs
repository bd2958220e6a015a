//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.
//!
//! This crate is the `menshen` binary, and has no stable Rust interface.

mod admin;
mod auth;
mod cli;
mod client;
mod decide;
mod exchange;
mod gates;
mod net;
mod node;
mod people;
mod proxy;
mod store;
mod telemetry;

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
