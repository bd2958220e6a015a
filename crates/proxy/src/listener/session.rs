//! The lifecycle of an HTTP/2 or HTTP/3 connection: idle timeout, reset floods and draining.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use menshen_exchange::{RequestContext, Timer};
use proxy_config::Limits;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use super::connections::DRAIN_GRACE;

/// After GOAWAY and the last stream, time for the client to receive it and any refusals.
const CLOSE_DELAY: Duration = Duration::from_millis(500);
/// A stream cancelled later than this, or after its response began, does not count as a reset.
const RAPID_RESET_WINDOW: Duration = Duration::from_millis(100);
const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, PartialEq)]
pub enum SessionEvent {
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
    is_go_away_deferred: bool,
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
    flood_threshold: usize,
    /// When GOAWAY was sent.
    going_away: Cell<Option<Instant>>,
    has_had_stream: Cell<bool>,
    waker: AtomicWaker,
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
                flood_threshold: 2 * limits.resets_per_minute + limits.streams,
                going_away: None.into(),
                has_had_stream: false.into(),
                waker: AtomicWaker::new(),
            }),
            idle_timeout: limits.idle_timeout,
            draining: Box::pin(draining.cancelled_owned()),
            is_go_away_deferred: false,
            is_flood_counted: false,
            check_at: now + limits.idle_timeout,
            timer: Timer::default(),
        }
    }

    pub fn open_stream(&self) -> OpenStream {
        self.streams.open.update(|open| open + 1);
        if !self.streams.has_had_stream.replace(true) && self.is_go_away_deferred {
            self.streams.waker.wake();
        }
        OpenStream(self.streams.clone())
    }

    /// True over the reset limit, or once the client has had time to receive our GOAWAY.
    pub fn refuses_streams(&self) -> bool {
        self.is_over_reset_limit()
            || (self.streams.going_away.get()).is_some_and(|since| since.elapsed() > DRAIN_GRACE)
    }

    /// True once, for a client that has passed `limits.resets_per_minute`.
    pub fn take_flood(&mut self) -> bool {
        self.is_over_reset_limit() && !std::mem::replace(&mut self.is_flood_counted, true)
    }

    fn is_over_reset_limit(&self) -> bool {
        self.streams.resets.get().1 > self.streams.resets_per_minute
    }

    /// `retire` requests a GOAWAY for the caller's own reason. Each `Close` restarts the close
    /// delay.
    pub fn poll_event(
        &mut self,
        cx: &mut Context<'_>,
        retire: bool,
        graceful: bool,
    ) -> Poll<SessionEvent> {
        let streams = &self.streams;
        streams.waker.register(cx.waker());
        if streams.resets.get().1 > streams.flood_threshold {
            return Poll::Ready(SessionEvent::Flooded);
        }
        let retire = retire || self.is_over_reset_limit();
        let event = if streams.going_away.get().is_some() {
            if streams.open.get() > 0 {
                return Poll::Pending;
            }
            ready!(
                self.timer
                    .poll_until(cx, streams.idle_since.get() + CLOSE_DELAY)
            );
            SessionEvent::Close
        } else {
            if !retire && self.draining.as_mut().poll(cx).is_pending() {
                ready!(self.poll_idle(cx));
            } else if graceful && !streams.has_had_stream.get() {
                // Many clients fail the request that they connected for, if GOAWAY comes first.
                self.is_go_away_deferred = true;
                ready!(
                    self.timer
                        .poll_until(cx, streams.idle_since.get() + DRAIN_GRACE)
                );
            }
            SessionEvent::GoAway
        };
        (self.streams.going_away).update(|since| since.or_else(|| Some(Instant::now())));
        self.streams.idle_since.set(Instant::now());
        Poll::Ready(event)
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
    pub fn count_cancel(&self, context: &RequestContext) {
        if !context.response_started.get() && context.started.elapsed() < RAPID_RESET_WINDOW {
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
            self.0.waker.wake();
        }
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open.update(|open| open - 1);
        if self.0.open.get() == 0 {
            self.0.idle_since.set(Instant::now());
            if self.0.going_away.get().is_some() {
                self.0.waker.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::timeout;

    use super::*;

    async fn event_within(session: &mut Session, seconds: u64) -> Option<SessionEvent> {
        let event = poll_fn(|cx| session.poll_event(cx, false, false));
        timeout(Duration::from_secs(seconds), event).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_idle_only_from_the_end_of_its_last_stream() {
        let mut session = Session::new(&Limits::default(), CancellationToken::new());
        let stream = session.open_stream();
        assert_eq!(event_within(&mut session, 1000).await, None);

        drop(stream);
        assert_eq!(event_within(&mut session, 299).await, None);
        assert_eq!(
            event_within(&mut session, 2).await,
            Some(SessionEvent::GoAway)
        );
        assert_eq!(
            event_within(&mut session, 1).await,
            Some(SessionEvent::Close)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn resets_are_forgotten_after_a_minute() {
        let mut session = Session::new(&Limits::default(), CancellationToken::new());
        let stream = session.open_stream();
        (0..200).for_each(|_| stream.count_reset());
        assert_eq!(event_within(&mut session, 60).await, None);

        (0..200).for_each(|_| stream.count_reset());
        assert_eq!(event_within(&mut session, 1).await, None);
        assert!(!session.take_flood());
        stream.count_reset();
        assert_eq!(
            event_within(&mut session, 1).await,
            Some(SessionEvent::GoAway)
        );
        assert_eq!([session.take_flood(), session.take_flood()], [true, false]);

        (0..199 + Limits::default().streams).for_each(|_| stream.count_reset());
        assert_eq!(event_within(&mut session, 1).await, None);
        stream.count_reset();
        assert_eq!(
            event_within(&mut session, 1).await,
            Some(SessionEvent::Flooded)
        );
    }
}
