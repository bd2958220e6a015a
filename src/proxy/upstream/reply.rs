//! An origin's response body: timed for silence, and holding its connection until it ends.

use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::{Instant, timeout_at};

use super::patience::Deadline;
use super::pool::{Lease, Pool};
use super::upload::Upload;
use super::{Outgoing, heartbeat, patience};
use crate::exchange::fields::remove_hop_by_hop;
use crate::exchange::{Body, Failure, Response, Timer};

pub fn watch(
    mut response: Response,
    request: Outgoing<'_>,
    lease: Lease,
    pool: &Rc<Pool>,
) -> Response {
    let (settings, status) = (&pool.route().settings, response.status());
    let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
    // An origin that accepts the request may go on reading it.
    if is_tunnel || status.is_success() && !request.caller.websocket {
        request.invite_body();
        request.upload.release();
    }
    request.upload.commit();
    remove_hop_by_hop(response.headers_mut());
    let (window, too_silent) = patience::silence_allowed(&response, settings);
    let response = response.map(|body| {
        let mut reply = Reply {
            body,
            lease: Some(lease),
            wants_upload: status.is_success() && !request.upload.is_held(),
            upload: request.upload,
            deadline: request.deadline,
            pool: pool.clone(),
            window,
            too_silent,
            silent_since: None,
            timer: Timer::default(),
        };
        if reply.body.is_end_stream() {
            reply.complete();
        }
        Body::new(reply)
    });
    match settings.sse_heartbeat {
        Some(every) => heartbeat::add(response, every),
        None => response,
    }
}

struct Reply {
    body: Body,
    lease: Option<Lease>,
    upload: Upload,
    /// Whether an upload that outlasts the response is still of use to the origin.
    wants_upload: bool,
    pool: Rc<Pool>,
    deadline: Option<Deadline>,
    window: Duration,
    too_silent: fn(Duration) -> Failure,
    /// Set only when we ask and there is nothing, so time spent on a slow client is not counted.
    silent_since: Option<Instant>,
    timer: Timer,
}

impl Reply {
    /// Returns the connection to its pool, at once or when the request too has ended.
    fn complete(&mut self) {
        let lease = match self.lease.take() {
            Some(Lease::Http1(connection)) if connection.is_ready() => {
                return self.pool.put_back(connection);
            }
            Some(Lease::Stream(stream)) if stream.is_settled() => return,
            Some(lease) if self.wants_upload || self.upload.has_ended() => lease,
            _ => return,
        };
        let (upload, pool) = (self.upload.clone(), self.pool.clone());
        tokio::task::spawn_local(async move {
            let (mut settled, patience) = (pin!(lease.settle()), pool.route().limits.body_timeout);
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

    fn poll_silence(&mut self, cx: &mut Context<'_>) -> Poll<Failure> {
        if let Poll::Ready(failure) = self.upload.poll_failed(cx) {
            return Poll::Ready(failure);
        }
        let since = *self.silent_since.get_or_insert_with(Instant::now);
        // A WebSocket or a gRPC call is alive while either side speaks.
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
        let origins_fault = || self.pool.logged(Deadline::explain(self.deadline, failure));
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
        if frame.as_ref().is_none_or(Frame::is_trailers) || this.body.is_end_stream() {
            this.complete();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
