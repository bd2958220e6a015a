//! What the recognizer is given, and what it gives back.

use bytes::Bytes;
use models::ModelError;

use super::Settings;
use crate::exchange::Timings;
use crate::store::{Finding, Gate, PersonKey, Template};

#[derive(Clone)]
pub enum Input {
    Frames(Vec<Bytes>),
    /// The gate has chosen the subject, so its region no longer applies.
    Crop(Bytes),
    /// The gate has embedded the face. Neither liveness nor a second look is possible.
    Vector(Template),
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
    /// The face of a claim, for [`Recognizer::cross_check`](super::Recognizer::cross_check), or
    /// one that there was no gallery to search for.
    pub probe: Option<Template>,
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
