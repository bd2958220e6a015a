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
    pub fn fires_at(&self) -> Option<Instant> {
        self.0.as_ref().map(|sleep| sleep.deadline())
    }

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
pub struct BodyTimeout {
    timeout: Duration,
    /// Bytes a second, or 0 for no minimum.
    min_rate: usize,
    progress: u64,
    waited: Duration,
    waiting_since: Option<Instant>,
    timer: Timer,
}

impl BodyTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self {
            timeout,
            min_rate: 0,
            progress: 0,
            waited: Duration::ZERO,
            waiting_since: None,
            timer: Timer::default(),
        }
    }

    pub fn for_request(body: &Body, limits: &Limits) -> Self {
        Self::for_body(body, limits.body_timeout, limits)
    }

    pub fn for_response(body: &Body, limits: &Limits) -> Self {
        Self::for_body(body, limits.write_timeout, limits)
    }

    /// For one message of a stream, which has declared its length.
    pub fn for_message(limits: &Limits) -> Self {
        Self {
            min_rate: limits.min_read_rate,
            ..Self::new(limits.body_timeout)
        }
    }

    /// A stream is only as fast as its events, so the minimum rate applies only to a known length.
    fn for_body(body: &Body, timeout: Duration, limits: &Limits) -> Self {
        Self {
            min_rate: body.size_hint().exact().map_or(0, |_| limits.min_read_rate),
            ..Self::new(timeout)
        }
    }

    /// Records transferred bytes, and ends the current wait.
    pub fn progress(&mut self, bytes: usize) {
        self.progress += bytes as u64;
        if let Some(since) = self.waiting_since.take() {
            self.waited += since.elapsed();
        }
    }

    /// Begins or continues a wait. Ready once the peer has taken too long.
    pub fn poll_expired(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let since = *self.waiting_since.get_or_insert_with(Instant::now);
        let debt = match self
            .progress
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
            if body.throttled_until().is_some() {
                self.progress(0);
                return Poll::Pending;
            }
            ready!(self.poll_expired(cx));
            return Poll::Ready(Some(Err(Failure::BodyTimeout)));
        };
        let data = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref());
        self.progress(data.map_or(0, Bytes::len));
        Poll::Ready(frame)
    }

    pub(super) fn wrap(self, body: Body) -> Body {
        Body::new(WithBodyTimeout(self, body))
    }
}

struct WithBodyTimeout(BodyTimeout, Body);

impl HttpBody for WithBodyTimeout {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self(body_timeout, body) = self.get_mut();
        body_timeout.poll_body(cx, body)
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

    fn declared() -> BodyTimeout {
        BodyTimeout::for_response(&Bytes::from("x").into(), &Limits::default())
    }

    fn streamed() -> BodyTimeout {
        let body = Body::stream(futures_util::stream::pending());
        BodyTimeout::for_response(&body, &Limits::default())
    }

    /// For a peer that reads `bytes` after each `wait`. The result is capped at an hour.
    async fn seconds_until_timeout(
        mut body_timeout: BodyTimeout,
        wait: Duration,
        bytes: usize,
    ) -> u64 {
        let start = Instant::now();
        while start.elapsed() < 3600 * SECOND
            && timeout(wait, poll_fn(|cx| body_timeout.poll_expired(cx)))
                .await
                .is_err()
        {
            body_timeout.progress(bytes);
        }
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_declared_length_is_judged_by_its_rate() {
        assert_eq!(seconds_until_timeout(declared(), 10 * SECOND, 1).await, 60);
        assert_eq!(
            seconds_until_timeout(declared(), 10 * SECOND, 10 << 10).await,
            3600
        );
        assert_eq!(
            seconds_until_timeout(streamed(), 10 * SECOND, 1).await,
            3600
        );
    }

    #[tokio::test(start_paused = true)]
    async fn no_credit_stretches_a_single_wait() {
        let mut body_timeout = declared();
        body_timeout.progress(1 << 30);
        assert_eq!(
            seconds_until_timeout(body_timeout, 61 * SECOND, 1 << 30).await,
            60
        );
    }

    #[tokio::test(start_paused = true)]
    async fn time_with_nothing_to_send_is_not_counted() {
        let body_timeout = declared();
        sleep(600 * SECOND).await;
        assert_eq!(
            seconds_until_timeout(body_timeout, 61 * SECOND, 0).await,
            60
        );
    }
}
