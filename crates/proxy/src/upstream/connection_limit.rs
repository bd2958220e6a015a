//! Counts a pool's connections, idle or in use, and wakes requests that wait for one.

use std::cell::Cell;
use std::rc::Rc;

use tokio::sync::Notify;

#[derive(Default)]
pub struct ConnectionLimit {
    in_use: Cell<usize>,
    pub changed: Notify,
}

impl ConnectionLimit {
    pub fn in_use(&self) -> usize {
        self.in_use.get()
    }

    pub fn acquire(self: &Rc<Self>) -> ConnectionPermit {
        self.in_use.update(|in_use| in_use + 1);
        ConnectionPermit(self.clone())
    }
}

/// One connection's share of `pool_size`.
pub struct ConnectionPermit(Rc<ConnectionLimit>);

impl ConnectionPermit {
    /// Signals that its connection has capacity for one more request.
    pub fn notify_capacity(&self) {
        self.0.changed.notify_one();
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.0.in_use.update(|in_use| in_use - 1);
        self.0.changed.notify_one();
    }
}
