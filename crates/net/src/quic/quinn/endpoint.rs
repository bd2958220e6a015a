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
use menshen_runtime::panic_guard::vital;
use quinn_proto::{
    ConnectionHandle, DatagramEvent, EcnCodepoint, EndpointConfig, Incoming, ServerConfig, Transmit,
};
use quinn_udp::RecvMeta;
use tokio::task::spawn_local;

use super::connection::Peer;
use super::socket::Socket;
use crate::quic::HANDSHAKES_BEFORE_RETRY;

/// Buffers filled by one receive call. Each may hold 64 KiB of one sender's packets.
const BATCH: usize = 16;
const READ_SIZE: usize = 64 << 10;
/// The work done before yielding to other tasks. A handshake costs as much as 100 packets.
const BATCHES_IN_A_TURN: usize = 4;
const HANDSHAKES_IN_A_TURN: usize = 4;

pub struct Endpoint {
    pub machine: RefCell<quinn_proto::Endpoint>,
    pub socket: Socket,
    /// Indexed by handle, which quinn keeps small.
    peers: RefCell<Vec<Option<Rc<Peer>>>>,
    /// Shared by the connections for building packets.
    pub packets: RefCell<Vec<u8>>,
    task: AtomicWaker,
    /// `None` for a client endpoint, which ends with its only connection.
    pub door: Option<Door>,
}

pub struct Door {
    pub handshake_timeout: Duration,
    pub migrations: Counter,
    pub retries: Counter,
    pub handshakes: Cell<usize>,
    /// Bounded by `MAX_INCOMING`.
    pub knocking: RefCell<VecDeque<Incoming>>,
    /// Connections that can carry requests. The listener takes them all when it is next polled.
    pub admitted: RefCell<VecDeque<Rc<Peer>>>,
    pub listener: AtomicWaker,
    /// The listener was dropped, so the socket should close.
    pub is_shut: Cell<bool>,
}

impl Endpoint {
    pub fn start(
        socket: Socket,
        config: EndpointConfig,
        server: Option<(ServerConfig, Door)>,
    ) -> Rc<Self> {
        let (server, door) = server.unzip();
        let machine = quinn_proto::Endpoint::new(
            Arc::new(config),
            server.map(Arc::new),
            !socket.may_fragment(),
            None,
        );
        let endpoint = Rc::new(Self {
            machine: machine.into(),
            socket,
            peers: RefCell::default(),
            packets: RefCell::default(),
            task: AtomicWaker::new(),
            door,
        });
        let (this, mut space) = (endpoint.clone(), vec![0; BATCH * READ_SIZE]);
        spawn_local(vital(poll_fn(move |cx| this.poll_turn(cx, &mut space))));
        endpoint
    }

    pub fn add(&self, ConnectionHandle(index): ConnectionHandle, peer: Rc<Peer>) {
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

    fn poll_turn(self: &Rc<Self>, cx: &mut Context<'_>, space: &mut [u8]) -> Poll<()> {
        let is_over = match &self.door {
            Some(door) => door.is_shut.get(),
            None => self.machine.borrow().open_connections() == 0,
        };
        if is_over {
            return Poll::Ready(());
        }
        self.task.register(cx.waker());
        let mut parts = space.chunks_mut(READ_SIZE);
        let mut buffers: [_; BATCH] =
            std::array::from_fn(|_| IoSliceMut::new(parts.next().unwrap_or_default()));
        let (socket, mut about, mut has_more) = (&self.socket, [RecvMeta::default(); BATCH], true);
        for _ in 0..BATCHES_IN_A_TURN {
            let filled = match socket.poll_receive(cx, &mut buffers, &mut about) {
                Poll::Ready(Ok(filled)) => filled,
                Poll::Ready(Err(_)) => return Poll::Ready(()),
                Poll::Pending => {
                    has_more = false;
                    break;
                }
            };
            let now = Instant::now();
            for (about, buffer) in about.iter().zip(&buffers).take(filled) {
                let mut packets = BytesMut::from(&buffer[..about.len]);
                while about.stride > 0 && packets.len() > about.stride {
                    self.receive(now, about, packets.split_to(about.stride));
                }
                self.receive(now, about, packets);
            }
        }
        if self.door.as_ref().is_some_and(|door| self.let_in(door)) || has_more {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn receive(&self, now: Instant, about: &RecvMeta, packet: BytesMut) {
        // A reply would fail with EINVAL, which makes quinn-udp disable offloading permanently.
        if about.addr.port() == 0 {
            return;
        }
        let ecn = about.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        let mut answer = Vec::new();
        let event = (self.machine.borrow_mut()).handle(
            now,
            about.addr,
            about.dst_ip,
            ecn,
            packet,
            &mut answer,
        );
        match (event, &self.door) {
            (Some(DatagramEvent::ConnectionEvent(ConnectionHandle(index), event)), _) => {
                if let Some(Some(peer)) = self.peers.borrow().get(index) {
                    peer.receive(event);
                }
            }
            (Some(DatagramEvent::NewConnection(incoming)), Some(door)) => {
                door.knocking.borrow_mut().push_back(incoming)
            }
            (Some(DatagramEvent::Response(transmit)), _) => self.answer(Some(transmit), &answer),
            _ => {}
        }
    }

    /// Returns whether more are pending.
    fn let_in(self: &Rc<Self>, door: &Door) -> bool {
        let mut knocking = door.knocking.borrow_mut();
        for incoming in std::iter::from_fn(|| knocking.pop_front()).take(HANDSHAKES_IN_A_TURN) {
            let (mut machine, mut answer) = (self.machine.borrow_mut(), Vec::new());
            if door.handshakes.get() >= HANDSHAKES_BEFORE_RETRY
                && !incoming.remote_address_validated()
                && incoming.may_retry()
            {
                door.retries.increment();
                self.answer(machine.retry(incoming, &mut answer).ok(), &answer);
                continue;
            }
            match machine.accept(incoming, Instant::now(), &mut answer, None) {
                Ok(accepted) => drop(Peer::start(self, accepted)),
                Err(refusal) => self.answer(refusal.response, &answer),
            }
        }
        !knocking.is_empty()
    }

    /// Replies to a sender that has no connection. If the socket is full, the sender will retry.
    fn answer(&self, transmit: Option<Transmit>, bytes: &[u8]) {
        if let Some(transmit) = transmit {
            self.socket.try_send(&transmit, bytes);
        }
    }
}

/// Shuts the endpoint down when the listener drops it.
pub struct Listening(pub Rc<Endpoint>);

impl Drop for Listening {
    fn drop(&mut self) {
        if let Some(door) = &self.0.door {
            door.is_shut.set(true);
            door.admitted.take();
            self.0.task.wake();
        }
    }
}
