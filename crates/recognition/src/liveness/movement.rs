//! The head movements of a challenge, and reading one from an attempt's frames.

use std::ops::Range;

use menshen_access::Reason;
use serde::{Deserialize, Serialize};

use crate::frames::Burst;
use crate::{Job, RecognizeError, Recognizer};

/// An attempt with this many frames is read as a movement.
pub const MOVEMENT_FRAMES: usize = 5;
/// In units of [`models::Face::yaw`]: the first frame's maximum yaw, and the minimum change from it
/// that counts as a turn, which is about fifteen degrees.
const MAX_FRONTAL_YAW: f32 = 0.35;
const MIN_TURN_YAW: f32 = 0.1;
/// A turn must show this much more parallax than a flat picture can.
const MIN_PARALLAX: f32 = 0.025;
/// How many frames must confirm each turn, and how many are tried.
const FRAMES_PER_TURN: usize = 2;
const MAX_FRAMES_TRIED: usize = 4;
/// With more, the head is shaking.
const MAX_TURNS: usize = 3;

/// To the person's own left and right.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Movement {
    Left,
    Right,
    LeftRight,
    RightLeft,
    /// No movement, or one that is never asked for.
    Other,
}

impl Movement {
    pub const CHALLENGES: [(Self, Reason); 4] = [
        (Self::Left, Reason::TurnLeft),
        (Self::Right, Reason::TurnRight),
        (Self::LeftRight, Reason::TurnLeftRight),
        (Self::RightLeft, Reason::TurnRightLeft),
    ];

    /// Each turn is true if it is to the left.
    fn from_turns(turns: &[bool]) -> Self {
        match turns {
            [true] => Self::Left,
            [false] => Self::Right,
            [true, false] => Self::LeftRight,
            [false, true] => Self::RightLeft,
            _ => Self::Other,
        }
    }
}

/// The runs of frames that are turned one way from the first, with whether that is to the left.
fn turns(yaws: &[f32]) -> Vec<(bool, Range<usize>)> {
    let side = |yaw: &f32| ((yaw - yaws[0]).abs() >= MIN_TURN_YAW).then_some(*yaw > yaws[0]);
    let mut end = 0;
    let runs = yaws.chunk_by(|a, b| side(a) == side(b)).filter_map(|run| {
        end += run.len();
        Some((
            side(&run[0]).filter(|_| run.len() >= FRAMES_PER_TURN)?,
            end - run.len()..end,
        ))
    });
    runs.collect()
}

impl Recognizer {
    pub(super) fn movement(
        &self,
        burst: &Burst,
        face: &[f32],
        job: &mut Job,
    ) -> Result<Option<Movement>, RecognizeError> {
        if burst.len() < MOVEMENT_FRAMES {
            return Ok(None);
        }
        let (indices, yaws): (Vec<_>, Vec<_>) = burst.yaws().unzip();
        let turns = turns(&yaws);
        if !(1..=MAX_TURNS).contains(&turns.len()) || yaws[0].abs() > MAX_FRONTAL_YAW {
            return Ok(Some(Movement::Other));
        }
        let first = self.face_image(burst, indices[0], job)?;
        if !self.is_same_face(&first, face)? {
            return Ok(Some(Movement::Other));
        }
        let mut proven = Vec::new();
        for (is_left, run) in turns {
            // Prefer frames turned enough to show depth, but not so far that the face is hard to
            // match.
            let distance_from_ideal =
                |at: &usize| ((yaws[*at] - yaws[0]).abs() - 3.0 * MIN_TURN_YAW).abs();
            let mut frames = Vec::from_iter(run);
            frames.sort_by(|a, b| distance_from_ideal(a).total_cmp(&distance_from_ideal(b)));
            let mut proofs = 0;
            for at in frames.into_iter().take(MAX_FRAMES_TRIED) {
                let turned = self.face_image(burst, indices[at], job)?;
                let parallax = (self.engine.detector())
                    .parallax((&first.image, &first.face), (&turned.image, &turned.face))?;
                let parallax = if is_left { parallax } else { -parallax };
                proofs +=
                    usize::from(parallax >= MIN_PARALLAX && self.is_same_face(&turned, face)?);
                if proofs == FRAMES_PER_TURN {
                    proven.push(is_left);
                    break;
                }
            }
        }
        proven.dedup();
        Ok(Some(Movement::from_turns(&proven)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_turn_is_two_frames_in_a_row_that_differ_from_the_first() {
        let yaws = [0.1, 0.25, 0.1, 0.3, 0.4, 0.15, -0.1, -0.2, -0.1, 0.1];

        assert_eq!(turns(&yaws), [(true, 3..5), (false, 6..9)]);
        assert_eq!(turns(&[0.3; 8]), []);
        assert_eq!(turns(&[]), []);
    }
}
