//! `Cache-Status` (RFC 9211).

use http::StatusCode;
use menshen_exchange::headers::names::CACHE_STATUS;
use menshen_exchange::{CacheOutcome, Caller, Response};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ForwardReason {
    Method,
    Bypass,
    UriMiss,
    VaryMiss,
    Stale,
    Request,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CacheStatus {
    /// `None` for a hit.
    pub forwarded: Option<ForwardReason>,
    pub origin_status: Option<StatusCode>,
    pub ttl: Option<i64>,
    pub stored: bool,
    pub collapsed: bool,
}

impl CacheStatus {
    pub fn forwarded(reason: ForwardReason) -> Self {
        Self {
            forwarded: Some(reason),
            ..Self::default()
        }
    }

    pub fn stored(self, origin_status: StatusCode) -> Self {
        Self {
            origin_status: Some(origin_status),
            stored: true,
            ..self
        }
    }

    fn outcome(self) -> CacheOutcome {
        match self.forwarded {
            Some(ForwardReason::Method | ForwardReason::Bypass) => CacheOutcome::Bypass,
            _ if self.ttl.is_some_and(i64::is_negative) && !self.stored => CacheOutcome::Stale,
            Some(_) => CacheOutcome::Miss,
            None => CacheOutcome::Hit,
        }
    }

    /// Appends the header, after the entries of any caches nearer the origin.
    pub fn add_to(self, mut response: Response, caller: &Caller) -> Response {
        caller.context.cache.set(Some(self.outcome()));
        let token = match self.forwarded {
            None => "menshen; hit",
            Some(ForwardReason::Method) => "menshen; fwd=method",
            Some(ForwardReason::Bypass) => "menshen; fwd=bypass",
            Some(ForwardReason::UriMiss) => "menshen; fwd=uri-miss",
            Some(ForwardReason::VaryMiss) => "menshen; fwd=vary-miss",
            Some(ForwardReason::Stale) => "menshen; fwd=stale",
            Some(ForwardReason::Request) => "menshen; fwd=request",
        };
        if self.origin_status.is_none() && self.ttl.is_none() && !self.stored && !self.collapsed {
            response.headers_mut().append(CACHE_STATUS, token);
            return response;
        }
        let mut text = String::with_capacity(64);
        text.push_str(token);
        if let Some(status) = self
            .origin_status
            .filter(|status| *status != response.status())
        {
            text.extend(["; fwd-status=", status.as_str()]);
        }
        if let Some(ttl) = self.ttl {
            text.extend(["; ttl=", itoa::Buffer::new().format(ttl)]);
        }
        text.extend(
            [(self.stored, "; stored"), (self.collapsed, "; collapsed")]
                .map(|(is, token)| if is { token } else { "" }),
        );
        response.headers_mut().append(CACHE_STATUS, text);
        response
    }
}
