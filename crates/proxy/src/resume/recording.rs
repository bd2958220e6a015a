//! One answer that outlives its client: its bytes, its readers, and when it expires. It lives on the
//! worker that began it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use http_body::Body as _;
use http_body_util::BodyExt;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::CONTENT_LENGTH;
use menshen_exchange::sse::is_plain_event_stream;
use menshen_exchange::{Body, RequestContext, Response, Timer};
use menshen_runtime::memory_budget::Reservation;
use smallvec::SmallVec;
use tokio::time::{Instant, timeout};

use super::binding::{Binding, Digest};
use super::framer::Framer;
use super::id::StreamId;
use super::log::Log;
use super::protocol::{Action, Chunk, End, Opened, POLL_TIME, Reply, StoredHead};
use super::recordings::{Recordings, Standing};
use crate::shared_memory::Owner;

/// The id before the first event, for a client that has seen none or cannot read ids.
const STREAM_ID: Name = Name::from_static("menshen-stream-id");
/// What an answer costs beside its bytes: its task, its head and its place in the tables.
const OVERHEAD: usize = 4 << 10;
const MAX_CHUNK: usize = 64 << 10;
/// Sent bytes may wait in a slow client's buffers, so they are kept this much beyond the window.
const DELIVERY_MARGIN: Duration = Duration::from_secs(120);

/// What a recording takes from its route and its request.
pub struct Terms {
    pub window: Duration,
    pub owner: Owner,
    /// How many of the owner's answers may go on without a reader, on each worker.
    pub max_unread: usize,
    pub join_key: Option<Digest>,
    /// A client that hangs up has cancelled, as if by a reset.
    pub closing_cancels: bool,
    /// That of the fetch from the origin.
    pub context: Rc<RequestContext>,
}

pub struct Recording {
    pub id: StreamId,
    pub terms: Terms,
    all: Weak<Recordings>,
    state: RefCell<State>,
}

struct State {
    binding: Binding,
    head: Option<StoredHead>,
    is_event_stream: bool,
    log: Log,
    memory: Reservation,
    end: Option<End>,
    /// Set with `end`. Only comments or an unfinished event lie beyond it.
    last_event_end: u64,
    is_removed: bool,
    /// The furthest that any reader has read.
    delivered: u64,
    /// Each resumption begins a new one, and ends the readers of the last.
    epoch: u32,
    readers: u32,
    /// Those on this worker, which need not prove that they are still there.
    local_readers: u32,
    last_seen: Instant,
    /// Whether another request has come for it.
    was_resumed: bool,
    was_cut_short: bool,
    standing: Standing,
    waiting_readers: SmallVec<[Waker; 1]>,
    /// The task that reads the origin, and ends the recording when it expires.
    task: Option<Waker>,
    needs_room: bool,
}

impl State {
    fn wake_readers(&mut self) {
        self.waiting_readers.drain(..).for_each(Waker::wake);
    }

    fn wake_task(&self) {
        self.task.iter().for_each(Waker::wake_by_ref);
    }

    fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        if !self
            .waiting_readers
            .iter()
            .any(|it| it.will_wake(cx.waker()))
        {
            self.waiting_readers.push(cx.waker().clone());
        }
        Poll::Pending
    }

    /// Returns false, and reserves no more, if the budget lacks the room.
    fn reserve(&mut self) -> bool {
        let (wanted, held) = (OVERHEAD + self.log.capacity(), self.memory.size());
        if wanted < held {
            self.memory.shrink_to(wanted);
        }
        wanted <= held || self.memory.grow(wanted - held)
    }

    /// A made-up offset would begin the replay inside an event.
    fn is_event_start(&self, offset: u64) -> bool {
        let before = offset.checked_sub(2).and_then(|at| self.log.read(at, 2));
        self.is_event_stream && offset <= self.log.end() && before.is_none_or(|it| it == b"\n\n")
    }
}

