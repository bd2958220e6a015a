//! A quinn connection and its streams behind our QUIC traits.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, stream};
use menshen_exchange::{ClientCertificate, Closed, ConnectionSample};
use quinn_proto::{Dir, FinishError, ReadError, StreamId, VarInt, WriteError};
use rustls::pki_types::CertificateDer;

use super::connection::{PeerConnection, Wait};
use super::jitter;
use crate::quic::{Connection, Handle, RecvHalf, Rx, SendHalf, StreamError, Tx};
use crate::tls;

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
                Some(id) => Poll::Ready(Ok(Sender::boxed(&peer, id))),
                None if state.close_reason.is_some() => Poll::Ready(Err(Closed)),
                None => {
                    // The client's stream limits may arrive without an event of their own.
                    let _ = state.wait::<()>(Wait::Handshake, cx);
                    state.wait(Wait::Open(Dir::Uni), cx)
                }
            }
        }))
    }

    fn close(&self, error: u64) {
        self.0.state().close(code(error), b"");
    }

    fn poll_delivered(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.state();
        // The one stream that never ends is HTTP/3's control stream.
        if state.close_reason.is_some() || state.proto.streams().send_streams() <= 1 {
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

    fn client_certificate(&self) -> Option<ClientCertificate> {
        let identity = self.0.state().proto.crypto_session().peer_identity()?;
        let chain = identity.downcast::<Vec<CertificateDer<'static>>>().ok()?;
        chain.first().map(|leaf| tls::fingerprint(leaf))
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
    /// The sequence number of its last write among the connection's writes.
    last_write: u64,
}

impl Sender {
    fn boxed(peer: &Rc<PeerConnection>, id: StreamId) -> Tx {
        Box::new(Self {
            peer: peer.clone(),
            id,
            last_write: 0,
        })
    }
}

impl SendHalf for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<Result<usize, Closed>> {
        let mut state = self.peer.state();
        state.wake_driver();
        let mut stream = state.proto.send_stream(self.id);
        match (stream.write_chunks(chunks), stream.stopped()) {
            (Ok(written), _) => {
                state.write_count += 1;
                self.last_write = state.write_count;
                Poll::Ready(Ok(written.chunks))
            }
            (Err(WriteError::Blocked), Ok(None)) if state.close_reason.is_none() => {
                state.wait_in_order(self.last_write, Wait::Write(self.id), cx)
            }
            (Err(_), _) => Poll::Ready(Err(Closed)),
        }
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
            Ok(None) if state.close_reason.is_none() => {
                state.wait_in_order(self.last_write, Wait::Write(self.id), cx)
            }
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
        state.cancel_wait(Wait::Write(self.id));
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
