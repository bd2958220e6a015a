//! One connection: quinn's state machine, the tasks that wait on it, and the task that drives it.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use menshen_exchange::{Priority, Timer};
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, Dir, Event, StreamEvent, StreamId,
    Transmit, VarInt,
};

use super::endpoint::Endpoint;
use super::path::ValidatedPath;
use crate::flush_delay::FlushDelay;
use crate::write_order::{self, Writer};

/// Bytes that a connection sends before it yields to other tasks.
const SEND_QUANTUM: usize = 256 << 10;

/// Packets that the socket had no room for, and their destination.
type BlockedTransmit = (Transmit, Vec<u8>);

pub struct PeerConnection {
    pub endpoint: Rc<Endpoint>,
    handle: ConnectionHandle,
    state: RefCell<State>,
}

pub struct State {
    pub proto: quinn_proto::Connection,
    pub path: ValidatedPath,
    pub close_reason: Option<ConnectionError>,
    /// Set on a server connection until its handshake ends.
    handshake_deadline: Option<Instant>,
    waiting: HashMap<Wait, Waker>,
    /// Those that wait for flow-control credit, or for room in the send buffer.
    pub writers: HashMap<StreamId, Writer>,
    /// The newest first.
    pub priority_updates: VecDeque<(u64, Priority)>,
    /// Our unidirectional streams, which never end.
    pub control_streams: usize,
    /// Requests whose response has not begun, and the bytes written since the driver last sent.
    pub unanswered: usize,
    pub written: usize,
    flush_delay: FlushDelay,
    /// Woken by any packet, since the acknowledgement of a reset has no event.
    pub next_packet: Option<Waker>,
    /// The driver task's waker, unless it has already been woken.
    driver: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    Handshake,
    Accept(Dir),
    Open(Dir),
    Read(StreamId),
    /// For the peer's STOP_SENDING.
    Stop(StreamId),
}

impl State {
    pub fn wait<T>(&mut self, what: Wait, cx: &Context<'_>) -> Poll<T> {
        if !cx.waker().will_wake(Waker::noop()) {
            self.waiting
                .entry(what)
                .or_insert_with(|| cx.waker().clone())
                .clone_from(cx.waker());
        }
        Poll::Pending
    }

    pub fn cancel_wait(&mut self, what: Wait) {
        self.waiting.remove(&what);
    }

    /// Call it when there may be something to send.
    pub fn wake_driver(&mut self) {
        self.driver.take().into_iter().for_each(Waker::wake);
    }

    pub fn close(&mut self, code: VarInt, reason: &'static [u8]) {
        if self.close_reason.is_none() {
            self.proto
                .close(Instant::now(), code, Bytes::from_static(reason));
            self.end(ConnectionError::LocallyClosed);
        }
    }

    fn end(&mut self, reason: ConnectionError) {
        self.close_reason.get_or_insert(reason);
        let waiting = self
            .waiting
            .drain()
            .map(|(_, waker)| waker)
            .chain(self.writers.drain().map(|(_, it)| it.waker));
        waiting.chain(self.next_packet.take()).for_each(Waker::wake);
        self.wake_driver();
    }
}