impl Recording {
    /// It starts with one reader, on this worker.
    pub fn new(id: StreamId, all: &Rc<Recordings>, binding: Binding, terms: Terms) -> Self {
        let state = State {
            binding,
            head: None,
            is_event_stream: false,
            log: Log::default(),
            memory: all.relay.memory.reservation(terms.owner),
            end: None,
            last_event_end: 0,
            is_removed: false,
            delivered: 0,
            epoch: 0,
            readers: 1,
            local_readers: 1,
            last_seen: Instant::now(),
            was_resumed: false,
            was_cut_short: false,
            standing: Standing::Needed,
            waiting_readers: SmallVec::new(),
            task: None,
            needs_room: false,
        };
        Self {
            id,
            terms,
            all: Rc::downgrade(all),
            state: state.into(),
        }
    }

    /// Runs `work`, which fills the recording, and keeps the result until it expires.
    pub async fn run(self: Rc<Self>, work: impl Future<Output = ()>) {
        let _removal = scopeguard::guard((), |()| self.remove());
        self.make_room();
        let (mut work, mut timer) = (pin!(work.fuse()), Timer::default());
        poll_fn(|cx| {
            if self.poll_expired(cx, &mut timer).is_pending() {
                let _ = work.as_mut().poll(cx);
                return self.poll_expired(cx, &mut timer);
            }
            Poll::Ready(())
        })
        .await;
    }

    fn poll_expired(&self, cx: &mut Context<'_>, timer: &mut Timer) -> Poll<()> {
        let mut state = self.state.borrow_mut();
        state.task.get_or_insert_with(|| cx.waker().clone());
        let patience = match (state.is_removed, state.local_readers, state.readers) {
            (true, ..) => return Poll::Ready(()),
            (_, 1.., _) => return Poll::Pending,
            (_, _, 0) => Duration::ZERO,
            // A reader elsewhere may be held up by its client, or may have died unheard.
            _ => (self.all.upgrade())
                .map_or(POLL_TIME, |all| all.relay.limits.write_timeout + POLL_TIME),
        };
        timer.poll_until(cx, state.last_seen + self.terms.window + patience)
    }

    /// Frees it, and stops its origin.
    pub fn remove(&self) {
        let mut state = self.state.borrow_mut();
        if std::mem::replace(&mut state.is_removed, true) {
            return;
        }
        state.log = Log::default();
        state.memory.shrink_to(0);
        state.wake_readers();
        if let Some(all) = self.all.upgrade() {
            all.forget(self, &mut state.standing);
        }
        state.wake_task();
    }

    /// Stores the head, and returns the work of reading the body.
    pub fn record(self: &Rc<Self>, response: Response) -> impl Future<Output = ()> + use<> {
        let (mut head, body) = response.into_parts();
        let framer = is_plain_event_stream(&head.headers).then(|| Framer::new(self.id));
        if framer.is_some() {
            head.headers.remove(CONTENT_LENGTH);
            head.headers.insert(STREAM_ID, format!("{}.0", self.id));
        }
        let length = body.size_hint().exact().filter(|_| framer.is_none());
        let mut state = self.state.borrow_mut();
        state.binding.add_cookies(&head.headers);
        (state.head, state.is_event_stream) =
            (Some(StoredHead::new(&head, length)), framer.is_some());
        state.wake_readers();
        if state.was_resumed {
            self.count_resumption();
        }
        self.clone().pump(body, framer)
    }

