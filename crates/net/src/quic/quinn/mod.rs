//! QUIC on quinn-proto: the default server, and the client for origins. The quinn crate's driver is
//! not used because it is built for many threads: it passes every packet through a channel and
//! every call through a lock, and sends ten packets per call where the kernel takes 45.

mod connection;
mod endpoint;
mod jitter;
mod padding;
mod path;
mod socket;
mod streams;

use std::future::poll_fn;
use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, stream};
use menshen_exchange::Failure;
use menshen_metrics::{MIGRATIONS, QUIC_RETRIES};
use proxy_config::{Congestion, Uplink};
use quinn_proto::congestion::{BbrConfig, CubicConfig};
use quinn_proto::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn_proto::{
    AckFrequencyConfig, ClientConfig, ConnectionError, ConnectionId, ConnectionIdGenerator, Dir,
    EndpointConfig, MtuDiscoveryConfig, ServerConfig, TransportConfig, VarInt,
};

use self::connection::{PeerConnection, Wait};
use self::endpoint::{Acceptor, Endpoint, ListenerGuard};
use self::socket::Socket;
use self::streams::{QuinnHandle, adapt, stream_halves};
use super::{Connection, MAX_UNI_STREAMS, Rx, SEND_BUFFER, STREAM_WINDOW, Settings, Tx};
use crate::steering::{ID_LENGTH, WorkerId};
use crate::uplink;

/// Limits on connection attempts that wait to be accepted, and on the bytes buffered for them.
const MAX_INCOMING: usize = 4096;
const MAX_INCOMING_BYTES: u64 = 16 << 20;

/// quinn keeps state for every stream that a client may open, so `limits.streams` is granted only
/// once half of these are in use. RFC 9114 §6.1 asks for this many.
const INITIAL_STREAMS: usize = 100;
/// A client that supports it is asked to acknowledge only after more than this many packets.
const UNACKNOWLEDGED_PACKETS: u32 = 3;
/// What an Ethernet frame holds.
const MAX_IPV4_PAYLOAD: u16 = 1472;

pub(super) fn listen(
    settings: &Settings,
    socket: UdpSocket,
    worker_id: WorkerId,
) -> Result<LocalBoxStream<'static, Connection>> {
    let limits = &settings.limits;
    let mut transport = transport(limits.keep_alive);
    transport
        .max_concurrent_bidi_streams(VarInt::try_from(limits.streams.min(INITIAL_STREAMS))?)
        .max_idle_timeout(limits.client_outage_timeout().try_into().ok())
        .receive_window(limits.connection_window(STREAM_WINDOW).into());
    let (mut acks, mut mtu) = (AckFrequencyConfig::default(), MtuDiscoveryConfig::default());
    acks.ack_eliciting_threshold(UNACKNOWLEDGED_PACKETS.into());
    mtu.upper_bound(if socket.local_addr()?.is_ipv4() {
        MAX_IPV4_PAYLOAD
    } else {
        MAX_IPV4_PAYLOAD - 20
    });
    transport
        .ack_frequency_config(Some(acks))
        .mtu_discovery_config(Some(mtu));
    let controller = jitter::JitterControllerFactory(match settings.listener.congestion {
        Congestion::Cubic => Arc::new(CubicConfig::default()),
        Congestion::Bbr => Arc::new(BbrConfig::default()),
    });
    transport.congestion_controller_factory(Arc::new(controller));
    let crypto = QuicServerConfig::try_from(settings.tls.clone())?;
    let mut server = ServerConfig::with_crypto(Arc::new(padding::TrimPadding(Arc::new(crypto))));
    server
        .transport_config(Arc::new(transport))
        .max_incoming(MAX_INCOMING)
        .incoming_buffer_size_total(MAX_INCOMING_BYTES);
    let mut config = EndpointConfig::new(settings.reset_key.clone());
    config.cid_generator(move || Box::new(worker_id));

    let acceptor = Acceptor {
        handshake_timeout: limits.head_timeout,
        max_streams: limits.streams.try_into()?,
        migrations: settings.metrics.counter(MIGRATIONS, &[]),
        retries: settings.metrics.counter(QUIC_RETRIES, &[]),
        handshakes: 0.into(),
        pending: Default::default(),
        accepted: Default::default(),
        accept_waker: Default::default(),
        is_closed: false.into(),
    };
    let socket = Socket::new(socket, settings.listener.dscp)?;
    let endpoint = ListenerGuard(Endpoint::start(socket, config, Some((server, acceptor))));
    let accepted = stream::poll_fn(move |cx| {
        let Some(acceptor) = &endpoint.0.acceptor else {
            return Poll::Ready(None);
        };
        acceptor.accept_waker.register(cx.waker());
        let peer = acceptor.accepted.borrow_mut().pop_front();
        peer.map_or(Poll::Pending, |peer| {
            Poll::Ready(Some(adapt(QuinnHandle(peer))))
        })
    });
    Ok(accepted.boxed_local())
}

