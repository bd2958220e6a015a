//! Replay protection for vectors: rejects one that is too old or whose nonce has been seen.

use std::collections::HashSet;

use jiff::Timestamp;
use menshen_access::Digest;

use crate::GateError;
use crate::request::MAX_VECTOR_AGE;

/// In one generation: over 4,000 vectors a second, in about 17 MB.
const MAX_NONCES: usize = 250_000;

pub struct Nonces {
    /// Nonces from before this time are unknown, so older vectors are rejected.
    started: Timestamp,
    /// A nonce stays for one to two generations, each as long as a vector can be fresh.
    generations: [HashSet<Digest>; 2],
    rotated_at: Timestamp,
}

impl Nonces {
    pub fn new(now: Timestamp) -> Self {
        Self {
            started: now,
            generations: Default::default(),
            rotated_at: now,
        }
    }

    pub fn check_and_insert(
        &mut self,
        nonce: Digest,
        captured_at: Timestamp,
        now: Timestamp,
    ) -> Result<(), GateError> {
        let [young, old] = &mut self.generations;
        if now.duration_since(self.rotated_at) > 2 * MAX_VECTOR_AGE {
            (*old, self.rotated_at) = (std::mem::take(young), now);
        }
        let stale = captured_at < self.started || now.duration_since(captured_at) > MAX_VECTOR_AGE;
        if stale || young.contains(&nonce) || old.contains(&nonce) {
            return Err(GateError::StaleVector);
        }
        if young.len() >= MAX_NONCES {
            return Err(GateError::Overloaded);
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
                .check_and_insert(Digest::of([&sent.to_le_bytes()[..]]), at(captured), at(now))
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
