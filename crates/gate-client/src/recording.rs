//! Records a camera's frames while someone makes the movement that a challenge asked for.

use std::time::{Duration, Instant};

use menshen_recognition::MOVEMENT_FRAMES;

use crate::{Frame, Intent};

/// Time to read the hint, and to turn one way and the other.
const LENGTH: Duration = Duration::from_secs(4);
/// This gives sixteen frames, the most that an attempt may have.
const FRAME_INTERVAL: Duration = Duration::from_millis(250);
/// The node's challenge expires after this, allowing for the upload.
const MAX_AGE: Duration = Duration::from_secs(8);

pub struct Recording {
    /// Of the attempt that was challenged.
    intent: Intent,
    began: Instant,
    frames: Vec<Frame>,
    /// The earliest time for the next frame to be recorded.
    due: Instant,
}

pub enum Progress {
    Unfinished(Recording),
    Done(Intent, Vec<Frame>),
    /// The camera gave too few frames.
    Abandoned,
}

impl Recording {
    pub fn begin(intent: Intent, now: Instant) -> Self {
        Self {
            intent,
            began: now,
            frames: Vec::new(),
            due: now,
        }
    }

    pub fn push(mut self, frame: &Frame, now: Instant) -> Progress {
        if now < self.began + LENGTH {
            if now >= self.due {
                self.frames.extend(frame.compact());
                self.due = self.began
                    + FRAME_INTERVAL
                        * (1 + ((now - self.began).as_nanos() / FRAME_INTERVAL.as_nanos()) as u32);
            }
            Progress::Unfinished(self)
        } else if now < self.began + MAX_AGE && self.frames.len() >= MOVEMENT_FRAMES {
            self.intent.is_movement = true;
            Progress::Done(self.intent, self.frames)
        } else {
            Progress::Abandoned
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many frames are sent from a camera with this frame interval.
    fn sent(milliseconds: u64) -> Option<usize> {
        let mut now = Instant::now();
        let mut recording = Recording::begin(Intent::default(), now);
        loop {
            now += Duration::from_millis(milliseconds);
            match recording.push(&Frame::from_file(Vec::new()), now) {
                Progress::Unfinished(going) => recording = going,
                Progress::Done(_, frames) => return Some(frames.len()),
                Progress::Abandoned => return None,
            }
        }
    }

    #[test]
    fn any_camera_gives_what_one_attempt_holds_or_else_nothing() {
        assert_eq!(
            [1, 33, 200, 500, 1000].map(sent),
            [Some(16), Some(16), Some(16), Some(7), None]
        );
    }
}
