//! An origin's response body, which has an idle timeout and holds its connection until it ends.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::headers::remove_hop_by_hop;
use menshen_exchange::{Body, Failure, RequestContext, Response, Timer, copy_if_small};
use tokio::time::{Instant, timeout_at};

use super::endpoint::ActiveRequest;
use super::pool::Lease;
use super::timeouts::Deadline;
use super::upload::Upload;
use super::{OriginRequest, heartbeat, timeouts};

pub fn wrap(
    mut response: Response,
    request: OriginRequest<'_>,
    lease: Lease,
    active: ActiveRequest,
) -> Response {
    let (settings, status) = (&active.route.settings, response.status());
    let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
    // An origin that accepts the request may go on reading it.
    if is_tunnel || status.is_success() && !request.caller.websocket {
        request.send_continue();
        request.upload.release();
    }
    request.upload.commit();
    remove_hop_by_hop(response.headers_mut());
    let wants_upload = status.is_success() && !request.upload.is_held();
    if response.body().buffered_len().is_some() {
        release(lease, &request.upload, wants_upload, &active);
        return response;
    }
    let (idle_timeout, timeout_error) = timeouts::idle_timeout(&response, settings);
    let heartbeat = settings.sse_heartbeat;
    let response = response.map(|body| {
        Body::new(OriginBody {
            body,
            lease: Some(lease),
            wants_upload,
            upload: request.upload.without_finished_body(),
            deadline: request.deadline,
            context: request.caller.context.clone(),
            active,
            idle_timeout,
            timeout_error,
            idle_since: None,
            timer: Timer::default(),
            armed: None,
        })
    });
    match heartbeat {
        Some(every) => heartbeat::add(response, every),
        None => response,
    }
}

/// Returns the connection to its pool, at once or when the request too has ended.
fn release(lease: Lease, upload: &Upload, wants_upload: bool, active: &ActiveRequest) {
    let (pool, body_timeout) = (&active.pool, active.route.limits.body_timeout);
    let lease = match lease {
        Lease::Http1(connection) if connection.is_reusable() => return pool.put_back(connection),
        Lease::Stream(stream) if stream.is_finished() => return,
        lease if wants_upload || upload.has_ended() => lease,
        _ => return,
    };
    let (upload, pool) = (upload.clone(), pool.clone());
    tokio::task::spawn_local(async move {
        let mut finished = pin!(lease.finish());
        upload.touch();
        while let Some(progress) = upload
            .last_progress()
            .filter(|at| at.elapsed() < body_timeout)
        {
            if let Ok(connection) = timeout_at(progress + body_timeout, &mut finished).await {
                return connection
                    .into_iter()
                    .for_each(|connection| pool.put_back(connection));
            }
        }
    });
}

struct OriginBody {
    body: Body,
    lease: Option<Lease>,
    upload: Upload,
    /// Whether an upload that outlasts the response is still of use to the origin.
    wants_upload: bool,
    active: ActiveRequest,
    deadline: Option<Deadline>,
    context: std::rc::Rc<RequestContext>,
    idle_timeout: Duration,
    timeout_error: fn(Duration) -> Failure,
    /// Set only when a poll is pending, so time spent waiting for a slow client is not counted.
    idle_since: Option<Instant>,
    timer: Timer,
    /// When the timer will fire, and what it will wake. Most events need not touch it.
    armed: Option<(Instant, Waker)>,
}

impl OriginBody {
    fn poll_idle_timeout(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if let Poll::Ready(failure) = self.upload.poll_failed(cx) {
            return Poll::Ready(failure);
        }
        let has_just_sent = self.idle_since.is_none();
        let since = *self.idle_since.get_or_insert_with(Instant::now);
        let is_armed = |(at, waker): &(Instant, Waker)| since < *at && waker.will_wake(cx.waker());
        if has_just_sent && self.armed.as_ref().is_some_and(is_armed) {
            return Poll::Pending;
        }
        // A WebSocket or a gRPC call is active while either side sends.
        let since = self
            .upload
            .last_progress()
            .map_or(since, |progress| progress.max(since));
        let until = since + self.idle_timeout;
        let until = self
            .deadline
            .map_or(until, |deadline| deadline.at.min(until));
        if self.timer.poll_until(cx, until).is_pending() {
            self.armed = self.timer.fires_at().map(|at| (at, cx.waker().clone()));
            return Poll::Pending;
        }
        Poll::Ready(self.attribute_failure((self.timeout_error)(self.idle_timeout)))
    }

    fn attribute_failure(&self, failure: Failure) -> Failure {
        let origins_fault = || {
            self.active
                .log_failure(Deadline::map_failure(self.deadline, failure), &self.context)
        };
        self.upload.failure().unwrap_or_else(origins_fault)
    }
}

impl HttpBody for OriginBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) else {
            return this.poll_idle_timeout(cx).map(|failure| Some(Err(failure)));
        };
        this.idle_since = None;
        let frame = frame
            .transpose()
            .map_err(|failure| this.attribute_failure(failure))?;
        let has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || this.body.is_end_stream();
        if let Some(lease) = this.lease.take_if(|_| has_ended) {
            release(lease, &this.upload, this.wants_upload, &this.active);
        }
        // The last frame pins at most one buffer, no more than its connection did.
        let is_last = this.body.is_end_stream();
        Poll::Ready(frame.map(|frame| Ok(if is_last { frame } else { copy_if_small(frame) })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
