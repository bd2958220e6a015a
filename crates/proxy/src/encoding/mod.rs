//! The outermost stage of a route with `compress` or `replace`. It chooses the `Accept-Encoding`
//! sent to the origin, and transforms the response for the client.

mod accept;
mod chunker;
mod codec;
mod content;
mod filter_body;
mod head;
mod if_match;
mod metrics;
mod plan;
mod pool;
mod replace;
mod respond;
mod rule_tags;
#[cfg(test)]
mod tests;

use std::rc::Rc;

use http::{Method, StatusCode};
use http_body::Body as _;
use menshen_exchange::headers::names::{
    ACCEPT_ENCODING, COOKIE, IF_RANGE, RANGE, SEC_FETCH_SITE, SEC_FETCH_USER,
};
use menshen_exchange::headers::{GrpcKind, Value, accepts_event_stream, has_content_type};
use menshen_exchange::{Body, Caller, Failure, Fetch, Fetching, Headers, Request, Response};

pub use self::accept::{AcceptEncoding, Coding};
use self::content::{ContentCoding, ContentInfo, forbids_transforms};
use self::head::ClientEtags;
pub use self::metrics::CompressionMetrics;
use self::plan::Policy;
pub use self::pool::CodecPool;
use self::respond::Transformer;
use self::rule_tags::RuleTags;

pub struct Encoding {
    inner: Rc<dyn Fetch>,
    policy: Policy,
    stream_types: Vec<String>,
    transformer: Transformer,
}

struct ClientPreferences {
    accepted: AcceptEncoding,
    is_head: bool,
    no_transform: bool,
    /// The request can be sent again, and its response may be shared with other clients.
    is_repeatable: bool,
}

impl Encoding {
    /// Returns `inner` unwrapped if the route neither compresses nor rewrites.
    pub fn layer(
        settings: &proxy_config::Upstream,
        pool: &CodecPool,
        inner: Rc<dyn Fetch>,
    ) -> Rc<dyn Fetch> {
        if !settings.compress && settings.replace.is_empty() {
            return inner;
        }
        let stage = Rc::new(Self::new(inner, settings, pool));
        match settings.replace.is_empty() {
            true => stage,
            false => Rc::new(RuleTags::new(&settings.replace, stage)),
        }
    }

    fn new(inner: Rc<dyn Fetch>, settings: &proxy_config::Upstream, pool: &CodecPool) -> Self {
        Self {
            inner,
            policy: Policy {
                compress: settings.compress,
                rewrite: !settings.replace.is_empty(),
            },
            stream_types: settings.stream_types.clone(),
            transformer: Transformer::new(settings, pool),
        }
    }

    /// The request is borrowed because each future that owned it would be larger by its size.
    async fn run(&self, request: &mut Request, caller: &Caller) -> Result<Response, Failure> {
        if if_match::has_weak_tag(request) {
            Box::pin(if_match::restore_tags(request, &*self.inner, caller)).await;
        }
        let preferences = ClientPreferences {
            accepted: match is_breach_risk(request.headers()) {
                true => AcceptEncoding::IDENTITY,
                false => AcceptEncoding::from_headers(request.headers()),
            },
            is_head: request.method() == Method::HEAD,
            no_transform: forbids_transforms(request.headers()),
            is_repeatable: matches!(*request.method(), Method::GET | Method::HEAD)
                && request.body().is_end_stream(),
        };
        let client_tags = ClientEtags::from_request(request.headers());
        let (mut response, content) = self.fetch_usable(request, &preferences, caller).await?;

        let status = response.status();
        if status == StatusCode::NOT_MODIFIED && !content.no_transform {
            client_tags.adjust_not_modified(response.headers_mut());
        } else if self.policy.varies(&content) {
            head::add_vary(response.headers_mut());
        }
        if matches!(status.as_u16(), 204..=206 | 304) {
            return Ok(response);
        }
        if !self
            .policy
            .plan(&content, &preferences.accepted)
            .changes_bytes()
        {
            return Ok(response);
        }
        Box::pin(
            self.transformer
                .transform(response, content, self.policy, &preferences),
        )
        .await
    }

