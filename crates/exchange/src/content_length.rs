//! Enforces a body's `Content-Length` on protocols whose framing does not.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body as HttpBody, Frame, SizeHint};

use crate::{Body, Failure};

/// The last bytes are held back until the end of the stream. An HTTP/1.1 receiver treats a body as
/// complete once it has counted them, and would never learn that there were more.
pub struct ContentLength {
    body: Body,
    /// Bytes not yet forwarded.
    remaining: u64,
    last: Option<Bytes>,
    trailers: Option<HeaderMap>,
    ended: bool,
    mismatch: Failure,
}

impl ContentLength {
    /// `make_error` attributes a mismatch to the client or to the origin.
    pub fn enforce(
        body: Body,
        length: Option<u64>,
        make_error: fn(&'static str) -> Failure,
    ) -> Result<Body, Failure> {
        let mismatch = make_error("the body's length differs from Content-Length");
        match length {
            None => Ok(body),
            Some(1..) if body.is_end_stream() => Err(mismatch),
            Some(_) if body.is_end_stream() => Ok(body),
            Some(remaining) => Ok(Body::new(Self {
                body,
                remaining,
                last: None,
                trailers: None,
                ended: false,
                mismatch,
            })),
        }
    }
}

impl HttpBody for ContentLength {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let this = self.get_mut();
        while !this.ended {
            let expected = if this.last.is_some() {
                0
            } else {
                this.remaining
            };
            let frame = ready!(Pin::new(&mut this.body).poll_frame(cx)).transpose()?;
            match frame.map(Frame::into_data) {
                Some(Ok(data)) if data.is_empty() => {}
                Some(Ok(data)) if (data.len() as u64) < expected => {
                    this.remaining -= data.len() as u64;
                    return Poll::Ready(Some(Ok(Frame::data(data))));
                }
                Some(Ok(data)) if data.len() as u64 == expected => this.last = Some(data),
                Some(Err(trailers)) if expected == 0 => {
                    this.trailers = trailers.into_trailers().ok();
                    this.ended = true;
                }
                None if expected == 0 => this.ended = true,
                _ => return Poll::Ready(Some(Err(this.mismatch.clone()))),
            }
        }
        this.remaining = 0;
        let frame = this.last.take().map(Frame::data);
        Poll::Ready(
            frame
                .or_else(|| this.trailers.take().map(Frame::trailers))
                .map(Ok),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.ended && self.last.is_none() && self.trailers.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remaining)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::BodyExt;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn the_declared_count_is_reached_only_by_a_body_of_that_length(
            sizes in prop::collection::vec(0..4usize, 0..5),
            declared in 1..8usize,
        ) {
            let whole = sizes.iter().sum::<usize>() == declared;
            let chunks = sizes.into_iter().map(|size| Bytes::from(vec![7; size]));
            let body = Body::stream(stream::iter(chunks));
            let mut body = ContentLength::enforce(body, Some(declared as u64), Failure::Malformed).unwrap();

            let mut received = 0;
            let failed = loop {
                match body.frame().now_or_never().unwrap() {
                    Some(Ok(frame)) => received += frame.into_data().unwrap().len(),
                    Some(Err(_)) => break true,
                    None => break false,
                }
            };

            prop_assert_eq!(failed, !whole);
            prop_assert_eq!(received >= declared, whole);
        }
    }
}
