//! The recognizer's input, result and error types.

use bytes::Bytes;
use menshen_access::{Fingerprint, Gate, MatchResult, PersonKey, Template};
use menshen_runtime::timings::Timings;
use models::ModelError;
use serde::{Deserialize, Serialize};

use crate::{LivenessSignals, Settings};

#[derive(Clone)]
pub enum Input {
    Frames(Vec<Bytes>),
    /// The gate has already chosen the face, so its region no longer applies.
    Crops(Vec<Bytes>),
    /// The face was embedded elsewhere, so it gets no second look.
    Vector(Probe),
}

impl Input {
    pub(super) fn frames(&self) -> &[Bytes] {
        match self {
            Self::Frames(frames) | Self::Crops(frames) => frames,
            Self::Vector(_) => &[],
        }
    }
}

/// A face's embeddings and liveness signals.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    /// At most one from each embedder.
    pub templates: Vec<Template>,
    /// `None` if liveness was not checked.
    pub signs: Option<LivenessSignals>,
}

impl Probe {
    pub fn vector(&self, model: &Fingerprint) -> Option<&[f32]> {
        let own = self.templates.iter().find(|it| it.model == *model);
        own.map(|it| &it.vector[..])
    }
}

impl From<Template> for Probe {
    fn from(template: Template) -> Self {
        Self {
            templates: vec![template],
            signs: None,
        }
    }
}

/// One attempt.
pub struct Job {
    pub input: Input,
    /// Who the person claims to be. Only that person is compared.
    pub claim: Option<PersonKey>,
    pub gate: Gate,
    pub settings: Settings,
    /// A stored capture: the person has left, and cannot send a better frame.
    pub late: bool,
    pub timings: Timings,
}

pub struct JobResult {
    pub finding: Result<MatchResult, RecognizeError>,
    pub timings: Timings,
    /// Set after a claim, for [`Recognizer::cross_check`](crate::Recognizer::cross_check), and when
    /// there was no gallery to search.
    pub probe: Option<Probe>,
    /// With [`Settings::awaiting_templates`]: nothing was decided, because these close candidates
    /// have no template from the primary embedder yet.
    pub missing_templates: Vec<PersonKey>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadImage {
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unreadable(String),
}

#[derive(Debug, thiserror::Error)]
pub enum BadVector {
    #[error("the vector is from another model than this node's, which is {0}")]
    Model(String),
    #[error("the vector has {found} numbers, and this node's model gives {wanted}")]
    Length { found: usize, wanted: usize },
    #[error("the vector is all zeros, or has a number that is not finite")]
    NoDirection,
}

#[derive(Debug, thiserror::Error)]
pub enum RecognizeError {
    #[error(transparent)]
    Image(#[from] BadImage),
    #[error(transparent)]
    Vector(#[from] BadVector),
    #[error(transparent)]
    Engine(#[from] ModelError),
}
