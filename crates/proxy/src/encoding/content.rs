//! What a response's head says about its body.

use http::HeaderMap;
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH};
use http_body::Body as _;
use menshen_exchange::Response;
use menshen_exchange::headers::{Grpc, has_type, is_stream, items, lists};

use super::accept::Coding;

/// A smaller body fits in one packet uncompressed.
pub const MIN_SIZE: u64 = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coded {
    No,
    With(Coding),
    /// A coding that the proxy never requests, or several codings.
    Otherwise,
}

#[derive(Debug, Clone, Copy)]
pub struct Content {
    pub coded: Coded,
    pub is_text: bool,
    /// Of a type that gains from compression, and not a stream.
    pub is_compressible: bool,
    pub no_transform: bool,
    pub length: Option<u64>,
}

impl Content {
    pub fn of(response: &Response, is_head: bool, stream_types: &[String]) -> Self {
        let headers = response.headers();
        let (is_text, is_stream) = (has_type(headers, is_text), is_stream(headers, stream_types));
        let declared = || headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let actual = response.body().size_hint().exact();
        Self {
            coded: coded(headers),
            is_text,
            is_compressible: !is_stream && (is_text || has_type(headers, is_loose_binary)),
            no_transform: forbids_transforms(headers),
            length: actual.filter(|_| !is_head).or_else(declared),
        }
    }

    pub fn is_small(&self) -> bool {
        self.length.is_some_and(|length| length < MIN_SIZE)
    }
}

/// For a request or a response (RFC 9111 §5.2.1.6, §5.2.2.6).
pub fn forbids_transforms(headers: &HeaderMap) -> bool {
    lists(headers, CACHE_CONTROL, "no-transform")
}

fn coded(headers: &HeaderMap) -> Coded {
    let mut names = items(headers, CONTENT_ENCODING)
        .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
    match (names.next().map(Coding::named), names.next()) {
        (None, _) => Coded::No,
        (Some(Some(coding)), None) => Coded::With(coding),
        _ => Coded::Otherwise,
    }
}

fn is_text(name: &str) -> bool {
    name.starts_with("text/")
        || matches!(
            name.strip_prefix("application/"),
            Some(
                "json" | "javascript" | "x-javascript" | "ecmascript" | "xml" | "yaml" | "toml"
                    | "x-ndjson" | "ndjson" | "jsonl"
            )
        )
        // gRPC's JSON is length-prefixed, so it is not plain text.
        || (name.ends_with("+json") || name.ends_with("+xml")) && !is_framed(name)
}

fn is_framed(name: &str) -> bool {
    Grpc::named(name).is_some() || name.starts_with("application/connect+")
}

fn is_loose_binary(name: &str) -> bool {
    matches!(
        name,
        "application/wasm"
            | "application/vnd.ms-fontobject"
            | "font/otf"
            | "font/ttf"
            | "image/bmp"
            | "image/x-icon"
            | "image/vnd.microsoft.icon"
    )
}
