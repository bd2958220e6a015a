//! A face as an embedder's vector.

use std::fmt;

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::Fingerprint;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub model: Fingerprint,
    /// Of unit length.
    pub vector: Zeroizing<Vec<f32>>,
}

/// Leaves the vector out, so that it cannot reach a log.
impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Template of {:?}", self.model)
    }
}

pub type PhotoKey = [u8; 16];

/// How a campus's people score against each other, beside the embedder's own curve.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CampusFit {
    pub median: f64,
    /// How many times wider their scores spread.
    pub spread: f64,
}
