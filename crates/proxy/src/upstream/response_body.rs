//! An origin's response body, which has an idle timeout and holds its connection until it ends.

use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::headers::remove_hop_by_hop;
use menshen_exchange::{Body, Failure, Response, Timer, TraceId, detach_small};
use tokio::time::{Instant, timeout_at};

use super::endpoint::Turn;
use super::pool::Lease;
use super::timeouts::Deadline;
use super::upload::Upload;
use super::{Outgoing, heartbeat, timeouts};

pub fn watch(mut response: Response, request: Outgoing<'_>, lease: Lease, turn: Turn) -> Response {
    let (settings, status) = (&turn.route.settings, response.status());
    let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
    // An origin that accepts the request may go on reading it.
    if is_tunnel || status.is_success() && !request.caller.websocket {
        request.invite_body();
        request.upload.release();
    }
    request.upload.commit();
    remove_hop_by_hop(response.headers_mut());
    let wants_upload = status.is_success() && !request.upload.is_held();
    if response.body().in_memory().is_some() {
        release(lease, &request.upload, wants_upload, &turn);
        return response;
    }
    let (window, too_silent) = timeouts::silence_allowed(&response, settings);
    let heartbeat = settings.sse_heartbeat;
    let response = response.map(|body| {
        Body::new(Reply {
            body,
            lease: Some(lease),
            wants_upload,
            upload: request.upload,
            deadline: request.deadline,
            trace_id: request.caller.trail.trace_id(),
            turn,
            window,
            too_silent,
            silent_since: None,
            timer: Timer::default(),
        })
    });
    match heartbeat {
        Some(every) => heartbeat::add(response, every),
        None => response,
    }
}

/// Returns the connection to its pool, at once or when the request too has ended.
fn release(lease: Lease, upload: &Upload, wants_upload: bool, turn: &Turn) {
    let (pool, patience) = (&turn.pool, turn.route.limits.body_timeout);
    let lease = match lease {
        Lease::Http1(connection) if connection.is_settled() => return pool.put_back(connection),
        Lease::Stream(stream) if stream.is_settled() => return,
        lease if wants_upload || upload.has_ended() => lease,
        _ => return,
    };
    let (upload, pool) = (upload.clone(), pool.clone());
    tokio::task::spawn_local(async move {
        let mut settled = pin!(lease.settle());
        upload.touch();
        while let Some(progress) = upload.last_progress().filter(|at| at.elapsed() < patience) {
            if let Ok(connection) = timeout_at(progress + patience, &mut settled).await {
                return connection
                    .into_iter()
                    .for_each(|connection| pool.put_back(connection));
            }
        }
    });
}

struct Reply {
    body: Body,
    lease: Option<Lease>,
    upload: Upload,
    /// Whether an upload that outlasts the response is still of use to the origin.
    wants_upload: bool,
    turn: Turn,
    deadline: Option<Deadline>,
    trace_id: TraceId,
    window: Duration,
    too_silent: fn(Duration) -> Failure,
    /// Set only when a poll is pending, so time spent waiting for a slow client is not counted.
    silent_since: Option<Instant>,
    timer: Timer,
}

impl Reply {
    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if let Poll::Ready(failure) = self.upload.poll_failed(cx) {
            return Poll::Ready(failure);
        }
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        // A WebSocket or a gRPC call is active while either side sends.
        let since = self
            .upload
            .last_progress()
            .map_or(since, |progress| progress.max(since));
        let until = since + self.window;
        ready!(
            self.timer.poll_until(
                cx,
                self.deadline
                    .map_or(until, |deadline| deadline.at.min(until))
            )
        );
        Poll::Ready(self.blame((self.too_silent)(self.window)))
    }

    fn blame(&self, failure: Failure) -> Failure {
        let origins_fault = || {
            self.turn
                .logged(Deadline::explain(self.deadline, failure), self.trace_id)
        };
        self.upload.failure().unwrap_or_else(origins_fault)
    }
}

impl HttpBody for Reply {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(cx) else {
            return this.poll_silence(cx).map(|failure| Some(Err(failure)));
        };
        this.silent_since = None;
        let frame = frame.transpose().map_err(|failure| this.blame(failure))?;
        let has_ended = frame.as_ref().is_none_or(Frame::is_trailers) || this.body.is_end_stream();
        if let Some(lease) = this.lease.take_if(|_| has_ended) {
            release(lease, &this.upload, this.wants_upload, &this.turn);
        }
        // The last frame pins at most one buffer, no more than its connection did.
        let is_last = this.body.is_end_stream();
        Poll::Ready(frame.map(|frame| Ok(if is_last { frame } else { detach_small(frame) })))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
