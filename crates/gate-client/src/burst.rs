//! Chooses which of a burst's frames to send, decoding as few as possible.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use menshen_access::Region;
use menshen_recognition::{
    FrameScorer, Image, ImageError, MOVEMENT_FRAMES, ScoredFrame, best_frame,
};
use menshen_runtime::timings::{Stage, Timings};

use crate::{Format, Frame, Framing, Payload};

/// Neighbouring frames differ little, so this many, spread over the burst, stand for it.
const SAMPLE_FRAMES: usize = 3;
/// The skipped frames are scored only while none is usable, up to this many in all.
const MAX_SCORED_FRAMES: usize = 16;
/// A face that much smaller than the one first sent is a bystander's.
const MIN_SIZE_RATIO: f32 = 0.7;

/// The frames of one burst, oldest first.
pub trait Camera: Send {
    fn frames(&self) -> usize;
    fn frame(&mut self, index: usize) -> Result<Frame>;
    /// For an error's message.
    fn name(&self, index: usize) -> String;
}

pub struct Burst {
    camera: Box<dyn Camera>,
    /// Without it, the node chooses the frame.
    scorer: Option<Arc<FrameScorer>>,
    format: Format,
    region: Option<Region>,
    unseen: VecDeque<usize>,
    seen: Vec<SeenFrame>,
    /// The side of the first face sent, or infinity after a frame with no usable face.
    first_face_side: Option<f32>,
    quality: Option<f32>,
}

struct SeenFrame {
    file: Frame,
    scored: Option<ScoredFrame>,
    /// Set if the frame has no flaw.
    crop: Option<Image>,
}

impl Burst {
    pub fn new(camera: Box<dyn Camera>, scorer: Option<Arc<FrameScorer>>, format: Format) -> Self {
        Self {
            unseen: frame_order(camera.frames()),
            camera,
            scorer,
            format,
            region: None,
            seen: Vec::new(),
            first_face_side: None,
            quality: None,
        }
    }

    /// Starts again, considering only faces in this region.
    pub fn with_region(self, region: Option<Region>) -> Self {
        Self {
            region,
            ..Self::new(self.camera, self.scorer, self.format)
        }
    }

    /// The best frame not yet sent. It blocks for some milliseconds per frame.
    pub fn next_payload(&mut self) -> Result<Option<Payload>> {
        let mut timings = Timings::start();
        let chosen = match self.scorer.clone() {
            Some(scorer) => self.best_face(&scorer, &mut timings)?,
            None => self.whole_frames(&mut timings)?,
        };
        Ok(chosen.map(|(frames, framing)| Payload::new(frames, framing, timings)))
    }

    /// Several frames not yet sent, as more liveness evidence. They are too few to be read as a
    /// movement.
    pub fn more_frames(&mut self) -> Result<Option<Payload>> {
        let Some(scorer) = self.scorer.clone() else {
            return self.next_payload();
        };
        let (mut timings, mut crops) = (Timings::start(), Vec::new());
        while crops.len() < MOVEMENT_FRAMES - 1
            && let Some((crop, _)) = self.best_face(&scorer, &mut timings)?
        {
            crops.extend(crop);
        }
        Ok((!crops.is_empty()).then(|| Payload::new(crops, Framing::Crop(self.region), timings)))
    }

    /// The answer to a challenge: the frames in order, spread over the whole burst.
    pub fn movement(&mut self) -> Result<Option<Payload>> {
        let (count, mut timings, mut frames) = (self.camera.frames(), Timings::start(), Vec::new());
        self.unseen = (0..count.min(MAX_SCORED_FRAMES))
            .map(|at| at * count / count.min(MAX_SCORED_FRAMES))
            .collect();
        let mut whole = Vec::new();
        while let Some((file, image)) = self.decode_next(&mut timings)? {
            whole.push(file);
            let seen = self
                .scorer
                .as_ref()
                .map(|it| it.score(&image, self.region, &mut timings));
            if let Some(face) = seen
                .transpose()?
                .flatten()
                .filter(ScoredFrame::is_unambiguous)
            {
                frames.push(self.format.encode(&image.crop(face.crop), face.crop_side)?);
                timings.lap(Stage::GateEncode);
            }
        }
        let mut framing = Framing::Crop(self.region);
        if frames.len() < MOVEMENT_FRAMES {
            let encode = |file: &Frame| self.format.encode(&*file.image()?, u32::MAX);
            (frames, framing) = (
                whole.iter().map(encode).collect::<Result<_, _>>()?,
                Framing::Whole,
            );
            timings.lap(Stage::GateEncode);
        }
        Ok((!frames.is_empty()).then(|| Payload::new(frames, framing, timings)))
    }

