//! A lock-free memory budget that all workers share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

#[derive(Clone)]
pub struct MemoryBudget(Arc<AtomicUsize>);

/// A part of a budget, which is released on drop.
pub struct Reservation {
    budget: MemoryBudget,
    size: usize,
    owner: Option<OwnerUsage>,
}

/// The total of one owner's reservations.
#[derive(Clone, Default)]
pub struct OwnerUsage(Arc<AtomicUsize>);

impl MemoryBudget {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(total)))
    }

    pub fn available(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub fn reservation(&self) -> Reservation {
        Reservation {
            budget: self.clone(),
            size: 0,
            owner: None,
        }
    }

    /// An owner may never reserve more than it leaves free, so a few cannot exhaust the budget.
    pub fn reservation_for(&self, owner: OwnerUsage) -> Reservation {
        let mut reservation = self.reservation();
        reservation.owner = Some(owner);
        reservation
    }
}

impl Reservation {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns false, and reserves nothing, if the budget is too small.
    #[must_use]
    pub fn grow(&mut self, more: usize) -> bool {
        let own = self
            .owner
            .as_ref()
            .map(|it| it.0.fetch_add(more, Ordering::Relaxed) + more);
        let take = |left: usize| {
            left.checked_sub(more)
                .filter(|left| more == 0 || own <= Some(*left))
        };
        let left = &self.budget.0;
        let taken = left.try_update(Ordering::Relaxed, Ordering::Relaxed, take);
        match taken {
            Ok(_) => self.size += more,
            Err(_) => self.release_owner(more),
        }
        taken.is_ok()
    }

    /// Gives back whatever is over `size`.
    pub fn shrink_to(&mut self, size: usize) {
        let excess = self.size.saturating_sub(size);
        self.size -= excess;
        self.budget.0.fetch_add(excess, Ordering::Relaxed);
        self.release_owner(excess);
    }

    /// Returns the same bytes, which keep this reservation until their last slice is dropped.
    pub fn attach_to(self, bytes: Bytes) -> Bytes {
        struct ReservedBytes {
            bytes: Bytes,
            _reservation: Reservation,
        }
        impl AsRef<[u8]> for ReservedBytes {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(ReservedBytes {
            bytes,
            _reservation: self,
        })
    }

    fn release_owner(&self, amount: usize) {
        if let Some(owner) = &self.owner {
            owner.0.fetch_sub(amount, Ordering::Relaxed);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_never_exceed_the_total_and_come_back_when_dropped() {
        let budget = MemoryBudget::new(10);
        let (mut first, mut second) = (budget.reservation(), budget.reservation());

        assert!(first.grow(4) && first.grow(3));
        assert!(!second.grow(4) && second.grow(3));
        drop(first);
        assert!(!second.grow(8) && second.grow(7));
    }

    #[test]
    fn each_greedy_holder_leaves_half_of_the_rest() {
        let (budget, owners) = (
            MemoryBudget::new(64),
            [(); 3].map(|()| OwnerUsage::default()),
        );
        let take_all = |owner: &OwnerUsage| {
            let reservations = std::iter::repeat_with(|| budget.reservation_for(owner.clone()));
            Vec::from_iter(
                reservations
                    .map_while(|mut reservation| reservation.grow(1).then_some(reservation)),
            )
        };

        let taken = owners.each_ref().map(take_all);

        assert_eq!(taken.each_ref().map(Vec::len), [32, 16, 8]);
        drop(taken);
        assert_eq!(take_all(&owners[2]).len(), 32);
    }
}