impl PeerConnection {
    pub fn start(
        endpoint: &Rc<Endpoint>,
        (handle, proto): (ConnectionHandle, quinn_proto::Connection),
    ) -> Rc<Self> {
        let handshake_deadline = endpoint.acceptor.as_ref().map(|acceptor| {
            acceptor.handshakes.update(|count| count + 1);
            Instant::now() + acceptor.handshake_timeout
        });
        let peer = Rc::new(Self {
            endpoint: endpoint.clone(),
            handle,
            state: RefCell::new(State {
                path: ValidatedPath::new(&proto),
                proto,
                close_reason: None,
                handshake_deadline,
                waiting: HashMap::default(),
                writers: HashMap::default(),
                priority_updates: VecDeque::new(),
                control_streams: 0,
                unanswered: 0,
                written: 0,
                flush_delay: FlushDelay::default(),
                next_packet: None,
                driver: None,
            }),
        });
        endpoint.add(handle, peer.clone());
        // Before the driver starts, so that HTTP/3's SETTINGS go out with the first flight.
        peer.dispatch_events(&mut peer.state());
        tokio::task::spawn_local(peer.clone().drive());
        peer
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Readers are woken before the driver, so that their responses go out with the
    /// acknowledgement.
    pub fn receive(self: &Rc<Self>, event: ConnectionEvent) {
        let state = &mut *self.state();
        let before = state.proto.remote_address();
        state.proto.handle_event(event);
        state.path.on_packet_received(&mut state.proto);
        if let Some(acceptor) = &self.endpoint.acceptor
            && state.proto.remote_address() != before
        {
            acceptor.migrations.increment();
        }
        self.dispatch_events(state);
        state.next_packet.take().into_iter().for_each(Waker::wake);
        state.wake_driver();
    }

    fn dispatch_events(self: &Rc<Self>, state: &mut State) {
        let mut writers = Vec::new();
        while let Some(event) = state.proto.poll() {
            let satisfied = match event {
                // Accept it before the handshake ends, so that early data is served.
                Event::HandshakeDataReady => {
                    if let Some(acceptor) = &self.endpoint.acceptor {
                        acceptor.accepted.borrow_mut().push_back(self.clone());
                        acceptor.accept_waker.wake();
                    }
                    continue;
                }
                Event::Connected => {
                    self.end_handshake(state);
                    Wait::Handshake
                }
                Event::ConnectionLost { reason } => {
                    state.end(reason);
                    continue;
                }
                Event::Stream(StreamEvent::Opened { dir }) => Wait::Accept(dir),
                Event::Stream(StreamEvent::Available { dir }) => Wait::Open(dir),
                Event::Stream(StreamEvent::Readable { id }) => Wait::Read(id),
                Event::Stream(StreamEvent::Writable { id }) => {
                    writers.extend(state.writers.remove(&id));
                    continue;
                }
                Event::Stream(StreamEvent::Stopped { id, .. }) => {
                    writers.extend(state.writers.remove(&id));
                    Wait::Stop(id)
                }
                Event::Stream(StreamEvent::Finished { .. })
                | Event::DatagramReceived
                | Event::DatagramsUnblocked => continue,
            };
            state
                .waiting
                .remove(&satisfied)
                .into_iter()
                .for_each(Waker::wake);
        }
        // The first writer to run takes all the credit.
        if writers.len() > 1 {
            for writer in &mut writers {
                let update = state
                    .priority_updates
                    .iter()
                    .find(|(id, _)| *id == writer.id);
                writer.priority = update.map_or(writer.priority, |(_, priority)| *priority);
            }
            write_order::sort(&mut writers, Instant::now());
        }
        writers.into_iter().for_each(|it| it.waker.wake());
    }

    fn end_handshake(&self, state: &mut State) {
        if let Some((acceptor, _)) = self
            .endpoint
            .acceptor
            .as_ref()
            .zip(state.handshake_deadline.take())
        {
            acceptor.handshakes.update(|count| count - 1);
        }
    }

    async fn drive(self: Rc<Self>) {
        let mut timer = Timer::default();
        while let Some(blocked) = poll_fn(|cx| self.poll_drive(cx, &mut timer)).await {
            let socket = &self.endpoint.socket;
            Box::pin(socket.send(&blocked.0, &blocked.1)).await;
        }
    }

    /// Ready with packets that the socket had no room for, or with `None` at the connection's end.
    fn poll_drive(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        timer: &mut Timer,
    ) -> Poll<Option<Box<BlockedTransmit>>> {
        let (state, socket) = (&mut *self.state(), &self.endpoint.socket);
        let (mut packets, mut sent) = (self.endpoint.send_buffer.borrow_mut(), 0);
        state.driver = None;
        if state
            .flush_delay
            .should_wait(cx, state.written, state.unanswered)
        {
            return Poll::Pending;
        }
        state.written = 0;
        loop {
            let now = Instant::now();
            if state
                .handshake_deadline
                .is_some_and(|deadline| deadline <= now)
            {
                state.close(VarInt::default(), b"limits.head_timeout");
                self.end_handshake(state);
            }
            if state
                .proto
                .poll_timeout()
                .is_some_and(|deadline| deadline <= now)
            {
                state.proto.handle_timeout(now);
            }
            self.dispatch_events(state);
            if !self.forward_endpoint_events(state) {
                return Poll::Ready(None);
            }
            let batch = socket.max_segments(state.proto.current_mtu());
            packets.clear();
            let unvalidated = state.path.before_sending(&state.proto);
            let Some(transmit) = state.proto.poll_transmit(now, batch, &mut packets) else {
                // `poll_transmit` may itself end the connection, as when packet numbers run out.
                if state.proto.is_drained() {
                    continue;
                }
                let deadline = state
                    .proto
                    .poll_timeout()
                    .into_iter()
                    .chain(state.handshake_deadline)
                    .min();
                if deadline.is_some_and(|deadline| {
                    timer
                        .poll_until(cx, self.endpoint.coalesce(deadline, now).into())
                        .is_ready()
                }) {
                    break;
                }
                state.driver = Some(cx.waker().clone());
                return Poll::Pending;
            };
            if let Some(before) = unvalidated {
                state.path.after_sending(&state.proto, before, &transmit);
            }
            if !socket.try_send(&transmit, &packets) {
                return Poll::Ready(Some(Box::new((transmit, packets.clone()))));
            }
            sent += transmit.size;
            if sent >= SEND_QUANTUM {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns false once the endpoint has dropped the connection, whose handle may then be reused.
    fn forward_endpoint_events(&self, state: &mut State) -> bool {
        while let Some(event) = state.proto.poll_endpoint_events() {
            let is_last = event.is_drained();
            let reply = self
                .endpoint
                .proto
                .borrow_mut()
                .handle_event(self.handle, event);
            if is_last {
                self.endpoint.remove(self.handle);
                self.end_handshake(state);
                state.end(ConnectionError::LocallyClosed);
                return false;
            }
            reply
                .into_iter()
                .for_each(|reply| state.proto.handle_event(reply));
        }
        true
    }
}
