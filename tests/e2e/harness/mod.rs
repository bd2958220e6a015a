//! The plumbing of the end-to-end tests: a node, a scripted origin, and a client for each protocol.

mod body;
mod client;
mod command;
mod config;
pub mod grpc;
mod named_origin;
mod node;
mod origin;
pub mod quic;
pub mod raw;
mod relay;
pub mod synthetic;
mod test_data;
pub mod tls;
pub mod tools;
mod wait;

pub use body::{Body, BodySender, Error, Reply, empty, feed, full, next_chunk, reply_to};
pub use client::{Client, Protocol};
pub use command::*;
pub use config::{ANY_PORTS, Models, NodeBuilder, proxy, proxy_with, serve};
pub use macro_rules_attribute::apply;
pub use named_origin::NamedOrigin;
pub use node::Node;
pub use origin::{Origin, ServerProtocol};
pub use relay::{Packet, udp_relay};
pub use test_data::test_data;
pub use wait::*;

/// Turns `async fn name(protocol: Protocol)` into one test for each protocol and QUIC stack.
macro_rules! every_protocol {
    ($($test:tt)*) => { tests_for! { [h1: H1, h2: H2, h3_quinn: H3, h3_s2n: H3S2n] $($test)* } };
}

/// The same for HTTP/2 and HTTP/3.
macro_rules! every_multiplexed_protocol {
    ($($test:tt)*) => { tests_for! { [h2: H2, h3_quinn: H3, h3_s2n: H3S2n] $($test)* } };
}

/// The same for HTTP/3 alone.
macro_rules! both_quic_stacks {
    ($($test:tt)*) => { tests_for! { [h3_quinn: H3, h3_s2n: H3S2n] $($test)* } };
}

macro_rules! tests_for {
    ([$($case:ident: $protocol:ident),*] $(#[$attribute:meta])* async fn $name:ident $($rest:tt)*) => {
        async fn $name $($rest)*

        mod $name {
            tests_for! { @cases [$(#[$attribute])*] $name $($case: $protocol,)* }
        }
    };
    (@cases $attributes:tt $name:ident) => {};
    (@cases [$($attributes:tt)*] $name:ident $case:ident: $protocol:ident, $($rest:tt)*) => {
        #[tokio::test]
        $($attributes)*
        async fn $case() {
            let test = Box::pin(super::$name($crate::harness::Protocol::$protocol));
            $crate::harness::within(180, test).await
        }

        tests_for! { @cases [$($attributes)*] $name $($rest)* }
    };
}

/// Seeded random bytes, so that a dropped, repeated or reordered chunk is detectable.
pub fn noise(length: usize) -> bytes::Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
