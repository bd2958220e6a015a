//! Tells the requests of the Model Context Protocol, whose streams have rules of their own.

use menshen_exchange::Headers;
use menshen_exchange::headers::Name;

const SESSION: Name = Name::from_static("mcp-session-id");
const VERSION: Name = Name::from_static("mcp-protocol-version");

pub fn is_mcp(request: &Headers) -> bool {
    request.contains_key(SESSION) || request.contains_key(VERSION)
}

/// From this version on, a client cancels a call by closing its stream, and sends nothing else.
pub fn closing_cancels(request: &Headers) -> bool {
    (request.get(VERSION)).is_some_and(|it| it.as_bytes() >= &b"2026-07-28"[..])
}
