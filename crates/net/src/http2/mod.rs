//! HTTP/2 (RFC 9113). The server is our own, because the h2 crate rebuilds each head as a map, takes
//! a lock for each call and has no priorities. Connections to origins use h2.

pub mod client;
mod frame;
mod hpack;
mod receiver;
mod send_queue;
mod server;
mod state;
mod stream;

pub use self::frame::Code;
pub use self::receiver::{IncomingRequest, Receiver};
pub use self::server::Server;
pub use self::stream::SendStream;

/// The receive window of one stream.
const STREAM_WINDOW: u32 = 1 << 20;
