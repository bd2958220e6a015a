//! A quantity that all workers share, counted without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Clone)]
pub struct Allowance(Arc<AtomicUsize>);

/// A part of an allowance, given back when this is dropped.
pub struct Share {
    of: Allowance,
    held: usize,
}

impl Allowance {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(total)))
    }

    pub fn left(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn share(&self) -> Share {
        Share {
            of: self.clone(),
            held: 0,
        }
    }
}

impl Share {
    pub fn held(&self) -> usize {
        self.held
    }

    /// False, and nothing is taken, if there is not that much left.
    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        let take = |left: usize| left.checked_sub(more);
        let left = &self.of.0;
        let taken = left.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        self.held += taken.map_or(0, |_| more);
        taken.is_ok()
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.0.fetch_add(self.held, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_never_exceed_the_total_and_come_back_when_dropped() {
        let allowance = Allowance::new(10);
        let (mut first, mut second) = (allowance.share(), allowance.share());

        assert!(first.grow(4) && first.grow(3));
        assert!(!second.grow(4) && second.grow(3));
        drop(first);
        assert!(!second.grow(8) && second.grow(7));
    }
}
