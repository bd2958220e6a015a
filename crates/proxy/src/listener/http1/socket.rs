//! Wraps the socket under hyper, to add what hyper lacks: separate idle and head timeouts, interim
//! responses, and detection of a `Content-Length` that hyper discards.

use std::cell::{Cell, RefCell};
use std::io;
use std::io::IoSlice;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::task::AtomicWaker;
use menshen_exchange::{Head, Throughput, Timer};
use menshen_net::tcp::Io;
use proxy_config::Limits;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::listener::DRAIN_GRACE;

#[derive(Clone, Copy, PartialEq)]
pub enum ConnectionPhase {
    Idle(Instant),
    Head(Instant),
    /// This many parts of the exchange are unfinished.
    BusyGuard(u8),
}

/// The state that the socket shares with the current request.
pub struct ConnectionState {
    pub phase: Cell<ConnectionPhase>,
    /// Whether the request's body has yet to be read to its end.
    pub uploading: Cell<bool>,
    /// The next response is the last, and its request gets only `DRAIN_GRACE` to arrive.
    pub draining: Cell<bool>,
    /// Bytes of a body that hyper has taken since its last flush.
    pub queued: Cell<usize>,
    /// Whether the body is paused until the next flush.
    is_full: Cell<bool>,
    throughput: Rc<Throughput>,
    scan: Cell<ContentLengthScanner>,
    /// Interim responses that are still to be written.
    interim: RefCell<Vec<u8>>,
    interim_begun: Cell<bool>,
    /// Wakes the connection's task when an upload that another task reads has ended.
    upload_waiter: AtomicWaker,
}

impl ConnectionState {
    /// Whether the head that has just been read had a `Content-Length` line.
    pub fn head_had_length(&self) -> bool {
        self.scan.get().found
    }

    /// Closing at once could race with a request, and HTTP/1.1 cannot say that it went unread.
    pub fn start_drain(&self) {
        self.draining.set(true);
        if let ConnectionPhase::Idle(_) = self.phase.get() {
            self.phase.set(ConnectionPhase::Idle(Instant::now()));
        }
    }

    /// Whether to hand hyper more of a body. If not, the task is woken at the next flush.
    pub fn has_capacity(&self) -> bool {
        let queued = self.queued.get();
        (self.is_full)
            .set(queued >= Throughput::MIN_CHUNK / 2 && 2 * queued > self.throughput.chunk_size());
        !self.is_full.get()
    }

    pub fn queue_interim(&self, head: &Head) {
        self.interim.borrow_mut().extend(encode_head(head));
    }

    pub fn has_interim(&self) -> bool {
        !self.interim.borrow().is_empty()
    }
}

pub fn encode_head(head: &Head) -> Vec<u8> {
    let reason = head.status().canonical_reason().unwrap_or_default();
    let mut bytes = format!("HTTP/1.1 {} {reason}\r\n", head.status().as_str()).into_bytes();
    for (name, value) in head.headers() {
        bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
    }
    bytes.extend(b"\r\n");
    bytes
}

/// Suspends the idle and head timeouts while it is held.
pub struct BusyGuard(pub Rc<ConnectionState>);

impl BusyGuard {
    pub fn new(state: &Rc<ConnectionState>) -> Self {
        state.phase.update(|phase| match phase {
            ConnectionPhase::BusyGuard(parts) => {
                ConnectionPhase::BusyGuard(parts.saturating_add(1))
            }
            _ => ConnectionPhase::BusyGuard(1),
        });
        Self(state.clone())
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        if let ConnectionPhase::BusyGuard(parts @ 2..) = self.0.phase.get() {
            return self.0.phase.set(ConnectionPhase::BusyGuard(parts - 1));
        }
        self.0.phase.set(ConnectionPhase::Idle(Instant::now()));
        self.0.scan.take();
        self.0.upload_waiter.wake();
    }
}

/// Looks for a line that starts with `content-length:`, up to the end of one head.
#[derive(Clone, Copy, Default)]
struct ContentLengthScanner {
    /// Bytes of this line so far, not counting carriage returns.
    column: usize,
    differs: bool,
    begun: bool,
    ended: bool,
    found: bool,
}

impl ContentLengthScanner {
    const NAME: &[u8] = b"content-length:";

