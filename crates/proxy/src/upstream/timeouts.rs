//! How long an origin may take: for its head, and between the bytes of its body.

use std::cell::RefCell;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::StatusCode;
use menshen_exchange::headers::{grpc_timeout, is_stream};
use menshen_exchange::{Failure, Headers, Response, Timer};
use proxy_config::Upstream;
use tokio::time::Instant;

use super::OriginRequest;

/// How long an origin has to send `100 Continue` before the body is sent anyway (RFC 9110 §10.1.1).
const CONTINUE_WAIT: Duration = Duration::from_secs(1);

/// A gRPC call's own deadline, for the whole exchange.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn from_headers(headers: &Headers) -> Option<Self> {
        grpc_timeout(headers).map(|timeout| Self {
            at: Instant::now() + timeout,
            timeout,
        })
    }

    pub fn failure(self) -> Failure {
        Failure::Deadline(self.timeout)
    }

    /// An origin aborts a call at its deadline, which must not be reported as an outage.
    pub fn map_failure(deadline: Option<Self>, failure: Failure) -> Failure {
        deadline
            .filter(|deadline| deadline.at <= Instant::now())
            .map_or(failure, Self::failure)
    }
}

/// Times the wait for a response head. It restarts whenever the origin reads more of the request. A
/// gRPC deadline replaces it.
pub struct ResponseTimer<'a> {
    timeout: Duration,
    timer: Timer,
    spares: &'a SpareTimers,
}

/// A worker's timers that are not in use. One that is still set costs nothing to move later.
#[derive(Default)]
pub struct SpareTimers(RefCell<Vec<Timer>>);

impl Drop for ResponseTimer<'_> {
    fn drop(&mut self) {
        const MAX_SPARES: usize = 128;
        let mut spares = self.spares.0.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(std::mem::take(&mut self.timer));
        }
    }
}

impl<'a> ResponseTimer<'a> {
    pub fn new(request: &OriginRequest<'_>, settings: &Upstream, spares: &'a SpareTimers) -> Self {
        if request.deadline.is_some() {
            request.upload.disable_timeout();
        }
        Self {
            timeout: settings.response_timeout,
            timer: spares.0.borrow_mut().pop().unwrap_or_default(),
            spares,
        }
    }

    pub fn poll_expired(
        &mut self,
        cx: &mut Context<'_>,
        request: &OriginRequest<'_>,
    ) -> Poll<Failure> {
        let upload = &request.upload;
        if let Poll::Ready(failure) = upload.poll_failed(cx) {
            return Poll::Ready(failure);
        }
        if upload.is_held()
            && !request.caller.websocket
            && let Some(sent) = upload.last_progress()
        {
            ready!(self.timer.poll_until(cx, sent + CONTINUE_WAIT));
            request.send_continue();
            upload.touch();
        }
        if let Some(deadline) = request.deadline {
            return self
                .timer
                .poll_until(cx, deadline.at)
                .map(|()| deadline.failure());
        }
        // Connecting has its own timeouts, and so does a silent client.
        while let Some(progress) = upload.last_progress() {
            ready!(self.timer.poll_until(cx, progress + self.timeout));
            if !upload.is_waiting_for_client() {
                return Poll::Ready(Failure::ResponseTimeout(self.timeout));
            }
            upload.touch();
        }
        Poll::Pending
    }
}

/// A response's idle timeout, and the failure when it expires. It depends on what the origin sent,
/// so a client cannot get a longer one by asking for a stream.
pub fn idle_timeout(
    response: &Response,
    settings: &Upstream,
) -> (Duration, fn(Duration) -> Failure) {
    match response.status() == StatusCode::SWITCHING_PROTOCOLS
        || is_stream(response.headers(), &settings.stream_types)
    {
        true => (settings.stream_idle_timeout, Failure::StreamIdle),
        false => (settings.read_timeout, Failure::ReadTimeout),
    }
}
