//! The id that follows one request from gate to edge to origin (W3C Trace Context).

use std::fmt;
use std::str::FromStr;

use crate::Headers;
use crate::headers::Value;
use crate::headers::names::{TRACEPARENT, TRACESTATE};

const SAMPLED: u8 = 1;

/// A client may choose the id, so it is neither trustworthy nor unique.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TraceId(u128);

/// One hop's position in a trace.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TraceContext {
    pub id: TraceId,
    /// The caller's span, or 0 if the trace starts here.
    pub parent: u64,
    pub span: u64,
    flags: u8,
}

impl TraceId {
    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }
}

impl From<u128> for TraceId {
    fn from(id: u128) -> Self {
        Self(id)
    }
}

impl TraceContext {
    pub(super) const NONE: Self = Self {
        id: TraceId(0),
        parent: 0,
        span: 0,
        flags: 0,
    };

    /// Joins the request's trace, or starts one. `sample` is the fraction of new traces to sample.
    pub fn from_headers(headers: &Headers, sample: f64) -> Self {
        let span = fastrand::u64(..) | 1;
        let joined = headers.get(TRACEPARENT).and_then(parse);
        let (id, parent, flags) = joined.unwrap_or_else(|| {
            let random = fastrand::u64(..);
            let id = TraceId(u128::from(span.rotate_left(32)) << 64 | u128::from(random));
            (
                id,
                0,
                u8::from(f64::from(random as u32) < sample * 2f64.powi(32)),
            )
        });
        Self {
            id,
            parent,
            span,
            flags,
        }
    }

    /// For one of the several attempts that this hop carries.
    pub fn sibling(self, id: TraceId) -> Self {
        Self {
            id,
            parent: if id == self.id { self.parent } else { 0 },
            span: fastrand::u64(1..),
            ..self
        }
    }

    pub fn is_sampled(self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// Makes this hop the parent of the next one.
    pub fn propagate(self, headers: &mut Headers) {
        if self.parent == 0 {
            headers.remove(TRACESTATE);
        }
        let mut text = *b"00-00000000000000000000000000000000-0000000000000000-00";
        text[3..35].copy_from_slice(&to_hex::<32>(&self.id.to_bytes()));
        text[36..52].copy_from_slice(&to_hex::<16>(&self.span.to_be_bytes()));
        text[53..].copy_from_slice(&to_hex::<2>(&[self.flags]));
        headers.insert(TRACEPARENT, &text[..]);
    }
}

/// Of fixed length, so that it is vectorised.
#[inline]
fn to_hex<const DIGITS: usize>(bytes: &[u8]) -> [u8; DIGITS] {
    let nibbles: [u8; DIGITS] = std::array::from_fn(|at| bytes[at / 2] >> (4 - at % 2 * 4) & 0xf);
    nibbles.map(|it| it + if it < 10 { b'0' } else { b'a' - 10 })
}

/// The trace id, span and flags of a valid `traceparent` (§3.2).
fn parse(traceparent: Value<'_>) -> Option<(TraceId, u64, u8)> {
    let mut parts = traceparent.to_str()?.split('-');
    let mut next = |digits| hex_number(parts.next()?, digits);
    let (version, id, span, flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
    let known_form = version != 0xff && (version != 0 || parts.next().is_none());
    (known_form && id != 0 && span != 0).then_some((TraceId(id), span as u64, flags as u8))
}

fn hex_number(text: &str, digits: usize) -> Option<u128> {
    let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
    let well_formed = text.len() == digits && text.bytes().all(is_digit);
    u128::from_str_radix(text, 16).ok().filter(|_| well_formed)
}

#[derive(Debug, thiserror::Error)]
#[error("a trace id is 32 hexadecimal digits, alone or inside a traceparent")]
pub struct InvalidTraceId;

/// Accepts upper or lower case, or a whole `traceparent`.
impl FromStr for TraceId {
    type Err = InvalidTraceId;

    fn from_str(text: &str) -> Result<Self, InvalidTraceId> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.split('-').nth(1).unwrap_or(&text);
        hex_number(digits, 32).map(Self).ok_or(InvalidTraceId)
    }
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

    fn headers(traceparent: &str) -> Headers {
        Headers::from_iter([(TRACEPARENT, traceparent)])
    }

    #[test]
    fn the_next_hop_keeps_the_id_and_flags_under_a_new_parent() {
        let mut headers = headers(&format!("00-{ID}-00f067aa0ba902b7-01"));
        let here = TraceContext::from_headers(&headers, 0.0);
        here.propagate(&mut headers);

        let next = TraceContext::from_headers(&headers, 0.0);
        assert_eq!(here.parent, 0x00f067aa0ba902b7);
        assert_eq!((next.id.to_string(), next.parent), (ID.into(), here.span));
        assert!(next.is_sampled());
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
            assert_ne!(
                TraceContext::from_headers(&headers(&invalid), 0.0)
                    .id
                    .to_string(),
                ID,
                "{invalid}"
            );
        }
    }

    #[test]
    fn new_traces_are_sampled_at_the_given_share() {
        fastrand::seed(1);
        let sampled = |share| {
            let new = (0..1000).map(|_| TraceContext::from_headers(&Headers::new(), share));
            new.filter(|context| context.is_sampled()).count()
        };
        assert_eq!((sampled(0.0), sampled(1.0)), (0, 1000));
        assert!((200..300).contains(&sampled(0.25)));
    }
}
