//! Finds an HTTP/2 or HTTP/3 connection whose origin has stopped answering.

use std::cell::Cell;
use std::time::Duration;

use h2::{Ping, PingPong};
use tokio::time::{Instant, sleep, timeout};

/// How long a request waits for its head before the origin is asked whether it is there.
const QUIET: Duration = Duration::from_secs(2);
/// gRPC servers close a connection at the third PING in five minutes, unless they have answered a call between.
const PINGS: (u8, Duration) = (2, Duration::from_secs(310));
/// In units of `keep_alive`. An origin may be too busy to read, so its requests get far longer than its connection.
const GIVEN_UP_AFTER: u32 = 8;

#[derive(Default)]
pub struct Liveness {
    /// When the first request went out since the origin was last heard.
    asked: Cell<Option<Instant>>,
    /// Since the last response, and when the last of them was sent.
    pings: Cell<(u8, Option<Instant>)>,
    /// It gets no new request.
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

    /// QUIC finds a dead path by itself, but not a program that has hung behind a live one.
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
