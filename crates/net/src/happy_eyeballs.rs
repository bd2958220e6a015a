//! Happy Eyeballs (RFC 8305): races connection attempts to a host's addresses.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use menshen_exchange::Failure;
use tokio::time::timeout;

/// How long an attempt runs before the next address is tried in parallel.
pub const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// The caller applies the timeout.
pub async fn first_to_connect<T, F>(
    addresses: impl IntoIterator<Item = SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let (mut attempts, mut failure) = (FuturesUnordered::new(), Failure::Dns);
    let mut addresses = interleave_families(addresses)
        .take(MAX_ADDRESSES)
        .peekable();
    loop {
        attempts.extend(addresses.next().map(&connect));
        let outcome = match addresses.peek() {
            Some(_) => timeout(ATTEMPT_DELAY, attempts.next()).await,
            None => Ok(attempts.next().await),
        };
        match outcome {
            Ok(Some(Ok(connected))) => return Ok(connected),
            // The server was reached, so its other addresses will do no better.
            Ok(Some(Err(refused @ Failure::Tls { .. }))) => return Err(refused),
            Ok(Some(Err(latest))) => failure = latest,
            Ok(None) => return Err(failure),
            Err(_) => {}
        }
    }
}

/// Alternates IPv6 and IPv4, so that a broken family costs only one attempt delay.
fn interleave_families(
    addresses: impl IntoIterator<Item = SocketAddr>,
) -> impl Iterator<Item = SocketAddr> {
    let (ipv6, ipv4): (Vec<_>, Vec<_>) = addresses.into_iter().partition(SocketAddr::is_ipv6);
    (0..ipv6.len().max(ipv4.len()))
        .flat_map(move |turn| [ipv6.get(turn).copied(), ipv4.get(turn).copied()])
        .flatten()
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn ipv6_that_never_answers_delays_ipv4_by_one_head_start() {
        let addresses = ["192.0.2.1:1", "[2001:db8::1]:1", "[2001:db8::2]:1"];
        let connect = async |address: SocketAddr| match address.is_ipv6() {
            true => std::future::pending().await,
            false => Ok(Instant::now()),
        };
        let start = Instant::now();
        let connected = first_to_connect(addresses.map(|it| it.parse().unwrap()), connect).await;
        assert_eq!(connected, Ok(start + ATTEMPT_DELAY));
    }
}
