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
const LARGE: usize = 4 << 10;
/// One TLS record.
const GATHERED: usize = 16 << 10;

/// h2 writes to one clone, and the connection's task flushes through another.
#[derive(Clone)]
pub struct Batch(Rc<RefCell<Gathering>>);

struct Gathering {
    io: Io,
    gathered: Vec<u8>,
}

impl Batch {
    pub fn new(io: Io) -> Self {
        Self(Rc::new(RefCell::new(Gathering {
            io,
            gathered: Vec::new(),
        })))
    }

    pub fn poll_send(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = &mut *self.0.borrow_mut();
        while !this.gathered.is_empty() {
            ready!(this.poll_pass(cx, &[]))?;
        }
        // An idle connection holds no buffer.
        this.gathered = Vec::new();
        Pin::new(&mut this.io).poll_flush(cx)
    }
}

impl Gathering {
    /// Writes the buffer and then `more`, and returns how many bytes of `more` were written.
    fn poll_pass(&mut self, cx: &mut Context<'_>, more: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let pieces = SmallVec::<[_; 4]>::from_iter(
            [IoSlice::new(&self.gathered)].iter().chain(more).copied(),
        );
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, &pieces))?;
        drop(pieces);
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        let ours = written.min(self.gathered.len());
        self.gathered.drain(..ours);
        Poll::Ready(Ok(written - ours))
    }
}

impl AsyncRead for Batch {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().io).poll_read(cx, buf)
    }
}

impl AsyncWrite for Batch {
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
        while length >= LARGE || this.gathered.len() + length > GATHERED {
            if let taken @ 1.. = ready!(this.poll_pass(cx, bufs))? {
                return Poll::Ready(Ok(taken));
            }
        }
        this.gathered.reserve_exact(GATHERED - this.gathered.len());
        bufs.iter()
            .for_each(|buf| this.gathered.extend_from_slice(buf));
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
