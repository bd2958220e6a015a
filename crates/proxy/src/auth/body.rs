//! Enforces a route's `max_body`.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure};

/// A declared length over the limit is rejected at once. Other bodies fail when they exceed it.
pub fn limit_body(body: &mut Body, limit: usize) -> Result<(), Failure> {
    match body.size_hint().exact() {
        Some(length) if length > limit as u64 => return Err(Failure::BodyTooLarge(limit)),
        Some(_) => {}
        None => {
            *body = Body::new(LimitedBody {
                body: std::mem::take(body),
                limit,
                read: 0,
            })
        }
    }
    Ok(())
}

struct LimitedBody {
    body: Body,
    limit: usize,
    read: usize,
}

impl HttpBody for LimitedBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
        self.read += frame
            .as_ref()
            .and_then(Frame::data_ref)
            .map_or(0, Bytes::len);
        Poll::Ready(match self.read > self.limit {
            true => Some(Err(Failure::BodyTooLarge(self.limit))),
            false => frame.map(Ok),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
