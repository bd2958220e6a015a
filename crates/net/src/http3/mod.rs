//! HTTP/3 (RFC 9114) on either QUIC stack. Body bytes pass through without being copied.

mod client;
mod control;
pub mod frames;

pub mod qpack;
mod recv_stream;
mod send_stream;
mod server;

pub use client::{Client, ReservedStream};
pub use send_stream::SendStream;
pub use server::{IncomingRequest, Rejection, Server};

/// Why a stream or a connection ends (RFC 9114 §8.1, RFC 9204 §6).
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Code {
    NoError = 0x100,
    InternalError = 0x102,
    StreamCreationError = 0x103,
    ClosedCriticalStream = 0x104,
    FrameUnexpected = 0x105,
    FrameError = 0x106,
    ExcessiveLoad = 0x107,
    IdError = 0x108,
    SettingsError = 0x109,
    MissingSettings = 0x10a,
    RequestRejected = 0x10b,
    RequestCancelled = 0x10c,
    RequestIncomplete = 0x10d,
    MessageError = 0x10e,
    DecompressionFailed = 0x200,
    EncoderStreamError = 0x201,
}
