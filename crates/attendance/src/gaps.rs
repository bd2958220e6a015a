//! The times whose punches a report cannot be sure to have.

use std::ops::Range;

use jiff::Timestamp;
use menshen_access::CampusId;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spans::{Span, minute};

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// None on their campus counted attendance.
    NoGate,
    /// They were employed, and had not been added yet.
    NotEnrolled,
    /// Its events are past their retention.
    Expired,
    EdgeSilent,
    GateSilent,
    /// Captures wait for their match.
    Pending,
    /// The report is an edge's, which has only its own punches.
    AtEdge,
}

#[derive(Debug, Clone)]
pub struct Gap {
    /// `None` for all.
    pub campus: Option<CampusId>,
    pub time: Range<Timestamp>,
    pub doubt: Doubt,
    /// For people. `None` where it would only be noise.
    pub notice: Option<String>,
}

impl Gap {
    pub fn span(&self) -> Span {
        minute(self.time.start)..minute(self.time.end) + 1
    }

    /// Whether it may yet be filled.
    pub fn is_temporary(&self) -> bool {
        matches!(
            self.doubt,
            Doubt::EdgeSilent | Doubt::GateSilent | Doubt::Pending
        )
    }
}
