//! Runs the networks over an attempt's input. Nothing here depends on who is enrolled.

use bytes::Bytes;
use models::{Face, Image, ImageError, ImageLimits};
use proxy_config::ImageLimit;
use zeroize::Zeroizing;

use super::gallery::{Nearest, Version};
use super::scout::{self, Demands};
use super::{BadImage, BadVector, Case, Input, RecognizeError, Recognizer, liveness};
use crate::exchange::{Stage, Timings};
use crate::store::{Digest, Liveness, Reason, Score, Template};

pub type Vector = Zeroizing<Vec<f32>>;

#[derive(Clone)]
pub struct Reading {
    /// The light pass's embedding, or why there is none.
    pub face: Result<Vector, Reason>,
    pub quality: Option<Score>,
    pub live_score: Option<Score>,
    /// The heavy pass's embeddings, if it has run.
    pub mirrored: Option<Vector>,
    pub second: Option<Vector>,
    /// The last search, which stands until that gallery changes.
    pub nearest: Option<(Version, Nearest)>,
}

/// The chosen frame, and its subject.
pub struct Picture {
    pub image: Image,
    pub face: Face,
    quality: Score,
}

impl Reading {
    pub fn of(face: Result<Vector, Reason>) -> Self {
        Self {
            face,
            quality: None,
            live_score: None,
            mirrored: None,
            second: None,
            nearest: None,
        }
    }
}

impl Recognizer {
    /// Stands for the input and for every setting that its reading depends on.
    pub(super) fn digest(&self, case: &Case) -> Digest {
        let zone = &case.settings.zone;
        let settings = format!(
            "{:?}",
            (self.demands(case), zone.liveness, zone.liveness_cut)
        );
        match &case.input {
            Input::Vector(Template { model, vector }) => {
                let mut bytes = Zeroizing::new(Vec::with_capacity(4 * vector.len()));
                bytes.extend(vector.iter().flat_map(|value| value.to_le_bytes()));
                Digest::of([b"vector", model.0.as_bytes(), &bytes])
            }
            input => {
                let frames = frames(input).iter().map(|frame| &frame[..]);
                Digest::of([settings.as_bytes()].into_iter().chain(frames))
            }
        }
    }

    pub(super) fn read(
        &self,
        case: &mut Case,
    ) -> Result<(Reading, Option<Picture>), RecognizeError> {
        if let Input::Vector(template) = &case.input {
            self.check(template)?;
            return Ok((Reading::of(Ok(template.vector.clone())), None));
        }
        let picture = match self.choose(case)? {
            Ok(picture) => picture,
            Err((reason, quality)) => {
                let reading = Reading::of(Err(reason));
                return Ok((Reading { quality, ..reading }, None));
            }
        };
        let Picture { image, face, .. } = &picture;
        let verdict = liveness::check(&case.settings.zone, |net| {
            let judged = self.engine.liveness(image, face, net);
            case.timings.lap(Stage::Liveness);
            judged.map(|judged| judged.live)
        })?;
        let mut reading = Reading {
            quality: Some(picture.quality),
            live_score: verdict.score,
            ..Reading::of(Err(Reason::Spoof))
        };
        if verdict.live {
            reading.face = Ok(self.engine.embed(image, face)?.into());
            case.timings.lap(Stage::Embed);
        }
        Ok((reading, Some(picture)))
    }

    /// The frame to decide on, or why there is none and the best quality seen.
    pub(super) fn choose(
        &self,
        case: &mut Case,
    ) -> Result<Result<Picture, (Reason, Option<Score>)>, RecognizeError> {
        let (frames, demands) = (frames(&case.input), self.demands(case));
        let decode = |index: usize, timings: &mut Timings| {
            let place = (frames.len() > 1).then_some(index + 1);
            let image = decode(&frames[index], self.limit, place);
            timings.lap(Stage::Decode);
            image
        };
        let most = self.limit.for_attempt().pixels;
        let (mut pixels, mut sightings, mut held) = (0, Vec::new(), None);
        for index in 0..frames.len() {
            let image = decode(index, &mut case.timings)?;
            pixels += image.width() as usize * image.height() as usize;
            if pixels > most {
                let cause = format!("the frames have over {most} pixels in all");
                return Err(BadImage::TooLarge(cause).into());
            }
            let detector = self.engine.detector();
            sightings.push(scout::look(detector, &image, demands, &mut case.timings)?);
            if scout::best(&sightings) == Ok(index) {
                held = Some((index, image));
            }
        }
        let chosen = scout::best(&sightings);
        let (Ok(index), Some(seen)) = (chosen, chosen.ok().and_then(|at| sightings[at])) else {
            let qualities = sightings.iter().flatten().map(|seen| seen.quality.0);
            let quality = qualities.reduce(f32::max).map(Score);
            return Ok(Err((chosen.err().unwrap_or(Reason::NoFace), quality)));
        };
        Ok(Ok(Picture {
            // Only one frame is kept in memory, and a later one may have put it out of the running.
            image: match held {
                Some((at, image)) if at == index => image,
                _ => decode(index, &mut case.timings)?,
            },
            face: seen.face,
            quality: seen.quality,
        }))
    }

    fn demands(&self, case: &Case) -> Demands {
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

    fn check(&self, template: &Template) -> Result<(), BadVector> {
        let (found, wanted) = (template.vector.len(), self.vector_len());
        if template.model != self.model {
            Err(BadVector::Model(self.model.0.clone()))
        } else if found != wanted {
            Err(BadVector::Length { found, wanted })
        } else {
            Ok(())
        }
    }
}

fn frames(input: &Input) -> &[Bytes] {
    match input {
        Input::Frames(frames) => frames,
        Input::Crop(crop) => std::slice::from_ref(crop),
        Input::Vector(_) => &[],
    }
}

/// `frame` is its place among several, for the message.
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
