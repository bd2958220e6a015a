//! Tracks the open connections of one listener on one thread, and drains them.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use menshen_metrics::{CONNECTIONS_REFUSED, Counter, Metrics};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// In a graceful drain, how long a connection waits for a request that may already be in transit.
pub(super) const GRACE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Parting {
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
    pub(super) of_thread: TaskTracker,
    pub(super) draining: CancellationToken,
    pub(super) parting: Rc<Cell<Option<Parting>>>,
    /// Cancelled when the drain has run out of time.
    pub(super) cut: CancellationToken,
    pub(super) over_limit: Counter,
    pub(super) reset_floods: Counter,
}

impl Connections {
    pub fn new(metrics: &Metrics) -> Self {
        let refused = |limit| metrics.counter(CONNECTIONS_REFUSED, &[("limit", limit)]);
        Self {
            open: TaskTracker::new(),
            of_thread: TaskTracker::new(),
            draining: CancellationToken::new(),
            parting: Rc::default(),
            cut: CancellationToken::new(),
            over_limit: refused("connections"),
            reset_floods: refused("resets_per_minute"),
        }
    }

    /// A tracker for another listener on the same thread. Draining this one drains it too.
    pub fn beside(&self) -> Self {
        Self {
            open: TaskTracker::new(),
            draining: self.draining.child_token(),
            parting: Rc::default(),
            ..self.clone()
        }
    }

    pub(super) fn spawn(&self, connection: impl Future<Output = ()> + 'static) {
        self.open
            .spawn_local(self.of_thread.track_future(connection));
    }

    /// Whether the node keeps serving during this drain, so that no request may be lost.
    pub(super) fn is_gentle(&self) -> bool {
        matches!(self.parting.get(), Some(Parting::Close | Parting::HandOver))
    }

    /// Stops accepting and asks every client to close. The future is ready when all have.
    pub fn part(&self, parting: Parting) -> impl Future<Output = ()> + use<> {
        self.parting.set(Some(parting));
        self.draining.cancel();
        self.open.close();
        let open = self.open.clone();
        async move { open.wait().await }
    }

    /// Waits for the requests in progress on the whole thread.
    pub async fn drain(&self, patience: Duration) {
        drop(self.part(Parting::Stop));
        self.of_thread.close();
        if timeout(patience, self.of_thread.wait()).await.is_err() {
            tracing::warn!(
                connections = self.of_thread.len(),
                "cut off after {patience:?} (limits.drain_timeout)"
            );
        }
        self.cut.cancel();
    }
}
