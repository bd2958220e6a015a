//! The recognition engine's result for an attempt, and which stages it ran.

use serde::Serialize;

use crate::{
    ChangeNumber, Fingerprint, HeavyPass, InputKind, Liveness, PersonKey, Reason, Search,
    sql_newtype,
};

/// A cosine similarity between two faces, or a model's confidence. Never sent to gates.
#[derive(
    Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, serde::Deserialize, utoipa::ToSchema,
)]
pub struct Score(pub f32);
sql_newtype!(Score);

#[derive(Debug, Clone, PartialEq)]
pub struct MatchResult {
    pub reason: Reason,
    pub person: Option<PersonKey>,
    /// The best candidate, even if rejected. Erasing them erases the attempt's retained frames.
    pub nearest: Option<PersonKey>,
    /// The last change that the gallery had applied.
    pub as_of: ChangeNumber,
    pub model: Fingerprint,
    /// The tier that ran.
    pub liveness: Liveness,
    pub live_score: Option<Score>,
    pub quality: Option<Score>,
    pub score: Option<Score>,
    pub threshold: Option<Score>,
    pub peak: bool,
    pub detector_side: Option<u32>,
    pub heavy_pass: Option<HeavyPass>,
    pub search: Option<Search>,
    /// The result came from the inference cache.
    pub cached: bool,
    /// This spoof restricts `nearest` at the gate, which is recorded as a separate event.
    pub repeated_spoofs: bool,
}

impl MatchResult {
    /// A result for which no stage has run yet.
    pub fn new(reason: Reason, as_of: ChangeNumber, model: Fingerprint) -> Self {
        Self {
            reason,
            person: None,
            nearest: None,
            as_of,
            model,
            liveness: Liveness::Off,
            live_score: None,
            quality: None,
            score: None,
            threshold: None,
            peak: false,
            detector_side: None,
            heavy_pass: None,
            search: None,
            cached: false,
            repeated_spoofs: false,
        }
    }
}

/// The recognition settings and stages behind an event. Only the owner sees them.
#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Ran {
    pub input: InputKind,
    pub liveness: Liveness,
    pub detector_side: Option<u32>,
    pub threshold: Option<Score>,
    pub peak: bool,
    pub heavy_pass: Option<HeavyPass>,
    pub search: Option<Search>,
    pub cached: bool,
}
