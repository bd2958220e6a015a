//! The lifecycle of an HTTP/2 or HTTP/3 connection: idle timeout, reset floods and draining.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use menshen_exchange::{Timer, Trail};
use proxy_config::Limits;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::connections::GRACE;

/// After GOAWAY and the last stream, time for the client to receive it and any refusals.
const FAREWELL: Duration = Duration::from_millis(500);
/// A stream cancelled later than this, or after its response began, does not count as a reset.
const HASTY: Duration = Duration::from_millis(100);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
pub enum Turn {
    /// Ask the client to start no more requests here.
    GoAway,
    Close,
    /// The client exceeded `limits.resets_per_minute`, and kept resetting after GOAWAY.
    Flooded,
}

pub struct Session {
    streams: Rc<Streams>,
    idle_timeout: Duration,
    draining: Pin<Box<WaitForCancellationFutureOwned>>,
    /// GOAWAY will be sent once the first request has arrived.
    is_parting: bool,
    is_flood_counted: bool,
    check_at: Instant,
    timer: Timer,
}

struct Streams {
    open: Cell<usize>,
    idle_since: Cell<Instant>,
    /// When the current minute began, and the resets in it.
    resets: Cell<(Instant, usize)>,
    resets_per_minute: usize,
    /// Above this many resets, the connection is closed at once.
    flood: usize,
    /// When GOAWAY was sent.
    going_away: Cell<Option<Instant>>,
    has_begun: Cell<bool>,
    session: AtomicWaker,
}

impl Session {
    pub fn new(limits: &Limits, draining: CancellationToken) -> Self {
        let now = Instant::now();
        Self {
            streams: Rc::new(Streams {
                open: 0.into(),
                idle_since: now.into(),
                resets: (now, 0).into(),
                resets_per_minute: limits.resets_per_minute,
                flood: 2 * limits.resets_per_minute + limits.streams,
                going_away: None.into(),
                has_begun: false.into(),
                session: AtomicWaker::new(),
            }),
            idle_timeout: limits.idle_timeout,
            draining: Box::pin(draining.cancelled_owned()),
            is_parting: false,
            is_flood_counted: false,
            check_at: now + limits.idle_timeout,
            timer: Timer::default(),
        }
    }

    pub fn open_stream(&self) -> OpenStream {
        self.streams.open.update(|open| open + 1);
        if !self.streams.has_begun.replace(true) && self.is_parting {
            self.streams.session.wake();
        }
        OpenStream(self.streams.clone())
    }

    /// True over the reset limit, or once the client has had time to receive our GOAWAY.
    pub fn is_shut(&self) -> bool {
        self.is_hasty()
            || (self.streams.going_away.get()).is_some_and(|since| since.elapsed() > GRACE)
    }

    /// True once, for a client that has passed `limits.resets_per_minute`.
    pub fn take_flood(&mut self) -> bool {
        self.is_hasty() && !std::mem::replace(&mut self.is_flood_counted, true)
    }

    fn is_hasty(&self) -> bool {
        self.streams.resets.get().1 > self.streams.resets_per_minute
    }

    /// `retire` requests a GOAWAY for the caller's own reason. Each `Close` restarts the close
    /// delay.
    pub fn poll_turn(&mut self, cx: &mut Context<'_>, retire: bool, gentle: bool) -> Poll<Turn> {
        let streams = &self.streams;
        streams.session.register(cx.waker());
        if streams.resets.get().1 > streams.flood {
            return Poll::Ready(Turn::Flooded);
        }
        let retire = retire || self.is_hasty();
        let turn = if streams.going_away.get().is_some() {
            if streams.open.get() > 0 {
                return Poll::Pending;
            }
            ready!(
                self.timer
                    .poll_until(cx, streams.idle_since.get() + FAREWELL)
            );
            Turn::Close
        } else {
            if !retire && self.draining.as_mut().poll(cx).is_pending() {
                ready!(self.poll_idle(cx));
            } else if gentle && !streams.has_begun.get() {
                // Many clients fail the request that they connected for, if GOAWAY comes first.
                self.is_parting = true;
                ready!(self.timer.poll_until(cx, streams.idle_since.get() + GRACE));
            }
            Turn::GoAway
        };
        (self.streams.going_away).update(|since| since.or_else(|| Some(Instant::now())));
        self.streams.idle_since.set(Instant::now());
        Poll::Ready(turn)
    }

    /// The timer is moved when it fires, not on every request.
    fn poll_idle(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.timer.poll_until(cx, self.check_at));
            let now = Instant::now();
            let since = if self.streams.open.get() > 0 {
                now
            } else {
                self.streams.idle_since.get()
            };
            self.check_at = since + self.idle_timeout;
            if self.check_at <= now {
                return Poll::Ready(());
            }
        }
    }
}

/// Held for as long as a stream is being served.
pub struct OpenStream(Rc<Streams>);

impl OpenStream {
    /// Only an early cancel counts towards the reset limit.
    pub fn count_cancel(&self, trail: &Trail) {
        if !trail.answered.get() && trail.started.elapsed() < HASTY {
            self.count_reset();
        }
    }

    /// Counts a reset that the client caused.
    pub fn count_reset(&self) {
        let (minute, count) = match self.0.resets.get() {
            (minute, count) if minute.elapsed() < MINUTE => (minute, count + 1),
            _ => (Instant::now(), 1),
        };
        self.0.resets.set((minute, count));
        if count > self.0.resets_per_minute {
            self.0.session.wake();
        }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open.update(|open| open - 1);
        if self.0.open.get() == 0 {
            self.0.idle_since.set(Instant::now());
            if self.0.going_away.get().is_some() {
                self.0.session.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;

    async fn turn_within(session: &mut Session, seconds: u64) -> Option<Turn> {
        let turn = poll_fn(|cx| session.poll_turn(cx, false, false));
        timeout(Duration::from_secs(seconds), turn).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_idle_only_from_the_end_of_its_last_stream() {
        let mut session = Session::new(&Limits::default(), CancellationToken::new());
        let stream = session.open_stream();
        assert_eq!(turn_within(&mut session, 1000).await, None);

        drop(stream);
        assert_eq!(turn_within(&mut session, 299).await, None);
        assert_eq!(turn_within(&mut session, 2).await, Some(Turn::GoAway));
        assert_eq!(turn_within(&mut session, 1).await, Some(Turn::Close));
    }

    #[tokio::test(start_paused = true)]
    async fn resets_are_forgotten_after_a_minute() {
        let mut session = Session::new(&Limits::default(), CancellationToken::new());
        let stream = session.open_stream();
        (0..200).for_each(|_| stream.count_reset());
        assert_eq!(turn_within(&mut session, 60).await, None);

        (0..200).for_each(|_| stream.count_reset());
        assert_eq!(turn_within(&mut session, 1).await, None);
        assert!(!session.take_flood());
        stream.count_reset();
        assert_eq!(turn_within(&mut session, 1).await, Some(Turn::GoAway));
        assert_eq!([session.take_flood(), session.take_flood()], [true, false]);

        (0..199 + Limits::default().streams).for_each(|_| stream.count_reset());
        assert_eq!(turn_within(&mut session, 1).await, None);
        stream.count_reset();
        assert_eq!(turn_within(&mut session, 1).await, Some(Turn::Flooded));
    }
}
