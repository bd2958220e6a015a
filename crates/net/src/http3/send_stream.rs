//! The sending half of a stream. Body bytes reach QUIC without a copy.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use menshen_exchange::{Closed, Flushed, Head, Sink, Throughput};
use smallvec::SmallVec;

use super::frames::{DATA, FrameHeader};
use super::{Code, heads};
use crate::quic::Tx;

/// Small frames are batched up to this many bytes, and handed to QUIC in one call.
const BATCH: usize = 4 << 10;

#[derive(PartialEq)]
enum State {
    Open,
    Ending,
    Finished,
}

pub struct SendStream {
    stream: Tx,
    queue: SmallVec<[Bytes; 3]>,
    state: State,
    /// Sent to the peer if this is dropped before the stream ends.
    pub(super) reset_code: Code,
    /// Records the client's throughput.
    pub throughput: Option<Rc<Throughput>>,
}

impl SendStream {
    pub(super) fn new(stream: Tx, reset_code: Code) -> Self {
        Self {
            stream,
            queue: SmallVec::new(),
            state: State::Open,
            reset_code,
            throughput: None,
        }
    }

    /// Queues an interim or a final head.
    pub fn push_head(&mut self, head: &Head) {
        self.push(heads::encode_response(head.status(), head.headers()));
    }

    /// Resets the stream because the request is malformed (RFC 9114 §4.1.2).
    pub fn reject(mut self) {
        self.reset_code = Code::MessageError;
    }

    /// Queues bytes that are framed already.
    pub(super) fn push(&mut self, frames: Bytes) {
        if !frames.is_empty() {
            self.queue.push(frames);
        }
    }

    pub(super) fn poll_flush_all(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        while let Flushed::Partial = ready!(self.poll_flush(cx))? {}
        Poll::Ready(Ok(()))
    }
}

impl Sink for SendStream {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        _: bool,
    ) -> Poll<Result<(), Closed>> {
        if self.queue.len() >= 32 || self.queue.iter().map(Bytes::len).sum::<usize>() >= BATCH {
            return self.poll_flush(cx).map_ok(drop);
        }
        self.queue.push(Bytes::copy_from_slice(
            FrameHeader::new(DATA, data.len()).as_ref(),
        ));
        self.throughput.iter().for_each(|it| it.add(data.len()));
        self.queue.push(std::mem::take(data));
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        if let Some(trailers) = trailers {
            self.push(heads::encode_trailers(&trailers));
        }
        if self.state == State::Open {
            self.state = State::Ending;
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        if !self.queue.is_empty() {
            let taken = ready!(self.stream.poll_write(cx, &mut self.queue))?;
            self.queue.drain(..taken);
            if !self.queue.is_empty() {
                return Poll::Ready(Ok(Flushed::Partial));
            }
        }
        if self.state == State::Ending {
            self.stream.finish();
            self.state = State::Finished;
        }
        Poll::Ready(Ok(Flushed::All))
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_stopped(cx)
    }
}

impl Drop for SendStream {
    fn drop(&mut self) {
        if self.state != State::Finished {
            self.stream.reset(self.reset_code as u64);
        }
    }
}
