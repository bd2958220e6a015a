//! Finds the primary face in each frame of an attempt, and chooses the frame to identify it by.

use bytes::Bytes;
use menshen_access::{Liveness, Reason, Score};
use menshen_runtime::timings::Stage;
use models::{Face, Image, ImageError, ImageLimits};
use proxy_config::ImageLimit;

use crate::frame_scorer::{FrameRequirements, ScoredFrame};
use crate::{BadImage, Input, Job, RecognizeError, Recognizer, frame_scorer, liveness};

/// A frame and its primary face.
pub struct FaceImage {
    pub image: Image,
    pub face: Face,
    pub quality: Score,
}

/// Only the best frame stays in memory. The few others that are needed are decoded again.
pub struct Burst {
    pub best: FaceImage,
    chosen: usize,
    scored_frames: Vec<Option<ScoredFrame>>,
}

/// Why no frame is usable, and the best quality seen.
pub type Unusable = (Reason, Option<Score>);

impl Burst {
    pub fn len(&self) -> usize {
        self.scored_frames.len()
    }

    /// The other usable frames, best first.
    pub fn others_by_quality(&self) -> Vec<usize> {
        let mut others = frame_scorer::usable(&self.scored_frames);
        others.retain(|index| *index != self.chosen);
        others
    }

    /// The yaw in each frame that has an unambiguous face, however turned or blurred, in order.
    pub fn yaws(&self) -> impl Iterator<Item = (usize, f32)> {
        (self.scored_frames.iter().enumerate()).filter_map(|(index, seen)| {
            Some((index, seen.filter(ScoredFrame::is_unambiguous)?.face.yaw()))
        })
    }
}

impl Recognizer {
    pub(super) fn score_burst(
        &self,
        job: &mut Job,
    ) -> Result<Result<Burst, Unusable>, RecognizeError> {
        let (requirements, limit) = (self.requirements(job), self.limit.for_attempt().pixels);
        let (mut pixels, mut scored_frames, mut held) = (0, Vec::new(), None);
        for index in 0..job.input.frames().len() {
            let image = self.decode_frame(index, job)?;
            pixels += image.width() as usize * image.height() as usize;
            if pixels > limit {
                let cause = format!("the frames have over {limit} pixels in all");
                return Err(BadImage::TooLarge(cause).into());
            }
            let detector = self.engine.detector();
            scored_frames.push(frame_scorer::score_frame(
                detector,
                &image,
                requirements,
                &mut job.timings,
            )?);
            if frame_scorer::best_frame(&scored_frames) == Ok(index) {
                held = Some((index, image));
            }
        }
        let chosen = frame_scorer::best_frame(&scored_frames);
        let (Ok(chosen), Some(seen)) = (chosen, chosen.ok().and_then(|at| scored_frames[at]))
        else {
            let qualities = scored_frames.iter().flatten().map(|seen| seen.quality.0);
            let quality = qualities.reduce(f32::max).map(Score);
            return Ok(Err((chosen.err().unwrap_or(Reason::NoFace), quality)));
        };
        let best = FaceImage {
            // A later frame may have disqualified the one that was held.
            image: match held {
                Some((at, image)) if at == chosen => image,
                _ => self.decode_frame(chosen, job)?,
            },
            face: seen.face,
            quality: seen.quality,
        };
        Ok(Ok(Burst {
            best,
            chosen,
            scored_frames,
        }))
    }

    /// The frame at `index` must have a face.
    pub(super) fn face_image(
        &self,
        burst: &Burst,
        index: usize,
        job: &mut Job,
    ) -> Result<FaceImage, RecognizeError> {
        let ScoredFrame { face, quality, .. } =
            burst.scored_frames[index].ok_or(models::ModelError::UnusableFace)?;
        let image = self.decode_frame(index, job)?;
        Ok(FaceImage {
            image,
            face,
            quality,
        })
    }

    pub(super) fn requirements(&self, job: &Job) -> FrameRequirements {
        FrameRequirements {
            region: (job.gate.region).filter(|_| matches!(job.input, Input::Frames(_))),
            detector_side: job.settings.detector_side,
            min_quality: if job.late { 0.0 } else { self.min_quality },
            min_context: match job.settings.zone.liveness {
                Liveness::Off => 0.0,
                _ => liveness::MIN_CONTEXT,
            },
        }
    }

    fn decode_frame(&self, index: usize, job: &mut Job) -> Result<Image, BadImage> {
        let frames: &[Bytes] = job.input.frames();
        let image = decode(
            &frames[index],
            self.limit,
            (frames.len() > 1).then_some(index + 1),
        );
        job.timings.lap(Stage::Decode);
        image
    }
}

/// `frame` is its number within a burst, for the error message.
pub(super) fn decode(
    bytes: &[u8],
    limit: ImageLimit,
    frame: Option<usize>,
) -> Result<Image, BadImage> {
    let limits = ImageLimits {
        max_bytes: limit.bytes,
        max_pixels: limit.pixels as u64,
    };
    Image::decode(bytes, limits).map_err(|error| {
        let cause = frame.map_or(error.to_string(), |n| format!("frame {n}: {error}"));
        match error {
            ImageError::TooLarge { .. } | ImageError::TooManyPixels { .. } => {
                BadImage::TooLarge(cause)
            }
            _ => BadImage::Unreadable(cause),
        }
    })
}
