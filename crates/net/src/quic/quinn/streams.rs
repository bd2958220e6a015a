//! A quinn connection and its streams behind our QUIC traits.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, stream};
use menshen_exchange::{CertificateChain, Closed, ConnectionSample, Priority};
use quinn_proto::{Dir, FinishError, ReadError, StreamId, VarInt, WriteError};
use rustls::pki_types::CertificateDer;

use super::connection::{PeerConnection, Wait};
use super::{INITIAL_STREAMS, jitter};
use crate::quic::{Connection, Handle, RecvHalf, Rx, SEND_BUFFER, SendHalf, StreamError, Tx};
use crate::write_order::{SMALL_WRITE, SMALL_WRITE_RESERVE, Writer};

/// Only the latest are remembered.
const MAX_PRIORITY_UPDATES: usize = 128;
/// What quinn has been given can no longer be overtaken, so it gets only a few round trips' worth.
const WINDOWS_BUFFERED: u64 = 4;
const MIN_SEND_BUFFER: u64 = 128 << 10;

/// Dropping it closes the connection.
pub struct QuinnHandle(pub Rc<PeerConnection>);

impl Drop for QuinnHandle {
    fn drop(&mut self) {
        self.close(0);
    }
}

pub fn adapt(owner: QuinnHandle) -> Connection {
    Connection {
        bidi_streams: incoming_streams(owner.0.clone(), Dir::Bi, stream_halves),
        uni_streams: incoming_streams(owner.0.clone(), Dir::Uni, Receiver::boxed),
        handle: Rc::new(owner),
    }
}

fn incoming_streams<T: 'static>(
    peer: Rc<PeerConnection>,
    dir: Dir,
    wrap: fn(&Rc<PeerConnection>, StreamId) -> T,
) -> LocalBoxStream<'static, T> {
    let accept = move |cx: &mut Context<'_>| {
        let mut state = peer.state();
        match state.proto.streams().accept(dir) {
            _ if state.close_reason.is_some() => Poll::Ready(None),
            None => state.wait(Wait::Accept(dir), cx),
            Some(id) => {
                if let Some(acceptor) = &peer.endpoint.acceptor
                    && state.proto.streams().remote_open_streams(Dir::Bi)
                        > INITIAL_STREAMS as u64 / 2
                {
                    state
                        .proto
                        .set_max_concurrent_streams(Dir::Bi, acceptor.max_streams);
                    state.wake_driver();
                }
                drop(state);
                Poll::Ready(Some(wrap(&peer, id)))
            }
        }
    };
    stream::poll_fn(accept).boxed_local()
}

pub fn stream_halves(peer: &Rc<PeerConnection>, id: StreamId) -> (Tx, Rx) {
    (Sender::boxed(peer, id), Receiver::boxed(peer, id))
}

fn code(code: u64) -> VarInt {
    VarInt::from_u64(code).unwrap_or_default()
}

