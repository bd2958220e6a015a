//! An outgoing message. Small pieces are gathered, so that a head and its body share one write.

use std::io::{IoSlice, Write};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName};
use menshen_exchange::headers::names::{AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER};
use menshen_exchange::headers::{is_connection_specific, list_items};
use menshen_exchange::{Closed, Flushed, Headers, Sink};

use super::Socket;
use crate::write_buffer::WriteBuffer;

/// Up to this many bytes are copied together. More are worth a write of their own.
const MAX_GATHERED: usize = 8 << 10;

/// How the peer learns where a body ends.
pub enum Delimiter {
    Length(u64),
    /// With the names of the trailers that may follow.
    Chunked(Vec<HeaderName>),
    Close,
}

impl Delimiter {
    /// Chunks, and then the trailers that this head announces.
    pub fn chunked_with_trailers(headers: &Headers) -> Self {
        // As trailers, these could change routing, framing or authentication (RFC 9110 §6.5.1).
        let may_trail = |name: &HeaderName| {
            !is_connection_specific(name.into())
                && ![AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER]
                    .contains(&name.into())
        };
        let announced = list_items(headers, TRAILER).flat_map(HeaderName::from_bytes);
        Self::Chunked(announced.filter(may_trail).collect())
    }
}

pub struct MessageWriter {
    socket: Rc<Socket>,
    /// What is to be written before the next bytes of the body.
    pending: WriteBuffer,
    delimiter: Delimiter,
    /// Bytes still due in the current chunk.
    chunk_left: usize,
    has_ended: bool,
    needs_flush: bool,
}

impl MessageWriter {
    pub fn new(socket: &Rc<Socket>) -> Self {
        socket.is_sent.set(false);
        Self {
            socket: socket.clone(),
            pending: WriteBuffer::default(),
            delimiter: Delimiter::Close,
            chunk_left: 0,
            has_ended: false,
            needs_flush: false,
        }
    }

    /// Where to append a head, interim or final.
    pub fn head_mut(&mut self) -> &mut Vec<u8> {
        self.pending.bytes_mut()
    }

    /// Call it after the final head.
    pub fn begin_body(&mut self, delimiter: Delimiter) {
        self.has_ended = matches!(delimiter, Delimiter::Length(0));
        self.delimiter = delimiter;
    }

    /// Call it before handing the writer to another task.
    pub fn shrink(&mut self) {
        self.pending.shrink();
    }

    /// Returns how many bytes of `data` were written.
    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<Result<usize, Closed>> {
        let pieces = [IoSlice::new(&self.pending), IoSlice::new(data)];
        let Poll::Ready(written) = self.socket.poll_write(cx, &pieces)? else {
            self.pending.shrink();
            return Poll::Pending;
        };
        let ours = written.min(self.pending.len());
        self.pending.advance(ours);
        self.needs_flush = true;
        Poll::Ready(Ok(written - ours))
    }
}

impl Sink for MessageWriter {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        _: bool,
    ) -> Poll<Result<(), Closed>> {
        match self.delimiter {
            Delimiter::Length(left) if data.len() as u64 > left => return Poll::Ready(Err(Closed)),
            Delimiter::Chunked(_) if self.chunk_left == 0 => {
                self.chunk_left = data.len();
                let _ = write!(self.pending.bytes_mut(), "{:x}\r\n", data.len());
            }
            _ => {}
        }
        let taken = if self.pending.len() + data.len() <= MAX_GATHERED {
            self.pending.bytes_mut().extend_from_slice(data);
            data.len()
        } else {
            ready!(self.poll_send(cx, data))?
        };
        match taken == data.len() {
            true => *data = Bytes::new(),
            false => data.advance(taken),
        }
        match &mut self.delimiter {
            Delimiter::Length(left) => {
                *left -= taken as u64;
                self.has_ended = *left == 0;
            }
            Delimiter::Chunked(_) => {
                self.chunk_left -= taken;
                if self.chunk_left == 0 {
                    self.pending.bytes_mut().extend_from_slice(b"\r\n");
                }
            }
            Delimiter::Close => {}
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        match &self.delimiter {
            Delimiter::Length(1..) => return Err(Closed),
            Delimiter::Chunked(announced) => {
                let out = self.pending.bytes_mut();
                out.extend_from_slice(b"0\r\n");
                let trailers = trailers
                    .iter()
                    .flatten()
                    .filter(|(name, _)| announced.contains(name));
                Headers::from_iter(trailers).write_http1(out);
                out.extend_from_slice(b"\r\n");
            }
            _ => {}
        }
        self.has_ended = true;
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        while !self.pending.is_empty() {
            ready!(self.poll_send(cx, &[]))?;
        }
        if self.needs_flush {
            ready!(self.socket.poll_flush(cx))?;
            self.needs_flush = false;
        }
        if self.has_ended && matches!(self.delimiter, Delimiter::Close) {
            ready!(self.socket.poll_shutdown(cx))?;
        }
        self.socket.is_sent.set(self.has_ended);
        Poll::Ready(Ok(Flushed::All))
    }

    /// The reading side is the one that learns of a close.
    fn poll_closed(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}
