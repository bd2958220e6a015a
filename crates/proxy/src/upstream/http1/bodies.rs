//! The two bodies of an exchange with an HTTP/1.1 origin, which share its connection.

use std::io::{IoSlice, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::header::{AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER};
use http::{HeaderMap, HeaderName};
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::headers::{is_connection_specific, list_items};
use menshen_exchange::{Body, Closed, Failure, Flushed, Sink};

use super::Socket;
use super::framing::{BadChunk, Framing};
use super::head::write_header;

/// A request on its way out.
pub struct RequestWriter {
    socket: Rc<Socket>,
    /// The head or chunk framing, to be written before the next body bytes.
    pending: Vec<u8>,
    /// Bytes still due under `Content-Length` or the current chunk's size.
    remaining: u64,
    /// For a chunked body, the trailers that the head announced.
    chunked: Option<Vec<HeaderName>>,
    ended: bool,
}

impl RequestWriter {
    pub fn new(
        socket: &Rc<Socket>,
        head: Vec<u8>,
        length: Option<u64>,
        fields: &HeaderMap,
    ) -> Self {
        // As trailers, these could change routing, framing or authentication (RFC 9110 §6.5.1).
        let may_trail = |name: &HeaderName| {
            !is_connection_specific(name)
                && ![AUTHORIZATION, CONTENT_LENGTH, COOKIE, HOST, TE, TRAILER].contains(name)
        };
        let announced = || {
            list_items(fields, TRAILER)
                .flat_map(HeaderName::from_bytes)
                .filter(may_trail)
                .collect()
        };
        Self {
            socket: socket.clone(),
            pending: head,
            remaining: length.unwrap_or(0),
            chunked: length.is_none().then(announced),
            ended: false,
        }
    }

    /// Returns how many bytes of `data` were written.
    fn poll_send(&mut self, cx: &mut Context<'_>, data: &[u8]) -> Poll<Result<usize, Closed>> {
        let pieces = [IoSlice::new(&self.pending), IoSlice::new(data)];
        let written = ready!(self.socket.poll_write(cx, &pieces))?;
        let framing = written.min(self.pending.len());
        self.pending.drain(..framing);
        Poll::Ready(Ok(written - framing))
    }
}

impl Sink for RequestWriter {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        _: bool,
    ) -> Poll<Result<(), Closed>> {
        if self.chunked.is_some() && self.remaining == 0 {
            self.remaining = data.len() as u64;
            let _ = write!(self.pending, "{:x}\r\n", self.remaining);
        }
        if data.len() as u64 > self.remaining {
            return Poll::Ready(Err(Closed));
        }
        let written = ready!(self.poll_send(cx, data))?;
        data.advance(written);
        self.remaining -= written as u64;
        if self.remaining == 0 {
            match self.chunked {
                Some(_) => self.pending.extend_from_slice(b"\r\n"),
                None => self.ended = true,
            }
        }
        Poll::Ready(Ok(()))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        if let Some(announced) = &self.chunked {
            self.pending.extend_from_slice(b"0\r\n");
            for (name, value) in trailers
                .iter()
                .flatten()
                .filter(|(name, _)| announced.contains(name))
            {
                write_header(&mut self.pending, name.as_ref(), value.as_bytes());
            }
            self.pending.extend_from_slice(b"\r\n");
        }
        self.ended = self.remaining == 0;
        self.ended.then_some(()).ok_or(Closed)
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        while !self.pending.is_empty() {
            ready!(self.poll_send(cx, &[]))?;
        }
        ready!(self.socket.poll_flush(cx))?;
        self.socket.request_sent.set(self.ended);
        Poll::Ready(Ok(Flushed::All))
    }

    /// The reading side is the one that learns of a close.
    fn poll_closed(&mut self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

pub struct ResponseBody {
    /// `None` after the end, when another request may be using the connection.
    socket: Option<Rc<Socket>>,
    framing: Framing,
    input: Bytes,
    keep_alive: bool,
}

impl ResponseBody {
    /// `input` holds the bytes that were read after the head.
    pub fn body(
        socket: &Rc<Socket>,
        (framing, keep_alive): (Framing, bool),
        mut input: Bytes,
    ) -> Body {
        if let Framing::Length(length) = framing
            && length <= input.len() as u64
        {
            socket
                .response_read
                .set(keep_alive && length == input.len() as u64);
            input.truncate(length as usize);
            return input.into();
        }
        Body::new(Self {
            socket: Some(socket.clone()),
            framing,
            // Even an empty slice would keep its buffer alive.
            input: if input.is_empty() {
                Bytes::new()
            } else {
                input
            },
            keep_alive,
        })
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        while let Some(socket) = &this.socket {
            let frame = this
                .framing
                .next(&mut this.input)
                .map_err(|BadChunk| Failure::OriginAborted)?;
            if this.framing.has_ended() {
                socket
                    .response_read
                    .set(this.keep_alive && this.input.is_empty());
                this.socket = None;
                return Poll::Ready(frame.map(Ok));
            } else if frame.is_some() {
                return Poll::Ready(frame.map(Ok));
            }
            this.input = Bytes::new();
            match (ready!(socket.poll_read(cx))?, &this.framing) {
                (Some(input), _) => this.input = input,
                (None, Framing::Close) => this.framing = Framing::Length(0),
                (None, _) => return Poll::Ready(Some(Err(Failure::OriginAborted))),
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.socket.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.framing {
            Framing::Length(left) => SizeHint::with_exact(left),
            _ => SizeHint::new(),
        }
    }
}
