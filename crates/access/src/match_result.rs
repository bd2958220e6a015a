//! What the engine made of an attempt, and what it ran to get there.

use serde::Serialize;

use crate::{
    ChangeNumber, Fingerprint, HeavyPass, InputKind, Liveness, PersonKey, Reason, Search,
    sql_newtype,
};

/// A cosine between two faces, or a net's confidence. Gates never see one.
#[derive(
    Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, serde::Deserialize, utoipa::ToSchema,
)]
pub struct Score(pub f32);
sql_newtype!(Score);

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    pub reason: Reason,
    pub person: Option<PersonKey>,
    /// The best candidate, even if refused. Erasing them erases any frames kept of the attempt.
    pub nearest: Option<PersonKey>,
    /// The last change that the gallery had followed.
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
    /// The same frames had been examined shortly before.
    pub cached: bool,
    /// This spoof restricts `nearest` at the gate, which is an event of its own.
    pub repeated_spoofs: bool,
}

impl Finding {
    /// One for which nothing has run yet.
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

/// What an event shows the owner of its finding.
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
