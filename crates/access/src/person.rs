//! What is known of a person.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    CampusId, Card, GroupId, History, Moment, PersonId, PersonKey, PinHash, RuleId, Status, ZoneId,
};

/// Stored as JSON, so a field that is added later needs a default.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub id: PersonId,
    pub name: String,
    /// When they consented to face enrolment.
    pub consented_at: Option<Timestamp>,
    /// When they withdrew consent, unless they have given it again.
    pub withdrawn_at: Option<Timestamp>,
    /// When they consented to photos being learned at gates.
    #[serde(default)]
    pub learning_consented_at: Option<Timestamp>,
    /// Where their face is searched for.
    pub campuses: BTreeSet<CampusId>,
    pub groups: BTreeSet<GroupId>,
    pub status: Status,
    pub valid_from: Option<Moment>,
    pub valid_until: Option<Moment>,
    pub cards: BTreeSet<Card>,
    /// These open nothing, and cannot be assigned to anyone.
    #[serde(default)]
    pub lost_cards: BTreeSet<Card>,
    /// Recently removed cards, which a roster import does not restore by default.
    #[serde(default)]
    pub former_cards: Vec<Card>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<PinHash>,
    /// Signed into their QR codes, so incrementing it revokes them all.
    pub code_serial: u32,
    pub shift: Option<RuleId>,
    pub visit: Option<Visit>,
    #[serde(default)]
    pub listing: Option<Box<RosterValues>>,
    #[serde(default, skip_serializing_if = "has_none")]
    pub history: Box<History>,
}

fn has_none(history: &History) -> bool {
    *history == History::default()
}

/// The values that roster imports last set, or `None` if none has. A profile value that differs was
/// edited by hand.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RosterValues {
    pub name: Option<String>,
    pub consent: Option<bool>,
    pub campuses: Option<BTreeSet<CampusId>>,
    pub groups: Option<BTreeSet<GroupId>>,
    pub cards: Option<BTreeSet<Card>>,
    pub status: Option<Status>,
    /// In a tuple, so that JSON tells a blank cell from a missing column.
    pub valid_from: Option<(Option<Moment>,)>,
    pub valid_until: Option<(Option<Moment>,)>,
    pub shift: Option<(Option<RuleId>,)>,
    /// Set if a roster omitted them: the `valid_until` that this gave them, and the previous one.
    pub missed: Option<(Moment, Option<Moment>)>,
    /// The campus for which the last roster with them was imported.
    pub imported_for: Option<CampusId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    pub host: PersonKey,
    pub zones: BTreeSet<ZoneId>,
}

impl Profile {
    pub fn default_campuses() -> BTreeSet<CampusId> {
        BTreeSet::from([CampusId::default()])
    }

    pub fn new(id: PersonId, name: String) -> Self {
        Self {
            id,
            name,
            consented_at: None,
            withdrawn_at: None,
            learning_consented_at: None,
            campuses: Self::default_campuses(),
            groups: BTreeSet::new(),
            status: Status::Active,
            valid_from: None,
            valid_until: None,
            cards: BTreeSet::new(),
            lost_cards: BTreeSet::new(),
            former_cards: Vec::new(),
            listing: None,
            history: Box::default(),
            pin: None,
            code_serial: 0,
            shift: None,
            visit: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Person {
    pub key: PersonKey,
    pub profile: Profile,
    pub photos: u32,
}

impl Profile {
    pub fn stripped_for_gate(self) -> Self {
        Self {
            listing: None,
            history: Box::default(),
            former_cards: Vec::new(),
            ..self
        }
    }
}
