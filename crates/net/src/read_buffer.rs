//! Reads into a fresh buffer each time, so that an idle connection holds none.

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use menshen_exchange::Throughput;
use tokio::io::{AsyncRead, AsyncReadExt};

const SMALLEST: usize = Throughput::SMALLEST_PIECE;
const LARGEST: usize = Throughput::LARGEST_PIECE;

/// The size of the next buffer, which adapts to recent reads.
pub struct Inflow(usize);

impl Default for Inflow {
    fn default() -> Self {
        Self(SMALLEST)
    }
}

impl Inflow {
    /// Reads no more than `throughput` allows, and returns no bytes at EOF. A read that fills under
    /// an eighth of its buffer is copied, so that it does not pin the buffer behind a slow peer.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        io: &mut (impl AsyncRead + Unpin),
        reader: Option<&Throughput>,
    ) -> Poll<io::Result<Bytes>> {
        if let Some(reader) = reader.filter(|_| self.0 > SMALLEST) {
            self.0 = self.0.min(reader.piece());
        }
        let mut buffer = BytesMut::with_capacity(self.0);
        let length = ready!(pin!(io.read_buf(&mut buffer)).poll(cx))?;
        let is_sparse = length < self.0 / 8;
        self.0 = (2 * length)
            .next_power_of_two()
            .clamp((self.0 / 2).max(SMALLEST), LARGEST);
        Poll::Ready(Ok(match is_sparse {
            true => Bytes::copy_from_slice(&buffer),
            false => buffer.freeze(),
        }))
    }
}
