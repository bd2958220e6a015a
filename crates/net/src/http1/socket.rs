//! A connection that a message's head, its body and the writer of the other direction all share.

use std::cell::{Cell, RefCell};
use std::io::IoSlice;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use menshen_exchange::{Closed, Throughput};
use tokio::io::AsyncWrite;

use crate::read_buffer::ReadBuffer;
use crate::tcp::{self, Io};

/// How far the body of the incoming message has been read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Incoming {
    Complete,
    Unfinished,
    /// Its reader waits for the socket, perhaps on another task, so nobody else may poll that.
    Waiting,
    /// It failed, or its reader was dropped.
    Abandoned,
}

pub struct Socket {
    io: RefCell<(Io, ReadBuffer)>,
    /// Bytes that have been read and not yet parsed.
    pub input: RefCell<Bytes>,
    /// How fast the bytes read here are passed on, which sizes the reads.
    pub throughput: RefCell<Option<Rc<Throughput>>>,
    /// A peer that rejects an upload often responds and closes, which fails our next write. The
    /// reading side decides whether the exchange failed.
    write_failed: Cell<bool>,
    pub(super) is_sent: Cell<bool>,
    pub(super) incoming: Cell<Incoming>,
    /// Woken when the incoming body's reader is done with the socket.
    pub(super) watcher: Cell<Option<Waker>>,
}

impl Socket {
    pub fn new(io: Io) -> Rc<Self> {
        Rc::new(Self {
            io: (io, ReadBuffer::default()).into(),
            input: RefCell::default(),
            throughput: None.into(),
            write_failed: false.into(),
            is_sent: true.into(),
            incoming: Incoming::Complete.into(),
            watcher: None.into(),
        })
    }

    /// Whether the last outgoing message has been written to its end.
    pub fn is_sent(&self) -> bool {
        self.is_sent.get()
    }

    /// Whether the last incoming body has been read to its end.
    pub fn is_received(&self) -> bool {
        self.incoming.get() == Incoming::Complete
    }

    /// Ready once `input` has bytes, or with `false` at a clean end.
    pub fn poll_fill(&self, cx: &mut Context<'_>) -> Poll<Result<bool, Closed>> {
        let mut input = self.input.borrow_mut();
        if input.is_empty() {
            // Even an empty slice would keep its buffer alive.
            *input = Bytes::new();
            let (io, read_buffer) = &mut *self.io.borrow_mut();
            let read = ready!(read_buffer.poll_read(cx, io, self.throughput.borrow().as_deref()));
            *input = read.map_err(|_| Closed)?;
        }
        // A failed write took the socket's error, so a reset now reads as a clean end.
        Poll::Ready(match input.is_empty() && self.write_failed.get() {
            true => Err(Closed),
            false => Ok(!input.is_empty()),
        })
    }

    /// Ready when the peer closes. That is not noticed while bytes before the close are unread.
    pub fn poll_closed(&self, cx: &mut Context<'_>) -> Poll<()> {
        match self.incoming.get() {
            Incoming::Complete => {}
            Incoming::Unfinished => self.watcher.set(Some(cx.waker().clone())),
            Incoming::Waiting => return self.poll_released(cx),
            Incoming::Abandoned => {}
        }
        match ready!(self.poll_fill(cx)) {
            Ok(true) => Poll::Pending,
            _ => Poll::Ready(()),
        }
    }

    /// Ready once nothing is reading the incoming body.
    pub fn poll_released(&self, cx: &mut Context<'_>) -> Poll<()> {
        if matches!(
            self.incoming.get(),
            Incoming::Complete | Incoming::Abandoned
        ) {
            return Poll::Ready(());
        }
        self.watcher.set(Some(cx.waker().clone()));
        Poll::Pending
    }

    pub(super) fn poll_write(
        &self,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<Result<usize, Closed>> {
        let written = ready!(tcp::poll_write(&mut self.io.borrow_mut().0, cx, pieces));
        Poll::Ready(self.record_write(written.ok().filter(|written| *written > 0)))
    }

    pub(super) fn poll_flush(&self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        let flushed = ready!(Pin::new(&mut self.io.borrow_mut().0).poll_flush(cx));
        Poll::Ready(self.record_write(flushed.ok()))
    }

    pub(super) fn poll_shutdown(&self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        Pin::new(&mut self.io.borrow_mut().0)
            .poll_shutdown(cx)
            .map_err(|_| Closed)
    }

    fn record_write<T>(&self, success: Option<T>) -> Result<T, Closed> {
        self.write_failed
            .update(|failed| failed || success.is_none());
        success.ok_or(Closed)
    }

    /// Whoever still shares the socket reads its end from now on.
    pub fn take_io(&self) -> Io {
        std::mem::replace(&mut self.io.borrow_mut().0, Box::new(tokio::io::empty()))
    }
}
