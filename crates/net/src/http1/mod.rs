//! HTTP/1.1 (RFC 9112), for clients and origins alike. httparse splits the heads. hyper is not used,
//! because it rebuilds each head as a map, and gives each connection buffers of its own.

mod body_reader;
pub mod framing;
mod head_reader;
pub mod request_head;
pub mod response_head;
mod socket;
pub mod websocket;
mod writer;

pub use self::head_reader::HeadReader;
pub use self::socket::Socket;
pub use self::writer::{Delimiter, MessageWriter};

/// Limits on trailers, and on an origin's response head on every protocol.
pub const HEAD_SIZE: usize = 64 << 10;
const HEAD_FIELDS: usize = 256;
