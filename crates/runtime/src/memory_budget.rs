//! A lock-free memory budget that all workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

#[derive(Clone)]
pub struct Allowance(Arc<AtomicUsize>);

/// A part of a budget, which is released on drop.
pub struct Share {
    of: Allowance,
    held: usize,
    holder: Option<Holding>,
}

/// The total of one owner's reservations.
#[derive(Clone, Default)]
pub struct Holding(Arc<AtomicUsize>);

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
            holder: None,
        }
    }

    /// An owner may never reserve more than it leaves free, so a few cannot exhaust the budget.
    pub fn share_of(&self, holder: Holding) -> Share {
        let mut share = self.share();
        share.holder = Some(holder);
        share
    }
}

impl Share {
    pub fn held(&self) -> usize {
        self.held
    }

    /// Returns false, and reserves nothing, if the budget is too small.
    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        let own = self
            .holder
            .as_ref()
            .map(|it| it.0.fetch_add(more, Ordering::Relaxed) + more);
        let take = |left: usize| {
            left.checked_sub(more)
                .filter(|left| more == 0 || own <= Some(*left))
        };
        let left = &self.of.0;
        let taken = left.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        match taken {
            Ok(_) => self.held += more,
            Err(_) => self.release_holder(more),
        }
        taken.is_ok()
    }

    /// Returns the same bytes, which keep this reservation until their last slice is dropped.
    pub fn counting(self, bytes: Bytes) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _share: Share,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Counted {
            bytes,
            _share: self,
        })
    }

    fn release_holder(&self, amount: usize) {
        if let Some(holder) = &self.holder {
            holder.0.fetch_sub(amount, Ordering::Relaxed);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.0.fetch_add(self.held, Ordering::Relaxed);
        self.release_holder(self.held);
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

    #[test]
    fn each_greedy_holder_leaves_half_of_the_rest() {
        let (allowance, holders) = (Allowance::new(64), [(); 3].map(|()| Holding::default()));
        let take_all = |holder: &Holding| {
            let shares = std::iter::repeat_with(|| allowance.share_of(holder.clone()));
            Vec::from_iter(shares.map_while(|mut share| share.grow(1).then_some(share)))
        };

        let taken = holders.each_ref().map(take_all);

        assert_eq!(taken.each_ref().map(Vec::len), [32, 16, 8]);
        drop(taken);
        assert_eq!(take_all(&holders[2]).len(), 32);
    }
}
