//! The gates' payloads, prepared by the real client before a run and cached for later runs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use benches::test_data;
use bytes::Bytes;
use menshen_gate_client::{Burst, Camera, Format, Frame, Framing, Payload};
use menshen_recognition::FrameScorer;

use crate::camera::{self, FULL_HD, VGA};
use crate::pulse::Approach;

/// A fifth of a second of video.
const BURST: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Sends {
    /// The camera's latest frame as it is, which costs the gate nothing.
    FullFrame,
    /// That frame at 720p, as from a gate with no models.
    ScaledFrame,
    Crop,
    /// The same from a 640 × 480 camera, whose frames are quicker to make.
    SmallCameraCrop,
}

/// An approach's seed, the kind of payload, and the payload's number.
type Key = (u64, Sends, usize);

pub struct Shots {
    scout: Arc<FrameScorer>,
    made: Mutex<HashMap<Key, Option<Payload>>>,
}

/// The frames up to `last`, generated on demand.
struct Film {
    approach: Approach,
    size: [usize; 2],
    last: usize,
    frames: usize,
    /// The last frame, if it has been generated.
    known: Option<Bytes>,
}

impl Film {
    fn file(&self, index: usize) -> Result<Bytes> {
        let index = self.last + 1 - self.frames + index;
        match self.known.clone().filter(|_| index == self.last) {
            Some(file) => Ok(file),
            None => camera::frame(&self.approach, index, self.size),
        }
    }
}

impl Camera for Film {
    fn frames(&self) -> usize {
        self.frames
    }

    fn frame(&mut self, index: usize) -> Result<Frame> {
        self.file(index).map(Frame::from_file)
    }

    fn name(&self, index: usize) -> String {
        format!("frame {index} of {:?}", self.approach.photo)
    }
}

pub fn work(shot: &Payload) -> Duration {
    shot.stages.iter().map(|(_, spent)| *spent).sum()
}

impl Shots {
    pub fn new() -> Result<Self> {
        Ok(Self {
            scout: Arc::new(FrameScorer::load(
                &test_data("models"),
                &Default::default(),
            )?),
            made: Mutex::default(),
        })
    }

    /// Prepares each approach's first payload, on two threads.
    pub fn prepare(&self, approaches: &[Approach], sends: Sends) -> Result<Vec<Payload>> {
        let first = |approach| Ok(self.get(approach, sends, 0)?.expect("a burst has a shot"));
        let all = |half: &'_ [Approach]| {
            half.iter()
                .map(|a| first(a.clone()))
                .collect::<Result<Vec<_>>>()
        };
        let (early, late) = approaches.split_at(approaches.len() / 2);
        thread::scope(|scope| {
            let late = scope.spawn(|| all(late));
            Ok([all(early)?, late.join().expect("no panic")?].concat())
        })
    }

    /// `number` counts from 0; later payloads follow a `retry`.
    pub fn get(&self, approach: Approach, sends: Sends, number: usize) -> Result<Option<Payload>> {
        let key = (approach.seed, sends, number);
        if let Some(shot) = self.lookup(key) {
            return Ok(shot);
        }
        let shot = self.make(approach, sends, number)?;
        self.made
            .lock()
            .expect("no panic")
            .insert(key, shot.clone());
        Ok(shot)
    }

    fn lookup(&self, key: Key) -> Option<Option<Payload>> {
        self.made.lock().expect("no panic").get(&key).cloned()
    }

    fn make(&self, approach: Approach, sends: Sends, number: usize) -> Result<Option<Payload>> {
        let (size, back, frames) = match sends {
            Sends::FullFrame | Sends::ScaledFrame => (FULL_HD, number, 1),
            Sends::Crop => (FULL_HD, 0, BURST),
            Sends::SmallCameraCrop => (VGA, 0, BURST),
        };
        let known = self
            .lookup((approach.seed, Sends::FullFrame, back))
            .flatten();
        let known = known
            .filter(|_| size == FULL_HD)
            .and_then(|mut shot| shot.frames.pop());
        let film = Box::new(Film {
            approach,
            size,
            last: BURST - 1 - back,
            frames,
            known,
        });
        match sends {
            Sends::FullFrame => Ok(Some(Payload {
                frames: vec![film.file(0)?],
                framing: Framing::Whole,
                stages: Vec::new(),
            })),
            Sends::ScaledFrame => Burst::new(film, None, Format::Jpeg).next_payload(),
            Sends::Crop | Sends::SmallCameraCrop => {
                let mut burst = Burst::new(film, Some(self.scout.clone()), Format::Jpeg);
                (0..=number).try_fold(None, |_, _| burst.next_payload())
            }
        }
    }
}