    /// Fetches, and retries with a modified request if the response cannot be served to the client.
    /// Each modification is tried once.
    async fn fetch_usable(
        &self,
        request: &mut Request,
        preferences: &ClientPreferences,
        caller: &Caller,
    ) -> Result<(Response, ContentInfo), Failure> {
        let mut offers_all = preferences.is_repeatable && !preferences.no_transform;
        let mut unsatisfiable = None;
        loop {
            let headers = request.headers_mut();
            let range = headers.get(RANGE);
            // APIs paginate with other range units, and there the full response is no substitute.
            let is_ranged = preferences.is_repeatable && range.is_some_and(is_byte_range);
            let resumes_by_date = headers
                .get(IF_RANGE)
                .is_some_and(|client_tags| !client_tags.as_bytes().ends_with(b"\""));
            // A compressed stream would tie up a decoder while it lasts, or delay the client's
            // heartbeats.
            let offer = if self.policy.rewrite || range.is_some() || accepts_event_stream(headers) {
                AcceptEncoding::IDENTITY
            } else if offers_all {
                AcceptEncoding::ALL
            } else {
                preferences.accepted
            };
            headers.insert(ACCEPT_ENCODING, offer.to_header_value());
            let offers_more_than_client =
                offer.accepts_all() && !preferences.accepted.accepts_all();

            let fetching = self.inner.fetch(
                take_request(request, is_ranged || offers_more_than_client),
                caller,
            );
            let response = fetching.await?;
            let mut content =
                ContentInfo::from_response(&response, preferences.is_head, &self.stream_types);
            content.no_transform |= preferences.no_transform;

            let is_unreadable = matches!(content.coding, ContentCoding::Supported(coding) if !preferences.accepted.accepts(coding));
            // All codings share one date, so a date in `If-Range` cannot show which one is being
            // resumed.
            let may_mix = resumes_by_date
                && response.status() == StatusCode::PARTIAL_CONTENT
                && preferences.accepted.best().is_some()
                && self.policy.varies(&content);
            if is_ranged && (may_mix || self.needs_full_body(&response, &content, preferences)) {
                if response.status() == StatusCode::RANGE_NOT_SATISFIABLE {
                    unsatisfiable = Some(Box::new((response, content)));
                }
                request.headers_mut().remove(RANGE);
                request.headers_mut().remove(IF_RANGE);
            } else if offers_more_than_client && is_unreadable && content.no_transform {
                // The client does not accept this coding, and `no-transform` forbids decoding it.
                offers_all = false;
            } else {
                // Only rewriting could have made the body longer than the origin said.
                let still_unsatisfiable = response.status() == StatusCode::OK
                    && !self.policy.plan(&content, &preferences.accepted).rewrite;
                return Ok(unsatisfiable
                    .filter(|_| still_unsatisfiable)
                    .map_or((response, content), |original| *original));
            }
        }
    }

    /// Whether a range response's offsets refer to bytes that differ from those the client gets.
    fn needs_full_body(
        &self,
        response: &Response,
        content: &ContentInfo,
        preferences: &ClientPreferences,
    ) -> bool {
        let plan = self.policy.plan(content, &preferences.accepted);
        // A multipart 206 or a 416 does not show the resource's content type.
        let may_rewrite = self.policy.rewrite && !content.no_transform;
        match response.status() {
            StatusCode::PARTIAL_CONTENT => {
                let in_parts =
                    has_content_type(response.headers(), |name| name == "multipart/byteranges");
                plan.decode.is_some() || plan.rewrite || may_rewrite && in_parts
            }
            StatusCode::RANGE_NOT_SATISFIABLE => may_rewrite,
            _ => false,
        }
    }
}

impl Fetch for Encoding {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        if menshen_exchange::headers::is_signed(&request) {
            return self.inner.fetch(request, caller);
        }
        if GrpcKind::from_headers(request.headers()).is_some() || caller.websocket {
            // Both frame their own messages, and have their own compression.
            let plain = AcceptEncoding::IDENTITY.to_header_value();
            request.headers_mut().insert(ACCEPT_ENCODING, plain);
            return self.inner.fetch(request, caller);
        }
        Fetching::new(async move { self.run(&mut request, caller).await })
    }
}

/// A cross-site page made the browser send this request with the visitor's cookies. The compressed
/// sizes of many such responses could reveal a secret in them (the BREACH attack).
fn is_breach_risk(headers: &Headers) -> bool {
    headers.contains_key(COOKIE)
        && headers
            .get(SEC_FETCH_SITE)
            .is_some_and(|site| site == "cross-site")
        && !headers.contains_key(SEC_FETCH_USER)
}

fn is_byte_range(range: Value<'_>) -> bool {
    let unit = range.as_bytes().get(..6);
    unit.is_some_and(|unit| unit.eq_ignore_ascii_case(b"bytes="))
}

/// With `keep_copy`, the head stays behind to be sent again.
fn take_request(request: &mut Request, keep_copy: bool) -> Request {
    let (head, body) = std::mem::take(request).into_parts();
    if keep_copy {
        *request = Request::from_parts(head.clone(), Body::empty());
    }
    Request::from_parts(head, body)
}
