//! The plumbing of the end-to-end tests: a node, a scripted origin, and a client for each protocol.

mod body;
mod client;
pub mod grpc;
mod named;
mod node;
mod origin;
pub mod quic;
pub mod raw;
mod relay;
pub mod tls;

use std::time::Duration;

pub use body::{Body, Error, Feed, Reply, empty, feed, full, next_chunk};
pub use client::{Client, Protocol};
pub use macro_rules_attribute::apply;
pub use named::Named;
pub use node::{Node, Output, Setup, menshen, run};
pub use origin::{Origin, Speaks};
pub use relay::{Packet, udp_relay};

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

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub async fn pause(milliseconds: u64) {
    tokio::time::sleep(ms(milliseconds)).await;
}

/// Fails the test in place of hanging it.
#[track_caller]
pub fn within<T>(seconds: u64, future: impl Future<Output = T>) -> impl Future<Output = T> {
    let place = std::panic::Location::caller();
    async move {
        let outcome = tokio::time::timeout(Duration::from_secs(seconds), future).await;
        outcome.unwrap_or_else(|_| panic!("{place}: still waiting after {seconds} s"))
    }
}

/// For what should happen at once. It is far under every default timer that might do it instead.
#[track_caller]
pub fn soon<T>(future: impl Future<Output = T>) -> impl Future<Output = T> {
    within(8, future)
}

/// Asks again and again, for what a node notices by itself.
#[track_caller]
pub fn eventually(mut holds: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    within(30, async move {
        while !holds().await {
            pause(20).await;
        }
    })
}

/// Bytes in which a dropped, repeated or swapped piece shows.
pub fn noise(length: usize) -> bytes::Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}
