//! Tracks the open connections of one listener on one thread, and drains them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use menshen_metrics::{CONNECTIONS_REFUSED, Counter, Metrics};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// In a graceful drain, how long a connection waits for a request that may already be in transit.
pub(super) const DRAIN_GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DrainReason {
    /// The node is stopping.
    Stop,
    /// A reload has removed the listener.
    Close,
    /// A new process has taken over the sockets.
    HandOver,
}

#[derive(Clone)]
pub struct Connections {
    open: TaskTracker,
    /// The connections of all the thread's listeners.
    pub(super) thread_tasks: TaskTracker,
    pub(super) draining: CancellationToken,
    pub(super) drain_reason: Rc<Cell<Option<DrainReason>>>,
    /// Cancelled when the drain has run out of time.
    pub(super) force_close: CancellationToken,
    pub(super) over_limit: Counter,
    pub(super) reset_floods: Counter,
}

impl Connections {
    pub fn new(metrics: &Metrics) -> Self {
        let refused = |limit| metrics.counter(CONNECTIONS_REFUSED, &[("limit", limit)]);
        Self {
            open: TaskTracker::new(),
            thread_tasks: TaskTracker::new(),
            draining: CancellationToken::new(),
            drain_reason: Rc::default(),
            force_close: CancellationToken::new(),
            over_limit: refused("connections"),
            reset_floods: refused("resets_per_minute"),
        }
    }

    /// A tracker for another listener on the same thread. Draining this one drains it too.
    pub fn sibling(&self) -> Self {
        Self {
            open: TaskTracker::new(),
            draining: self.draining.child_token(),
            drain_reason: Rc::default(),
            ..self.clone()
        }
    }

    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + 'static) {
        self.open
            .spawn_local(self.thread_tasks.track_future(connection));
    }

    /// Whether the node keeps serving during this drain, so that no request may be lost.
    pub(super) fn is_graceful(&self) -> bool {
        matches!(
            self.drain_reason.get(),
            Some(DrainReason::Close | DrainReason::HandOver)
        )
    }

    /// Stops accepting and asks every client to close. The future is ready when all have.
    pub fn start_drain(&self, drain_reason: DrainReason) -> impl Future<Output = ()> + use<> {
        self.drain_reason.set(Some(drain_reason));
        self.draining.cancel();
        self.open.close();
        let open = self.open.clone();
        async move { open.wait().await }
    }

    /// Waits for the requests in progress on the whole thread.
    pub async fn drain(&self, drain_timeout: Duration) {
        drop(self.start_drain(DrainReason::Stop));
        self.thread_tasks.close();
        if timeout(drain_timeout, self.thread_tasks.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                connections = self.thread_tasks.len(),
                "cut off after {drain_timeout:?} (limits.drain_timeout)"
            );
        }
        self.force_close.cancel();
    }
}
