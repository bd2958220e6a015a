//! The requests in progress on one HTTP/2 or HTTP/3 connection. They run inside its task, so none
//! costs a spawn, and what they write in one turn is sent together.

use std::panic::AssertUnwindSafe;
use std::task::{Context, Poll};

use futures_util::future::CatchUnwind;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// `None` while it is empty, since even an empty set is as large as one request.
pub struct StreamSet<F>(Option<FuturesUnordered<CatchUnwind<AssertUnwindSafe<F>>>>);

impl<F: Future<Output = ()>> StreamSet<F> {
    pub fn new() -> Self {
        Self(None)
    }

    /// A panic in it resets its own stream, and no other.
    #[inline]
    pub fn push(&mut self, stream: F) {
        self.0
            .get_or_insert_default()
            .push(AssertUnwindSafe(stream).catch_unwind());
    }

    /// Runs those that are new or have been woken. Returns whether any has ended.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> bool {
        let mut has_ended = false;
        while let Some(streams) = &mut self.0
            && let Poll::Ready(Some(_)) = streams.poll_next_unpin(cx)
        {
            has_ended = true;
            self.0.take_if(|streams| streams.is_empty());
        }
        has_ended
    }
}