    /// The quality of the best face scored so far.
    pub fn quality(&self) -> Option<f32> {
        self.quality
    }

    fn whole_frames(&mut self, timings: &mut Timings) -> Result<Option<(Vec<Bytes>, Framing)>> {
        let mut frames = Vec::new();
        while frames.len() < SAMPLE_FRAMES
            && let Some((_, image)) = self.decode_next(timings)?
        {
            frames.push(self.format.encode(&image, u32::MAX)?);
            timings.lap(Stage::GateEncode);
        }
        Ok((!frames.is_empty()).then_some((frames, Framing::Whole)))
    }

    fn best_face(
        &mut self,
        scorer: &FrameScorer,
        timings: &mut Timings,
    ) -> Result<Option<(Vec<Bytes>, Framing)>> {
        while !self.has_seen_enough()
            && let Some((file, image)) = self.decode_next(timings)?
        {
            let scored = scorer.score(&image, self.region, timings)?;
            self.quality = self
                .quality
                .into_iter()
                .chain(scored.map(|it| it.quality.0))
                .reduce(f32::max);
            let usable = scored.filter(|scored| scored.flaw.is_none());
            let crop = usable.map(|face| image.crop(face.crop).shrink_to(face.crop_side));
            timings.lap(Stage::GateEncode);
            self.seen.push(SeenFrame { file, scored, crop });
        }

        let scored_frames: Vec<_> = self.seen.iter().map(|look| look.scored).collect();
        let (image, framing) = match best_frame(&scored_frames) {
            Ok(index) => {
                let look = self.seen.remove(index);
                let side = look.scored.map_or(0.0, |face| face.bounds.side());
                match look.crop {
                    Some(crop)
                        if side >= MIN_SIZE_RATIO * *self.first_face_side.get_or_insert(side) =>
                    {
                        (Arc::new(crop), Framing::Crop(self.region))
                    }
                    _ => return Ok(None),
                }
            }
            // Send the whole frame anyway: the node may be less strict, and it counts the tries. A
            // crop would hide the flaw, such as a second face.
            Err(flaw) if self.first_face_side.is_none() && !self.seen.is_empty() => {
                self.first_face_side = Some(f32::INFINITY);
                let shows = |face: &Option<ScoredFrame>| face.is_some_and(|f| f.flaw == Some(flaw));
                let look = &self.seen[scored_frames.iter().position(shows).unwrap_or(0)];
                let image = look.file.image()?;
                timings.lap(Stage::Decode);
                (image, Framing::Whole)
            }
            Err(_) => return Ok(None),
        };
        let frame = self.format.encode(&image, u32::MAX)?;
        timings.lap(Stage::GateEncode);
        Ok(Some((vec![frame], framing)))
    }

    fn has_seen_enough(&self) -> bool {
        let scored_frames = self.seen.iter().filter_map(|look| look.scored);
        let mut usable = scored_frames.filter(|face| face.flaw.is_none());
        usable.any(|face| face.quality >= ScoredFrame::GOOD || self.seen.len() >= SAMPLE_FRAMES)
    }

    fn decode_next(&mut self, timings: &mut Timings) -> Result<Option<(Frame, Arc<Image>)>> {
        let Some(index) = self.unseen.pop_front() else {
            return Ok(None);
        };
        let file = self.camera.frame(index)?;
        // The wait for the camera is not the gate's work.
        timings.lap_at(Stage::Decode, Instant::now(), Duration::MAX);
        let image = file.image().map_err(|error| {
            let code = match error {
                ImageError::TooLarge { .. } | ImageError::TooManyPixels { .. } => "too_large",
                _ => "bad_image",
            };
            anyhow!("{}: {error} ({code})", self.camera.name(index))
        })?;
        timings.lap(Stage::Decode);
        Ok(Some((file, image)))
    }
}

/// The latest frame first, since the person is nearest then.
fn frame_order(frames: usize) -> VecDeque<usize> {
    let step = frames.div_ceil(SAMPLE_FRAMES);
    let pass = |offset| (0..frames).rev().skip(offset).step_by(step);
    (0..step).flat_map(pass).take(MAX_SCORED_FRAMES).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_looks_span_the_burst_and_none_is_repeated() {
        assert_eq!(frame_order(8), [7, 4, 1, 6, 3, 0, 5, 2]);
        for frames in 0..100 {
            let mut looks = Vec::from(frame_order(frames));
            looks.sort_unstable();
            looks.dedup();
            assert_eq!(looks.len(), frames.min(MAX_SCORED_FRAMES));
            assert!(looks.iter().all(|&index| index < frames));
        }
    }
}
