//! QUIC on quinn: the default server, and our only client.

use std::cell::Cell;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::future::{Fuse, FusedFuture, LocalBoxFuture};
use futures_util::stream::{self, LocalBoxStream, unfold};
use futures_util::{FutureExt, StreamExt};
use proxy_config::Congestion;
use quinn::congestion::BbrConfig;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    Connecting, ConnectionError, ConnectionId, Endpoint, EndpointConfig, ReadError, RecvStream,
    SendStream, TokioRuntime, TransportConfig, VarInt,
};
use quinn_proto::ConnectionIdGenerator;
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout_at};

use super::{
    Broken, CONNECTION_WINDOW, Connection, HANDSHAKES_BEFORE_RETRY, Handle, ONE_WAY_STREAMS,
    RecvHalf, Rx, SEND_BUFFER, STREAM_WINDOW, SendHalf, Settings, Tx,
};
use crate::exchange::{Closed, Failure};
use crate::net::steering::{ID_LENGTH, Seat};
use crate::telemetry::{Counter, MIGRATIONS, RETRIES};

/// First packets that may wait for a worker, and the bytes that may follow them meanwhile.
const WAITING_CLIENTS: usize = 4096;
const WAITING_BYTES: u64 = 16 << 20;

pub(super) fn listen(
    settings: &Settings,
    socket: UdpSocket,
    seat: Seat,
) -> Result<LocalBoxStream<'static, Connection>> {
    let limits = &settings.limits;
    let mut transport = transport(limits.keep_alive);
    transport
        .max_concurrent_bidi_streams(VarInt::try_from(limits.streams)?)
        .receive_window(CONNECTION_WINDOW.into());
    if settings.listener.congestion == Congestion::Bbr {
        transport.congestion_controller_factory(Arc::new(BbrConfig::default()));
    }
    let crypto = QuicServerConfig::try_from(settings.tls.clone())?;
    let mut server = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    server
        .transport_config(Arc::new(transport))
        .max_incoming(WAITING_CLIENTS)
        .incoming_buffer_size_total(WAITING_BYTES);
    let mut config = EndpointConfig::new(settings.reset_key.clone());
    config.cid_generator(move || Box::new(seat));

    let endpoint = Endpoint::new(config, Some(server), socket, Arc::new(TokioRuntime))?;
    let (admitted, mut connections) = mpsc::channel(64);
    let door = Door {
        admitted,
        handshake_timeout: limits.head_timeout,
        migrations: settings.metrics.counter(MIGRATIONS, &[]),
        retries: settings.metrics.counter(RETRIES, &[]),
    };
    spawn_local(Rc::new(door).keep(endpoint));
    Ok(stream::poll_fn(move |cx| connections.poll_recv(cx)).boxed_local())
}

fn transport(keep_alive: Duration) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .keep_alive_interval(Some(keep_alive))
        .max_idle_timeout((2 * keep_alive).try_into().ok())
        .max_concurrent_uni_streams(ONE_WAY_STREAMS.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(SEND_BUFFER.into())
        .datagram_receive_buffer_size(None);
    transport
}

/// Each handshake in progress holds a reference to it, which is how they are counted.
struct Door {
    admitted: mpsc::Sender<Connection>,
    handshake_timeout: Duration,
    migrations: Counter,
    retries: Counter,
}

