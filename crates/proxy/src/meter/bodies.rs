//! An exchange's two bodies, counted as they pass. Neither copies a byte.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::headers::names::GRPC_STATUS;
use menshen_exchange::{Body, Failure, Phase, RequestContext};
use menshen_metrics::Count;

use super::RequestMeter;
use super::account::RequestAccounts;

/// A frame is counted when it is forwarded, so larger ones are split. A client that leaves in the
/// first second of a cached video is then not charged for all of it.
pub const MAX_CHUNK: usize = 64 << 10;

pub struct MeteredRequestBody {
    pub body: Body,
    pub accounts: RequestAccounts,
    pub context: Rc<RequestContext>,
}

impl HttpBody for MeteredRequestBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.accounts.add(Count::BytesIn, data.len() as u64);
            self.context
                .request_body_bytes
                .update(|sum| sum + data.len() as u64);
        }
        // Frame by frame, so that an upload which is cut short is not blamed on the origin.
        if !self.context.response_started.get() {
            self.context.lap(Phase::Upload);
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// The body is dropped before the meter, so that the timings from its drop are in the record.
pub struct MeteredResponseBody {
    pub body: Body,
    /// The remainder of a frame that is being split.
    pub rest: Bytes,
    pub request_meter: RequestMeter,
}

impl HttpBody for MeteredResponseBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self {
            body,
            rest,
            request_meter,
        } = self.get_mut();
        if rest.is_empty() {
            match ready!(Pin::new(&mut *body).poll_frame(cx))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => *rest = data,
                last => {
                    if let Some(Ok(Err(trailers))) = &last {
                        let code = trailers
                            .trailers_ref()
                            .and_then(|it| it.get(GRPC_STATUS.as_str()));
                        request_meter.read_grpc_status(code.map(Into::into));
                    }
                    request_meter.on_end(last.as_ref().and_then(|frame| frame.as_ref().err()));
                    return Poll::Ready(last.map(|frame| {
                        frame.map(|kind| kind.map_or_else(|other| other, Frame::data))
                    }));
                }
            }
        }
        let chunk = match rest.len() > MAX_CHUNK {
            true => rest.split_to(MAX_CHUNK),
            false => std::mem::take(rest),
        };
        request_meter.on_data(&chunk, rest.is_empty() && body.is_end_stream());
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let rest = self.rest.len() as u64;
        (self.body.size_hint().exact())
            .map_or_else(SizeHint::new, |length| SizeHint::with_exact(length + rest))
    }
}
