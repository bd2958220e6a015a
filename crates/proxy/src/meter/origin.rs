//! Meters origin traffic. It is the innermost stage, so it sees refreshes but no cache hits.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Caller, Failure, Fetch, Fetching, Phase, Request, RequestContext};
use menshen_metrics::Count;

use super::Account;
use crate::upstream::Upstream;

pub struct OriginMeter {
    pub origins: Upstream,
    pub site: Rc<Account>,
}

impl Fetch for OriginMeter {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        caller.context.lap(Phase::Edge);
        Fetching::new(async move {
            let wait = caller.context.enter(Phase::OriginWait);
            let mut fetched = self.origins.fetch(request, caller).await;
            drop(wait);
            if let Ok(response) = &mut fetched {
                meter_body(response.body_mut(), &self.site, &caller.context);
            }
            fetched
        })
    }
}

#[inline(never)]
fn meter_body(body: &mut Body, site: &Rc<Account>, context: &Rc<RequestContext>) {
    if let Some(length) = body.buffered_len() {
        context.add_origin_bytes(length as u64);
        return site.usage.add(Count::OriginBytes, length as u64);
    }
    *body = Body::new(MeteredOriginBody {
        body: std::mem::take(body),
        site: site.clone(),
        context: context.clone(),
        head_at: Some(context.last_lap()),
        waiting_since: None,
    });
}

struct MeteredOriginBody {
    body: Body,
    site: Rc<Account>,
    context: Rc<RequestContext>,
    /// When the head arrived. It is cleared at the first frame.
    head_at: Option<u64>,
    waiting_since: Option<u64>,
}

impl MeteredOriginBody {
    #[inline(never)]
    fn record_poll(&mut self, polled: &Poll<Option<Result<Frame<Bytes>, Failure>>>) {
        let Poll::Ready(frame) = polled else {
            self.waiting_since.get_or_insert_with(|| {
                self.head_at
                    .unwrap_or_else(|| self.context.elapsed_micros())
            });
            return;
        };
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.site.usage.add(Count::OriginBytes, data.len() as u64);
            self.context.add_origin_bytes(data.len() as u64);
        }
        self.head_at = None;
        self.end_wait();
    }

    fn end_wait(&mut self) {
        if let Some(since) = self.waiting_since.take() {
            let spent = self.context.elapsed_micros() - since;
            self.context.phases().add(Phase::OriginBody, since, spent);
        }
    }
}

impl Drop for MeteredOriginBody {
    fn drop(&mut self) {
        self.end_wait();
    }
}

impl HttpBody for MeteredOriginBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        self.record_poll(&polled);
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
