//! `Cache-Status` (RFC 9211).

use http::header::CACHE_STATUS;
use http::{HeaderValue, StatusCode};
use menshen_exchange::{CacheOutcome, Caller, Response};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reason {
    Method,
    Bypass,
    UriMiss,
    VaryMiss,
    Stale,
    Request,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Status {
    /// `None` for a hit.
    pub forwarded: Option<Reason>,
    pub origin_said: Option<StatusCode>,
    pub ttl: Option<i64>,
    pub stored: bool,
    pub collapsed: bool,
}

impl Status {
    pub fn forwarded(reason: Reason) -> Self {
        Self {
            forwarded: Some(reason),
            ..Self::default()
        }
    }

    pub fn stored(self, origin_said: StatusCode) -> Self {
        Self {
            origin_said: Some(origin_said),
            stored: true,
            ..self
        }
    }

    fn outcome(self) -> CacheOutcome {
        match self.forwarded {
            Some(Reason::Method | Reason::Bypass) => CacheOutcome::Bypass,
            _ if self.ttl.is_some_and(i64::is_negative) && !self.stored => CacheOutcome::Stale,
            Some(_) => CacheOutcome::Miss,
            None => CacheOutcome::Hit,
        }
    }

    /// Appends the header, after the entries of any caches nearer the origin.
    pub fn add_to(self, mut response: Response, caller: &Caller) -> Response {
        caller.trail.cache.set(Some(self.outcome()));
        let word = match self.forwarded {
            None => "menshen; hit",
            Some(Reason::Method) => "menshen; fwd=method",
            Some(Reason::Bypass) => "menshen; fwd=bypass",
            Some(Reason::UriMiss) => "menshen; fwd=uri-miss",
            Some(Reason::VaryMiss) => "menshen; fwd=vary-miss",
            Some(Reason::Stale) => "menshen; fwd=stale",
            Some(Reason::Request) => "menshen; fwd=request",
        };
        if self.origin_said.is_none() && self.ttl.is_none() && !self.stored && !self.collapsed {
            response
                .headers_mut()
                .append(CACHE_STATUS, HeaderValue::from_static(word));
            return response;
        }
        let mut text = String::with_capacity(64);
        text.push_str(word);
        if let Some(status) = self
            .origin_said
            .filter(|status| *status != response.status())
        {
            text.extend(["; fwd-status=", status.as_str()]);
        }
        if let Some(ttl) = self.ttl {
            text.extend(["; ttl=", itoa::Buffer::new().format(ttl)]);
        }
        text.extend(
            [(self.stored, "; stored"), (self.collapsed, "; collapsed")]
                .map(|(is, word)| if is { word } else { "" }),
        );
        if let Ok(value) = HeaderValue::try_from(text) {
            response.headers_mut().append(CACHE_STATUS, value);
        }
        response
    }
}