pub(crate) fn client_config(
    tls: Arc<rustls::ClientConfig>,
    keep_alive: Duration,
) -> Result<ClientConfig, Failure> {
    let mut transport = transport(keep_alive);
    transport.max_concurrent_bidi_streams(VarInt::default());
    let crypto = QuicClientConfig::try_from(tls).map_err(|error| tls_failure(&error))?;
    let mut config = ClientConfig::new(Arc::new(crypto));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

pub(crate) fn tls_failure(error: &dyn ToString) -> Failure {
    Failure::Tls {
        cause: error.to_string(),
    }
}

fn transport(keep_alive: Duration) -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .keep_alive_interval(Some(keep_alive))
        .max_idle_timeout((2 * keep_alive).try_into().ok())
        .max_concurrent_uni_streams(MAX_UNI_STREAMS.into())
        .stream_receive_window(STREAM_WINDOW.into())
        .send_window(SEND_BUFFER.into())
        .datagram_receive_buffer_size(None);
    transport
}

impl ConnectionIdGenerator for WorkerId {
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

/// Opens request streams on an outgoing connection.
pub struct StreamOpener {
    peer: Rc<PeerConnection>,
}

impl StreamOpener {
    /// `None` if the server allows no more streams for now, or the connection has ended.
    pub fn try_open(&self) -> Option<(Tx, Rx)> {
        let id = self.peer.state().proto.streams().open(Dir::Bi)?;
        Some(stream_halves(&self.peer, id))
    }
}

/// The caller applies the timeout.
pub async fn connect(
    address: SocketAddr,
    name: &str,
    tls: Arc<rustls::ClientConfig>,
    keep_alive: Duration,
    uplink: Option<&Uplink>,
) -> Result<(Connection, StreamOpener), Failure> {
    let config = client_config(tls, keep_alive)?;
    let socket = uplink::udp(address, uplink).and_then(|socket| Socket::new(socket, None));
    let socket = socket.map_err(Failure::from_connect_error)?;
    let endpoint = Endpoint::start(socket, EndpointConfig::default(), None);
    let begun = (endpoint.proto.borrow_mut()).connect(Instant::now(), config, address, name);
    let peer = PeerConnection::start(&endpoint, begun.map_err(|error| tls_failure(&error))?);
    let owner = QuinnHandle(peer.clone());
    let handshake = poll_fn(|cx| {
        let mut state = peer.state();
        match &state.close_reason {
            Some(ConnectionError::TimedOut) => {
                Poll::Ready(Err(Failure::Unreachable(io::ErrorKind::TimedOut)))
            }
            Some(error) => Poll::Ready(Err(tls_failure(error))),
            None if state.proto.is_handshaking() => state.wait(Wait::Handshake, cx),
            None => Poll::Ready(Ok(())),
        }
    });
    handshake.await?;
    Ok((adapt(owner), StreamOpener { peer }))
}
