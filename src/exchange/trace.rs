//! The id that follows one request from gate to edge to origin (W3C Trace Context).

use std::fmt;

use http::{HeaderMap, HeaderName, HeaderValue};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// A caller may choose it, so it names a request but proves nothing, and may repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TraceId(u128);

impl TraceId {
    /// The request's own id if it carries a valid `traceparent`, else a new one.
    pub fn of(headers: &HeaderMap) -> Self {
        parent(headers).map_or_else(Self::random, |(id, _)| id)
    }

    fn random() -> Self {
        Self(fastrand::u128(1..))
    }

    /// Makes this hop the parent of the next one, starting a trace if there is none.
    pub fn propagate(headers: &mut HeaderMap) {
        let (id, flags) = parent(headers).unwrap_or_else(|| {
            headers.remove("tracestate");
            (Self::random(), 0)
        });
        let text = format!("00-{id}-{:016x}-{flags:02x}", fastrand::u64(1..));
        if let Ok(value) = HeaderValue::try_from(text) {
            headers.insert(TRACEPARENT, value);
        }
    }
}

/// The trace id and flags of a valid `traceparent` (§3.2).
fn parent(headers: &HeaderMap) -> Option<(TraceId, u8)> {
    let mut parts = headers.get(TRACEPARENT)?.to_str().ok()?.split('-');
    let mut hex = |digits: usize| {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let part = parts
            .next()
            .filter(|part| part.len() == digits && part.bytes().all(is_digit))?;
        u128::from_str_radix(part, 16).ok()
    };
    let (version, id, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
    let known_form = version != 0xff && (version != 0 || parts.next().is_none());
    (known_form && id != 0 && span != 0).then_some((TraceId(id), flags as u8))
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";

    fn headers(traceparent: &str) -> HeaderMap {
        HeaderMap::from_iter([(TRACEPARENT, traceparent.parse().unwrap())])
    }

    #[test]
    fn the_next_hop_keeps_the_id_and_flags_under_a_new_parent() {
        let mut headers = headers(&format!("00-{ID}-00f067aa0ba902b7-01"));
        TraceId::propagate(&mut headers);

        let sent = headers[TRACEPARENT].to_str().unwrap();
        assert_eq!(TraceId::of(&headers).to_string(), ID);
        assert!(
            sent.ends_with("-01") && !sent.contains("00f067aa0ba902b7"),
            "{sent}"
        );
    }

    #[test]
    fn an_invalid_parent_starts_a_new_trace() {
        for invalid in [
            format!("ff-{ID}-00f067aa0ba902b7-01"),
            format!("00-{ID}-0000000000000000-01"),
            format!("00-{ID}-00f067aa0ba902b7-01-more"),
            format!("00-{}-00f067aa0ba902b7-01", ID.to_uppercase()),
            format!("00-{ID}"),
        ] {
            assert_ne!(TraceId::of(&headers(&invalid)).to_string(), ID, "{invalid}");
        }
    }
}
