//! Request collapsing: one fetch serves every request for the same key that arrives while it runs.

use std::hash::Hash;
use std::sync::Arc;

use dashmap::{DashMap, Entry};
use tokio::sync::SetOnce;

/// `None` if its leader left without a result.
type Flight<T> = Arc<SetOnce<Option<T>>>;

/// Only misses use this, so a hit never takes its locks.
pub struct SingleFlight<K, T>(Arc<DashMap<K, Flight<T>>>);

pub enum Role<K: Hash + Eq, T> {
    Leader(Leader<K, T>),
    Follower(Follower<K, T>),
}

/// The flight is open to followers until this is dropped.
pub struct Leader<K: Hash + Eq, T>(Follower<K, T>);

pub struct Follower<K, T> {
    flights: Arc<DashMap<K, Flight<T>>>,
    key: K,
    flight: Flight<T>,
}

impl<K: Hash + Eq, T> Default for SingleFlight<K, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: Hash + Eq + Clone, T> SingleFlight<K, T> {
    pub fn join(&self, key: K) -> Role<K, T> {
        let follower = |flight| Follower {
            flights: self.0.clone(),
            key: key.clone(),
            flight,
        };
        match self.0.entry(key.clone()) {
            Entry::Occupied(flight) => Role::Follower(follower(flight.get().clone())),
            Entry::Vacant(vacancy) => {
                Role::Leader(Leader(follower(vacancy.insert(Flight::default()).clone())))
            }
        }
    }
}

impl<K: Hash + Eq, T> Follower<K, T> {
    pub async fn result(&self) -> Option<&T> {
        self.flight.wait().await.as_ref()
    }

    /// Closes the flight, so that the next request for its key becomes a leader.
    pub fn close(&self) {
        self.flights
            .remove_if(&self.key, |_, flight| Arc::ptr_eq(flight, &self.flight));
    }
}

impl<K: Hash + Eq, T> Leader<K, T> {
    pub fn publish(&self, result: T) {
        let _ = self.0.flight.set(Some(result));
    }
}

impl<K: Hash + Eq, T> Drop for Leader<K, T> {
    fn drop(&mut self) {
        self.0.close();
        let _ = self.0.flight.set(None);
    }
}
