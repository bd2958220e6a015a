//! A client's TLS connection, which buffers records until a flush and writes them in one call.

use std::io;
use std::io::{IoSlice, Write};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use menshen_exchange::Throughput;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::server::TlsStream;

/// The most encrypted bytes buffered, even for the fastest client. An event can be queued behind
/// this much of another stream's download.
pub(crate) const MAX_BUFFERED: usize = 128 << 10;

/// Room for the framing around a chunk, so that both are written in one call.
const FRAMING_OVERHEAD: usize = 2 << 10;

pub struct BufferedTlsStream<T>(TlsStream<T>, Rc<Throughput>);

impl<T> BufferedTlsStream<T> {
    pub fn new(mut stream: TlsStream<T>, throughput: Rc<Throughput>) -> Self {
        (stream.get_mut().1).set_buffer_limit(Some(Throughput::MIN_CHUNK + FRAMING_OVERHEAD));
        Self(stream, throughput)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncRead for BufferedTlsStream<T> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl<T: AsyncRead + AsyncWrite + Unpin> AsyncWrite for BufferedTlsStream<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // An event that finds the buffer empty fits under any limit.
        let is_small = matches!(bufs, [only] if only.len() < Throughput::MIN_CHUNK);
        if !is_small || self.0.get_ref().1.wants_write() {
            let limit = self.1.chunk_size().min(MAX_BUFFERED) + FRAMING_OVERHEAD;
            self.0.get_mut().1.set_buffer_limit(Some(limit));
        }
        let taken = self.0.get_mut().1.writer().write_vectored(bufs)?;
        if taken > 0 {
            return Poll::Ready(Ok(taken));
        }
        ready!(self.as_mut().poll_flush(cx))?;
        Poll::Ready(self.0.get_mut().1.writer().write_vectored(bufs))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
