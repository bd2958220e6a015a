//! Finds an HTTP/2 or HTTP/3 connection whose origin has stopped answering.

use std::cell::Cell;
use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{Instant, sleep, timeout};

/// How long a request waits for its response head before the origin is pinged.
const QUIET: Duration = Duration::from_secs(2);
/// gRPC servers close a connection at the third PING in five minutes, unless they have answered a
/// call in between.
const PINGS: (u8, Duration) = (2, Duration::from_secs(310));
/// In units of `keep_alive`. An origin may only be busy, so in-flight requests get far longer than
/// it takes to retire the connection.
const GIVEN_UP_AFTER: u32 = 8;

#[derive(Default)]
pub struct Liveness {
    /// When the oldest request since the origin's last response was sent.
    asked: Cell<Option<Instant>>,
    /// The number of pings since the last response, and when the latest was sent.
    pings: Cell<(u8, Option<Instant>)>,
    /// A retired connection gets no new requests.
    pub is_retired: Cell<bool>,
}

impl Liveness {
    pub fn ask(&self) {
        self.asked
            .update(|asked| asked.or_else(|| Some(Instant::now())));
    }

    pub fn hear(&self) {
        self.asked.set(None);
        self.pings.take();
    }

    fn has_waited(&self, time: Duration) -> bool {
        self.asked
            .get()
            .is_some_and(|asked| asked.elapsed() >= time)
    }

    /// QUIC detects a dead path by itself, but not a hung program behind a live one.
    pub fn is_unanswered(&self, keep_alive: Duration) -> bool {
        self.has_waited(4 * keep_alive)
    }

    /// Ready when the connection is dead.
    pub async fn watch(&self, mut wire: PingPong, keep_alive: Duration) {
        loop {
            sleep(QUIET.min(keep_alive)).await;
            let (count, last) = self.pings.get();
            let may_ping = count < PINGS.0 || last.is_some_and(|at| at.elapsed() > PINGS.1);
            if !may_ping {
                self.is_retired
                    .update(|it| it || self.is_unanswered(keep_alive));
            } else if self.has_waited(QUIET.min(keep_alive)) {
                self.pings
                    .set((count.saturating_add(1), Some(Instant::now())));
                let mut pong = std::pin::pin!(wire.ping(Ping::opaque()));
                if timeout(keep_alive / 3, &mut pong).await.is_err() {
                    self.is_retired.set(true);
                    if timeout(GIVEN_UP_AFTER * keep_alive, pong).await.is_err() {
                        return;
                    }
                }
                self.asked.set(None);
            }
        }
    }
}
