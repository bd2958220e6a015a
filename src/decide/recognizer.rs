//! Runs the engine over the frames of one attempt.

use std::path::Path;

use bytes::Bytes;
use models::{EmbedderSpec, Engine, Face, Image, ImageError, ImageLimits, ModelError, ModelSet};
use proxy_config::{Alignment, Channels, ImageLimit, Recognition};
use zeroize::Zeroizing;

use super::subject::{self, Subject};
use super::{Snapshot, Stage, Timings, liveness, matching};
use crate::store::{Finding, Fingerprint, Liveness, Reason, Zone};

/// Under this many pixels a face holds too little to match.
const MIN_FACE: f32 = 40.0;
/// In a frame over this many faces across, the person is passing by and not at the gate.
const MAX_CONTEXT: f32 = 16.0;

pub struct Recognizer {
    pub(super) engine: Engine,
    pub(super) model: Fingerprint,
}

#[derive(Debug, thiserror::Error)]
pub enum BadImage {
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Debug, thiserror::Error)]
pub enum RecognizeError {
    #[error(transparent)]
    Image(#[from] BadImage),
    #[error(transparent)]
    Engine(#[from] ModelError),
}

impl Recognizer {
    pub fn load(dir: &Path, config: &Recognition) -> Result<Self, ModelError> {
        let embedder = config.embedder.as_ref().map(|embedder| EmbedderSpec {
            file: embedder.file.clone(),
            alignment: match embedder.alignment {
                Alignment::ArcFace => models::Alignment::ArcFace,
                Alignment::Intel => models::Alignment::Intel,
            },
            channels: match embedder.channels {
                Channels::Rgb => models::Channels::Rgb,
                Channels::Bgr => models::Channels::Bgr,
            },
            mean: embedder.mean,
            std: embedder.std,
        });
        let engine = Engine::load(&ModelSet {
            dir: dir.to_owned(),
            detector: config.detector.clone(),
            embedder,
        })?;
        let model = Fingerprint(engine.fingerprint().to_owned());
        Ok(Self { engine, model })
    }

    pub fn model(&self) -> &Fingerprint {
        &self.model
    }

    /// Only the best frame is judged and matched. Trying each would multiply the chances of a
    /// stranger and of a spoof.
    pub fn recognize(
        &self,
        frames: &[Bytes],
        limit: ImageLimit,
        zone: &Zone,
        snapshot: &Snapshot,
        timings: &mut Timings,
    ) -> Result<Finding, RecognizeError> {
        let mut finding = Finding {
            reason: Reason::Unknown,
            person: None,
            as_of: snapshot.as_of(),
            model: self.model.clone(),
            liveness: zone.liveness,
            live_score: None,
            score: None,
            threshold: None,
        };
        let (image, face) = match self.best_frame(frames, limit, zone, timings)? {
            Ok(best) => best,
            Err(reason) => return Ok(Finding { reason, ..finding }),
        };

        let verdict = liveness::check(zone, |net| {
            let judged = self.engine.liveness(&image, &face, net);
            timings.lap(Stage::Liveness);
            judged.map(|judged| judged.live)
        })?;
        finding.live_score = verdict.score;
        if !verdict.live {
            finding.reason = Reason::Spoof;
            return Ok(finding);
        }

        let probe = self.embed(&image, &face)?;
        timings.lap(Stage::Embed);
        if let Some(gallery) = snapshot.gallery(&self.model) {
            let nearest = gallery.nearest(&probe);
            let threshold = matching::threshold(zone.false_accept_target, gallery.people());
            finding.score = nearest[0].map(|best| best.score);
            finding.threshold = Some(threshold);
            (finding.reason, finding.person) = match matching::identify(nearest, threshold) {
                Ok(person) => (Reason::Matched, Some(person)),
                Err(reason) => (reason, None),
            };
        }
        timings.lap(Stage::Search);
        Ok(finding)
    }

    /// The frame to decide on, or why there is none.
    fn best_frame(
        &self,
        frames: &[Bytes],
        limit: ImageLimit,
        zone: &Zone,
        timings: &mut Timings,
    ) -> Result<Result<(Image, Face), Reason>, RecognizeError> {
        let mut pixels_left = limit.for_attempt().pixels;
        let mut best: Option<(Image, Face, Subject)> = None;
        let mut flawed: Option<(Reason, Subject)> = None;
        for (index, bytes) in frames.iter().enumerate() {
            let image = decode(bytes, limit, (frames.len() > 1).then_some(index + 1))?;
            timings.lap(Stage::Decode);
            let pixels = image.width() as usize * image.height() as usize;
            pixels_left = pixels_left.checked_sub(pixels).ok_or_else(|| {
                let most = limit.for_attempt().pixels;
                BadImage::TooLarge(format!("the frames have over {most} pixels in all"))
            })?;
            let found = self.find_subject(&image)?;
            timings.lap(Stage::Detect);

            let Some((face, subject)) = found else {
                continue;
            };
            let outdoes = |held: &Subject| subject.prominence > held.prominence;
            match flaw(&subject, zone.liveness) {
                None if best.as_ref().is_none_or(|(.., held)| outdoes(held)) => {
                    best = Some((image, face, subject));
                }
                Some(reason) if flawed.as_ref().is_none_or(|(_, held)| outdoes(held)) => {
                    flawed = Some((reason, subject));
                }
                _ => {}
            }
        }
        Ok(match (best, flawed) {
            // A far smaller face, in a frame that missed the subject, is a bystander's.
            (Some((.., usable)), Some((reason, subject)))
                if usable.prominence < subject::RIVAL * subject.prominence =>
            {
                Err(reason)
            }
            (Some((image, face, _)), _) => Ok((image, face)),
            (None, flawed) => Err(flawed.map_or(Reason::NoFace, |(reason, _)| reason)),
        })
    }

    pub(super) fn find_subject(
        &self,
        image: &Image,
    ) -> Result<Option<(Face, Subject)>, ModelError> {
        let mut faces = self.engine.find_faces(image)?;
        let bounds = faces.iter().map(|face| face.bounds);
        let subject = subject::choose(bounds, image.width() as f32, image.height() as f32);
        Ok(subject.map(|subject| (faces.swap_remove(subject.index), subject)))
    }

    pub(super) fn embed(
        &self,
        image: &Image,
        face: &Face,
    ) -> Result<Zeroizing<Vec<f32>>, ModelError> {
        Ok(Zeroizing::new(self.engine.embed(image, face)?))
    }
}

fn flaw(subject: &Subject, liveness: Liveness) -> Option<Reason> {
    if subject.ambiguous {
        Some(Reason::SeveralFaces)
    } else if subject.size < MIN_FACE || subject.context > MAX_CONTEXT {
        Some(Reason::FaceTooSmall)
    } else if liveness != Liveness::Off && subject.context < liveness::MIN_CONTEXT {
        Some(Reason::FrameTooTight)
    } else {
        None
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
