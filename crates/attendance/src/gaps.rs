//! Periods for which a report may be missing punches.

use std::ops::Range;

use jiff::Timestamp;
use menshen_access::CampusId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spans::{Span, minute};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// No gate on their campus counted attendance.
    NoGate,
    /// They were employed, and had not been added yet.
    NotEnrolled,
    /// The day's events are past their retention.
    Expired,
    EdgeSilent,
    GateSilent,
    /// Captures are still waiting to be matched.
    Pending,
    /// The report comes from an edge, which has only its own punches.
    AtEdge,
}

#[derive(Debug, Clone)]
pub struct CoverageGap {
    /// `None` for every campus.
    pub campus: Option<CampusId>,
    pub time: Range<Timestamp>,
    pub doubt: Doubt,
    /// The message for the report's reader. `None` where it would only be noise.
    pub notice: Option<String>,
}

impl CoverageGap {
    pub fn span(&self) -> Span {
        minute(self.time.start)..minute(self.time.end) + 1
    }

    /// Whether the missing punches may still arrive.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self.doubt,
            Doubt::EdgeSilent | Doubt::GateSilent | Doubt::Pending
        )
    }
}
