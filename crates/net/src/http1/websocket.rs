//! The headers that open a WebSocket (RFC 6455 §4).

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Version};
use menshen_exchange::headers::list_contains;
use menshen_exchange::headers::names::{CONNECTION, UPGRADE};
use menshen_exchange::{Headers, RequestHead};

/// Any other upgrade is ignored, as RFC 9110 §7.8 allows.
pub fn is_requested(head: &RequestHead) -> bool {
    list_contains(&head.headers, UPGRADE, "websocket")
        && list_contains(&head.headers, CONNECTION, "upgrade")
        && head.method == Method::GET
        && head.version == Version::HTTP_11
}

/// The `Sec-WebSocket-Accept` for a `Sec-WebSocket-Key`.
pub fn accept_key(key: &[u8]) -> String {
    let text = [key, b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"].concat();
    BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &text))
}

pub fn add_upgrade_headers(headers: &mut Headers) {
    headers.insert(CONNECTION, "upgrade");
    headers.insert(UPGRADE, "websocket");
}
