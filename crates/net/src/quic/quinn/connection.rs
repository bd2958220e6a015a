//! One connection: quinn's state machine, the tasks that wait on it, and the task that drives it.

use std::cell::{RefCell, RefMut};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::Bytes;
use foldhash::HashMap;
use menshen_exchange::Timer;
use quinn_proto::{
    ConnectionError, ConnectionEvent, ConnectionHandle, Dir, Event, StreamEvent, StreamId,
    Transmit, VarInt,
};

use super::endpoint::Endpoint;
use super::path::ProvenPath;

/// Bytes that a connection sends before it yields to other tasks.
const TURN: usize = 256 << 10;

/// Packets that the socket had no room for, and their destination.
type Unsent = (Transmit, Vec<u8>);

pub struct Peer {
    pub endpoint: Rc<Endpoint>,
    handle: ConnectionHandle,
    state: RefCell<State>,
}

pub struct State {
    pub machine: quinn_proto::Connection,
    pub path: ProvenPath,
    pub ended: Option<ConnectionError>,
    /// Set on a server connection until its handshake ends.
    handshake_by: Option<Instant>,
    /// For a writer, the number is the sequence number of its last write.
    waiting: HashMap<Wait, (u64, Waker)>,
    pub turns: u64,
    /// Woken by any packet, since the acknowledgement of a reset has no event.
    pub next_packet: Option<Waker>,
    /// The driver task's waker, unless it has already been woken.
    sender: Option<Waker>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wait {
    Handshake,
    Accept(Dir),
    Open(Dir),
    Read(StreamId),
    /// For flow-control credit, or for the peer's STOP_SENDING.
    Write(StreamId),
}

impl State {
    pub fn wait<T>(&mut self, what: Wait, cx: &Context<'_>) -> Poll<T> {
        self.wait_after(0, what, cx)
    }

    pub fn wait_after<T>(&mut self, turn: u64, what: Wait, cx: &Context<'_>) -> Poll<T> {
        if !cx.waker().will_wake(Waker::noop()) {
            let (last, waker) = self
                .waiting
                .entry(what)
                .or_insert_with(|| (turn, cx.waker().clone()));
            *last = turn;
            waker.clone_from(cx.waker());
        }
        Poll::Pending
    }

    pub fn forget(&mut self, what: Wait) {
        self.waiting.remove(&what);
    }

    /// Call it when there may be something to send.
    pub fn nudge(&mut self) {
        self.sender.take().into_iter().for_each(Waker::wake);
    }

    pub fn close(&mut self, code: VarInt, reason: &'static [u8]) {
        if self.ended.is_none() {
            self.machine
                .close(Instant::now(), code, Bytes::from_static(reason));
            self.end(ConnectionError::LocallyClosed);
        }
    }

    fn end(&mut self, why: ConnectionError) {
        self.ended.get_or_insert(why);
        let waiting = self.waiting.drain().map(|(_, (_, waker))| waker);
        waiting.chain(self.next_packet.take()).for_each(Waker::wake);
        self.nudge();
    }
}

impl Peer {
    pub fn start(
        endpoint: &Rc<Endpoint>,
        (handle, machine): (ConnectionHandle, quinn_proto::Connection),
    ) -> Rc<Self> {
        let handshake_by = endpoint.door.as_ref().map(|door| {
            door.handshakes.update(|count| count + 1);
            Instant::now() + door.handshake_timeout
        });
        let peer = Rc::new(Self {
            endpoint: endpoint.clone(),
            handle,
            state: RefCell::new(State {
                path: ProvenPath::new(&machine),
                machine,
                ended: None,
                handshake_by,
                waiting: HashMap::default(),
                turns: 0,
                next_packet: None,
                sender: None,
            }),
        });
        endpoint.add(handle, peer.clone());
        // Before the driver starts, so that HTTP/3's SETTINGS go out with the first flight.
        peer.announce(&mut peer.state());
        tokio::task::spawn_local(peer.clone().keep_sending());
        peer
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.state.borrow_mut()
    }