    fn feed(mut self, mut bytes: &[u8]) -> Self {
        while let Some(byte) = bytes.split_off_first() {
            match byte {
                _ if self.ended => break,
                b'\r' => {}
                b'\n' => {
                    self.ended = self.begun && self.column == 0;
                    (self.column, self.differs) = (0, false);
                }
                _ if self.differs => {
                    bytes = &bytes[memchr::memchr(b'\n', bytes).unwrap_or(bytes.len())..]
                }
                _ => {
                    self.differs = Self::NAME.get(self.column) != Some(&byte.to_ascii_lowercase());
                    self.column += 1;
                    self.begun = true;
                    self.found |= !self.differs && self.column == Self::NAME.len();
                }
            }
        }
        self
    }
}

pub struct Http1Socket {
    pub io: Io,
    pub state: Rc<ConnectionState>,
    /// Whether a write is blocked. That time does not count as idle.
    blocked: bool,
    idle_timeout: Duration,
    head_timeout: Duration,
    timer: Timer,
}

impl Http1Socket {
    pub fn new(io: Io, throughput: Rc<Throughput>, limits: &Limits) -> Self {
        Self {
            io,
            state: Rc::new(ConnectionState {
                phase: ConnectionPhase::Idle(Instant::now()).into(),
                uploading: false.into(),
                draining: false.into(),
                queued: 0.into(),
                is_full: false.into(),
                throughput,
                scan: Cell::default(),
                interim: RefCell::default(),
                interim_begun: false.into(),
                upload_waiter: AtomicWaker::new(),
            }),
            blocked: false,
            idle_timeout: limits.idle_timeout,
            head_timeout: limits.head_timeout,
            timer: Timer::default(),
        }
    }

    fn check_timers(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        let deadline = match self.state.phase.get() {
            ConnectionPhase::Idle(since) if !self.blocked && self.state.draining.get() => {
                since + DRAIN_GRACE
            }
            ConnectionPhase::Idle(since) if !self.blocked => since + self.idle_timeout,
            ConnectionPhase::Head(since) if !self.blocked => since + self.head_timeout,
            ConnectionPhase::BusyGuard(_) if self.state.uploading.get() => {
                self.state.upload_waiter.register(cx.waker());
                return Ok(());
            }
            _ => return Ok(()),
        };
        match self.timer.poll_until(cx, deadline) {
            Poll::Ready(()) => Err(io::ErrorKind::TimedOut.into()),
            Poll::Pending => Ok(()),
        }
    }

    fn poll_interim(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut interim = self.state.interim.borrow_mut();
        while !interim.is_empty() {
            let written = ready!(Pin::new(&mut self.io).poll_write(cx, &interim))?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            interim.drain(..written);
            self.state.interim_begun.set(!interim.is_empty());
            // The final head is waiting for this.
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }

    fn set_blocked(&mut self, blocked: bool) {
        if self.blocked && !blocked {
            self.state.phase.update(|phase| match phase {
                ConnectionPhase::Idle(_) => ConnectionPhase::Idle(Instant::now()),
                ConnectionPhase::Head(_) => ConnectionPhase::Head(Instant::now()),
                busy => busy,
            });
        }
        self.blocked = blocked;
    }
}

impl AsyncRead for Http1Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let (state, read) = (&self.state, &buf.filled()[before..]);
        match state.phase.get() {
            ConnectionPhase::BusyGuard(_) => return Poll::Ready(Ok(())),
            ConnectionPhase::Idle(_) if !read.is_empty() => {
                state.phase.set(ConnectionPhase::Head(Instant::now()))
            }
            _ => {}
        }
        state.scan.update(|scan| scan.feed(read));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Http1Socket {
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
        if self.state.interim_begun.get() {
            ready!(self.poll_interim(cx))?;
        }
        let written = Pin::new(&mut self.io).poll_write_vectored(cx, bufs);
        self.set_blocked(written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper flushes at the end of every poll, with its own buffer empty. So an interim response
    /// can be written here, and the phase is known for the wait that follows.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_interim(cx))?;
        let flushed = Pin::new(&mut self.io).poll_flush(cx)?;
        self.set_blocked(flushed.is_pending());
        if flushed.is_ready() {
            self.state.queued.set(0);
            if self.state.is_full.take() {
                cx.waker().wake_by_ref();
            }
        }
        self.check_timers(cx)?;
        flushed.map(Ok)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn a_length_is_found_only_as_a_field_of_the_head(step in 1..30usize) {
            let found = |text: &str| text.as_bytes().chunks(step).fold(ContentLengthScanner::default(), ContentLengthScanner::feed).found;

            prop_assert!(found("\r\nPOST / HTTP/1.1\r\nA: b\r\nContent-LENGTH: 1\r\n\r\n"));
            prop_assert!(!found("POST / HTTP/1.1\r\nX-Content-Length: 1\nA: content-length: 1\n\ncontent-length: 1"));
        }
    }
}
