//! Gives a `Content-Length` to a request that came without one. Django and other WSGI and CGI
//! applications read a chunked body as empty, and still answer 200.

use std::rc::Rc;

use http_body::Body as _;
use menshen_exchange::headers::{GrpcKind, has_content_type};
use menshen_exchange::{Caller, Fetch, Fetching, Headers, Request};
use proxy_config::{OriginProtocol, Upstream};

use crate::buffered_body::{BodyBuffer, is_json};

pub struct RequestBuffering {
    next: Rc<dyn Fetch>,
    bodies: BodyBuffer,
    buffers_all: bool,
}

/// A client sends all of such a body without waiting for an answer.
fn is_document(request: &Headers) -> bool {
    let is_form = |it: &str| {
        matches!(
            it,
            "multipart/form-data" | "application/x-www-form-urlencoded"
        )
    };
    is_json(request) || has_content_type(request, |it| is_form(it) || it.ends_with("xml"))
}

impl RequestBuffering {
    /// Returns `next` itself if the route needs none.
    pub fn layer(settings: &Upstream, bodies: &BodyBuffer, next: Rc<dyn Fetch>) -> Rc<dyn Fetch> {
        let may_be_http1 = !matches!(settings.protocol, OriginProtocol::H2 | OriginProtocol::H3);
        match settings
            .buffer_requests
            .unwrap_or(may_be_http1 && settings.llm.is_none())
        {
            false => next,
            true => Rc::new(Self {
                next,
                bodies: bodies.clone(),
                buffers_all: settings.buffer_requests.is_some(),
            }),
        }
    }
}

impl Fetch for RequestBuffering {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        if request.body().size_hint().exact().is_some()
            || !(self.buffers_all || is_document(request.headers()))
            || caller.websocket
            || GrpcKind::from_headers(request.headers()).is_some()
        {
            return self.next.fetch(request, caller);
        }
        Fetching::new(async move {
            let request = if self.buffers_all {
                let (head, bytes) = self.bodies.read(request, caller).await?;
                Request::from_parts(head, bytes.into())
            } else {
                self.bodies.read_if_it_fits(request, caller).await?
            };
            self.next.fetch(request, caller).await
        })
    }
}
