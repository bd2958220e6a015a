//! Counts the responses that an origin compressed, and the compressible ones that it did not.

use std::rc::Rc;

use http::{Method, StatusCode};
use menshen_exchange::headers::names::ACCEPT_ENCODING;
use menshen_exchange::{Caller, Fetch, Fetching, Request, Response};
use menshen_metrics::{Counter, Metrics, ORIGIN_COMPRESSED, ORIGIN_UNCOMPRESSED};

use super::content::{ContentCoding, ContentInfo};

/// A separate stage behind the cache, so that it sees refreshes but not cache hits.
pub struct CompressionMetrics {
    origins: Rc<dyn Fetch>,
    stream_types: Vec<String>,
    compressed: Counter,
    uncompressed: Counter,
}

impl CompressionMetrics {
    pub fn new(
        origins: Rc<dyn Fetch>,
        settings: &proxy_config::Upstream,
        metrics: &Metrics,
        labels: &[(&str, &str)],
    ) -> Self {
        Self {
            origins,
            stream_types: settings.stream_types.clone(),
            compressed: metrics.counter(ORIGIN_COMPRESSED, labels),
            uncompressed: metrics.counter(ORIGIN_UNCOMPRESSED, labels),
        }
    }

    fn count(&self, response: &Response) {
        let content = ContentInfo::from_response(response, false, &self.stream_types);
        let compressible = content.is_compressible && !content.is_small() && !content.no_transform;
        match content.coding {
            _ if response.status() != StatusCode::OK => {}
            ContentCoding::Identity => self.uncompressed.add(compressible.into()),
            _ => self.compressed.increment(),
        }
    }
}

impl Fetch for CompressionMetrics {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        let offer = request.headers().get(ACCEPT_ENCODING);
        let asked = offer.is_some_and(|codings| codings != "identity");
        let counts = asked && request.method() != Method::HEAD;
        let fetching = self.origins.fetch(request, caller);
        match counts {
            true => {
                Fetching::new(async { fetching.await.inspect(|response| self.count(response)) })
            }
            false => fetching,
        }
    }
}
