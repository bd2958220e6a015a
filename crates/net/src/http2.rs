//! An HTTP/2 stream as a body and a sink, for clients and origins alike.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use h2::{Reason, RecvStream, SendStream};
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame};
use menshen_exchange::{Body, Closed, Failure, Flushed, Sink, Throughput};

/// Bytes of one stream that may wait for the connection.
pub const SEND_BUFFER: usize = 128 << 10;

/// The body fails with `on_error` if the stream does not end cleanly.
pub fn body(stream: RecvStream, on_error: Failure) -> Body {
    Body::new(Receiver { stream, on_error })
}

struct Receiver {
    stream: RecvStream,
    on_error: Failure,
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
        Poll::Ready(frame.map_err(|_| self.on_error.clone()).transpose())
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}

/// Counts the bytes of one stream that h2 still buffers, since h2 has no API for that.
#[derive(Default)]
struct Unsent {
    bytes: AtomicUsize,
    waker: AtomicWaker,
}

struct TrackedChunk(Bytes, Arc<Unsent>);

impl AsRef<[u8]> for TrackedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for TrackedChunk {
    fn drop(&mut self) {
        self.1.bytes.fetch_sub(self.0.len(), Ordering::Relaxed);
        self.1.waker.wake();
    }
}

pub struct Sender {
    stream: SendStream<Bytes>,
    /// The client's throughput, which may limit the buffered bytes to less than `SEND_BUFFER`.
    pub throughput: Option<Rc<Throughput>>,
    unsent: Option<Arc<Unsent>>,
    ended: bool,
    /// Sent to the peer if this is dropped before the stream ends.
    reset_reason: Reason,
}

impl Sender {
    /// `ended` says that the head already carried the end of the stream.
    pub fn new(stream: SendStream<Bytes>, ended: bool, reason: Reason) -> Self {
        Self {
            stream,
            throughput: None,
            unsent: None,
            ended,
            reset_reason: reason,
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
        if let Some((unsent, throughput)) = self.unsent.as_ref().zip(self.throughput.as_ref())
            && 2 * unsent.bytes.load(Ordering::Relaxed) > throughput.chunk_size()
        {
            unsent.waker.register(cx.waker());
            return self.poll_closed(cx).map(|()| Err(Closed));
        }
        self.stream.reserve_capacity(data.len().min(SEND_BUFFER));
        while self.stream.capacity() == 0 {
            if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(Err(Closed));
            }
        }
        let mut chunk = data.split_to(data.len().min(self.stream.capacity()));
        self.ended = last && data.is_empty();
        // The rest of the last chunk is in memory already, so throttling it would save nothing.
        if self.throughput.is_some() && !last {
            let unsent = self.unsent.get_or_insert_default();
            unsent.bytes.fetch_add(chunk.len(), Ordering::Relaxed);
            chunk = Bytes::from_owner(TrackedChunk(chunk, unsent.clone()));
        }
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
            self.stream.send_reset(self.reset_reason);
        }
    }
}
