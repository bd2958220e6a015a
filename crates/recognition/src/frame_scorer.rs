//! Finds a frame's primary face and scores the frame, using only the detector. Gates and nodes both
//! choose frames with it, so a gate sends only what the node will accept.

use std::path::Path;

use menshen_access::{Reason, Region, Score};
use menshen_runtime::timings::{Stage, Timings};
use models::{Appearance, Detector, Face, Image, LivenessNet, ModelError, Rect};
use proxy_config::{Precision, Recognition};

use crate::primary_face::RIVAL_PROMINENCE;
use crate::quality::MIN_FACE;
use crate::{primary_face, quality};

/// In a view more than this many faces wide, the person is passing by and not at the gate.
const MAX_CONTEXT: f32 = 16.0;
/// A crop is this much larger than the wide net's view, as the node finds a slightly different box.
const CROP_MARGIN: f32 = 1.05;
/// A face of this size loses no detail at the embedder's input size.
const CROP_FACE: f32 = 128.0;
const MAX_CROP_SIDE: f32 = 720.0;
/// A face at a gate is large, so a frame that must be shrunk anyway is first detected at this size.
const FIRST_PASS_SIDE: u32 = 192;
/// The detector's side for detecting a region's face again, when a larger face is outside it.
const REGION_REFINE_SIDE: u32 = 160;

#[derive(Debug, Clone, Copy)]
pub(super) struct FrameRequirements {
    pub region: Option<Region>,
    pub detector_side: u32,
    pub min_quality: f32,
    /// The minimum length of the frame's shorter side, in faces.
    pub min_context: f32,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ScoredFrame {
    /// Why the frame is unusable.
    pub flaw: Option<Reason>,
    pub quality: Score,
    pub bounds: Rect,
    /// In whole pixels of the frame. It includes all that the liveness nets see.
    pub crop: Rect,
    /// The longer side that the crop may be shrunk to.
    pub crop_side: u32,
    pub(super) face: Face,
    prominence: f32,
    /// Whether the crop alone has the same unambiguous primary face.
    crop_is_unambiguous: bool,
}

impl ScoredFrame {
    /// From this quality on, a later frame is unlikely to match better.
    pub const GOOD: Score = Score(0.8);

    /// Whether the face is clearly the right person's, however poor the frame.
    pub fn is_unambiguous(&self) -> bool {
        !matches!(
            self.flaw,
            Some(Reason::OutsideRegion | Reason::SeveralFaces)
        )
    }
}

pub struct FrameScorer {
    detector: Detector,
    min_quality: f32,
}

impl FrameScorer {
    pub fn load(dir: &Path, config: &Recognition) -> Result<Self, ModelError> {
        Ok(Self {
            detector: Detector::load(dir, config.detector.as_deref(), precision(config))?,
            min_quality: config.min_quality,
        })
    }

    /// `None` if there is no face. Whether the frame is too tight for liveness is left to the node,
    /// which knows the zone.
    pub fn score(
        &self,
        image: &Image,
        region: Option<Region>,
        timings: &mut Timings,
    ) -> Result<Option<ScoredFrame>, ModelError> {
        let requirements = FrameRequirements {
            region,
            detector_side: Detector::DEFAULT_SIDE,
            min_quality: self.min_quality,
            min_context: 0.0,
        };
        let seen = score_frame(&self.detector, image, requirements, timings)?;
        Ok(seen.map(|seen| ScoredFrame {
            flaw: (seen.flaw).or((!seen.crop_is_unambiguous).then_some(Reason::SeveralFaces)),
            ..seen
        }))
    }

