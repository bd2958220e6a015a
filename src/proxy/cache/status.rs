//! `Cache-Status` (RFC 9211).

use std::fmt::Write;

use http::{HeaderName, HeaderValue, StatusCode};

use crate::exchange::Response;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// Why a request went to the origin.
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

    /// After those of any caches nearer the origin.
    pub fn add_to(self, mut response: Response) -> Response {
        let mut text = String::with_capacity(64);
        text.push_str(match self.forwarded {
            None => "menshen; hit",
            Some(Reason::Method) => "menshen; fwd=method",
            Some(Reason::Bypass) => "menshen; fwd=bypass",
            Some(Reason::UriMiss) => "menshen; fwd=uri-miss",
            Some(Reason::VaryMiss) => "menshen; fwd=vary-miss",
            Some(Reason::Stale) => "menshen; fwd=stale",
            Some(Reason::Request) => "menshen; fwd=request",
        });
        if let Some(status) = self
            .origin_said
            .filter(|status| *status != response.status())
        {
            text.extend(["; fwd-status=", status.as_str()]);
        }
        if let Some(ttl) = self.ttl {
            let _ = write!(text, "; ttl={ttl}");
        }
        text.extend(
            [(self.stored, "; stored"), (self.collapsed, "; collapsed")]
                .map(|(is, word)| if is { word } else { "" }),
        );
        response
            .headers_mut()
            .extend(HeaderValue::try_from(text).map(|value| (CACHE_STATUS, value)));
        response
    }
}
