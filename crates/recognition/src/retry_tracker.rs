//! Counts the tries of each face at a gate. An approach is a run of tries, and ends after a pause.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use menshen_access::{Decision, GateKey, PersonKey, Reason, Score};
use zeroize::Zeroizing;

use crate::matching::cosine;

const APPROACH_GAP: Duration = Duration::from_secs(10);
/// Frames of one approach score far over this, and one pair of strangers in a thousand does.
const SAME_FACE: Score = Score(0.35);
const SAME_FRAME: Score = Score(0.9999);
/// Per gate. Alternating with a few other faces does not reset a stranger's count.
const MAX_FACES: usize = 16;

#[derive(Default)]
pub struct RetryTracker {
    /// How many retries in a row each gate has had, and when the last was.
    retries: HashMap<GateKey, (u8, Instant)>,
    /// The faces that each gate has not admitted, the most recent last.
    faces: HashMap<GateKey, Vec<TrackedFace>>,
}

struct TrackedFace {
    face: Zeroizing<Vec<f32>>,
    claim: Option<PersonKey>,
    tries: u32,
    at: Instant,
}

impl RetryTracker {
    /// Returns this face's try number, from 1. It is counted before the outcome is known, so that
    /// concurrent tries count too. Resending the last frame does not count.
    pub fn count_try(
        &mut self,
        gate: GateKey,
        face: &[f32],
        claim: Option<PersonKey>,
        now: Instant,
    ) -> u32 {
        let faces = self.faces.entry(gate).or_default();
        faces.retain(|known| now < known.at + APPROACH_GAP);
        let mut tries = 1;
        for known in faces.extract_if(.., |known| cosine(&known.face, face) >= SAME_FACE) {
            let repeat = known.claim == claim && cosine(&known.face, face) >= SAME_FRAME;
            tries = tries.max(known.tries.saturating_add(u32::from(!repeat)));
        }
        if faces.len() == MAX_FACES {
            faces.remove(0);
        }
        faces.push(TrackedFace {
            face: face.to_vec().into(),
            claim,
            tries,
            at: now,
        });
        tries
    }

    /// Ends this face's approach.
    pub fn clear_face(&mut self, gate: GateKey, face: &[f32]) {
        if let Some(faces) = self.faces.get_mut(&gate) {
            faces.retain(|known| cosine(&known.face, face) < SAME_FACE);
        }
    }

    /// After `limit` retries in a row, the next becomes a fallback and the count restarts, since
    /// the next frame may show someone else.
    pub fn limit_retries(
        &mut self,
        gate: GateKey,
        reason: Reason,
        limit: u8,
        now: Instant,
    ) -> Reason {
        // These find no fault with the frame, and liveness keeps its own count.
        if reason == Reason::MoreFrames || reason.is_challenge() {
            return reason;
        }
        let earlier = self
            .retries
            .remove(&gate)
            .filter(|(_, at)| now < *at + APPROACH_GAP);
        match earlier.map_or(0, |(count, _)| count) {
            _ if reason.decision() != Decision::Retry => reason,
            count if count >= limit => Reason::TooManyTries,
            count => {
                self.retries.insert(gate, (count + 1, now));
                reason
            }
        }
    }

    pub fn purge(&mut self, now: Instant) {
        self.retries.retain(|_, (_, at)| now < *at + APPROACH_GAP);
        self.faces.retain(|_, faces| {
            faces.retain(|known| now < known.at + APPROACH_GAP);
            !faces.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{face, key, like};

    const GATE: GateKey = GateKey([1; 16]);
    const OTHER_GATE: GateKey = GateKey([2; 16]);

    #[test]
    fn a_few_retries_in_a_row_at_one_gate_become_a_fallback() {
        use Reason::{Blurred, Matched, TooManyTries};
        let (mut retry_tracker, start) = (RetryTracker::default(), Instant::now());
        for (second, gate, found, answered) in [
            (0, GATE, Blurred, Blurred),
            (1, GATE, Blurred, Blurred),
            (2, OTHER_GATE, Blurred, Blurred),
            (3, GATE, Blurred, TooManyTries),
            (4, GATE, Blurred, Blurred),
            (5, GATE, Blurred, Blurred),
            (6, GATE, Matched, Matched),
            (7, GATE, Blurred, Blurred),
            (8, GATE, Blurred, Blurred),
            (18, GATE, Blurred, Blurred),
        ] {
            let now = start + Duration::from_secs(second);
            assert_eq!(
                retry_tracker.limit_retries(gate, found, 2, now),
                answered,
                "{second}"
            );
        }
    }

    #[test]
    fn each_face_has_its_own_count_until_it_is_identified_or_leaves() {
        let (mut retry_tracker, now) = (RetryTracker::default(), Instant::now());
        let mut count = |face: &[f32], claim| retry_tracker.count_try(GATE, face, claim, now);
        assert_eq!(count(&face(1), None), 1);
        assert_eq!(count(&face(1), None), 1);
        assert_eq!(count(&face(2), None), 1);
        assert_eq!(count(&face(1), Some(key(7))), 2);
        assert_eq!(count(&like(1, 0.7), Some(key(7))), 3);

        retry_tracker.clear_face(GATE, &face(2));
        assert_eq!(retry_tracker.count_try(GATE, &like(2, 0.7), None, now), 1);
        assert_eq!(retry_tracker.count_try(GATE, &face(1), None, now), 4);
        assert_eq!(retry_tracker.count_try(OTHER_GATE, &face(1), None, now), 1);
        assert_eq!(
            retry_tracker.count_try(GATE, &face(1), None, now + APPROACH_GAP),
            1
        );
    }

    #[test]
    fn faces_are_bounded_in_number_and_wiped_in_time() {
        let (mut retry_tracker, now) = (RetryTracker::default(), Instant::now());
        for person in 0..40 {
            retry_tracker.count_try(GATE, &face(person), None, now);
        }
        assert_eq!(retry_tracker.faces[&GATE].len(), MAX_FACES);

        retry_tracker.purge(now + APPROACH_GAP);
        assert!(retry_tracker.faces.is_empty());
    }
}
