//! One socket's task: it routes each packet to its connection, and accepts new connections.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::IoSliceMut;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::task::AtomicWaker;
use menshen_metrics::Counter;
use menshen_runtime::panic_guard::abort_on_panic;
use quinn_proto::{
    ConnectionHandle, DatagramEvent, EcnCodepoint, EndpointConfig, Incoming, ServerConfig,
    Transmit, VarInt,
};
use quinn_udp::RecvMeta;
use tokio::task::spawn_local;

use super::connection::PeerConnection;
use super::socket::Socket;
use crate::quic::HANDSHAKES_BEFORE_RETRY;

/// Buffers filled by one receive call. Each may hold 64 KiB of one sender's packets.
const BATCH: usize = 16;
const READ_SIZE: usize = 64 << 10;
/// The work done before yielding to other tasks. A handshake costs as much as 100 packets.
const BATCHES_PER_POLL: usize = 4;
const HANDSHAKES_PER_POLL: usize = 4;

pub struct Endpoint {
    pub proto: RefCell<quinn_proto::Endpoint>,
    pub socket: Socket,
    /// Indexed by handle, which quinn keeps small.
    peers: RefCell<Vec<Option<Rc<PeerConnection>>>>,
    /// Shared by the connections for building packets.
    pub send_buffer: RefCell<Vec<u8>>,
    task: AtomicWaker,
    started: Instant,
    /// `None` for a client endpoint, which ends with its only connection.
    pub acceptor: Option<Acceptor>,
}

pub struct Acceptor {
    pub handshake_timeout: Duration,
    pub max_streams: VarInt,
    pub migrations: Counter,
    pub retries: Counter,
    pub handshakes: Cell<usize>,
    /// Bounded by `MAX_INCOMING`.
    pub pending: RefCell<VecDeque<Incoming>>,
    /// Connections that can carry requests. The listener takes them all when it is next polled.
    pub accepted: RefCell<VecDeque<Rc<PeerConnection>>>,
    pub accept_waker: AtomicWaker,
    /// The listener was dropped, so the socket should close.
    pub is_closed: Cell<bool>,
}

impl Endpoint {
    pub fn start(
        socket: Socket,
        config: EndpointConfig,
        server: Option<(ServerConfig, Acceptor)>,
    ) -> Rc<Self> {
        let (server, acceptor) = server.unzip();
        let proto = quinn_proto::Endpoint::new(
            Arc::new(config),
            server.map(Arc::new),
            !socket.may_fragment(),
            None,
        );
        let endpoint = Rc::new(Self {
            proto: proto.into(),
            socket,
            peers: RefCell::default(),
            send_buffer: RefCell::default(),
            task: AtomicWaker::new(),
            started: Instant::now(),
            acceptor,
        });
        let (this, mut recv_buffer) = (endpoint.clone(), vec![0; BATCH * READ_SIZE]);
        spawn_local(abort_on_panic(poll_fn(move |cx| {
            this.poll_drive(cx, &mut recv_buffer)
        })));
        endpoint
    }

    /// Rounds a distant deadline up, so that the keep-alives of idle connections share wake-ups.
    pub fn coalesce(&self, deadline: Instant, now: Instant) -> Instant {
        const DISTANT: Duration = Duration::from_secs(5);
        const STEP_MILLIS: u64 = 100;
        if deadline < now + DISTANT {
            return deadline;
        }
        let millis = (deadline - self.started).as_millis() as u64 + 1;
        self.started + Duration::from_millis(millis.next_multiple_of(STEP_MILLIS))
    }

    pub fn add(&self, ConnectionHandle(index): ConnectionHandle, peer: Rc<PeerConnection>) {
        let mut peers = self.peers.borrow_mut();
        if peers.len() <= index {
            peers.resize(index + 1, None);
        }
        peers[index] = Some(peer);
    }

    pub fn remove(&self, ConnectionHandle(index): ConnectionHandle) {
        self.peers.borrow_mut()[index] = None;
        self.task.wake();
    }

