//! The inputs to attendance: punches, corrections, leave and one-day assignments.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Direction, MinuteRange, RuleId, TokenId, ZoneId};

#[derive(Debug, Clone, PartialEq)]
pub struct Punch {
    pub at: Timestamp,
    pub direction: Option<Direction>,
    /// Made at a time clock, rather than to open a door.
    pub is_clocked: bool,
    pub is_remote: bool,
    pub zone: ZoneId,
}

/// Stored as JSON. Only a day's latest correction applies.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub date: Date,
    pub first_in: Option<Timestamp>,
    pub last_out: Option<Timestamp>,
    pub excused: bool,
    /// The punches between the first and the last do not count.
    #[serde(default)]
    pub throughout: bool,
    pub note: String,
    pub by: TokenId,
    pub made_at: Timestamp,
}

impl Correction {
    /// If not, it only cancels the day's earlier corrections.
    pub fn changes_anything(&self) -> bool {
        self.first_in.or(self.last_out).is_some() || self.excused || self.throughout
    }
}

/// What is planned for one person on one day. Stored as JSON.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DayRecord {
    /// For the first half, and the second.
    pub leave: [Option<Leave>; 2],
    pub assignment: Option<Assignment>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Leave {
    pub kind: String,
    pub note: Option<String>,
}

/// Hours for one day that override the person's shift.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// The shift whose breaks and grace apply. `None` means the person's own.
    pub shift: Option<RuleId>,
    /// Empty on a day off. `None` means that shift's hours.
    pub parts: Option<Vec<MinuteRange>>,
}

pub type DayRecords = BTreeMap<Date, DayRecord>;
