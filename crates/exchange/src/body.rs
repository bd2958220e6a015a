//! The body type of every request and response: a stream of `Bytes` frames, then optional trailers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};
use tokio::time::Instant;

use crate::Failure;

/// A body is polled only when its receiver has capacity, which carries back-pressure across the
/// proxy. An incomplete body ends with an error. It stays on its worker, so it need not be `Send`.
#[derive(Default)]
pub struct Body(Source);

#[derive(Default)]
enum Source {
    #[default]
    Empty,
    Full(Bytes),
    Streamed(Pin<Box<dyn HttpBody<Data = Bytes, Error = Failure>>>),
    Throttled(Pin<Box<dyn Throttled>>),
}

/// A body that the node itself rate-limits, so a wait for it must not count against the peer.
pub trait Throttled: HttpBody<Data = Bytes, Error = Failure> {
    /// When the bytes that have already arrived will be released.
    fn throttled_until(&self) -> Option<Instant>;
}

#[derive(Debug, thiserror::Error)]
pub enum CollectError<E = Failure> {
    #[error("the body is too large")]
    TooLarge,
    #[error("there is no memory for the body")]
    OutOfMemory,
    #[error(transparent)]
    Failed(#[from] E),
}

impl Body {
    pub fn empty() -> Self {
        Self::default()
    }

    pub fn new(body: impl HttpBody<Data = Bytes, Error = Failure> + 'static) -> Self {
        match body.is_end_stream() {
            true => Self::empty(),
            false => Self(Source::Streamed(Box::pin(body))),
        }
    }

    pub fn throttled(body: impl Throttled + 'static) -> Self {
        match body.is_end_stream() {
            true => Self::empty(),
            false => Self(Source::Throttled(Box::pin(body))),
        }
    }

    /// Only the outermost body is checked, so apply timeouts before wrapping a throttled body.
    pub fn throttled_until(&self) -> Option<Instant> {
        match &self.0 {
            Source::Throttled(body) => body.throttled_until(),
            _ => None,
        }
    }

    pub fn stream(chunks: impl Stream<Item = Bytes> + 'static) -> Self {
        Self::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))))
    }

    /// The chunks must add up to `length`, if it is given.
    pub fn from_chunks(
        chunks: LocalBoxStream<'static, Result<Bytes, Failure>>,
        length: Option<u64>,
    ) -> Self {
        Self::new(ChunkStream {
            chunks,
            remaining: length,
        })
    }

    pub fn failed(failure: Failure) -> Self {
        Self::from_chunks(
            futures_util::stream::iter([Err(failure)]).boxed_local(),
            None,
        )
    }

    /// The length, if the whole body is in memory.
    pub fn buffered_len(&self) -> Option<usize> {
        match &self.0 {
            Source::Empty => Some(0),
            Source::Full(bytes) => Some(bytes.len()),
            _ => None,
        }
    }

    pub async fn collect_up_to(self, limit: usize) -> Result<Bytes, CollectError> {
        collect(self, limit, |_| true).await
    }
}

/// Reads a body into memory, calling `reserve` with each chunk's size. A declared length over
/// `limit` is rejected before anything is read.
pub async fn collect<B: HttpBody<Data = Bytes> + Unpin>(
    mut body: B,
    limit: usize,
    mut reserve: impl FnMut(usize) -> bool,
) -> Result<Bytes, CollectError<B::Error>> {
    if body.size_hint().lower() > limit as u64 {
        return Err(CollectError::TooLarge);
    }
    // Grown as bytes arrive, since a declared length costs its sender nothing.
    let mut buffer = Vec::new();
    while let Some(frame) = body.frame().await {
        if let Ok(data) = frame?.into_data() {
            if data.len() > limit - buffer.len() {
                return Err(CollectError::TooLarge);
            }
            if !reserve(data.len()) {
                return Err(CollectError::OutOfMemory);
            }
            buffer.extend_from_slice(&data);
        }
    }
    Ok(buffer.into())
}

/// Copies a small frame out of its connection's read buffer. Otherwise the frame would keep the
/// whole buffer alive while it is queued behind a slow peer.
pub fn copy_if_small(frame: Frame<Bytes>) -> Frame<Bytes> {
    /// Less than one QUIC packet's payload, so that bulk transfers are never copied.
    const SMALL: usize = 1 << 10;
    frame.map_data(|data| match data.len() {
        ..SMALL => Bytes::copy_from_slice(&data),
        _ => data,
    })
}

struct ChunkStream {
    chunks: LocalBoxStream<'static, Result<Bytes, Failure>>,
    remaining: Option<u64>,
}

impl HttpBody for ChunkStream {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        self.chunks.poll_next_unpin(cx).map_ok(|data| {
            self.remaining = self
                .remaining
                .map(|remaining| remaining.saturating_sub(data.len() as u64));
            Frame::data(data)
        })
    }

    fn is_end_stream(&self) -> bool {
        self.remaining == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining
            .map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        match bytes.is_empty() {
            true => Self::empty(),
            false => Self(Source::Full(bytes)),
        }
    }
}

impl HttpBody for Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match &mut self.0 {
            Source::Streamed(body) => return body.as_mut().poll_frame(cx),
            Source::Throttled(body) => return body.as_mut().poll_frame(cx),
            Source::Empty | Source::Full(_) => {}
        }
        Poll::Ready(match std::mem::take(&mut self.0) {
            Source::Full(bytes) => Some(Ok(Frame::data(bytes))),
            _ => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Empty => true,
            Source::Full(_) => false,
            Source::Streamed(body) => body.is_end_stream(),
            Source::Throttled(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Empty => SizeHint::with_exact(0),
            Source::Full(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Streamed(body) => body.size_hint(),
            Source::Throttled(body) => body.size_hint(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_endless_body_stops_at_its_limit_or_when_there_is_no_room() {
        let endless = || Body::stream(futures_util::stream::repeat(Bytes::from_static(b"more")));

        let (too_large, no_room) = (
            collect(endless(), 100, |_| true),
            collect(endless(), 100, |_| false),
        );

        assert!(matches!(too_large.await, Err(CollectError::TooLarge)));
        assert!(matches!(no_room.await, Err(CollectError::OutOfMemory)));
    }
}
