//! The receiving half of a request stream: a head, then a body.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Body, Failure};
use tokio::time::timeout;

use super::Code;
use super::control::Shared;
use super::frames::{FrameDecoder, FramePart, HEADERS};
use crate::field_compression::FieldSection;
use crate::quic::{Rx, StreamError};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum RecvError {
    Transport(StreamError),
    Protocol(Code),
}

pub(super) struct RecvStream {
    stream: Rx,
    id: u64,
    shared: Rc<Shared>,
    decoder: FrameDecoder,
    input: Bytes,
    /// Read ahead, to learn whether a body follows the head.
    peeked: Option<Result<Option<FramePart>, RecvError>>,
    ended: bool,
    /// Sent to the peer if this is dropped before the stream ends.
    pub stop_code: Code,
}

impl RecvStream {
    pub fn new(stream: Rx, id: u64, shared: Rc<Shared>, stop_code: Code) -> Self {
        let decoder = FrameDecoder::new(shared.head_limit);
        Self {
            stream,
            id,
            shared,
            decoder,
            input: Bytes::new(),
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
                recv: Some(self),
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
        let decoded =
            self.shared
                .decoder
                .borrow_mut()
                .decode(self.id, section, self.shared.head_limit);
        decoded.map_err(|_| self.protocol_error(Code::DecompressionFailed))
    }

    /// Bad framing is a connection error (RFC 9114 §4.1, §7.1). Bad size or content is a stream
    /// error.
    fn protocol_error(&self, violation: Code) -> RecvError {
        if !matches!(violation, Code::ExcessiveLoad | Code::MessageError) {
            self.shared.connection.close(violation as u64);
        }
        RecvError::Protocol(violation)
    }
}

impl Drop for RecvStream {
    fn drop(&mut self) {
        if !self.ended {
            self.stream.stop(self.stop_code as u64);
            self.shared.decoder.borrow_mut().cancel(self.id);
        }
    }
}

struct RecvBody {
    /// `None` only while it is dropped.
    recv: Option<RecvStream>,
    /// Held until the stream has ended, since nothing may follow them.
    trailers: Option<Bytes>,
    on_error: Failure,
}

/// Chromium never delivers a response if it is asked to stop its upload. So the rest of an unwanted
/// upload is discarded for as long as it keeps coming, within these limits, before asking.
const DISCARD_TIME: Duration = Duration::from_secs(30);
const DISCARD_PAUSE: Duration = Duration::from_secs(5);

impl Drop for RecvBody {
    fn drop(&mut self) {
        if let Some(mut recv) = self
            .recv
            .take_if(|it| !it.ended && it.stop_code == Code::NoError)
        {
            tokio::task::spawn_local(timeout(DISCARD_TIME, async move {
                while let Ok(Ok(Some(_))) =
                    timeout(DISCARD_PAUSE, poll_fn(|cx| recv.stream.poll_read(cx))).await
                {
                }
                drop(recv);
            }));
        }
    }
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
        let recv = recv.as_mut().ok_or_else(|| on_error.clone())?;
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
                .and_then(|section| section.into_trailers().ok())
                .map(Frame::trailers)
                .ok_or_else(|| on_error.clone())
        }))
    }
}