    /// Readers are woken before the driver, so that their responses go out with the
    /// acknowledgement.
    pub fn receive(self: &Rc<Self>, event: ConnectionEvent) {
        let state = &mut *self.state();
        let before = state.machine.remote_address();
        state.machine.handle_event(event);
        state.path.received(&mut state.machine);
        if let Some(door) = &self.endpoint.door
            && state.machine.remote_address() != before
        {
            door.migrations.increment();
        }
        self.announce(state);
        state.next_packet.take().into_iter().for_each(Waker::wake);
        state.nudge();
    }

    fn announce(self: &Rc<Self>, state: &mut State) {
        let mut writers = Vec::new();
        while let Some(event) = state.machine.poll() {
            let over = match event {
                // Accept it before the handshake ends, so that early data is served.
                Event::HandshakeDataReady => {
                    if let Some(door) = &self.endpoint.door {
                        door.admitted.borrow_mut().push_back(self.clone());
                        door.listener.wake();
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
                Event::Stream(StreamEvent::Writable { id } | StreamEvent::Stopped { id, .. }) => {
                    Wait::Write(id)
                }
                Event::Stream(StreamEvent::Finished { .. })
                | Event::DatagramReceived
                | Event::DatagramsUnblocked => continue,
            };
            match (over, state.waiting.remove(&over)) {
                (Wait::Write(_), writer) => writers.extend(writer),
                (_, Some((_, waker))) => waker.wake(),
                (_, None) => {}
            }
        }
        // The first writer to run takes all the credit, and quinn reports writers in reverse order
        // of blocking, which would starve those in the middle. So wake the least recent writer
        // first.
        writers.sort_unstable_by_key(|(turn, _)| *turn);
        writers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    fn end_handshake(&self, state: &mut State) {
        if let Some((door, _)) = self.endpoint.door.as_ref().zip(state.handshake_by.take()) {
            door.handshakes.update(|count| count - 1);
        }
    }

    async fn keep_sending(self: Rc<Self>) {
        let mut timer = Timer::default();
        while let Some(blocked) = poll_fn(|cx| self.poll_turn(cx, &mut timer)).await {
            let socket = &self.endpoint.socket;
            Box::pin(socket.send(&blocked.0, &blocked.1)).await;
        }
    }

    /// Ready with packets that the socket had no room for, or with `None` at the connection's end.
    fn poll_turn(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        timer: &mut Timer,
    ) -> Poll<Option<Box<Unsent>>> {
        let (state, socket) = (&mut *self.state(), &self.endpoint.socket);
        let (mut packets, mut sent) = (self.endpoint.packets.borrow_mut(), 0);
        state.sender = None;
        loop {
            let now = Instant::now();
            if state.handshake_by.is_some_and(|deadline| deadline <= now) {
                state.close(VarInt::default(), b"limits.head_timeout");
                self.end_handshake(state);
            }
            if state
                .machine
                .poll_timeout()
                .is_some_and(|deadline| deadline <= now)
            {
                state.machine.handle_timeout(now);
            }
            self.announce(state);
            if !self.tell_endpoint(state) {
                return Poll::Ready(None);
            }
            let batch = socket.batch_of(state.machine.current_mtu());
            packets.clear();
            let unproven = state.path.before_sending(&state.machine);
            let Some(transmit) = state.machine.poll_transmit(now, batch, &mut packets) else {
                // `poll_transmit` may itself end the connection, as when packet numbers run out.
                if state.machine.is_drained() {
                    continue;
                }
                let deadline = state
                    .machine
                    .poll_timeout()
                    .into_iter()
                    .chain(state.handshake_by)
                    .min();
                if deadline.is_some_and(|deadline| timer.poll_until(cx, deadline.into()).is_ready())
                {
                    break;
                }
                state.sender = Some(cx.waker().clone());
                return Poll::Pending;
            };
            if let Some(before) = unproven {
                state.path.after_sending(&state.machine, before, &transmit);
            }
            if !socket.try_send(&transmit, &packets) {
                return Poll::Ready(Some(Box::new((transmit, packets.clone()))));
            }
            sent += transmit.size;
            if sent >= TURN {
                break;
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Returns false once the endpoint has dropped the connection, whose handle may then be reused.
    fn tell_endpoint(&self, state: &mut State) -> bool {
        while let Some(event) = state.machine.poll_endpoint_events() {
            let is_last = event.is_drained();
            let reply = self
                .endpoint
                .machine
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
                .for_each(|reply| state.machine.handle_event(reply));
        }
        true
    }
}
