//! The QUIC interface that HTTP/3 needs, so that one server runs on either stack.

pub mod quinn;
mod s2n;

use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Result, bail};
use aws_lc_rs::hmac;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use menshen_exchange::{CertificateChain, Closed, ConnectionSample, Priority};
use menshen_metrics::Metrics;
use proxy_config::{Limits, Listener, QuicStack};

use crate::steering::WorkerId;
use crate::tls;
use crate::tls::Credentials;

/// The receive window of one stream. It fills 80 Mbit/s at a round trip of 100 ms.
const STREAM_WINDOW: u32 = 1 << 20;
/// Bytes that we hold until the peer acknowledges them.
const SEND_BUFFER: u32 = 2 << 20;
/// HTTP/3 needs three; the rest are for extensions that we ignore.
const MAX_UNI_STREAMS: u32 = 8;
/// With this many handshakes in progress on a worker, new clients must first answer a Retry.
const HANDSHAKES_BEFORE_RETRY: usize = 256;

pub type Tx = Box<dyn SendHalf>;
pub type Rx = Box<dyn RecvHalf>;

/// Its owner must finish or reset it, since s2n-quic finishes a dropped stream even if incomplete.
pub trait SendHalf {
    /// Takes some of the chunks' bytes.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
        priority: Priority,
    ) -> Poll<Result<(), Closed>>;
    fn finish(&mut self);
    fn reset(&mut self, code: u64);
    /// Ready when the peer stops the stream.
    fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<()>;
    fn id(&self) -> u64;
}

pub trait RecvHalf {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, StreamError>>;
    fn stop(&mut self, code: u64);
    /// Whether the stream was opened by 0-RTT data, before the handshake ended.
    fn is_early(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StreamError {
    Reset(u64),
    ConnectionLost,
}

/// `bidi_streams` and `uni_streams` yield the peer's new streams until the connection ends.
pub struct Connection {
    pub bidi_streams: LocalBoxStream<'static, (Tx, Rx)>,
    pub uni_streams: LocalBoxStream<'static, Rx>,
    pub handle: Rc<dyn Handle>,
}

pub trait Handle {
    fn open_uni(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>>;
    /// Overrides the priority that a stream's writes state.
    fn update_priority(&self, stream: u64, priority: Priority);

    /// Unacknowledged data is discarded.
    fn close(&self, code: u64);
    /// Ready once the peer has acknowledged every finished response. Poll it only when no request
    /// is being served.
    fn poll_delivered(&self, cx: &mut Context<'_>) -> Poll<()>;
    /// Ready once the handshake has succeeded.
    fn poll_established(&self, cx: &mut Context<'_>) -> Poll<()>;
    /// The peer's last validated address (RFC 9000 §8.2), or else its initial one.
    fn peer(&self) -> SocketAddr;
    fn client_chain(&self) -> Option<Box<CertificateChain>>;
    /// Packet counts are totals since the connection began.
    fn sample(&self) -> Option<ConnectionSample>;
    /// Ready when the connection has few migrations left, and should be replaced.
    fn poll_migration_limit(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// What the workers of one listener share.
#[derive(Clone)]
pub struct Settings {
    listener: Listener,
    limits: Limits,
    tls: Arc<rustls::ServerConfig>,
    /// Signs stateless resets, which tell a client at once that a restarted node has lost its
    /// connection. This is safe only because all of a connection's packets reach the same worker.
    reset_key: Arc<hmac::Key>,
    metrics: Metrics,
}

impl Settings {
    pub fn new(
        listener: &Listener,
        limits: Limits,
        credentials: Credentials,
        reset_key: hmac::Key,
        metrics: Metrics,
    ) -> Result<Self> {
        Ok(Self {
            listener: listener.clone(),
            limits,
            tls: tls::quic_server(credentials, listener.quic == QuicStack::Quinn)?,
            reset_key: Arc::new(reset_key),
            metrics,
        })
    }

    /// Call it on the worker that is to serve the socket.
    pub fn listen(
        &self,
        socket: UdpSocket,
        worker_id: WorkerId,
    ) -> Result<LocalBoxStream<'static, Connection>> {
        match self.listener.quic {
            QuicStack::Quinn => quinn::listen(self, socket, worker_id),
            QuicStack::S2nQuic => s2n::listen(self, socket, worker_id),
            QuicStack::Off => bail!("QUIC is off on {}", self.listener.address),
        }
    }
}
