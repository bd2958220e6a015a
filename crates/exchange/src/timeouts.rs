//! Timeouts and minimum rates for body transfers.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use proxy_config::Limits;
use tokio::time::{Instant, Sleep, sleep_until};

use crate::{Body, Failure};

/// A timer that is allocated on first use. When the deadline moves later, as most do on every
/// request, the timer is reset only after the old deadline fires.
#[derive(Default)]
pub struct Timer(Option<Pin<Box<Sleep>>>);

impl Timer {
    pub fn poll_until(&mut self, cx: &mut Context<'_>, deadline: Instant) -> Poll<()> {
        let sleep = self
            .0
            .get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if sleep.deadline() < deadline {
            ready!(sleep.as_mut().poll(cx));
        }
        if sleep.deadline() != deadline {
            sleep.as_mut().reset(deadline);
        }
        sleep.as_mut().poll(cx)
    }
}

/// Times one transfer, counting only the time spent waiting for the peer. No single wait may exceed
/// the timeout. With a minimum rate, the total wait may not exceed the timeout plus the time that
/// the transferred bytes would take at that rate.
pub struct Pace {
    timeout: Duration,
    /// Bytes a second, or 0 for no minimum.
    min_rate: usize,
    moved: u64,
    waited: Duration,
    waiting_since: Option<Instant>,
    timer: Timer,
}

impl Pace {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            min_rate: 0,
            moved: 0,
            waited: Duration::ZERO,
            waiting_since: None,
            timer: Timer::default(),
        }
    }

    pub fn of_request(body: &Body, limits: &Limits) -> Self {
        Self::of(body, limits.body_timeout, limits)
    }

    pub fn of_response(body: &Body, limits: &Limits) -> Self {
        Self::of(body, limits.write_timeout, limits)
    }

    /// For one message of a stream, which has declared its length.
    pub fn of_message(limits: &Limits) -> Self {
        Self {
            min_rate: limits.min_read_rate,
            ..Self::new(limits.body_timeout)
        }
    }

    /// A stream is only as fast as its events, so the minimum rate applies only to a known length.
    fn of(body: &Body, timeout: Duration, limits: &Limits) -> Self {
        Self {
            min_rate: body.size_hint().exact().map_or(0, |_| limits.min_read_rate),
            ..Self::new(timeout)
        }
    }

    /// Records transferred bytes, and ends the current wait.
    pub fn moved(&mut self, bytes: usize) {
        self.moved += bytes as u64;
        if let Some(since) = self.waiting_since.take() {
            self.waited += since.elapsed();
        }
    }

    /// Begins or continues a wait. Ready once the peer has taken too long.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let debt = match self
            .moved
            .saturating_mul(1000)
            .checked_div(self.min_rate as u64)
        {
            Some(earned) => self.waited.saturating_sub(Duration::from_millis(earned)),
            None => Duration::ZERO,
        };
        self.timer
            .poll_until(cx, since + self.timeout.saturating_sub(debt))
    }

    /// Reads a client's body, which fails if it comes too slowly.
    pub fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Body,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Poll::Ready(frame) = Pin::new(&mut *body).poll_frame(cx) else {
            if body.held_until().is_some() {
                self.moved(0);
                return Poll::Pending;
            }
            ready!(self.poll_expired(cx));
            return Poll::Ready(Some(Err(Failure::BodyTimeout)));
        };
        let data = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref());
        self.moved(data.map_or(0, Bytes::len));
        Poll::Ready(frame)
    }

    pub(super) fn watch(self, body: Body) -> Body {
        Body::new(Paced(self, body))
    }
}

struct Paced(Pace, Body);

impl HttpBody for Paced {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self(pace, body) = self.get_mut();
        pace.poll_body(cx, body)
    }

    fn is_end_stream(&self) -> bool {
        self.1.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.1.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::{sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn declared() -> Pace {
        Pace::of_response(&Bytes::from("x").into(), &Limits::default())
    }

    fn streamed() -> Pace {
        let body = Body::stream(futures_util::stream::pending());
        Pace::of_response(&body, &Limits::default())
    }

    /// For a peer that reads `bytes` after each `wait`. The result is capped at an hour.
    async fn lasts(mut pace: Pace, wait: Duration, bytes: usize) -> u64 {
        let start = Instant::now();
        while start.elapsed() < 3600 * SECOND
            && timeout(wait, poll_fn(|cx| pace.poll_expired(cx)))
                .await
                .is_err()
        {
            pace.moved(bytes);
        }
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_declared_length_is_judged_by_its_rate() {
        assert_eq!(lasts(declared(), 10 * SECOND, 1).await, 60);
        assert_eq!(lasts(declared(), 10 * SECOND, 10 << 10).await, 3600);
        assert_eq!(lasts(streamed(), 10 * SECOND, 1).await, 3600);
    }

    #[tokio::test(start_paused = true)]
    async fn no_credit_stretches_a_single_wait() {
        let mut pace = declared();
        pace.moved(1 << 30);
        assert_eq!(lasts(pace, 61 * SECOND, 1 << 30).await, 60);
    }

    #[tokio::test(start_paused = true)]
    async fn time_with_nothing_to_send_is_not_counted() {
        let pace = declared();
        sleep(600 * SECOND).await;
        assert_eq!(lasts(pace, 61 * SECOND, 0).await, 60);
    }
}
