//! The two bodies of an HTTP/1.1 exchange, each keeping its connection busy until it is done.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use hyper::body::Incoming;
use menshen_exchange::{Body, Failure};

use super::socket::{BusyGuard, ConnectionState};

pub fn upload(incoming: Incoming, state: &Rc<ConnectionState>) -> Body {
    state.uploading.set(!incoming.is_end_stream());
    Body::new(RequestBody {
        incoming,
        state: state.clone(),
        busy: Some(BusyGuard::new(state)),
    })
}

struct RequestBody {
    incoming: Incoming,
    state: Rc<ConnectionState>,
    busy: Option<BusyGuard>,
}

impl HttpBody for RequestBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(Pin::new(&mut self.incoming).poll_frame(cx)).transpose();
        let frame = frame.map_err(|_| Failure::ClientAborted)?;
        let ended = frame.as_ref().is_none_or(Frame::is_trailers) || self.is_end_stream();
        if ended && self.busy.take().is_some() {
            self.state.uploading.set(false);
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

pub struct ResponseBody {
    body: Body,
    failure: Option<Failure>,
    busy: BusyGuard,
}

impl ResponseBody {
    pub fn new(body: Body, busy: BusyGuard) -> Self {
        Self {
            body,
            failure: None,
            busy,
        }
    }
}

impl HttpBody for ResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Some(Err(failure)));
        }
        if !self.busy.0.has_capacity() {
            return Poll::Pending;
        }
        match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            // hyper discards its buffer on an error, so yield to let it flush earlier data.
            Some(Err(failure)) => {
                self.failure = Some(failure);
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Some(Ok(frame)) => {
                let length = frame.data_ref().map_or(0, Bytes::len);
                self.busy.0.queued.update(|queued| queued + length);
                Poll::Ready(Some(Ok(frame)))
            }
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
