//! Which of a camera's frames are worth an attempt, so that one person standing there makes one.

use std::time::{Duration, Instant};

use zeroize::Zeroizing;

use crate::decide::cosine;
use crate::store::Reason;

/// Out of sight for this long, someone has left.
const GONE: Duration = Duration::from_secs(3);
/// Before someone who was not admitted is tried again: after a `retry`, and after any other answer.
const AGAIN: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(3)];
/// Frames of one person, seconds apart, score far more, and two people far less.
const SAME: f32 = 0.5;
/// A face that will not do is answered this often, for the sake of the hint.
const HINT_EVERY: Duration = Duration::from_secs(2);
const MOST_HELD: usize = 8;

type Vector = Zeroizing<Vec<f32>>;

struct Visitor {
    face: Vector,
    seen_at: Instant,
    /// `None` once they have been admitted.
    again_at: Option<Instant>,
}

#[derive(Default)]
pub struct Presence {
    /// Those in sight lately, with the latest last.
    here: Vec<Visitor>,
    hinted_at: Option<Instant>,
}

impl Presence {
    /// Whether to make an attempt of this frame.
    pub fn see(&mut self, face: &Result<Vector, Reason>, now: Instant) -> bool {
        self.here.retain(|it| now.duration_since(it.seen_at) < GONE);
        match face {
            Err(Reason::NoFace | Reason::FaceTooSmall | Reason::OutsideRegion) => false,
            // It is most likely whoever was just there, looking away.
            Err(_) if !self.here.is_empty() => {
                self.here
                    .last_mut()
                    .into_iter()
                    .for_each(|it| it.seen_at = now);
                false
            }
            Err(_) => {
                let is_due = self
                    .hinted_at
                    .is_none_or(|at| now.duration_since(at) >= HINT_EVERY);
                self.hinted_at = if is_due { Some(now) } else { self.hinted_at };
                is_due
            }
            Ok(face) => {
                let known = self
                    .here
                    .iter()
                    .position(|it| cosine(&it.face, face).0 >= SAME);
                let again_at = known.map_or(Some(now), |at| self.here.remove(at).again_at);
                self.here
                    .drain(..self.here.len().saturating_sub(MOST_HELD - 1));
                self.here.push(Visitor {
                    face: face.clone(),
                    seen_at: now,
                    again_at,
                });
                again_at.is_some_and(|at| at <= now)
            }
        }
    }

    /// Of the attempt that [`Self::see`] has just asked for.
    pub fn answered(&mut self, decision: &str, now: Instant) {
        if let Some(visitor) = self.here.last_mut() {
            visitor.seen_at = now;
            visitor.again_at = (!matches!(decision, "allow" | "pending"))
                .then(|| now + AGAIN[usize::from(decision != "retry")]);
        }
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
            if presence.see(face, now) {
                presence.answered(if face == &ann { "allow" } else { "deny" }, now);
                asked.push(second);
            }
        }

        assert_eq!(asked, [0, 6, 9, 12]);
    }
}
