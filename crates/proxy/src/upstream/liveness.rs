//! Finds an HTTP/2 or HTTP/3 connection whose origin has stopped answering.

use std::cell::Cell;
use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{Instant, sleep, timeout};

/// How long a request waits for its response head before the origin is pinged.
const PING_AFTER: Duration = Duration::from_secs(2);
/// gRPC servers close a connection at the third PING in five minutes, unless they have answered a
/// call in between.
const PING_LIMIT: (u8, Duration) = (2, Duration::from_secs(310));
/// In units of `keep_alive`. An origin may only be busy, so in-flight requests get far longer than
/// it takes to retire the connection.
const DEAD_AFTER: u32 = 8;

#[derive(Default)]
pub struct Liveness {
    /// When the oldest request since the origin's last response was sent.
    waiting_since: Cell<Option<Instant>>,
    /// The number of pings since the last response, and when the latest was sent.
    pings: Cell<(u8, Option<Instant>)>,
    /// A retired connection gets no new requests.
    pub is_retired: Cell<bool>,
}

impl Liveness {
    pub fn on_request(&self) {
        self.waiting_since
            .update(|waiting_since| waiting_since.or_else(|| Some(Instant::now())));
    }

    pub fn on_response(&self) {
        self.waiting_since.set(None);
        self.pings.take();
    }

    fn has_waited(&self, time: Duration) -> bool {
        self.waiting_since
            .get()
            .is_some_and(|waiting_since| waiting_since.elapsed() >= time)
    }

    /// QUIC detects a dead path by itself, but not a hung program behind a live one.
    pub fn is_unresponsive(&self, keep_alive: Duration) -> bool {
        self.has_waited(4 * keep_alive)
    }

    /// Ready when the connection is dead.
    pub async fn watch(&self, mut ping_pong: PingPong, keep_alive: Duration) {
        loop {
            sleep(PING_AFTER.min(keep_alive)).await;
            let (count, last) = self.pings.get();
            let may_ping =
                count < PING_LIMIT.0 || last.is_some_and(|at| at.elapsed() > PING_LIMIT.1);
            if !may_ping {
                self.is_retired
                    .update(|it| it || self.is_unresponsive(keep_alive));
            } else if self.has_waited(PING_AFTER.min(keep_alive)) {
                self.pings
                    .set((count.saturating_add(1), Some(Instant::now())));
                let mut pong = std::pin::pin!(ping_pong.ping(Ping::opaque()));
                if timeout(keep_alive / 3, &mut pong).await.is_err() {
                    self.is_retired.set(true);
                    if timeout(DEAD_AFTER * keep_alive, pong).await.is_err() {
                        return;
                    }
                }
                self.waiting_since.set(None);
            }
        }
    }
}
