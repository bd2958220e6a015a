//! A request that the cache may serve, and the origin requests that are built from it.

use std::time::SystemTime;

use http::header::{
    ETAG, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, IF_UNMODIFIED_SINCE, LAST_MODIFIED,
    RANGE,
};
use http::{HeaderMap, HeaderName, Method, Uri};
use http_body::Body as _;
use menshen_exchange::headers::{accepts_events, is_signed};
use menshen_exchange::{Caller, Request};
use proxy_config::CacheRules;

use super::key::{Key, drop_ignored_query};
use super::object::Object;
use super::policy::{Credentials, Directives};

#[derive(Clone)]
pub struct Ask {
    pub key: Key,
    pub is_head: bool,
    pub headers: HeaderMap,
    pub wish: Directives,
    pub credentials: Credentials,
    pub arrived: SystemTime,
    pub target: Uri,
}

impl Ask {
    /// Returns the request as the error if it must bypass the cache.
    pub fn new(
        request: Request,
        caller: &Caller,
        rules: &CacheRules,
    ) -> Result<Self, Box<Request>> {
        let (headers, is_head) = (request.headers(), request.method() == Method::HEAD);
        let mut wish = Directives::of_request(headers);
        if rules.ignore_no_cache {
            (wish.no_cache, wish.max_age, wish.min_fresh) = (false, None, None);
        }
        // A body reaches the origin but is not in the key.
        let plain = (is_head || request.method() == Method::GET)
            && request.body().is_end_stream()
            && !(caller.websocket || caller.is_signed_in() || is_signed(&request));
        if !plain
            || wish.no_store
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
            credentials: Credentials::of(&head.headers, rules),
            headers: head.headers,
            wish,
            arrived: SystemTime::now(),
            target,
        })
    }

    pub fn path(&self) -> &str {
        self.target.path()
    }

    pub fn may_have(&self, object: &Object) -> bool {
        object.head.matches(&self.headers) && object.lifetime.may_go_to(self.credentials)
    }

    /// Whether the origin may later reject the same request, as it does an expired signed URL.
    pub fn may_expire(&self) -> bool {
        let query = self.target.query().unwrap_or_default().to_ascii_lowercase();
        self.credentials.token
            || ["sig", "token", "expir", "auth", "key", "md5"]
                .iter()
                .any(|it| query.contains(it))
    }

    pub fn is_plain(&self) -> bool {
        let narrows =
            |name: &HeaderName| name == RANGE || name == IF_NONE_MATCH || name == IF_MODIFIED_SINCE;
        !self.is_head && !self.headers.keys().any(narrows)
    }

    /// Whether another request's fetch is so unlikely to serve this one that waiting only adds
    /// delay.
    pub fn goes_alone(&self) -> bool {
        let wants_newest = self.wish.no_cache || self.wish.max_age.is_some_and(|age| age.is_zero());
        self.is_head || accepts_events(&self.headers) || wants_newest
    }

    /// The request as the client made it.
    pub fn unchanged(&self) -> Request {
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
    pub fn for_storing(&self, stored: Option<&Object>) -> Request {
        let mut request = self.unchanged();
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
                        .map(|value| (condition, value.clone())),
                );
            }
        }
        request
    }
}
