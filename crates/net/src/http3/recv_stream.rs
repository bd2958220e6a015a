//! The receiving half of a request stream: a head, then a body.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Body, Failure};

use super::frames::{HEADERS, Piece, Splitter};
use super::qpack::{Flaw, Section};
use super::{Code, heads};
use crate::quic::{Broken, Handle, Rx};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Broken(Broken),
    Violation(Code),
}

pub(super) struct Inbox {
    stream: Rx,
    connection: Rc<dyn Handle>,
    splitter: Splitter,
    input: Bytes,
    limit: usize,
    /// Read ahead, to learn whether a body follows the head.
    peeked: Option<Result<Option<Piece>, Fault>>,
    ended: bool,
    /// Sent to the peer if this is dropped before the stream ends.
    pub stop_code: Code,
}

impl Inbox {
    pub fn new(stream: Rx, connection: Rc<dyn Handle>, limit: usize, stop_code: Code) -> Self {
        let splitter = Splitter::new(limit);
        Self {
            stream,
            connection,
            splitter,
            input: Bytes::new(),
            limit,
            peeked: None,
            ended: false,
            stop_code,
        }
    }

    pub fn is_early(&self) -> bool {
        self.stream.is_early()
    }

    /// The next head, or `None` if the stream ends without one.
    pub fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Section>, Fault>> {
        Poll::Ready(match ready!(self.poll_piece(cx))? {
            Some(Piece::Frame {
                kind: HEADERS,
                payload,
            }) => self.decode(&payload).map(Some),
            Some(_) => Err(self.violated(Code::FrameUnexpected)),
            None => Ok(None),
        })
    }

    /// Ready once it is known whether anything follows.
    pub fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.peeked = Some(ready!(self.poll_piece(cx)));
        Poll::Ready(())
    }

    /// The body fails with `on_error` if the stream does not end cleanly.
    pub fn into_body(self, broken: Failure) -> Body {
        match self.peeked {
            Some(Ok(None)) => Body::empty(),
            _ => Body::new(Rest {
                inbox: self,
                trailers: None,
                broken,
            }),
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Piece>, Fault>> {
        if let Some(peeked) = self.peeked.take() {
            return Poll::Ready(peeked);
        }
        while !self.ended {
            match self.splitter.next(&mut self.input) {
                Ok(None) => {}
                result => return Poll::Ready(result.map_err(|violation| self.violated(violation))),
            }
            match ready!(self.stream.poll_read(cx)).map_err(Fault::Broken)? {
                Some(input) => self.input = input,
                None => self.ended = true,
            }
        }
        let end = self
            .splitter
            .finish()
            .map_err(|violation| self.violated(violation));
        Poll::Ready(end.map(|()| None))
    }

    fn decode(&self, section: &[u8]) -> Result<Section, Fault> {
        Section::decode(section, self.limit).map_err(|flaw| {
            self.violated(match flaw {
                Flaw::Undecodable => Code::DecompressionFailed,
                Flaw::TooLarge => Code::ExcessiveLoad,
                Flaw::Malformed => Code::MessageError,
            })
        })
    }

    /// Bad framing is a connection error (RFC 9114 §4.1, §7.1). Bad size or content is a stream
    /// error.
    fn violated(&self, violation: Code) -> Fault {
        if !matches!(violation, Code::ExcessiveLoad | Code::MessageError) {
            self.connection.close(violation as u64);
        }
        Fault::Violation(violation)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if !self.ended {
            self.stream.stop(self.stop_code as u64);
        }
    }
}

struct Rest {
    inbox: Inbox,
    /// Held until the stream has ended, since nothing may follow them.
    trailers: Option<Bytes>,
    broken: Failure,
}

impl HttpBody for Rest {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self {
            inbox,
            trailers,
            broken,
        } = self.get_mut();
        loop {
            match ready!(inbox.poll_piece(cx)).map_err(|_| broken.clone())? {
                Some(Piece::Data(data)) if trailers.is_none() => {
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                Some(Piece::Frame {
                    kind: HEADERS,
                    payload,
                }) if trailers.is_none() => *trailers = Some(payload),
                Some(_) => {
                    inbox.violated(Code::FrameUnexpected);
                    return Poll::Ready(Some(Err(broken.clone())));
                }
                None => break,
            }
        }
        Poll::Ready(trailers.take().map(|section| {
            inbox
                .decode(&section)
                .ok()
                .and_then(heads::trailers)
                .map(Frame::trailers)
                .ok_or_else(|| broken.clone())
        }))
    }
}
