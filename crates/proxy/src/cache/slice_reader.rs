//! Splits one origin response into consecutive slices.

use std::cell::RefCell;
use std::ops::Range;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Body as _;
use menshen_exchange::{Body, Declared, Failure};

#[derive(Clone)]
pub struct Run(Rc<RefCell<Reading>>);

struct Reading {
    body: Body,
    /// Bytes already read that belong to the next slice.
    rest: Bytes,
    /// The bytes of the object that are still to come.
    left: Range<u64>,
}

impl Run {
    pub fn new(body: Body, holds: Range<u64>) -> Result<Self, Failure> {
        let body = Declared::hold(
            body,
            Some(holds.end - holds.start),
            Failure::OriginMalformed,
        )?;
        Ok(Self(Rc::new(RefCell::new(Reading {
            body,
            rest: Bytes::new(),
            left: holds,
        }))))
    }

    /// Whether these bytes come next.
    pub fn is_at(&self, slice: &Range<u64>) -> bool {
        let left = &self.0.borrow().left;
        left.start == slice.start && slice.end <= left.end
    }

    pub fn take(self, slice: Range<u64>) -> Body {
        let pieces = stream::poll_fn(move |cx| {
            let Reading { body, rest, left } = &mut *self.0.borrow_mut();
            while rest.is_empty() {
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
                match frame.unwrap_or(Err(Failure::OriginAborted)) {
                    Ok(frame) => *rest = frame.into_data().unwrap_or_default(),
                    Err(failure) => {
                        left.end = 0;
                        return Poll::Ready(Some(Err(failure)));
                    }
                }
            }
            let piece = rest.split_to(rest.len().min((slice.end - left.start) as usize));
            left.start += piece.len() as u64;
            Poll::Ready(Some(Ok(piece)))
        });
        Body::of_pieces(pieces.boxed_local(), Some(slice.end - slice.start))
    }
}
