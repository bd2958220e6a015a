//! Connects to a name whose addresses may not all work, in the manner of RFC 8305.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::lookup_host;
use tokio::time::timeout;

use crate::exchange::Failure;

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

/// The caller bounds the wait. A name is resolved on a thread of its own.
pub async fn first_to_connect<T, F>(
    host: &str,
    port: u16,
    connect: impl Fn(SocketAddr) -> F,
) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let addresses = lookup_host((host, port)).await.map_err(|_| Failure::Dns)?;
    let (mut attempts, mut failure) = (FuturesUnordered::new(), Failure::Dns);
    let mut addresses = addresses.take(MAX_ADDRESSES).peekable();
    loop {
        attempts.extend(addresses.next().map(&connect));
        let outcome = match addresses.peek() {
            Some(_) => timeout(HEAD_START, attempts.next()).await,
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