    fn poll_drive(self: &Rc<Self>, cx: &mut Context<'_>, recv_buffer: &mut [u8]) -> Poll<()> {
        let is_over = match &self.acceptor {
            Some(acceptor) => acceptor.is_closed.get(),
            None => self.proto.borrow().open_connections() == 0,
        };
        if is_over {
            return Poll::Ready(());
        }
        self.task.register(cx.waker());
        let mut parts = recv_buffer.chunks_mut(READ_SIZE);
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
        let (socket, mut meta, mut has_more) = (&self.socket, [RecvMeta::default(); BATCH], true);
        for _ in 0..BATCHES_PER_POLL {
            let filled = match socket.poll_receive(cx, &mut buffers, &mut meta) {
                Poll::Ready(Ok(filled)) => filled,
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => {
                    has_more = false;
                    break;
                }
            };
            let now = Instant::now();
            for (meta, buffer) in meta.iter().zip(&buffers).take(filled) {
                let mut packets = BytesMut::from(&buffer[..meta.len]);
                while meta.stride > 0 && packets.len() > meta.stride {
                    self.receive(now, meta, packets.split_to(meta.stride));
                }
                self.receive(now, meta, packets);
            }
        }
        if self
            .acceptor
            .as_ref()
            .is_some_and(|acceptor| self.accept_pending(acceptor))
            || has_more
        {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn receive(&self, now: Instant, meta: &RecvMeta, packet: BytesMut) {
        // A reply would fail with EINVAL, which makes quinn-udp disable offloading permanently.
        if meta.addr.port() == 0 {
            return;
        }
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let mut answer = Vec::new();
        let event =
            (self.proto.borrow_mut()).handle(now, meta.addr, meta.dst_ip, ecn, packet, &mut answer);
        match (event, &self.acceptor) {
            (Some(DatagramEvent::ConnectionEvent(ConnectionHandle(index), event)), _) => {
                if let Some(Some(peer)) = self.peers.borrow().get(index) {
                    peer.receive(event);
                }
            }
            (Some(DatagramEvent::NewConnection(incoming)), Some(acceptor)) => {
                acceptor.pending.borrow_mut().push_back(incoming)
            }
            (Some(DatagramEvent::Response(transmit)), _) => {
                self.send_stateless(Some(transmit), &answer)
            }
            _ => {}
        }
    }

    /// Returns whether more are pending.
    fn accept_pending(self: &Rc<Self>, acceptor: &Acceptor) -> bool {
        let mut pending = acceptor.pending.borrow_mut();
        for incoming in std::iter::from_fn(|| pending.pop_front()).take(HANDSHAKES_PER_POLL) {
            let (mut proto, mut answer) = (self.proto.borrow_mut(), Vec::new());
            if acceptor.handshakes.get() >= HANDSHAKES_BEFORE_RETRY
                && !incoming.remote_address_validated()
                && incoming.may_retry()
            {
                acceptor.retries.increment();
                self.send_stateless(proto.retry(incoming, &mut answer).ok(), &answer);
                continue;
            }
            match proto.accept(incoming, Instant::now(), &mut answer, None) {
                Ok(accepted) => drop(PeerConnection::start(self, accepted)),
                Err(error) => self.send_stateless(error.response, &answer),
            }
        }
        !pending.is_empty()
    }

    /// Replies to a sender that has no connection. If the socket is full, the sender will retry.
    fn send_stateless(&self, transmit: Option<Transmit>, bytes: &[u8]) {
        if let Some(transmit) = transmit {
            self.socket.try_send(&transmit, bytes);
        }
    }
}

/// Shuts the endpoint down when the listener drops it.
pub struct ListenerGuard(pub Rc<Endpoint>);

impl Drop for ListenerGuard {
    fn drop(&mut self) {
        if let Some(acceptor) = &self.0.acceptor {
            acceptor.is_closed.set(true);
            acceptor.accepted.take();
            self.0.task.wake();
        }
    }
}
