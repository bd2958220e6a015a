//! Replay protection for vectors: rejects one that is too old or whose nonce has been seen.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use menshen_access::Digest;

use crate::Refusal;

/// How far a vector's capture time may be from the node's clock.
pub const FRESH: SignedDuration = SignedDuration::from_secs(30);
/// In one generation: over 4,000 vectors a second, in about 17 MB.
const MAX_NONCES: usize = 250_000;

pub struct Nonces {
    /// Nonces from before this time are unknown, so older vectors are rejected.
    started: Timestamp,
    /// A nonce stays for one to two generations, each as long as a vector can be fresh.
    generations: [HashSet<Digest>; 2],
    turned: Timestamp,
}

impl Nonces {
    pub fn new(now: Timestamp) -> Self {
        Self {
            started: now,
            generations: Default::default(),
            turned: now,
        }
    }

    pub fn spend(
        &mut self,
        nonce: Digest,
        captured_at: Timestamp,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let [young, old] = &mut self.generations;
        if now.duration_since(self.turned) > 2 * FRESH {
            (*old, self.turned) = (std::mem::take(young), now);
        }
        let stale = captured_at < self.started || now.duration_since(captured_at) > FRESH;
        if stale || young.contains(&nonce) || old.contains(&nonce) {
            return Err(Refusal::StaleVector);
        }
        if young.len() >= MAX_NONCES {
            return Err(Refusal::Overloaded);
        }
        young.insert(nonce);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_is_taken_once_whenever_it_comes_again() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut nonces = Nonces::new(at(0));
        let mut spend = |sent: i64, captured, now| {
            nonces
                .spend(Digest::of([&sent.to_le_bytes()[..]]), at(captured), at(now))
                .is_ok()
        };
        assert!(!spend(-1, -1, 0));

        for now in 0..300 {
            // Each gate's clock is as far ahead as it may be.
            assert!(spend(now, now, now));
            assert!((0..now).all(|sent| !spend(sent, now.min(sent + 30), now)));
        }
    }
}
