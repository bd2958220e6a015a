//! What the recognizer is given, and what it gives back.

use bytes::Bytes;
use menshen_access::{Finding, Fingerprint, Gate, PersonKey, Template};
use menshen_runtime::timings::Timings;
use models::ModelError;
use serde::{Deserialize, Serialize};

use crate::{Settings, Signs};

#[derive(Clone)]
pub enum Input {
    Frames(Vec<Bytes>),
    /// The gate has chosen the subject, so its region no longer applies.
    Crops(Vec<Bytes>),
    /// The face was embedded elsewhere, so it cannot be looked at again.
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

/// A face as the networks read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Probe {
    /// At most one from each embedder.
    pub templates: Vec<Template>,
    /// `None` where liveness was not judged.
    pub signs: Option<Signs>,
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
pub struct Case {
    pub input: Input,
    /// Whom they say that they are. Only that person is compared.
    pub claim: Option<PersonKey>,
    pub gate: Gate,
    pub settings: Settings,
    /// Nobody stands at the gate any more, and so nobody can send a better frame.
    pub late: bool,
    pub timings: Timings,
}

pub struct Examined {
    pub finding: Result<Finding, RecognizeError>,
    pub timings: Timings,
    /// The face of a claim, for [`Recognizer::cross_check`](crate::Recognizer::cross_check), or
    /// one that there was no gallery to search for.
    pub probe: Option<Probe>,
    /// With [`Settings::awaiting_templates`]: nothing was decided, since these people come near and
    /// have no template from the first embedder yet.
    pub awaited: Vec<PersonKey>,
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
