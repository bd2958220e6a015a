//! HTTP/3 on either QUIC stack. The h3 crate runs the control streams and codes the heads. It is
//! not trusted with raw input: frames are split and bounded here first, and body bytes go between
//! QUIC and the exchange without passing through it.

mod bridge;
mod client;
pub mod frames;
mod inbox;
mod outbox;
pub mod section;
mod server;

use h3::error::Code;
use proxy_config::Limits;

pub use client::{Client, Slot};
pub use outbox::Outbox;
pub use server::{Accepted, Responder, Server};

/// How a peer broke the protocol.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Violation {
    /// A frame is over its size limit.
    TooLarge,
    /// The stream ended inside a frame.
    Truncated,
    /// A frame that may not come here.
    Unexpected,
}

impl Violation {
    /// RFC 9114 §8.1.
    fn code(self) -> u64 {
        match self {
            Self::TooLarge => Code::H3_EXCESSIVE_LOAD,
            Self::Truncated => Code::H3_FRAME_ERROR,
            Self::Unexpected => Code::H3_FRAME_UNEXPECTED,
        }
        .value()
    }
}

/// The head limit as HTTP/2 and HTTP/3 count it, with 32 bytes on top of each field. It only
/// bounds memory; the exact limits are applied to the decoded head.
pub fn field_section_limit(limits: &Limits) -> usize {
    limits.head_size + 32 * (limits.head_fields + 8)
}
