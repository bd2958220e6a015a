//! The little that HTTP/3 needs of QUIC, so that one server runs on either stack.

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
use menshen_exchange::{ClientCertificate, Closed, LinkSample};
use menshen_metrics::Metrics;
use proxy_config::{Limits, Listener, QuicStack};

use crate::steering::Seat;
use crate::tls;
use crate::tls::Credentials;

/// Unread bytes that a client may have with us on one stream. It fills 80 Mbit/s at a round trip of 100 ms.
const STREAM_WINDOW: u32 = 1 << 20;
/// Bytes that we hold until the peer acknowledges them.
const SEND_BUFFER: u32 = 2 << 20;
/// HTTP/3 needs three; the rest are for extensions that we ignore.
const ONE_WAY_STREAMS: u32 = 8;
/// Handshakes in progress on a worker past which a new client must first prove its address.
const HANDSHAKES_BEFORE_RETRY: usize = 256;

pub type Tx = Box<dyn SendHalf>;
pub type Rx = Box<dyn RecvHalf>;

/// Its owner must finish or reset it. s2n-quic would finish one that is dropped, whole or not.
pub trait SendHalf {
    /// Takes some of the chunks' bytes. Returns how many chunks it took whole.
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<Result<usize, Closed>>;
    fn finish(&mut self);
    fn reset(&mut self, code: u64);
    /// Ready when the peer stops the stream.
    fn poll_stopped(&mut self, cx: &mut Context<'_>) -> Poll<()>;
    fn id(&self) -> u64;
}

pub trait RecvHalf {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Broken>>;
    fn stop(&mut self, code: u64);
    /// Whether the stream was opened by 0-RTT data, before the handshake ended.
    fn is_early(&self) -> bool;
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Broken {
    Reset(u64),
    ConnectionLost,
}

/// The streams of incoming streams end when the connection does.
pub struct Connection {
    pub two_way: LocalBoxStream<'static, (Tx, Rx)>,
    pub one_way: LocalBoxStream<'static, Rx>,
    pub handle: Rc<dyn Handle>,
}

pub trait Handle {
    fn open_one_way(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>>;
    /// It discards what is unacknowledged.
    fn close(&self, code: u64);
    /// Ready once the peer has acknowledged every response that has been finished. Ask it only when
    /// no request is being served.
    fn poll_delivered(&self, cx: &mut Context<'_>) -> Poll<()>;
    /// Ready once the handshake has ended well.
    fn poll_established(&self, cx: &mut Context<'_>) -> Poll<()>;
    /// The last address at which the peer has proved that it is (RFC 9000 §8.2), or until then its first.
    fn peer(&self) -> SocketAddr;
    fn client_certificate(&self) -> Option<ClientCertificate>;
    /// With the packets since the connection began.
    fn link(&self) -> Option<LinkSample>;
    /// Ready when the connection can follow few more changes of address, and should be replaced.
    fn poll_worn_out(&self, cx: &mut Context<'_>) -> Poll<()>;
}

/// What the workers of one listener share.
#[derive(Clone)]
pub struct Settings {
    listener: Listener,
    limits: Limits,
    tls: Arc<rustls::ServerConfig>,
    /// Signs stateless resets, which tell a client at once that a restarted node has forgotten it.
    /// That is safe only because every packet of a connection reaches the worker that knows it.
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
        seat: Seat,
    ) -> Result<LocalBoxStream<'static, Connection>> {
        match self.listener.quic {
            QuicStack::Quinn => quinn::listen(self, socket, seat),
            QuicStack::S2nQuic => s2n::listen(self, socket, seat),
            QuicStack::Off => bail!("QUIC is off on {}", self.listener.address),
        }
    }
}
