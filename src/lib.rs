//! Menshen: a QUIC/HTTP3 streaming edge proxy with face recognition inside it.
//!
//! This crate is the `menshen` binary. Its one stable Rust interface is [`gate`].

mod admin;
mod attendance;
mod auth;
mod cli;
mod client;
mod dates;
mod decide;
mod exchange;
mod fleet;
mod gates;
mod net;
mod node;
mod people;
mod platform;
mod proxy;
mod sheet;
mod store;
mod telemetry;
mod vital;

#[doc(hidden)]
pub use cli::main;
#[doc(inline)]
pub use client::api as gate;

/// For the fuzz targets and benchmarks. None of it is a stable interface.
#[doc(hidden)]
pub mod internals {
    /// Frames to a finding, with no store and no network.
    pub mod deciding {
        pub use crate::decide::*;
        pub use crate::exchange::{Stage, Timings};
        pub use crate::store::{
            CampusId, Change, ChangeNumber, Changes, Digest, Finding, Fingerprint, Gate, GateKey,
            Liveness, PersonKey, Purpose, Reason, Search, SecondLook, Template, Zone, ZoneId,
        };
    }
    pub use crate::client::{
        Attempt, Burst, Camera, Format, Framing, Intent, Link, LinkSettings, NodeUrl, Reply, SHOTS,
        Shot,
    };
    pub use crate::decide::Scout;
    pub use crate::node::runtime;
    pub use crate::store::Purpose;
    pub mod tls {
        pub use crate::net::tls::{HTTP2, HTTP3, client, roots};
    }
    pub use crate::net::http3::frames::{Piece, Splitter};
    pub use crate::net::http3::qpack::Section;
    pub use crate::proxy::route::Routes;
    pub use crate::telemetry::{Count, Kind, Ledger, Metrics};
    pub use proxy_config::Config;

    pub mod store {
        pub use crate::store::fleet::Record;
        pub use crate::store::{Credential, CredentialKind, Profile, Store, StoreSettings};
    }

    pub mod parsers {
        pub use crate::exchange::{Body, Caller};
        pub use crate::fleet::wire as fleet;
        pub use crate::net::http3::heads as http3;
        pub use crate::people::roster::Roster;
        pub use crate::proxy::cache::policy as cache;
        pub use crate::proxy::upstream::heartbeat::Place;
        pub use crate::proxy::upstream::http1::head as http1;
        pub use crate::proxy::{FirstData, normalise};
    }

    pub mod limit {
        pub use crate::proxy::limit::{Buckets, Key, Leases, Limiters, Plan, Seats, Sender};
        pub use proxy_config::Rate;
    }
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
