//! The entries of the change log, from which a snapshot of people, zones and gates is built.

use std::collections::BTreeSet;

use crate::{
    CampusId, Gate, GateKey, Grant, GroupId, PersonKey, Template, TokenId, Zone, ZoneId,
    sql_newtype,
};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChangeNumber(pub i64);

sql_newtype!(ChangeNumber);

#[derive(Debug, PartialEq)]
pub enum Change {
    Person {
        key: PersonKey,
        templates: Vec<Template>,
        campuses: BTreeSet<CampusId>,
        groups: BTreeSet<GroupId>,
        /// Suspended or blocked.
        is_barred: bool,
    },
    PersonErased(PersonKey),
    Zone(Zone),
    ZoneDeleted(ZoneId),
    Gate(Gate),
    GateRevoked(GateKey),
    Token(Grant),
    TokenRevoked(TokenId),
}

#[derive(Debug)]
pub struct Changes {
    pub list: Vec<Change>,
    /// The number of the last change in `list`.
    pub through: ChangeNumber,
}
