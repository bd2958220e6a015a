//! A request that the cache may serve, and the origin requests that are built from it.

use std::time::SystemTime;

use http::{Method, Uri};
use http_body::Body as _;
use menshen_exchange::headers::names::{
    ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, LAST_MODIFIED,
    RANGE,
};
use menshen_exchange::headers::{accepts_event_stream, is_signed};
use menshen_exchange::{Caller, Headers, Request};
use proxy_config::CacheRules;

use super::key::{Key, drop_ignored_query};
use super::object::Object;
use super::policy::{Credentials, Directives};

#[derive(Clone)]
pub struct CacheRequest {
    pub key: Key,
    pub is_head: bool,
    pub headers: Headers,
    pub directives: Directives,
    pub credentials: Credentials,
    pub arrived_at: SystemTime,
    pub target: Uri,
}

impl CacheRequest {
    /// Returns the request as the error if it must bypass the cache.
    pub fn new(
        request: Request,
        caller: &Caller,
        rules: &CacheRules,
    ) -> Result<Self, Box<Request>> {
        let (headers, is_head) = (request.headers(), request.method() == Method::HEAD);
        let mut directives = Directives::from_request(headers);
        if rules.ignore_no_cache {
            (
                directives.no_cache,
                directives.max_age,
                directives.min_fresh,
            ) = (false, None, None);
        }
        // A body reaches the origin but is not in the key.
        let is_cacheable = (is_head || request.method() == Method::GET)
            && request.body().is_end_stream()
            && !(caller.websocket || caller.has_connection_auth() || is_signed(&request));
        if !is_cacheable
            || directives.no_store
            || headers.contains_key(IF_MATCH)
            || headers.contains_key(IF_UNMODIFIED_SINCE)
        {
            return Err(Box::new(request));
        }
        let (head, _) = request.into_parts();
        let mut target = head.uri;
        drop_ignored_query(&mut target, rules);
        let key = Key::new(
            caller.scheme(),
            target
                .path_and_query()
                .map_or("/", |target| target.as_str()),
            &head.headers,
            rules,
        );
        Ok(Self {
            key,
            is_head,
            credentials: Credentials::from_request(&head.headers, rules),
            headers: head.headers,
            directives,
            arrived_at: SystemTime::now(),
            target,
        })
    }

    pub fn path(&self) -> &str {
        self.target.path()
    }

    pub fn can_use(&self, object: &Object) -> bool {
        object.head.matches(&self.headers) && object.lifetime.may_serve_to(self.credentials)
    }

    /// Whether the origin may later reject the same request, as it does an expired signed URL.
    pub fn has_expiring_auth(&self) -> bool {
        let query = self.target.query().unwrap_or_default().to_ascii_lowercase();
        self.credentials.token
            || ["sig", "token", "expir", "auth", "key", "md5"]
                .iter()
                .any(|it| query.contains(it))
    }

    pub fn is_unconditional_get(&self) -> bool {
        !self.is_head
            && ![RANGE, IF_NONE_MATCH, IF_MODIFIED_SINCE]
                .iter()
                .any(|it| self.headers.contains_key(*it))
    }

    /// Whether another request's fetch is so unlikely to serve this one that waiting only adds
    /// delay.
    pub fn skips_collapsing(&self) -> bool {
        let wants_newest =
            self.directives.no_cache || self.directives.max_age.is_some_and(|age| age.is_zero());
        self.is_head || accepts_event_stream(&self.headers) || wants_newest
    }

    /// The request as the client made it.
    pub fn to_original(&self) -> Request {
        let mut request = Request::default();
        *request.method_mut() = if self.is_head {
            Method::HEAD
        } else {
            Method::GET
        };
        (*request.uri_mut(), *request.headers_mut()) = (self.target.clone(), self.headers.clone());
        request
    }

    /// A GET for the full response, conditional on the validators of `stored`.
    pub fn to_fill_request(&self, stored: Option<&Object>) -> Request {
        let mut request = self.to_original();
        *request.method_mut() = Method::GET;
        let headers = request.headers_mut();
        for name in [IF_NONE_MATCH, IF_MODIFIED_SINCE, IF_RANGE, RANGE] {
            headers.remove(name);
        }
        // Conditions are ignored unless the response would be a success (RFC 9110 §13.2.1).
        if let Some(stored) = stored.filter(|stored| stored.head.status.is_success()) {
            for (validator, condition) in
                [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)]
            {
                headers.extend(
                    stored
                        .head
                        .headers
                        .get(validator)
                        .map(|value| (condition, value)),
                );
            }
        }
        request
    }
}
