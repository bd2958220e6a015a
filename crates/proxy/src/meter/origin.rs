//! Meters origin traffic. It is the innermost stage, so it sees refreshes but no cache hits.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Caller, Failure, Fetch, Leg, Request, Response, Trail};
use menshen_metrics::Count;

use super::Account;

pub struct OriginMeter<F> {
    pub origins: F,
    pub site: Rc<Account>,
}

impl<F: Fetch> Fetch for OriginMeter<F> {
    fn fetch<'a>(
        &'a self,
        request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>> {
        caller.trail.lap(Leg::Edge);
        let fetching = self.origins.fetch(request, caller);
        Box::pin(async move {
            let wait = caller.trail.enter(Leg::OriginWait);
            let mut fetched = fetching.await;
            drop(wait);
            if let Ok(response) = &mut fetched {
                count(response.body_mut(), &self.site, &caller.trail);
            }
            fetched
        })
    }
}

#[inline(never)]
fn count(body: &mut Body, site: &Rc<Account>, trail: &Rc<Trail>) {
    if let Some(length) = body.in_memory() {
        trail.count_fetched(length as u64);
        return site.tally.add(Count::OriginBytes, length as u64);
    }
    *body = Body::new(FromOrigin {
        body: std::mem::take(body),
        site: site.clone(),
        trail: trail.clone(),
        head: Some(trail.lapped()),
        waiting_since: None,
    });
}

struct FromOrigin {
    body: Body,
    site: Rc<Account>,
    trail: Rc<Trail>,
    /// When the head arrived. It is cleared at the first frame.
    head: Option<u64>,
    waiting_since: Option<u64>,
}

impl FromOrigin {
    #[inline(never)]
    fn note(&mut self, polled: &Poll<Option<Result<Frame<Bytes>, Failure>>>) {
        let Poll::Ready(frame) = polled else {
            self.waiting_since
                .get_or_insert_with(|| self.head.unwrap_or_else(|| self.trail.now()));
            return;
        };
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.site.tally.add(Count::OriginBytes, data.len() as u64);
            self.trail.count_fetched(data.len() as u64);
        }
        self.head = None;
        self.end_wait();
    }

    fn end_wait(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            let spent = self.trail.now() - since;
            self.trail.legs().add(Leg::OriginBody, since, spent);
        }
    }
}

impl Drop for FromOrigin {
    fn drop(&mut self) {
        self.end_wait();
    }
}

impl HttpBody for FromOrigin {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.note(&polled);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
