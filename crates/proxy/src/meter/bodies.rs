//! An exchange's two bodies, counted as they pass. Neither copies a byte.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure, Leg, Trail};
use menshen_metrics::Count;

use super::Tab;
use super::account::Payers;

/// A frame is counted when it is forwarded, so larger ones are split. A client that leaves in the
/// first second of a cached video is then not charged for all of it.
pub const PIECE: usize = 64 << 10;

pub struct Upload {
    pub body: Body,
    pub payers: Payers,
    pub trail: Rc<Trail>,
}

impl HttpBody for Upload {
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
            self.payers.add(Count::BytesIn, data.len() as u64);
            self.trail.received.update(|sum| sum + data.len() as u64);
        }
        // Frame by frame, so that an upload which is cut short is not blamed on the origin.
        if !self.trail.answered.get() {
            self.trail.lap(Leg::Upload);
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
pub struct Download {
    pub body: Body,
    /// The remainder of a frame that is being split.
    pub rest: Bytes,
    pub tab: Tab,
}

impl HttpBody for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let Self { body, rest, tab } = self.get_mut();
        if rest.is_empty() {
            match ready!(Pin::new(&mut *body).poll_frame(cx))
                .map(|frame| frame.map(Frame::into_data))
            {
                Some(Ok(Ok(data))) => *rest = data,
                last => {
                    if let Some(Ok(Err(trailers))) = &last {
                        trailers
                            .trailers_ref()
                            .into_iter()
                            .for_each(|it| tab.read_call_status(it));
                    }
                    tab.ended(last.as_ref().and_then(|frame| frame.as_ref().err()));
                    return Poll::Ready(last.map(|frame| {
                        frame.map(|kind| kind.map_or_else(|other| other, Frame::data))
                    }));
                }
            }
        }
        let piece = match rest.len() > PIECE {
            true => rest.split_to(PIECE),
            false => std::mem::take(rest),
        };
        tab.sent(&piece, rest.is_empty() && body.is_end_stream());
        Poll::Ready(Some(Ok(Frame::data(piece))))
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
