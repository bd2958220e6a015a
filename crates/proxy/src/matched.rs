//! What a request has matched, and what that adds to its response, errors included.

use http::HeaderValue;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::SET_COOKIE;
use menshen_exchange::{Caller, ErrorFormat, Failure, Headers, Response};
use menshen_llm::ErrorShape;
use proxy_config::{HeaderEdits, Service};

use crate::pipeline::{Route, Site, Target};
use crate::{cors, error_page, response_edits};

/// On `llm` routes, where a provider's request id takes the usual header, and on every 5xx.
pub const TRACE_ID: Name = Name::from_static("menshen-trace-id");

#[derive(Default)]
pub(super) struct Matched<'a> {
    pub site: Option<&'a Site>,
    pub route: Option<&'a Route>,
    pub allowed_origin: Option<HeaderValue>,
    /// On a route with `llm`.
    pub error_shape: Option<ErrorShape>,
    /// The response headers that have variables, filled in.
    pub variables: Headers,
    /// `Set-Cookie` lines from a forward-auth server.
    pub cookies: Headers,
    /// Whether the client is a node that has this one as a parent.
    pub is_from_edge: bool,
}

impl<'a> Matched<'a> {
    pub fn edits(&self) -> Option<&'a HeaderEdits> {
        let of_route = self.route.map(|it| &it.settings.response_headers);
        of_route.or(self.site.map(|it| &it.response_headers))
    }

    #[cold]
    pub fn render(
        &self,
        failure: &Failure,
        format: ErrorFormat,
        wants_page: bool,
        caller: &Caller,
    ) -> Response {
        let trace_id = caller.context.trace_id().to_string();
        if let Some(shape) = self.error_shape.filter(|_| format == ErrorFormat::Http) {
            return shape.render(failure, &trace_id);
        }
        let mut response = format.render_with(failure, |it| it.with("trace_id", &*trace_id));
        if wants_page && format == ErrorFormat::Http {
            let pages = [
                self.route.map(|it| &it.settings.error_pages),
                self.site.map(|it| &it.error_pages),
            ];
            let page = pages
                .into_iter()
                .flatten()
                .find_map(|it| it.get(failure.status()));
            error_page::apply(&mut response, page, failure, &trace_id);
        }
        response
    }

    /// Applies the CORS rules and header edits, and returns the route's `stream_types`.
    #[inline]
    pub fn finish(&mut self, response: &mut Response, caller: &Caller) -> &'a [String] {
        if response.status().is_server_error() {
            (response.headers_mut()).insert(TRACE_ID, caller.context.trace_id().to_string());
        }
        let is_error = response.status().as_u16() >= 400;
        let headers = response.headers_mut();
        if let Some(rules) = self.route.and_then(|it| it.settings.cors.as_ref()) {
            cors::apply_response_headers(rules, self.allowed_origin.take(), headers);
        }
        if let Some(edits) = self.edits().filter(|it| !it.is_empty()) {
            match self.route.map(|it| &it.settings.service) {
                Some(Service::Proxy(upstream)) if self.is_from_edge => {
                    response_edits::apply_for_edge(edits, headers, upstream.parents.is_some())
                }
                service if is_error && !matches!(service, Some(Service::Reply(_))) => {
                    response_edits::apply_to_error(edits, &self.variables, headers)
                }
                _ => response_edits::apply(edits, &self.variables, headers),
            }
        }
        if self.cookies.contains_key(SET_COOKIE) {
            headers.append_all(&self.cookies);
            // A cache downstream would otherwise give this session to others.
            response_edits::make_private(headers);
        }
        match self.route.map(|it| &it.target) {
            Some(Target::Origins { stream_types, .. }) => stream_types,
            _ => &[],
        }
    }
}