impl Handle for QuinnHandle {
    fn open_uni(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>> {
        let peer = self.0.clone();
        Box::pin(poll_fn(move |cx| {
            let mut state = peer.state();
            match state.proto.streams().open(Dir::Uni) {
                Some(id) => {
                    state.control_streams += 1;
                    Poll::Ready(Ok(Sender::boxed(&peer, id)))
                }
                None if state.close_reason.is_some() => Poll::Ready(Err(Closed)),
                None => {
                    // The client's stream limits may arrive without an event of their own.
                    let _ = state.wait::<()>(Wait::Handshake, cx);
                    state.wait(Wait::Open(Dir::Uni), cx)
                }
            }
        }))
    }

    fn update_priority(&self, stream: u64, priority: Priority) {
        let updates = &mut self.0.state().priority_updates;
        updates.truncate(MAX_PRIORITY_UPDATES - 1);
        updates.push_front((stream, priority));
    }

    fn close(&self, error: u64) {
        self.0.state().close(code(error), b"");
    }

    fn poll_delivered(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state();
        if state.close_reason.is_some()
            || state.proto.streams().send_streams() <= state.control_streams
        {
            return Poll::Ready(());
        }
        state.next_packet = Some(cx.waker().clone());
        Poll::Pending
    }

    fn sample(&self) -> Option<ConnectionSample> {
        let proto = &self.0.state().proto;
        let path = proto.stats().path;
        Some(ConnectionSample {
            round_trip: path.rtt,
            jitter: jitter::rtt_variance(proto),
            sent: path.sent_packets,
            lost: path.lost_packets,
        })
    }

    fn client_chain(&self) -> Option<Box<CertificateChain>> {
        let identity = self.0.state().proto.crypto_session().peer_identity()?;
        let chain = identity.downcast::<Vec<CertificateDer<'static>>>().ok()?;
        CertificateChain::new(&chain)
    }

    fn peer(&self) -> SocketAddr {
        self.0.state().path.address
    }

    fn poll_established(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state();
        match state.proto.is_handshaking() || state.proto.is_closed() {
            true => state.wait(Wait::Handshake, cx),
            false => Poll::Ready(()),
        }
    }

    fn poll_migration_limit(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

struct Sender {
    peer: Rc<PeerConnection>,
    id: StreamId,
    waiting_since: Option<Instant>,
    /// Whether quinn has been told to send other streams' bytes first.
    is_bulk: bool,
    /// Whether it counts as unanswered.
    owes_response: bool,
}

impl Sender {
    fn boxed(peer: &Rc<PeerConnection>, id: StreamId) -> Tx {
        let owes_response = id.dir() == Dir::Bi && peer.endpoint.acceptor.is_some();
        if owes_response {
            peer.state().unanswered += 1;
        }
        Box::new(Self {
            peer: peer.clone(),
            id,
            waiting_since: None,
            is_bulk: false,
            owes_response,
        })
    }
}

impl SendHalf for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
        priority: Priority,
    ) -> Poll<Result<(), Closed>> {
        let state = &mut *self.peer.state();
        state.wake_driver();
        let is_small = chunks.iter().map(Bytes::len).sum::<usize>() <= SMALL_WRITE;
        let buffer = (WINDOWS_BUFFERED * state.proto.congestion_state().window())
            .clamp(MIN_SEND_BUFFER, SEND_BUFFER.into());
        state.proto.set_send_window(
            buffer
                + if is_small {
                    SMALL_WRITE_RESERVE as u64
                } else {
                    0
                },
        );
        let mut stream = state.proto.send_stream(self.id);
        if !is_small && !std::mem::replace(&mut self.is_bulk, true) {
            let _ = stream.set_priority(-1);
        }
        let written = stream.write_chunks(chunks);
        let must_wait = written == Err(WriteError::Blocked) && matches!(stream.stopped(), Ok(None));
        state.proto.set_send_window(buffer);
        if must_wait && state.close_reason.is_none() {
            let since = *self.waiting_since.get_or_insert_with(Instant::now);
            let writer = Writer {
                id: self.id.into(),
                priority,
                is_small,
                since,
                waker: cx.waker().clone(),
            };
            state.writers.insert(self.id, writer);
            return Poll::Pending;
        }
        if self.waiting_since.take().is_some() {
            state.writers.remove(&self.id);
        }
        state.unanswered -= usize::from(std::mem::take(&mut self.owes_response));
        state.written += written.map_err(|_| Closed)?.bytes;
        Poll::Ready(Ok(()))
    }

    fn finish(&mut self) {
        let mut state = self.peer.state();
        let mut stream = state.proto.send_stream(self.id);
        // A stopped stream counts against the stream limit until it is reset (RFC 9000 §3.5).
        if let Err(FinishError::Stopped(error)) = stream.finish() {
            let _ = stream.reset(error);
        }
        state.wake_driver();
    }

    fn reset(&mut self, error: u64) {
        let mut state = self.peer.state();
        let _ = state.proto.send_stream(self.id).reset(code(error));
        state.wake_driver();
    }

    fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.peer.state();
        match state.proto.send_stream(self.id).stopped() {
            Ok(None) if state.close_reason.is_none() => state.wait(Wait::Stop(self.id), cx),
            _ => Poll::Ready(()),
        }
    }

    fn id(&self) -> u64 {
        self.id.into()
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        let mut state = self.peer.state();
        state.cancel_wait(Wait::Stop(self.id));
        state.unanswered -= usize::from(self.owes_response);
        if self.waiting_since.is_some() {
            state.writers.remove(&self.id);
        }
        let mut stream = state.proto.send_stream(self.id);
        if let Ok(Some(error)) = stream.stopped()
            && stream.reset(error).is_ok()
        {
            state.wake_driver();
        }
    }
}

struct Receiver {
    peer: Rc<PeerConnection>,
    id: StreamId,
    is_early: bool,
    /// Saved here, since quinn forgets a stream once it has reported its end.
    end: Option<Result<(), StreamError>>,
}

impl Receiver {
    fn boxed(peer: &Rc<PeerConnection>, id: StreamId) -> Rx {
        Box::new(Self {
            is_early: peer.state().proto.is_handshaking(),
            peer: peer.clone(),
            id,
            end: None,
        })
    }
}

impl RecvHalf for Receiver {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamError>> {
        if let Some(end) = self.end {
            return Poll::Ready(end.map(|()| None));
        }
        let mut state = self.peer.state();
        let mut stream = state.proto.recv_stream(self.id);
        let mut chunks = stream.read(true).map_err(|_| StreamError::ConnectionLost)?;
        let read = chunks.next(usize::MAX);
        if chunks.finalize().should_transmit() {
            state.wake_driver();
        }
        let end = match read {
            Ok(Some(chunk)) => return Poll::Ready(Ok(Some(chunk.bytes))),
            Err(ReadError::Blocked) if state.close_reason.is_none() => {
                return state.wait(Wait::Read(self.id), cx);
            }
            Err(ReadError::Blocked) => Err(StreamError::ConnectionLost),
            Err(ReadError::Reset(code)) => Err(StreamError::Reset(code.into_inner())),
            Ok(None) => Ok(()),
        };
        self.end = Some(end);
        Poll::Ready(end.map(|()| None))
    }

    fn stop(&mut self, error: u64) {
        if self.end.is_none() {
            self.end = Some(Err(StreamError::Reset(error)));
            let mut state = self.peer.state();
            let _ = state.proto.recv_stream(self.id).stop(code(error));
            state.cancel_wait(Wait::Read(self.id));
            state.wake_driver();
        }
    }

    fn is_early(&self) -> bool {
        self.is_early
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.stop(0);
    }
}
