//! Sends a body into a stream, with back-pressure.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body as _;

use crate::{Body, BodyTimeout};

/// The peer has closed or reset the stream.
#[derive(Debug)]
pub struct Closed;

pub enum Flushed {
    All,
    Partial,
}

/// The sending half of a stream. If dropped before its end, it must signal an error to the peer.
pub trait Sink {
    /// Consumes as much of `data` as there is capacity for. `last` means that nothing follows.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        data: &mut Bytes,
        last: bool,
    ) -> Poll<Result<(), Closed>>;

    fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed>;

    /// Passes buffered data to the transport.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<Flushed, Closed>>;

    /// Ready when the peer cancels, even while nothing is being sent.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

/// Why a body was not sent completely.
#[derive(Debug, PartialEq)]
pub enum SendError {
    BodyFailed,
    Cancelled,
    TimedOut,
}

impl From<Closed> for SendError {
    fn from(_: Closed) -> Self {
        Self::Cancelled
    }
}

/// Without `body_timeout`, the sink or the caller must notice a peer that stops reading.
pub fn send_body(
    sink: &mut impl Sink,
    mut body: Body,
    mut body_timeout: Option<BodyTimeout>,
) -> impl Future<Output = Result<(), SendError>> + Unpin {
    let (mut data, mut ended) = (Bytes::new(), false);
    poll_fn(move |cx| {
        loop {
            if !data.is_empty() {
                let before = data.len();
                if sink
                    .poll_write(cx, &mut data, body.is_end_stream())?
                    .is_pending()
                {
                    break;
                }
                body_timeout
                    .iter_mut()
                    .for_each(|it| it.progress(before - data.len()));
                continue;
            }
            if !ended && let Poll::Ready(frame) = Pin::new(&mut body).poll_frame(cx) {
                match frame.map(|frame| frame.map(|frame| frame.into_data())) {
                    Some(Ok(Ok(next))) => data = next,
                    Some(Err(_)) => {
                        let _ = sink.poll_flush(cx);
                        return Poll::Ready(Err(SendError::BodyFailed));
                    }
                    last => {
                        let mut trailers =
                            last.and_then(|frame| frame.ok()?.err()?.into_trailers().ok());
                        trailers
                            .iter_mut()
                            .for_each(crate::headers::remove_hop_by_hop_trailers);
                        sink.end(trailers)?;
                        (body, ended) = (Body::empty(), true);
                    }
                }
                continue;
            }
            let Poll::Ready(flushed) = sink.poll_flush(cx)? else {
                break;
            };
            body_timeout.iter_mut().for_each(|it| it.progress(0));
            match flushed {
                Flushed::Partial => {}
                Flushed::All if ended => return Poll::Ready(Ok(())),
                Flushed::All => return sink.poll_closed(cx).map(|()| Err(SendError::Cancelled)),
            }
        }
        let expired = body_timeout
            .as_mut()
            .map_or(Poll::Pending, |it| it.poll_expired(cx));
        expired.map(|()| Err(SendError::TimedOut))
    })
}
