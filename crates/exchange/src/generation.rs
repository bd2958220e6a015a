//! What a request's trace says about failover, tokens and resuming. It holds no prompt or answer.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Generation {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The last origin that was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The origins before it, each with the reason for moving on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed_over: Vec<String>,
    /// Absent while the origin is still answering.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Tokens>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_token_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens_per_second: Option<f64>,
    /// The trace id of the request that began the answer which this one resumed or joined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumes: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = TokenCounts)]
pub struct Tokens {
    /// The whole prompt, with what was read from the provider's cache or written to it.
    pub input: u64,
    pub output: u64,
    pub cached: u64,
    pub cache_write: u64,
    /// How many of `input` and `output` are our estimate, for lack of the provider's figure.
    pub estimated: u64,
}

impl Tokens {
    pub fn total(&self) -> u64 {
        self.input + self.output
    }
}
