//! Splits one origin response into consecutive slices.

use std::cell::RefCell;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use menshen_exchange::{Body, ContentLength, Failure};

#[derive(Clone)]
pub struct SliceReader(Rc<RefCell<ReaderState>>);

struct ReaderState {
    body: Body,
    /// Bytes already read that belong to the next slice.
    buffered: Bytes,
    /// The bytes of the object that are still to come.
    remaining: Range<u64>,
}

impl SliceReader {
    pub fn new(body: Body, range: Range<u64>) -> Result<Self, Failure> {
        let body = ContentLength::enforce(
            body,
            Some(range.end - range.start),
            Failure::OriginMalformed,
        )?;
        Ok(Self(Rc::new(RefCell::new(ReaderState {
            body,
            buffered: Bytes::new(),
            remaining: range,
        }))))
    }

    /// Whether these bytes come next.
    pub fn is_at(&self, slice: &Range<u64>) -> bool {
        let remaining = &self.0.borrow().remaining;
        remaining.start == slice.start && slice.end <= remaining.end
    }

    pub fn read_slice(self, slice: Range<u64>) -> Body {
        let chunks = stream::poll_fn(move |cx| {
            let ReaderState {
                body,
                buffered,
                remaining,
            } = &mut *self.0.borrow_mut();
            while buffered.is_empty() {
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
                match frame.unwrap_or(Err(Failure::OriginAborted)) {
                    Ok(frame) => *buffered = frame.into_data().unwrap_or_default(),
                    Err(failure) => {
                        remaining.end = 0;
                        return Poll::Ready(Some(Err(failure)));
                    }
                }
            }
            let chunk =
                buffered.split_to(buffered.len().min((slice.end - remaining.start) as usize));
            remaining.start += chunk.len() as u64;
            Poll::Ready(Some(Ok(chunk)))
        });
        Body::from_chunks(chunks.boxed_local(), Some(slice.end - slice.start))
    }
}