impl Door {
    async fn keep(self: Rc<Self>, endpoint: Endpoint) {
        while let Some(incoming) = endpoint.accept().await {
            if Rc::strong_count(&self) > HANDSHAKES_BEFORE_RETRY
                && !incoming.remote_address_validated()
            {
                self.retries.increment();
                let _ = incoming.retry();
            } else if let Ok(connecting) = incoming.accept() {
                spawn_local(self.clone().admit(connecting));
            }
            // Under a flood a client is always waiting, so accepting alone would never yield.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Hands the connection on before its handshake ends, so that early data is served.
    async fn admit(self: Rc<Self>, mut connecting: Connecting) -> Option<()> {
        let deadline = Instant::now() + self.handshake_timeout;
        // A stream that we open before the whole ClientHello is in would never be woken.
        timeout_at(deadline, connecting.handshake_data())
            .await
            .ok()?
            .ok()?;
        let (connection, handshake) = connecting.into_0rtt().ok()?;
        self.admitted
            .send(adapt(connection.clone(), self.migrations.clone()))
            .await
            .ok()?;
        if timeout_at(deadline, handshake).await.is_err() {
            connection.close(VarInt::default(), b"limits.head_timeout");
        }
        Some(())
    }
}

impl ConnectionIdGenerator for Seat {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(&self.connection_id())
    }

    fn cid_len(&self) -> usize {
        ID_LENGTH
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

/// Opens request streams on a connection that we made.
pub struct Opener(quinn::Connection, Box<Endpoint>);

impl Opener {
    /// `None` if the server allows no more streams for now.
    pub fn try_open(&self) -> Option<Result<(Tx, Rx), Closed>> {
        let opened = self.0.open_bi().now_or_never()?;
        Some(opened.map(halves).map_err(|_| Closed))
    }

    pub fn rebind(&self, socket: UdpSocket) -> std::io::Result<()> {
        self.1.rebind(socket)
    }
}

/// The caller bounds the wait.
pub async fn connect(
    address: SocketAddr,
    name: &str,
    tls: Arc<rustls::ClientConfig>,
    keep_alive: Duration,
) -> Result<(Connection, Opener), Failure> {
    let tls_failure = |error: &dyn ToString| Failure::Tls {
        cause: error.to_string(),
    };
    let mut transport = transport(keep_alive);
    transport.max_concurrent_bidi_streams(VarInt::default());
    let crypto = QuicClientConfig::try_from(tls).map_err(|error| tls_failure(&error))?;
    let mut config = quinn::ClientConfig::new(Arc::new(crypto));
    config.transport_config(Arc::new(transport));

    let local = match address {
        SocketAddr::V4(_) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, 0)),
    };
    let endpoint = Endpoint::client(local).map_err(|error| Failure::Unreachable(error.kind()))?;
    let connecting = endpoint.connect_with(config, address, name);
    match connecting.map_err(|error| tls_failure(&error))?.await {
        Ok(connection) => Ok((
            adapt(connection.clone(), Counter::default()),
            Opener(connection, endpoint.into()),
        )),
        Err(ConnectionError::TimedOut) => Err(Failure::Unreachable(std::io::ErrorKind::TimedOut)),
        Err(error) => Err(tls_failure(&error)),
    }
}

fn adapt(connection: quinn::Connection, migrations: Counter) -> Connection {
    let two_way = unfold(connection.clone(), |connection| async {
        Some((halves(connection.accept_bi().await.ok()?), connection))
    });
    let one_way = unfold(connection.clone(), |connection| async {
        Some((
            Box::new(connection.accept_uni().await.ok()?) as Rx,
            connection,
        ))
    });
    Connection {
        two_way: two_way.fuse().boxed_local(),
        one_way: one_way.fuse().boxed_local(),
        handle: Rc::new(QuinnHandle {
            peer: connection.remote_address().into(),
            connection,
            migrations,
        }),
    }
}

fn halves((send, recv): (SendStream, RecvStream)) -> (Tx, Rx) {
    (
        Box::new(Sender {
            stream: send,
            done: None,
        }),
        Box::new(recv),
    )
}

fn code(code: u64) -> VarInt {
    VarInt::from_u64(code).unwrap_or_default()
}

struct QuinnHandle {
    connection: quinn::Connection,
    peer: Cell<SocketAddr>,
    migrations: Counter,
}

impl Handle for QuinnHandle {
    fn open_one_way(&self) -> LocalBoxFuture<'static, Result<Tx, Closed>> {
        let connection = self.connection.clone();
        Box::pin(async move {
            let stream = connection.open_uni().await.map_err(|_| Closed)?;
            Ok(Box::new(Sender { stream, done: None }) as Tx)
        })
    }

    fn close(&self, error: u64) {
        self.connection.close(code(error), b"");
    }

    /// quinn announces no migration, so one is counted when a different address is seen here.
    fn peer(&self) -> SocketAddr {
        let peer = self.connection.remote_address();
        if self.peer.replace(peer) != peer {
            self.migrations.increment();
        }
        peer
    }

    fn poll_worn_out(&self, _: &mut Context<'_>) -> Poll<()> {
        Poll::Pending
    }
}

struct Sender {
    stream: SendStream,
    done: Option<Fuse<LocalBoxFuture<'static, ()>>>,
}

impl SendHalf for Sender {
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        chunks: &mut [Bytes],
    ) -> Poll<Result<usize, Closed>> {
        // quinn keeps the waker itself, so the future need not outlive this poll.
        let written = pin!(self.stream.write_chunks(chunks)).poll(cx);
        written.map_ok(|written| written.chunks).map_err(|_| Closed)
    }

    fn finish(&mut self) {
        let _ = self.stream.finish();
    }

    fn reset(&mut self, error: u64) {
        let _ = self.stream.reset(code(error));
    }

    fn poll_done(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let stopped = || self.stream.stopped().map(drop).boxed_local().fuse();
        match self.done.get_or_insert_with(stopped) {
            done if done.is_terminated() => Poll::Ready(()),
            done => done.poll_unpin(cx),
        }
    }

    fn id(&self) -> u64 {
        self.stream.id().into()
    }
}

impl RecvHalf for RecvStream {
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Broken>> {
        let read = pin!(self.read_chunk(usize::MAX, true)).poll(cx);
        read.map_ok(|chunk| chunk.map(|chunk| chunk.bytes))
            .map_err(|error| match error {
                ReadError::Reset(code) => Broken::Reset(code.into_inner()),
                _ => Broken::ConnectionLost,
            })
    }

    fn stop(&mut self, error: u64) {
        let _ = RecvStream::stop(self, code(error));
    }

    fn is_early(&self) -> bool {
        self.is_0rtt()
    }

    fn id(&self) -> u64 {
        RecvStream::id(self).into()
    }
}
