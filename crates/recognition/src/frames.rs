//! Finds the primary face in each frame of an attempt, and chooses the frame to identify it by.

use bytes::Bytes;
use menshen_access::{Liveness, Reason, Score};
use menshen_runtime::timings::Stage;
use models::{Face, Image, ImageError, ImageLimits};
use proxy_config::ImageLimit;

use crate::frame_scorer::{Demands, Sighting};
use crate::{BadImage, Case, Input, RecognizeError, Recognizer, frame_scorer, liveness};

/// A frame and its primary face.
pub struct Picture {
    pub image: Image,
    pub face: Face,
    pub quality: Score,
}

/// Only the best frame stays in memory. The few others that are needed are decoded again.
pub struct Burst {
    pub best: Picture,
    chosen: usize,
    sightings: Vec<Option<Sighting>>,
}

/// Why no frame is usable, and the best quality seen.
pub type Unusable = (Reason, Option<Score>);

impl Burst {
    pub fn len(&self) -> usize {
        self.sightings.len()
    }

    /// The other usable frames, best first.
    pub fn others_by_quality(&self) -> Vec<usize> {
        let mut others = frame_scorer::usable(&self.sightings);
        others.retain(|index| *index != self.chosen);
        others
    }

    /// The yaw in each frame that has an unambiguous face, however turned or blurred, in order.
    pub fn yaws(&self) -> impl Iterator<Item = (usize, f32)> {
        (self.sightings.iter().enumerate())
            .filter_map(|(index, seen)| Some((index, seen.filter(Sighting::is_plain)?.face.yaw())))
    }
}

impl Recognizer {
    pub(super) fn burst(&self, case: &mut Case) -> Result<Result<Burst, Unusable>, RecognizeError> {
        let (demands, most) = (self.demands(case), self.limit.for_attempt().pixels);
        let (mut pixels, mut sightings, mut held) = (0, Vec::new(), None);
        for index in 0..case.input.frames().len() {
            let image = self.decode_frame(index, case)?;
            pixels += image.width() as usize * image.height() as usize;
            if pixels > most {
                let cause = format!("the frames have over {most} pixels in all");
                return Err(BadImage::TooLarge(cause).into());
            }
            let detector = self.engine.detector();
            sightings.push(frame_scorer::look(
                detector,
                &image,
                demands,
                &mut case.timings,
            )?);
            if frame_scorer::best(&sightings) == Ok(index) {
                held = Some((index, image));
            }
        }
        let chosen = frame_scorer::best(&sightings);
        let (Ok(chosen), Some(seen)) = (chosen, chosen.ok().and_then(|at| sightings[at])) else {
            let qualities = sightings.iter().flatten().map(|seen| seen.quality.0);
            let quality = qualities.reduce(f32::max).map(Score);
            return Ok(Err((chosen.err().unwrap_or(Reason::NoFace), quality)));
        };
        let best = Picture {
            // A later frame may have disqualified the one that was held.
            image: match held {
                Some((at, image)) if at == chosen => image,
                _ => self.decode_frame(chosen, case)?,
            },
            face: seen.face,
            quality: seen.quality,
        };
        Ok(Ok(Burst {
            best,
            chosen,
            sightings,
        }))
    }

    /// The frame at `index` must have a face.
    pub(super) fn picture(
        &self,
        burst: &Burst,
        index: usize,
        case: &mut Case,
    ) -> Result<Picture, RecognizeError> {
        let Sighting { face, quality, .. } =
            burst.sightings[index].ok_or(models::ModelError::UnusableFace)?;
        let image = self.decode_frame(index, case)?;
        Ok(Picture {
            image,
            face,
            quality,
        })
    }

    pub(super) fn demands(&self, case: &Case) -> Demands {
        Demands {
            region: (case.gate.region).filter(|_| matches!(case.input, Input::Frames(_))),
            detector_side: case.settings.detector_side,
            min_quality: if case.late { 0.0 } else { self.min_quality },
            min_context: match case.settings.zone.liveness {
                Liveness::Off => 0.0,
                _ => liveness::MIN_CONTEXT,
            },
        }
    }

    fn decode_frame(&self, index: usize, case: &mut Case) -> Result<Image, BadImage> {
        let frames: &[Bytes] = case.input.frames();
        let image = decode(
            &frames[index],
            self.limit,
            (frames.len() > 1).then_some(index + 1),
        );
        case.timings.lap(Stage::Decode);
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
