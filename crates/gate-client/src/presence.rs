//! Tracks the faces in a camera's view, so that a person standing there causes only one attempt.

use std::time::{Duration, Instant};

use menshen_access::{Decision, Reason};
use menshen_recognition::cosine;
use zeroize::Zeroizing;

/// Out of sight for this long, someone has left.
const ABSENCE_TIMEOUT: Duration = Duration::from_secs(3);
/// The delay before someone who was not admitted is tried again: when a better frame may succeed,
/// and otherwise.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(300), Duration::from_secs(3)];
/// An unknown or spoof-like face gets this many quick retries, in case the frames were bad.
const QUICK_TRIES: u8 = 4;
/// Frames of one person, seconds apart, score far more, and two people far less.
const SAME_FACE: f32 = 0.5;
/// An unusable face is sent this often, so that the person gets a hint.
const HINT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_TRACKED: usize = 8;

pub type Vector = Zeroizing<Vec<f32>>;

struct TrackedFace {
    face: Vector,
    seen_at: Instant,
    /// `None` once they have been admitted.
    retry_at: Option<Instant>,
    refusals: u8,
}

#[derive(Default)]
pub struct Presence {
    /// Recently seen faces, the latest last.
    faces: Vec<TrackedFace>,
    hinted_at: Option<Instant>,
}

impl Presence {
    pub fn should_attempt(&mut self, face: &Result<Vector, Reason>, now: Instant) -> bool {
        self.faces
            .retain(|it| now.duration_since(it.seen_at) < ABSENCE_TIMEOUT);
        match face {
            Err(Reason::NoFace | Reason::FaceTooSmall | Reason::OutsideRegion) => false,
            // It is most likely whoever was just there, looking away.
            Err(_) if !self.faces.is_empty() => {
                self.mark_present(now);
                false
            }
            Err(_) => {
                let is_due = self
                    .hinted_at
                    .is_none_or(|at| now.duration_since(at) >= HINT_INTERVAL);
                self.hinted_at = if is_due { Some(now) } else { self.hinted_at };
                is_due
            }
            Ok(face) => {
                let known = self
                    .faces
                    .iter()
                    .position(|it| cosine(&it.face, face).0 >= SAME_FACE);
                let known = known.map(|at| self.faces.remove(at));
                let (retry_at, refusals) =
                    known.map_or((Some(now), 0), |it| (it.retry_at, it.refusals));
                self.faces
                    .drain(..self.faces.len().saturating_sub(MAX_TRACKED - 1));
                self.faces.push(TrackedFace {
                    face: face.clone(),
                    seen_at: now,
                    retry_at,
                    refusals,
                });
                retry_at.is_some_and(|at| at <= now)
            }
        }
    }

    /// Notes that the last person seen is still there.
    pub fn mark_present(&mut self, now: Instant) {
        if let Some(tracked) = self.faces.last_mut() {
            tracked.seen_at = now;
        }
    }

    /// For the attempt that [`Self::should_attempt`] has just asked for.
    pub fn record_answer(&mut self, reason: Reason, now: Instant) {
        let Some(tracked) = self.faces.last_mut() else {
            return;
        };
        let wait = match (reason, reason.decision()) {
            (_, Decision::Allow | Decision::Pending) => None,
            (Reason::MoreFrames, _) => Some(Duration::ZERO),
            (Reason::Unknown | Reason::Spoof, _) if tracked.refusals < QUICK_TRIES => {
                tracked.refusals += 1;
                Some(RETRY_DELAYS[0])
            }
            (_, decision) => Some(RETRY_DELAYS[usize::from(decision != Decision::Retry)]),
        };
        (tracked.seen_at, tracked.retry_at) = (now, wait.map(|wait| now + wait));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn someone_who_stays_is_admitted_once_and_the_next_person_does_not_wait() {
        let (mut presence, start) = (Presence::default(), Instant::now());
        let [ann, bob] = [[1.0, 0.0], [0.0, 1.0]].map(|it| Ok(it.to_vec().into()));
        let (turned, nobody) = (Err(Reason::FaceTurned), Err(Reason::NoFace));
        let frames = [
            &ann, &ann, &turned, &turned, &turned, &ann, &bob, &ann, &bob, &bob, &nobody, &nobody,
            &ann,
        ];
        let mut asked = Vec::new();

        for (second, face) in (0..).zip(frames) {
            let now = start + Duration::from_secs(second);
            if presence.should_attempt(face, now) {
                presence.record_answer(
                    if face == &ann {
                        Reason::Matched
                    } else {
                        Reason::Blocked
                    },
                    now,
                );
                asked.push(second);
            }
        }

        assert_eq!(asked, [0, 6, 9, 12]);
    }
}
