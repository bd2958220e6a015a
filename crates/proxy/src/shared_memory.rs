//! A node's memory budget, of which no one key or client can take more than it leaves free.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::Arc;

use menshen_exchange::{Caller, RequestHead};
use menshen_runtime::memory_budget::{MemoryBudget, OwnerUsage, Reservation};

use crate::auth::Principal;

/// Owners whose hashes meet share one part, which keeps the table fixed and free of locks.
const OWNER_SLOTS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(u64);

#[derive(Clone)]
pub struct SharedMemory {
    total: usize,
    budget: MemoryBudget,
    owners: Arc<[OwnerUsage]>,
    hasher: RandomState,
}

impl SharedMemory {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            budget: MemoryBudget::new(total),
            owners: (0..OWNER_SLOTS).map(|_| OwnerUsage::default()).collect(),
            hasher: RandomState::new(),
        }
    }

    pub fn used(&self) -> usize {
        self.total - self.budget.available()
    }

    /// The key that the node has checked, or else the client's address.
    pub fn owner_of(&self, head: &RequestHead, caller: &Caller) -> Owner {
        Owner(
            match (head.extensions.get::<Principal>(), caller.client.get()) {
                (Some(principal), _) => self.hasher.hash_one(&principal.name),
                (None, IpAddr::V4(address)) => self.hasher.hash_one(address),
                // A host may take any address in its /64.
                (None, IpAddr::V6(address)) => self.hasher.hash_one(address.to_bits() >> 64),
            },
        )
    }

    pub fn owner_with(&self, credential: &[u8]) -> Owner {
        Owner(self.hasher.hash_one(credential))
    }

    pub fn reservation(&self, Owner(hash): Owner) -> Reservation {
        (self.budget).reservation_for(self.owners[hash as usize % OWNER_SLOTS].clone())
    }
}