    async fn pump(self: Rc<Self>, mut body: Body, mut framer: Option<Framer>) {
        thread_local!(static FRAMED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let end = loop {
            let data = match body.frame().await {
                Some(Ok(frame)) => frame.into_data().unwrap_or_default(),
                Some(Err(failure)) => break End::Failed(Some(failure)),
                None => break End::Complete,
            };
            match &mut framer {
                Some(framer) => FRAMED.with_borrow_mut(|framed| {
                    framer.feed(&data, framed);
                    self.append(framed);
                }),
                None => self.append(&data),
            }
            drop(data);
            if body.is_end_stream() {
                break End::Complete;
            }
            poll_fn(|_| self.poll_room()).await;
            // A fast origin must not keep the readers from their turn.
            tokio::task::coop::consume_budget().await;
        };
        // This records the tokens, which the last chunk reports.
        drop(body);
        if let (End::Failed(_), Some(all)) = (&end, self.all.upgrade()) {
            all.release_join_key(&self);
        }
        let mut state = self.state.borrow_mut();
        state.end = Some(end);
        state.last_event_end = framer.map_or(state.log.end(), |it| it.last_event_end());
        state.wake_readers();
        drop(state);
        self.make_room();
        self.update_standing();
    }

    fn append(&self, bytes: &[u8]) {
        let mut state = self.state.borrow_mut();
        if !state.is_removed {
            state.log.append(bytes);
            state.wake_readers();
        }
    }

    /// While unsent bytes fill its memory, the origin is not read. So nothing unsent is ever lost.
    fn poll_room(&self) -> Poll<()> {
        if self.make_room() {
            return Poll::Ready(());
        }
        self.state.borrow_mut().needs_room = true;
        Poll::Pending
    }

    /// Drops finished answers of the same owner, and then its own oldest sent bytes, until it fits.
    fn make_room(&self) -> bool {
        let (Some(all), mut state) = (self.all.upgrade(), self.state.borrow_mut()) else {
            return true;
        };
        if state.is_removed
            || state.memory.size() == OVERHEAD + state.log.capacity()
                && state.log.capacity() <= all.relay.limits.resume_size
        {
            return true;
        }
        let delivered = state.delivered;
        // A retry joins from the start, however old that is.
        let is_stale = |at: Instant| {
            self.terms.join_key.is_none() && at.elapsed() > self.terms.window + DELIVERY_MARGIN
        };
        while state.log.oldest_filled_at().is_some_and(is_stale)
            && state.log.drop_oldest_before(delivered)
        {}
        loop {
            let fits = state.log.capacity() <= all.relay.limits.resume_size;
            if fits && state.reserve() {
                return true;
            }
            if fits && all.evict_finished(self.terms.owner) {
                continue;
            }
            if !state.log.drop_oldest_before(delivered) {
                return state.log.capacity() == 0;
            }
            if fits && !std::mem::replace(&mut state.was_cut_short, true) {
                all.evictions.increment();
            }
        }
    }

    fn update_standing(&self) {
        let (Some(all), mut state) = (self.all.upgrade(), self.state.borrow_mut()) else {
            return;
        };
        let standing = match &state.end {
            _ if state.is_removed => return,
            _ if state.readers > 0 => Standing::Needed,
            None => Standing::Unread,
            Some(_) if state.delivered < state.log.end() => Standing::Needed,
            Some(_) => Standing::Finished(state.last_seen),
        };
        let is_paid_for = state.readers > 0 || state.memory.size() >= OVERHEAD;
        if !(is_paid_for && all.set_standing(self, &mut state.standing, standing)) {
            all.evictions.increment();
            drop(state);
            self.remove();
        }
    }

    fn count_resumption(&self) {
        let hook = self.terms.context.stream_state().on_resumed.take();
        hook.into_iter().for_each(|count| count());
    }

    /// Answers a reader, which `is_local` if it is on this worker.
    pub async fn act(&self, action: Action, is_local: bool) -> Reply {
        match action {
            Action::Resume { binding, from } => self.resume(&binding, from, is_local),
            Action::Join { key } => self.join(key, is_local),
            Action::Cancel { binding } if self.state.borrow().binding.is_same_caller(&binding) => {
                self.remove();
                Reply::Done
            }
            Action::Cancel { .. } => Reply::Gone,
            Action::Head => self.wait_for(|cx| self.poll_head(cx)).await,
            Action::Read { epoch, from } => {
                self.wait_for(|cx| self.poll_read(cx, epoch, from)).await
            }
            Action::Close { epoch, is_reset } => self.close(epoch, is_reset, is_local),
        }
    }

    async fn wait_for(&self, poll: impl FnMut(&mut Context<'_>) -> Poll<Reply>) -> Reply {
        self.state.borrow_mut().last_seen = Instant::now();
        timeout(POLL_TIME, poll_fn(poll))
            .await
            .unwrap_or(Reply::Pending)
    }

    fn resume(&self, binding: &Binding, from: u64, is_local: bool) -> Reply {
        let mut state = self.state.borrow_mut();
        if !state.binding.is_same_request(binding) || !state.is_event_start(from) {
            return Reply::Gone;
        }
        if from < state.log.start() {
            return Reply::Trimmed;
        }
        // The last reader's connection may be dead without our knowing.
        (state.epoch, state.readers, state.local_readers) = (state.epoch.wrapping_add(1), 0, 0);
        // What was sent into that connection has not arrived.
        state.delivered = from;
        drop(state);
        self.open(from, is_local)
    }

    fn join(&self, key: Digest, is_local: bool) -> Reply {
        match &mut *self.state.borrow_mut() {
            _ if self.terms.join_key != Some(key) => return Reply::Gone,
            State {
                end: Some(End::Failed(_)),
                ..
            } => return Reply::Gone,
            state if state.log.start() > 0 => return Reply::Trimmed,
            _ => {}
        }
        self.open(0, is_local)
    }

    fn open(&self, from: u64, is_local: bool) -> Reply {
        let mut state = self.state.borrow_mut();
        state.readers += 1;
        state.local_readers += u32::from(is_local);
        state.last_seen = Instant::now();
        state.wake_readers();
        let opened = Opened {
            epoch: state.epoch,
            trace_id: self.terms.context.trace_id().to_string(),
            generation: self.terms.context.generation(),
            end: state.end.clone().filter(|_| from >= state.last_event_end),
        };
        // A client that had everything has lost nothing.
        state.was_resumed |= opened.end.is_none();
        if state.was_resumed {
            self.count_resumption();
        }
        state.wake_task();
        drop(state);
        self.update_standing();
        Reply::Opened(opened.into())
    }

    fn close(&self, epoch: u32, is_reset: bool, is_local: bool) -> Reply {
        let mut state = self.state.borrow_mut();
        if epoch == state.epoch {
            state.readers = state.readers.saturating_sub(1);
            state.local_readers = state.local_readers.saturating_sub(is_local.into());
            state.last_seen = Instant::now();
            state.wake_readers();
            let is_cancelled = (is_reset || self.terms.closing_cancels)
                && state.readers == 0
                && state.end.is_none();
            state.wake_task();
            drop(state);
            match is_cancelled {
                true => self.remove(),
                false => self.update_standing(),
            }
        }
        Reply::Done
    }

    fn poll_head(&self, cx: &Context<'_>) -> Poll<Reply> {
        let mut state = self.state.borrow_mut();
        match &state.head {
            _ if state.is_removed => Poll::Ready(Reply::Gone),
            Some(head) => Poll::Ready(Reply::Head(head.clone())),
            None => state.wait(cx),
        }
    }

    pub fn poll_read(&self, cx: &Context<'_>, epoch: u32, from: u64) -> Poll<Reply> {
        let mut state = self.state.borrow_mut();
        if state.is_removed || state.epoch != epoch {
            return Poll::Ready(Reply::Gone);
        }
        if from == state.log.end() && state.end.is_none() {
            return state.wait(cx);
        }
        let Some(bytes) = state.log.read(from, MAX_CHUNK) else {
            return Poll::Ready(Reply::Trimmed);
        };
        let until = from + bytes.len() as u64;
        state.delivered = state.delivered.max(until);
        if std::mem::take(&mut state.needs_room) {
            state.wake_task();
        }
        let end = state.end.clone().filter(|_| until == state.log.end());
        let last = end.map(|end| (end, self.terms.context.generation()));
        Poll::Ready(Reply::Chunk(Chunk { bytes, last }))
    }
}
