//! What a response's head says about its body.

use http_body::Body as _;
use menshen_exchange::headers::names::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH};
use menshen_exchange::headers::{GrpcKind, has_content_type, is_stream, list_contains, list_items};
use menshen_exchange::{Headers, Response};

use super::accept::Coding;

/// A smaller body fits in one packet uncompressed.
pub const MIN_COMPRESS_SIZE: u64 = 1 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ContentCoding {
    Identity,
    Supported(Coding),
    /// A coding that the proxy never requests, or several codings.
    Unsupported,
}

#[derive(Debug, Clone, Copy)]
pub struct ContentInfo {
    pub coding: ContentCoding,
    pub is_text: bool,
    /// Of a type that gains from compression, and not a stream.
    pub is_compressible: bool,
    pub no_transform: bool,
    pub length: Option<u64>,
}

impl ContentInfo {
    pub fn from_response(response: &Response, is_head: bool, stream_types: &[String]) -> Self {
        let headers = response.headers();
        let (is_text, is_stream) = (
            has_content_type(headers, is_text),
            is_stream(headers, stream_types),
        );
        let declared = || headers.get(CONTENT_LENGTH)?.to_str()?.parse().ok();
        let actual = response.body().size_hint().exact();
        Self {
            coding: coded(headers),
            is_text,
            is_compressible: !is_stream
                && (is_text || has_content_type(headers, is_uncompressed_binary)),
            no_transform: forbids_transforms(headers),
            length: actual.filter(|_| !is_head).or_else(declared),
        }
    }

    pub fn is_small(&self) -> bool {
        self.length.is_some_and(|length| length < MIN_COMPRESS_SIZE)
    }
}

/// For a request or a response (RFC 9111 §5.2.1.6, §5.2.2.6).
pub fn forbids_transforms(headers: &Headers) -> bool {
    list_contains(headers, CACHE_CONTROL, "no-transform")
}

fn coded(headers: &Headers) -> ContentCoding {
    let mut names = list_items(headers, CONTENT_ENCODING)
        .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
    match (names.next().map(Coding::from_name), names.next()) {
        (None, _) => ContentCoding::Identity,
        (Some(Some(coding)), None) => ContentCoding::Supported(coding),
        _ => ContentCoding::Unsupported,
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
    GrpcKind::from_media_type(name).is_some() || name.starts_with("application/connect+")
}

fn is_uncompressed_binary(name: &str) -> bool {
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
