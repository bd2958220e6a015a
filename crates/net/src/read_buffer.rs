//! Reads into a fresh buffer each time, so that an idle connection holds none.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use menshen_exchange::Throughput;
use tokio::io::{AsyncRead, AsyncReadExt};

const MIN_SIZE: usize = Throughput::MIN_CHUNK;
const MAX_SIZE: usize = Throughput::MAX_CHUNK;

/// The size of the next buffer, which adapts to recent reads.
pub struct ReadBuffer(usize);

impl Default for ReadBuffer {
    fn default() -> Self {
        Self(MIN_SIZE)
    }
}

impl ReadBuffer {
    /// Reads no more than `throughput` allows, and returns no bytes at EOF. A read that fills under
    /// an eighth of its buffer is copied, so that it does not pin the buffer behind a slow peer.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncRead + Unpin),
        throughput: Option<&Throughput>,
    ) -> Poll<io::Result<Bytes>> {
        if let Some(throughput) = throughput.filter(|_| self.0 > MIN_SIZE) {
            self.0 = self.0.min(throughput.chunk_size());
        }
        let mut buffer = BytesMut::with_capacity(self.0);
        let length = ready!(pin!(io.read_buf(&mut buffer)).poll(cx))?;
        let is_sparse = length < self.0 / 8;
        self.0 = (2 * length)
            .next_power_of_two()
            .clamp((self.0 / 2).max(MIN_SIZE), MAX_SIZE);
        Poll::Ready(Ok(match is_sparse {
            true => Bytes::copy_from_slice(&buffer),
            false => buffer.freeze(),
        }))
    }
}
