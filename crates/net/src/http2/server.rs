//! The socket of a server connection. Its task reads, runs its streams, and then writes once.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use menshen_exchange::{Closed, Timer};
use proxy_config::Limits;
use tokio::io::AsyncWrite;
use tokio::time::Instant;

use super::frame::{Code, GOAWAY, MAX_STREAM_ID, PING};
use super::receiver::{Receiver, SHUTDOWN_PING};
use super::state::Stream;
use crate::flush_delay::FlushDelay;
use crate::read_buffer::poll_read_with;
use crate::tcp::{Io, SocketControl};
use crate::tls::MAX_BUFFERED;

/// Reads before the streams get to run.
const READS_PER_POLL: usize = 8;
/// With this much queued, nothing more is read, so a client that never reads cannot make it grow.
const MAX_QUEUED: usize = 2 * MAX_BUFFERED;

pub struct Server {
    io: Io,
    control: Rc<SocketControl>,
    pub receiver: Receiver,
    head_timeout: Duration,
    /// For a head that is still arriving: how many came before it, and its deadline.
    head_deadline: Option<(u64, Instant)>,
    timer: Timer,
    flush_delay: FlushDelay,
    needs_flush: bool,
    is_read_paused: bool,
}

impl Server {
    pub fn new(io: Io, control: Rc<SocketControl>, limits: &Limits) -> Self {
        Self {
            io,
            control,
            receiver: Receiver::new(limits),
            head_timeout: limits.head_timeout,
            head_deadline: None,
            timer: Timer::default(),
            flush_delay: FlushDelay::default(),
            needs_flush: false,
            is_read_paused: false,
        }
    }

    /// Reads what has arrived. An error means that the connection has ended.
    pub fn receive(&mut self, cx: &mut Context<'_>) -> Result<(), Closed> {
        self.receiver.state.borrow_mut().task = None;
        for _ in 0..READS_PER_POLL {
            self.is_read_paused = self.receiver.state.borrow().queue.len() > MAX_QUEUED;
            if self.is_read_paused {
                return Ok(());
            }
            let receive = |input: &[u8]| (!input.is_empty()).then(|| self.receiver.receive(input));
            match poll_read_with(cx, &mut self.io, receive) {
                Poll::Pending => return self.check_head_timeout(cx),
                Poll::Ready(Ok(Some(Ok(())))) => {}
                Poll::Ready(Ok(Some(Err(code)))) => {
                    self.go_away(code);
                    return Err(Closed);
                }
                Poll::Ready(_) => return Err(Closed),
            }
        }
        cx.waker().wake_by_ref();
        self.check_head_timeout(cx)
    }

    fn check_head_timeout(&mut self, cx: &mut Context<'_>) -> Result<(), Closed> {
        if !self.receiver.is_reading_head() {
            (self.head_deadline, self.timer) = Default::default();
            return Ok(());
        }
        let number = self.receiver.blocks_read;
        self.head_deadline
            .take_if(|(earlier, _)| *earlier != number);
        let (_, deadline) = self
            .head_deadline
            .get_or_insert_with(|| (number, Instant::now() + self.head_timeout));
        match self.timer.poll_until(cx, *deadline) {
            Poll::Ready(()) => Err(Closed),
            Poll::Pending => Ok(()),
        }
    }

    /// Writes what the streams have queued. Ready once all of it is with the kernel.
    pub fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        let state = &mut *self.receiver.state.borrow_mut();
        if self
            .flush_delay
            .should_wait(cx, state.queue.len(), state.unanswered)
        {
            return Poll::Pending;
        }
        self.control.is_multiplexing.set(state.streams.len() > 1);
        self.needs_flush |= state.queue.len() > 0;
        let written = state
            .queue
            .poll_write_to(cx, &mut self.io)
            .map_err(|_| Closed)?;
        if written.is_ready() && self.needs_flush {
            self.needs_flush = Pin::new(&mut self.io)
                .poll_flush(cx)
                .map_err(|_| Closed)?
                .is_pending();
        }
        if !state.writers.is_empty() {
            state.queue_limit = self.control.throughput.chunk_size().min(MAX_BUFFERED);
            state.wake_writers();
        }
        if self.is_read_paused && state.queue.len() <= MAX_QUEUED {
            cx.waker().wake_by_ref();
        }
        state.task = Some(cx.waker().clone());
        ready!(written);
        if self.needs_flush {
            Poll::Pending
        } else {
            Poll::Ready(Ok(()))
        }
    }

    /// Asks for no more requests. Those in flight are served, up to the answer to a PING (§6.8).
    pub fn warn_of_shutdown(&mut self) {
        let mut state = self.receiver.state.borrow_mut();
        if !self.receiver.is_closing {
            state.output().push_frame(
                GOAWAY,
                0,
                0,
                [MAX_STREAM_ID.to_be_bytes(), [0; 4]].as_flattened(),
            );
            state.output().push_frame(PING, 0, 0, SHUTDOWN_PING);
        }
    }

    pub fn go_away(&mut self, code: Code) {
        let state = self.receiver.state.clone();
        self.receiver.go_away(&mut state.borrow_mut(), code);
    }

    /// Whether the client has been told that no more streams are served.
    pub fn is_closing(&self) -> bool {
        self.receiver.is_closing
    }

    /// A request's body may outlast its response.
    pub fn has_streams(&self) -> bool {
        self.receiver.state.borrow().open_streams > 0
    }

    /// Fails the unfinished streams, writes the last frames, and returns the socket.
    pub async fn finish(mut self) -> Option<Io> {
        let ids = Vec::from_iter(self.receiver.state.borrow().streams.keys().copied());
        for id in ids {
            let cut = |stream: &mut Stream| {
                if !(stream.request_ended && stream.response_ended) {
                    stream.set_reset();
                }
            };
            self.receiver.state.borrow_mut().update(id, cut);
        }
        std::future::poll_fn(|cx| self.poll_send(cx)).await.ok()?;
        Some(self.io)
    }
}
