//! The records that attendance is made of: punches, corrections, leave, and hours given for a day.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{Direction, Part, RuleId, TokenId, ZoneId};

#[derive(Debug, Clone, PartialEq)]
pub struct Punch {
    pub at: Timestamp,
    pub direction: Option<Direction>,
    /// It was made to clock in or out, and not to open a door.
    pub is_clocked: bool,
    pub is_remote: bool,
    pub zone: ZoneId,
}

/// Stored as JSON. The latest of a day is the one that holds.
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
    /// One that does not only undoes the earlier ones.
    pub fn changes_any(&self) -> bool {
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

/// A day that differs from their shift's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    /// Whose breaks and grace apply. `None`: their own.
    pub shift: Option<RuleId>,
    /// Empty on a day off. `None`: that shift's.
    pub parts: Option<Vec<Part>>,
}

pub type DayRecords = BTreeMap<Date, DayRecord>;
