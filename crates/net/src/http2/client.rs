//! A stream of the h2 crate's client, as a body and a sink.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Body, Closed, Failure, Flushed, Sink};

/// Bytes of one stream that may wait for the connection.
pub const SEND_BUFFER: usize = 128 << 10;

pub fn body(stream: RecvStream) -> Body {
    Body::new(Receiver { stream })
}

struct Receiver {
    stream: RecvStream,
}

impl HttpBody for Receiver {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = match ready!(self.stream.poll_data(cx)) {
            Some(data) => data.map(|data| {
                // The window reopens only as the body is read, which is the back-pressure.
                let _ = self.stream.flow_control().release_capacity(data.len());
                Some(Frame::data(data))
            }),
            None => ready!(self.stream.poll_trailers(cx)).map(|fields| fields.map(Frame::trailers)),
        };
        Poll::Ready(frame.map_err(|_| Failure::OriginAborted).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}

/// Dropping it before the end cancels the stream.
pub struct Sender {
    stream: SendStream<Bytes>,
    ended: bool,
}

impl Sender {
    pub fn new(stream: SendStream<Bytes>) -> Self {
        Self {
            stream,
            ended: false,
        }
    }
}

impl Sink for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        last: bool,
    ) -> Poll<Result<(), Closed>> {
        self.stream.reserve_capacity(data.len().min(SEND_BUFFER));
        while self.stream.capacity() == 0 {
            if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(Err(Closed));
            }
        }
        let chunk = data.split_to(data.len().min(self.stream.capacity()));
        self.ended = last && data.is_empty();

        Poll::Ready(self.stream.send_data(chunk, self.ended).map_err(|_| Closed))
    }

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        if !self.ended {
            match trailers {
                Some(trailers) => self.stream.send_trailers(trailers),
                None => self.stream.send_data(Bytes::new(), true),
            }
            .map_err(|_| Closed)?;
            self.ended = true;
        }
        Ok(())
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<Flushed, Closed>> {
        Poll::Ready(Ok(Flushed::All))
    }

    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.stream.poll_reset(cx).map(drop)
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        if !self.ended {
            self.stream.send_reset(Reason::CANCEL);
        }
    }
}
