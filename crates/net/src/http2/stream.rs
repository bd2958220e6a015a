//! The two handles of a server's stream: the request's body, and the sink for the response.

use std::cell::RefCell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Closed, Failure, Flushed, Headers, Priority, Sink};

use super::STREAM_WINDOW;
use super::frame::{Code, DATA, END_STREAM, MAX_PAYLOAD};
use super::state::State;
use crate::write_order::{SMALL_WRITE, SMALL_WRITE_RESERVE, Writer};

/// The client gets credit each time this many bytes have been read.
pub(super) const CREDIT_STEP: usize = STREAM_WINDOW as usize / 8;

pub(super) struct RequestBody {
    pub state: Rc<RefCell<State>>,
    pub id: u32,
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let state = &mut *self.state.borrow_mut();
        let stream = state.streams.get_mut(&self.id).filter(|it| !it.is_reset);
        let stream = stream.ok_or(Failure::ClientAborted)?;
        let upload = stream.upload.as_mut().ok_or(Failure::ClientAborted)?;
        let Some(chunk) = upload.chunks.pop_front() else {
            if stream.request_ended {
                return Poll::Ready(upload.trailers.take().map(|it| Ok(Frame::trailers(it))));
            }
            upload.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        // The window reopens only as the body is read, which is the back-pressure.
        upload.consumed += chunk.len();
        if upload.consumed >= CREDIT_STEP && !stream.request_ended {
            let credit = std::mem::take(&mut upload.consumed);
            upload.uncredited -= credit;
            state.send_credit(self.id, credit);
        }
        Poll::Ready(Some(Ok(Frame::data(chunk.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.state
            .borrow()
            .streams
            .get(&self.id)
            .is_some_and(|stream| {
                let is_drained = stream
                    .upload
                    .as_ref()
                    .is_some_and(|it| it.chunks.is_empty() && it.trailers.is_none());
                stream.request_ended && is_drained && !stream.is_reset
            })
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        self.state
            .borrow_mut()
            .update(self.id, |stream| stream.upload = None);
    }
}

pub struct SendStream {
    state: Rc<RefCell<State>>,
    id: u32,
    pub priority: Priority,
    waiting_since: Option<Instant>,
    has_begun: bool,
    has_ended: bool,
    /// Sent to the client if this is dropped before the stream ends.
    pub reset_code: Code,
}

impl SendStream {
    pub(super) fn new(state: Rc<RefCell<State>>, id: u32) -> Self {
        state.borrow_mut().unanswered += 1;
        Self {
            state,
            id,
            has_begun: false,
            priority: Priority::UNSTATED,
            waiting_since: None,
            has_ended: false,
            reset_code: Code::InternalError,
        }
    }

    pub fn is_reset(&self) -> bool {
        self.state
            .borrow()
            .streams
            .get(&self.id)
            .is_none_or(|it| it.is_reset)
    }

    /// Queues an interim or a final head or, without a status, the trailers.
    pub fn push_head(
        &mut self,
        status: Option<StatusCode>,
        fields: &Headers,
        is_last: bool,
    ) -> Result<(), Closed> {
        if self.is_reset() {
            return Err(Closed);
        }
        let mut state = self.state.borrow_mut();
        state.send_headers(self.id, status, fields, is_last);
        state.unanswered -= usize::from(!std::mem::replace(&mut self.has_begun, true));
        self.has_ended = is_last;
        Ok(())
    }
}

impl Sink for SendStream {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        last: bool,
    ) -> Poll<Result<(), Closed>> {
        let (state, id) = (&mut *self.state.borrow_mut(), self.id);
        let stream = state
            .streams
            .get_mut(&id)
            .filter(|it| !it.is_reset)
            .ok_or(Closed)?;
        let is_small = data.len() <= SMALL_WRITE;
        let room = (state.queue_limit + if is_small { SMALL_WRITE_RESERVE } else { 0 })
            .saturating_sub(state.queue.len());
        let window = stream.send_window.min(state.send_window);
        if self.waiting_since.is_some() {
            state.writers.retain(|it| it.id != u64::from(id));
        }
        if window <= 0 || room == 0 {
            stream.responder = Some(cx.waker().clone());
            if stream.send_window > 0 {
                state.writers.push(Writer {
                    id: id.into(),
                    priority: stream.priority.unwrap_or(self.priority),
                    is_small,
                    since: *self.waiting_since.get_or_insert_with(Instant::now),
                    waker: cx.waker().clone(),
                });
            }
            return Poll::Pending;
        }
        self.waiting_since = None;
        let mut left = data
            .len()
            .min(window as usize)
            .min(room.next_multiple_of(MAX_PAYLOAD));
        stream.send_window -= left as i64;
        state.send_window -= left as i64;
        self.has_ended = last && left == data.len();
        while left > 0 {
            let length = left.min(MAX_PAYLOAD);
            left -= length;
            let flags = if self.has_ended && left == 0 {
                END_STREAM
            } else {
                0
            };
            state.output().push_data(flags, id, data, length);
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        match trailers {
            _ if self.has_ended => {}
            Some(trailers) => self.push_head(None, &(&trailers).into(), true)?,
            None if self.is_reset() => return Err(Closed),
            None => self
                .state
                .borrow_mut()
                .output()
                .push_frame(DATA, END_STREAM, self.id, &[]),
        }
        self.has_ended = true;
        Ok(())
    }

    /// The connection's task writes the queue, once for all its streams.
    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        Poll::Ready(Ok(Flushed::All))
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.borrow_mut();
        let Some(stream) = state.streams.get_mut(&self.id).filter(|it| !it.is_reset) else {
            return Poll::Ready(());
        };
        if !stream
            .responder
            .as_ref()
            .is_some_and(|it| it.will_wake(cx.waker()))
        {
            stream.responder = Some(cx.waker().clone());
        }
        Poll::Pending
    }
}

impl Drop for SendStream {
    fn drop(&mut self) {
        if !self.has_ended && !self.is_reset() {
            self.state.borrow_mut().reset(self.id, self.reset_code);
        }
        let mut state = self.state.borrow_mut();
        if self.waiting_since.is_some() {
            state.writers.retain(|it| it.id != u64::from(self.id));
        }
        state.unanswered -= usize::from(!self.has_begun);
        state.update(self.id, |stream| {
            (
                stream.response_ended,
                stream.has_responder,
                stream.responder,
            ) = (true, false, None);
        });
    }
}
