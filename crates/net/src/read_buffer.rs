//! Reads from a connection that holds no buffer while it is idle.

use std::cell::Cell;
use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use menshen_exchange::Throughput;
use tokio::io::{AsyncRead, AsyncReadExt};

const MIN_SIZE: usize = Throughput::MIN_CHUNK;
const MAX_SIZE: usize = Throughput::MAX_CHUNK;

/// Reads into the thread's own buffer, and lends the bytes, of which there are none at EOF.
#[inline]
pub fn poll_read_with<T>(
    cx: &mut Context<'_>,
    io: &mut (impl AsyncRead + Unpin),
    consume: impl FnOnce(&[u8]) -> T,
) -> Poll<io::Result<T>> {
    thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
    let mut scratch = SCRATCH.take();
    scratch.clear();
    scratch.reserve_exact(MIN_SIZE);
    let read = pin!(io.read_buf(&mut scratch)).poll(cx);
    let consumed = read.map_ok(|_| consume(&scratch));
    SCRATCH.set(scratch);
    consumed
}

/// The size of the next read, which adapts to recent ones.
pub struct ReadBuffer(usize);

impl Default for ReadBuffer {
    fn default() -> Self {
        Self(MIN_SIZE)
    }
}

impl ReadBuffer {
    /// Reads no more than `throughput` allows, and returns no bytes at EOF. A small read is copied,
    /// so that it does not pin a large buffer behind a slow peer.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncRead + Unpin),
        throughput: Option<&Throughput>,
    ) -> Poll<io::Result<Bytes>> {
        if let Some(throughput) = throughput.filter(|_| self.0 > MIN_SIZE) {
            self.0 = self.0.min(throughput.chunk_size());
        }
        let bytes = if self.0 == MIN_SIZE {
            ready!(poll_read_with(cx, io, Bytes::copy_from_slice))?
        } else {
            let mut buffer = BytesMut::with_capacity(self.0);
            match ready!(pin!(io.read_buf(&mut buffer)).poll(cx))? < self.0 / 8 {
                true => Bytes::copy_from_slice(&buffer),
                false => buffer.freeze(),
            }
        };
        self.0 = (2 * bytes.len())
            .next_power_of_two()
            .clamp((self.0 / 2).max(MIN_SIZE), MAX_SIZE);
        Poll::Ready(Ok(bytes))
    }
}
