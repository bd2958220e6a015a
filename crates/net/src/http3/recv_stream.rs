//! The receiving half of a request stream: a head, then a body.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Body, Failure};

use super::frames::{FrameDecoder, FramePart, HEADERS};
use super::qpack::{DecodeError, FieldSection};
use super::{Code, heads};
use crate::quic::{Handle, Rx, StreamError};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RecvError {
    Transport(StreamError),
    Protocol(Code),
}

pub(super) struct RecvStream {
    stream: Rx,
    connection: Rc<dyn Handle>,
    decoder: FrameDecoder,
    input: Bytes,
    limit: usize,
    /// Read ahead, to learn whether a body follows the head.
    peeked: Option<Result<Option<FramePart>, RecvError>>,
    ended: bool,
    /// Sent to the peer if this is dropped before the stream ends.
    pub stop_code: Code,
}

impl RecvStream {
    pub fn new(stream: Rx, connection: Rc<dyn Handle>, limit: usize, stop_code: Code) -> Self {
        let decoder = FrameDecoder::new(limit);
        Self {
            stream,
            connection,
            decoder,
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
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Option<FieldSection>, RecvError>> {
        Poll::Ready(match ready!(self.poll_part(cx))? {
            Some(FramePart::Frame {
                kind: HEADERS,
                payload,
            }) => self.decode(&payload).map(Some),
            Some(_) => Err(self.protocol_error(Code::FrameUnexpected)),
            None => Ok(None),
        })
    }

    /// Ready once it is known whether anything follows.
    pub fn poll_peek(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.peeked = Some(ready!(self.poll_part(cx)));
        Poll::Ready(())
    }

    /// The body fails with `on_error` if the stream does not end cleanly.
    pub fn into_body(self, on_error: Failure) -> Body {
        match self.peeked {
            Some(Ok(None)) => Body::empty(),
            _ => Body::new(RecvBody {
                recv: self,
                trailers: None,
                on_error,
            }),
        }
    }

    fn poll_part(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<FramePart>, RecvError>> {
        if let Some(peeked) = self.peeked.take() {
            return Poll::Ready(peeked);
        }
        while !self.ended {
            match self.decoder.next(&mut self.input) {
                Ok(None) => {}
                result => {
                    return Poll::Ready(result.map_err(|violation| self.protocol_error(violation)));
                }
            }
            match ready!(self.stream.poll_read(cx)).map_err(RecvError::Transport)? {
                Some(input) => self.input = input,
                None => self.ended = true,
            }
        }
        let end = self
            .decoder
            .finish()
            .map_err(|violation| self.protocol_error(violation));
        Poll::Ready(end.map(|()| None))
    }

    fn decode(&self, section: &[u8]) -> Result<FieldSection, RecvError> {
        FieldSection::decode(section, self.limit).map_err(|error| {
            self.protocol_error(match error {
                DecodeError::Undecodable => Code::DecompressionFailed,
                DecodeError::TooLarge => Code::ExcessiveLoad,
                DecodeError::Malformed => Code::MessageError,
            })
        })
    }

    /// Bad framing is a connection error (RFC 9114 §4.1, §7.1). Bad size or content is a stream
    /// error.
    fn protocol_error(&self, violation: Code) -> RecvError {
        if !matches!(violation, Code::ExcessiveLoad | Code::MessageError) {
            self.connection.close(violation as u64);
        }
        RecvError::Protocol(violation)
    }
}

impl Drop for RecvStream {
    fn drop(&mut self) {
        if !self.ended {
            self.stream.stop(self.stop_code as u64);
        }
    }
}

struct RecvBody {
    recv: RecvStream,
    /// Held until the stream has ended, since nothing may follow them.
    trailers: Option<Bytes>,
    on_error: Failure,
}

impl HttpBody for RecvBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self {
            recv,
            trailers,
            on_error,
        } = self.get_mut();
        loop {
            match ready!(recv.poll_part(cx)).map_err(|_| on_error.clone())? {
                Some(FramePart::Data(data)) if trailers.is_none() => {
                    if !data.is_empty() {
                        return Poll::Ready(Some(Ok(Frame::data(data))));
                    }
                }
                Some(FramePart::Frame {
                    kind: HEADERS,
                    payload,
                }) if trailers.is_none() => *trailers = Some(payload),
                Some(_) => {
                    recv.protocol_error(Code::FrameUnexpected);
                    return Poll::Ready(Some(Err(on_error.clone())));
                }
                None => break,
            }
        }
        Poll::Ready(trailers.take().map(|section| {
            recv.decode(&section)
                .ok()
                .and_then(heads::trailers)
                .map(Frame::trailers)
                .ok_or_else(|| on_error.clone())
        }))
    }
}
