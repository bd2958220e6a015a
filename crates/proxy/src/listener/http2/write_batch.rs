//! Batches h2's writes, since it flushes after every DATA frame. The responses of one poll then
//! share a TLS record and a system call.

use std::cell::RefCell;
use std::io;
use std::io::IoSlice;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use menshen_net::tcp::Io;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// A write of this size is worth a record of its own, and is not copied.
const DIRECT_WRITE_SIZE: usize = 4 << 10;
/// One TLS record.
const MAX_BUFFERED: usize = 16 << 10;

/// h2 writes to one clone, and the connection's task flushes through another.
#[derive(Clone)]
pub struct WriteBatch(Rc<RefCell<BatchState>>);

struct BatchState {
    io: Io,
    buffer: Vec<u8>,
}

impl WriteBatch {
    pub fn new(io: Io) -> Self {
        Self(Rc::new(RefCell::new(BatchState {
            io,
            buffer: Vec::new(),
        })))
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self.0.borrow_mut();
        while !this.buffer.is_empty() {
            ready!(this.poll_write_through(cx, &[]))?;
        }
        // An idle connection holds no buffer.
        this.buffer = Vec::new();
        Pin::new(&mut this.io).poll_flush(cx)
    }
}

impl BatchState {
    /// Writes the buffer and then `more`, and returns how many bytes of `more` were written.
    fn poll_write_through(
        &mut self,
        cx: &mut Context<'_>,
        more: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let pieces =
            SmallVec::<[_; 4]>::from_iter([IoSlice::new(&self.buffer)].iter().chain(more).copied());
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, &pieces))?;
        drop(pieces);
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let ours = written.min(self.buffer.len());
        self.buffer.drain(..ours);
        Poll::Ready(Ok(written - ours))
    }
}

impl AsyncRead for WriteBatch {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().io).poll_read(cx, buf)
    }
}

impl AsyncWrite for WriteBatch {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = &mut *self.0.borrow_mut();
        let length = bufs.iter().map(|buf| buf.len()).sum();
        while length >= DIRECT_WRITE_SIZE || this.buffer.len() + length > MAX_BUFFERED {
            if let taken @ 1.. = ready!(this.poll_write_through(cx, bufs))? {
                return Poll::Ready(Ok(taken));
            }
        }
        this.buffer.reserve_exact(MAX_BUFFERED - this.buffer.len());
        bufs.iter()
            .for_each(|buf| this.buffer.extend_from_slice(buf));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(cx))?;
        Pin::new(&mut self.0.borrow_mut().io).poll_shutdown(cx)
    }
}
