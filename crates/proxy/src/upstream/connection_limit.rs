//! Counts a pool's connections, idle or in use, and wakes requests that wait for one.

use std::cell::Cell;
use std::rc::Rc;

use tokio::sync::Notify;

#[derive(Default)]
pub struct Places {
    taken: Cell<usize>,
    pub changed: Notify,
}

impl Places {
    pub fn taken(&self) -> usize {
        self.taken.get()
    }

    pub fn take(self: &Rc<Self>) -> Place {
        self.taken.update(|taken| taken + 1);
        Place(self.clone())
    }
}

/// One connection's share of `pool_size`.
pub struct Place(Rc<Places>);

impl Place {
    /// Signals that its connection has capacity for one more request.
    pub fn announce_room(&self) {
        self.0.changed.notify_one();
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.taken.update(|taken| taken - 1);
        self.0.changed.notify_one();
    }
}
