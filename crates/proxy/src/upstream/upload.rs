//! A request's body on its way to an origin. The connection reads it on a task of its own, while
//! the wait for the response follows its progress.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, BodyTimeout, Failure, Sink, copy_if_small, send_body};
use proxy_config::Limits;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

/// A body is buffered for retries up to this size, and this many chunks.
const REPLAY_BYTES: usize = 64 << 10;
const REPLAY_CHUNKS: usize = 64;

#[derive(Clone)]
pub struct Upload {
    /// `None` for a request without a body.
    shared: Option<Rc<RefCell<Shared>>>,
    /// When the request was last handed to a connection.
    sent_at: Cell<Option<Instant>>,
}

struct Shared {
    body: Body,
    /// Times the client until the response begins. After that it may be idle for any time.
    body_timeout: Option<BodyTimeout>,
    /// The chunks read so far, unless over the limit, and how many of them this attempt has read.
    replay: Option<Vec<Bytes>>,
    replayed: usize,
    /// Only the latest attempt may read.
    attempt: usize,
    held: bool,
    waiting_for_client: bool,
    last_read: Option<Instant>,
    failure: Option<Failure>,
    reader: Option<Waker>,
    watcher: Option<Waker>,
}

impl Upload {
    /// A `held` body is not read until it is released.
    pub fn new(body: Body, held: bool, limits: &Limits) -> Self {
        let shared = (!body.is_end_stream()).then(|| Shared {
            body_timeout: Some(BodyTimeout::for_request(&body, limits)),
            body,
            replay: Some(Vec::new()),
            replayed: 0,
            attempt: 0,
            held,
            waiting_for_client: false,
            last_read: None,
            failure: None,
            reader: None,
            watcher: None,
        });
        Self {
            shared: shared.map(|shared| Rc::new(shared.into())),
            sent_at: None.into(),
        }
    }

    fn with<T: Default>(&self, access: impl FnOnce(&mut Shared) -> T) -> T {
        self.shared
            .as_ref()
            .map(|shared| access(&mut shared.borrow_mut()))
            .unwrap_or_default()
    }

    /// The body for the present attempt.
    pub fn body(&self) -> Body {
        let reader = |shared: &Rc<RefCell<Shared>>| Reader {
            shared: shared.clone(),
            attempt: shared.borrow().attempt,
        };
        self.shared
            .as_ref()
            .map(reader)
            .map(Body::new)
            .unwrap_or_default()
    }

    /// Sends the body on its own task, which stops if the handle is dropped.
    pub fn spawn_send(&self, mut sink: impl Sink + 'static) -> AbortOnDropHandle<()> {
        let body = self.body();
        AbortOnDropHandle::new(tokio::task::spawn_local(async move {
            // The response's timers catch an origin that stops reading.
            let _ = send_body(&mut sink, body, None).await;
        }))
    }

    pub fn touch(&self) {
        self.sent_at.set(Some(Instant::now()));
    }

    /// When the origin was last sent data, or when a throttle will next allow it. `None` while
    /// there is no connection.
    pub fn last_progress(&self) -> Option<Instant> {
        let read = self.with(|shared| shared.last_read.max(shared.body.throttled_until()));
        self.sent_at.get().max(read)
    }

    pub fn is_waiting_for_client(&self) -> bool {
        self.with(|shared| shared.waiting_for_client)
    }

    /// Whether all of it has been read.
    pub fn has_ended(&self) -> bool {
        !self.with(|shared| !shared.body.is_end_stream())
    }

    /// Forgets a body that has all been read, so that a long response never looks at it again.
    pub fn without_finished_body(mut self) -> Self {
        if self.has_ended() && self.failure().is_none() {
            self.sent_at.set(self.last_progress());
            self.shared = None;
        }
        self
    }

    pub fn is_held(&self) -> bool {
        self.with(|shared| shared.held)
    }

    /// Returns whether the body was held.
    pub fn release(&self) -> bool {
        self.with(|shared| {
            shared.reader.take().into_iter().for_each(Waker::wake);
            std::mem::take(&mut shared.held)
        })
    }

    /// Lifts `body_timeout`, for a request that has a longer deadline of its own.
    pub fn disable_timeout(&self) {
        self.with(|shared| shared.body_timeout = None);
    }

    /// The response has begun, so there will be no other attempt.
    pub fn commit(&self) {
        self.with(|shared| {
            shared.body_timeout = None;
            shared
                .replay
                .take_if(|replay| shared.replayed == replay.len());
        });
    }

    /// Starts the body over for another attempt.
    pub fn rewind(&self) {
        self.sent_at.set(None);
        self.with(|shared| {
            (shared.attempt, shared.replayed, shared.last_read) = (shared.attempt + 1, 0, None);
        });
    }

    pub fn can_rewind(&self) -> bool {
        !self.with(|shared| shared.replay.is_none() || shared.failure.is_some())
    }

    /// How the client's side failed, if it did.
    pub fn failure(&self) -> Option<Failure> {
        self.with(|shared| shared.failure.clone())
    }

    pub fn poll_failed(&self, cx: &mut Context<'_>) -> Poll<Failure> {
        self.with(|shared| shared.watcher = Some(cx.waker().clone()));
        self.failure().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Shared {
    fn to_replay(&self) -> &[Bytes] {
        self.replay
            .as_ref()
            .and_then(|replay| replay.get(self.replayed..))
            .unwrap_or_default()
    }

    fn poll_client(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        self.waiting_for_client = true;
        let frame = ready!(match &mut self.body_timeout {
            Some(body_timeout) => body_timeout.poll_body(cx, &mut self.body),
            None => Pin::new(&mut self.body).poll_frame(cx),
        });
        let frame = frame.map(|frame| frame.map(copy_if_small));
        (self.waiting_for_client, self.last_read) = (false, Some(Instant::now()));
        match &frame {
            Some(Ok(frame)) => self.buffer_for_replay(frame.data_ref()),
            Some(Err(failure)) => {
                self.failure = Some(failure.clone());
                self.watcher.take().into_iter().for_each(Waker::wake);
            }
            None => self.body = Body::empty(),
        }
        Poll::Ready(frame)
    }

    fn buffer_for_replay(&mut self, data: Option<&Bytes>) {
        self.replay = self.replay.take().zip(data).and_then(|(mut replay, data)| {
            replay.push(data.clone());
            self.replayed = replay.len();
            let size: usize = replay.iter().map(Bytes::len).sum();
            (size <= REPLAY_BYTES && replay.len() <= REPLAY_CHUNKS).then_some(replay)
        });
    }
}

struct Reader {
    shared: Rc<RefCell<Shared>>,
    attempt: usize,
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        let mut shared = self.shared.borrow_mut();
        if shared.attempt != self.attempt {
            return Poll::Ready(Some(Err(Failure::OriginAborted)));
        }
        if shared.held {
            shared.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        if let Some(data) = shared.to_replay().first().cloned() {
            shared.replayed += 1;
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        shared.poll_client(cx)
    }

    fn is_end_stream(&self) -> bool {
        let shared = self.shared.borrow();
        shared.attempt == self.attempt
            && shared.to_replay().is_empty()
            && shared.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let shared = self.shared.borrow();
        let again: usize = shared.to_replay().iter().map(Bytes::len).sum();
        let exact = shared.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |rest| {
            SizeHint::with_exact(rest + again as u64)
        })
    }
}
