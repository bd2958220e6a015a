//! The sending half of a stream. A head and small frames reach QUIC as one chunk, and large body
//! chunks without a copy.

use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use menshen_exchange::{Closed, Flushed, Headers, Priority, Sink, Throughput};

use super::frames::{DATA, FrameHeader, HEADERS};
use super::{Code, qpack};
use crate::field_compression::Pseudo;
use crate::quic::Tx;
use crate::write_buffer::WriteBuffer;
use crate::write_order::SMALL_WRITE;

#[derive(PartialEq)]
enum State {
    Open,
    Ending,
    Finished,
}

pub struct SendStream {
    /// Whether its request opens a WebSocket (RFC 9220).
    pub is_websocket: bool,
    stream: Tx,
    /// What QUIC has yet to take: copied bytes, and then at most one chunk of the body.
    chunks: [Bytes; 2],
    /// Follows `chunks`.
    gathered: WriteBuffer,
    /// The length of the whole body, until its frame begins. QUIC then has fewer chunks to search.
    pub body_length: Option<u64>,
    frame_left: u64,
    state: State,
    pub priority: Priority,
    /// Sent to the peer if this is dropped before the stream ends.
    pub(super) reset_code: Code,
    /// Records the client's throughput.
    pub throughput: Option<Rc<Throughput>>,
}

impl SendStream {
    pub(super) fn new(stream: Tx, reset_code: Code) -> Self {
        Self {
            is_websocket: false,
            stream,
            chunks: Default::default(),
            gathered: WriteBuffer::default(),
            body_length: None,
            frame_left: 0,
            state: State::Open,
            priority: Priority::UNSTATED,
            reset_code,
            throughput: None,
        }
    }

    /// Queues an interim or a final head.
    pub fn push_head(&mut self, status: StatusCode, fields: &Headers) {
        self.push_fields(&[(Pseudo::Status, status.as_str().as_bytes())], fields);
    }

    pub(super) fn push_fields(&mut self, pseudo: &[(Pseudo, &[u8])], fields: &Headers) {
        // The length is written in four bytes whatever it is, which RFC 9000 §16 allows.
        let out = self.gathered.bytes_mut();
        out.extend_from_slice(&[HEADERS as u8, 0, 0, 0, 0]);
        let start = out.len();
        qpack::encode(out, pseudo, fields);
        let length = (out.len() - start) as u32 | 0x8000_0000;
        out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    }

    /// Resets the stream because the request is malformed (RFC 9114 §4.1.2).
    pub fn reject(&mut self) {
        self.reset_code = Code::MessageError;
    }

    /// Queues bytes that are framed already.
    pub(super) fn push(&mut self, frames: &[u8]) {
        self.gathered.bytes_mut().extend_from_slice(frames);
    }

    /// The bytes that QUIC has not taken.
    pub(super) fn queued(&self) -> usize {
        self.chunks[0].len() + self.chunks[1].len() + self.gathered.len()
    }

    fn has_chunks(&self) -> bool {
        self.chunks.iter().any(|it| !it.is_empty())
    }

    fn seal(&mut self, body: Bytes) {
        self.chunks = [Bytes::copy_from_slice(&self.gathered), body];
        self.gathered.advance(usize::MAX);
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
        if self.has_chunks() || self.gathered.len() > SMALL_WRITE {
            return self.poll_flush(cx).map_ok(drop);
        }
        if self.frame_left == 0 {
            self.frame_left = self.body_length.take().unwrap_or(data.len() as u64);
            self.push(FrameHeader::new(DATA, self.frame_left).as_ref());
        }
        self.frame_left = self
            .frame_left
            .checked_sub(data.len() as u64)
            .ok_or(Closed)?;
        self.throughput.iter().for_each(|it| it.add(data.len()));
        match std::mem::take(data) {
            small if small.len() <= SMALL_WRITE => self.push(&small),
            large => self.seal(large),
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        if self.frame_left > 0 {
            return Err(Closed);
        }
        if let Some(trailers) = trailers {
            self.push_fields(&[], &(&trailers).into());
        }
        if self.state == State::Open {
            self.state = State::Ending;
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        if !self.gathered.is_empty() {
            match self.has_chunks() {
                true => self.gathered.shrink(),
                false => self.seal(Bytes::new()),
            }
        }
        if self.has_chunks() {
            let unsent =
                usize::from(self.chunks[0].is_empty())..2 - usize::from(self.chunks[1].is_empty());
            ready!(
                self.stream
                    .poll_write(cx, &mut self.chunks[unsent], self.priority)
            )?;
            if self.queued() > 0 {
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