    pub(super) fn is_upright(
        &self,
        image: &Image,
        scored: &ScoredFrame,
    ) -> Result<bool, ModelError> {
        Ok(self.detector.upright_rotation(image, &scored.face)? == 0)
    }
}

pub(super) fn score_frame(
    detector: &Detector,
    image: &Image,
    requirements: FrameRequirements,
    timings: &mut Timings,
) -> Result<Option<ScoredFrame>, ModelError> {
    let side = match image.width().max(image.height()) > Detector::DEFAULT_SIDE {
        true => requirements.detector_side.min(FIRST_PASS_SIDE),
        false => requirements.detector_side,
    };
    let faces = detector.find_faces(image, side)?;
    let bounds: Vec<Rect> = faces.iter().map(|face| face.bounds).collect();
    let frame = primary_face::image_bounds(image);
    let view = requirements.region.map_or(frame, |region| Rect {
        x: region.x * frame.width,
        y: region.y * frame.height,
        width: region.width * frame.width,
        height: region.height * frame.height,
    });
    let inside = primary_face::choose(&bounds, view);
    let Some(subject) = inside.or_else(|| primary_face::choose(&bounds, frame)) else {
        timings.lap(Stage::Detect);
        return Ok(None);
    };
    let mut face = faces[subject.index];
    if requirements.region.is_some() && bounds.iter().any(|other| other.side() > 2.0 * subject.size)
    {
        face = detector.refine(image, &face, REGION_REFINE_SIDE)?;
    }
    let is_upright = detector.upright_rotation(image, &face)? == 0;
    timings.lap(Stage::Detect);

    let (quality, worst) = quality::assess(subject.size, &Appearance::from_face(image, &face)?);
    let flaw = if inside.is_none() {
        Some(Reason::OutsideRegion)
    } else if subject.ambiguous {
        Some(Reason::SeveralFaces)
    } else if subject.size < MIN_FACE || subject.context > MAX_CONTEXT {
        Some(Reason::FaceTooSmall)
    } else if !is_upright {
        Some(Reason::FaceTurned)
    } else if frame.width.min(frame.height) < requirements.min_context * subject.size {
        Some(Reason::FrameTooTight)
    } else {
        (quality.0 < requirements.min_quality).then_some(worst)
    };
    let keeps_subject = |crop: &Rect| {
        primary_face::choose(&bounds, *crop)
            .is_some_and(|s| s.index == subject.index && !s.ambiguous)
    };
    let square = context_square(face.bounds, frame);
    let unambiguous = [square, frame].into_iter().find(keeps_subject);
    let crop = unambiguous.unwrap_or(square);
    let side = crop.width.max(crop.height) * (CROP_FACE / subject.size).min(1.0);
    timings.lap(Stage::Quality);
    Ok(Some(ScoredFrame {
        flaw,
        quality,
        bounds: face.bounds,
        crop,
        crop_side: side.min(MAX_CROP_SIDE).ceil() as u32,
        face,
        prominence: inside.map_or(0.0, |subject| subject.prominence),
        crop_is_unambiguous: unambiguous.is_some(),
    }))
}

/// The square that holds what the wide liveness net sees: shrunk and slid until it fits the frame.
fn context_square(face: Rect, frame: Rect) -> Rect {
    let wanted = face.width.max(face.height) * LivenessNet::Wide.margin() * CROP_MARGIN;
    let side = wanted.ceil().min(frame.width).min(frame.height);
    let [x, y] = face.centre();
    Rect {
        x: (x - side / 2.0).round().clamp(0.0, frame.width - side),
        y: (y - side / 2.0).round().clamp(0.0, frame.height - side),
        width: side,
        height: side,
    }
}

fn most_prominent(scored_frames: &[Option<ScoredFrame>]) -> Option<&ScoredFrame> {
    (scored_frames.iter().flatten()).max_by(|a, b| a.prominence.total_cmp(&b.prominence))
}

/// The usable frames, best first. A far less prominent face, in a frame that missed the primary
/// face, is a bystander's.
pub(super) fn usable(scored_frames: &[Option<ScoredFrame>]) -> Vec<usize> {
    let least =
        most_prominent(scored_frames).map_or(0.0, |seen| RIVAL_PROMINENCE * seen.prominence);
    let seen = (scored_frames.iter().enumerate()).filter_map(|(at, seen)| Some((at, (*seen)?)));
    let mut usable =
        Vec::from_iter(seen.filter(|(_, it)| it.flaw.is_none() && it.prominence >= least));
    usable.sort_by(|(_, a), (_, b)| {
        (a.quality.0.total_cmp(&b.quality.0)).then(a.prominence.total_cmp(&b.prominence))
    });
    usable.into_iter().rev().map(|(at, _)| at).collect()
}

/// The one frame to identify by: trying each would multiply a stranger's chances.
pub fn best_frame(scored_frames: &[Option<ScoredFrame>]) -> Result<usize, Reason> {
    let flaw = || {
        most_prominent(scored_frames)
            .and_then(|seen| seen.flaw)
            .unwrap_or(Reason::NoFace)
    };
    usable(scored_frames).first().copied().ok_or_else(flaw)
}

pub(super) fn precision(config: &Recognition) -> models::Precision {
    match config.precision {
        Precision::Int8 => models::Precision::Int8,
        Precision::F32 => models::Precision::F32,
    }
}
