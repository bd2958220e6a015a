//! A body of any source: a stream of `Bytes` frames, then perhaps trailers.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{BodyExt, StreamBody};

use super::Failure;

/// It is read only when its receiver has room, which is what carries back-pressure from one side
/// of the proxy to the other. It ends with an error unless it is whole. It never leaves its
/// worker, so it need not be `Send`.
#[derive(Default)]
pub struct Body(Source);

#[derive(Default)]
enum Source {
    #[default]
    Empty,
    Whole(Bytes),
    Streamed(Pin<Box<dyn HttpBody<Data = Bytes, Error = Failure>>>),
}

#[derive(Debug, thiserror::Error)]
pub enum CollectError {
    #[error("the body is too large")]
    TooLarge,
    #[error(transparent)]
    Failed(#[from] Failure),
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

    pub fn stream(chunks: impl Stream<Item = Bytes> + 'static) -> Self {
        Self::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk)))))
    }

    /// The pieces must add up to `length`, if that is given.
    pub fn of_pieces(
        pieces: LocalBoxStream<'static, Result<Bytes, Failure>>,
        length: Option<u64>,
    ) -> Self {
        Self::new(Pieces {
            pieces,
            remaining: length,
        })
    }

    pub fn failed(failure: Failure) -> Self {
        Self::of_pieces(
            futures_util::stream::iter([Err(failure)]).boxed_local(),
            None,
        )
    }

    /// Reads the body into memory. A declared length past `limit` is refused before any of it.
    pub async fn collect_up_to(mut self, limit: usize) -> Result<Bytes, CollectError> {
        if self.size_hint().lower() > limit as u64 {
            return Err(CollectError::TooLarge);
        }
        // Grown as bytes arrive, since a declared length costs its sender nothing.
        let mut whole = Vec::new();
        while let Some(frame) = self.frame().await {
            if let Ok(data) = frame?.into_data() {
                if data.len() > limit - whole.len() {
                    return Err(CollectError::TooLarge);
                }
                whole.extend_from_slice(&data);
            }
        }
        Ok(whole.into())
    }
}

struct Pieces {
    pieces: LocalBoxStream<'static, Result<Bytes, Failure>>,
    remaining: Option<u64>,
}

impl HttpBody for Pieces {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if self.is_end_stream() {
            return Poll::Ready(None);
        }
        self.pieces.poll_next_unpin(cx).map_ok(|data| {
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
            false => Self(Source::Whole(bytes)),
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
        if let Source::Streamed(body) = &mut self.0 {
            return body.as_mut().poll_frame(cx);
        }
        Poll::Ready(match std::mem::take(&mut self.0) {
            Source::Whole(bytes) => Some(Ok(Frame::data(bytes))),
            _ => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Empty => true,
            Source::Whole(_) => false,
            Source::Streamed(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Empty => SizeHint::with_exact(0),
            Source::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Source::Streamed(body) => body.size_hint(),
        }
    }
}
