//! The dated history and planned changes of a person's shift, groups, campuses and employment.

use std::collections::BTreeSet;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::{CampusId, Dated, GroupId, Moment, Profile, RuleId};

/// Their `valid_from` and `valid_until`.
pub type Employment = (Option<Moment>, Option<Moment>);

/// A field is `None` if the profile's current value has always applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub shift: Option<Dated<Option<RuleId>>>,
    pub groups: Option<Dated<BTreeSet<GroupId>>>,
    pub campuses: Option<Dated<BTreeSet<CampusId>>>,
    pub employment: Option<Dated<Employment>>,
}

/// Which fields of [`History`] a change affects.
#[derive(Debug, Clone, Copy)]
pub struct DatedFields {
    pub shift: bool,
    pub groups: bool,
    pub campuses: bool,
    pub employment: bool,
}

impl DatedFields {
    pub fn differing(old: &Profile, new: &Profile) -> Self {
        Self {
            shift: old.shift != new.shift,
            groups: old.groups != new.groups,
            campuses: old.campuses != new.campuses,
            employment: (old.valid_from, old.valid_until) != (new.valid_from, new.valid_until),
        }
    }
}

impl Profile {
    pub fn shift_on(&self, date: Date) -> Option<&RuleId> {
        (self.history.shift.as_ref())
            .map_or(&self.shift, |it| it.on(date))
            .as_ref()
    }

    pub fn groups_on(&self, date: Date) -> &BTreeSet<GroupId> {
        (self.history.groups.as_ref()).map_or(&self.groups, |it| it.on(date))
    }

    pub fn campuses_on(&self, date: Date) -> &BTreeSet<CampusId> {
        (self.history.campuses.as_ref()).map_or(&self.campuses, |it| it.on(date))
    }

    pub fn employment_on(&self, date: Date) -> Employment {
        (self.history.employment.as_ref())
            .map_or((self.valid_from, self.valid_until), |it| *it.on(date))
    }

    pub fn change_dates(&self) -> BTreeSet<Date> {
        fn days<T: Clone + PartialEq>(field: &Option<Dated<T>>) -> impl Iterator<Item = Date> {
            field
                .iter()
                .flat_map(Dated::versions)
                .filter_map(|(from, _)| from)
        }
        let History {
            shift,
            groups,
            campuses,
            employment,
        } = &*self.history;
        days(shift)
            .chain(days(groups))
            .chain(days(campuses))
            .chain(days(employment))
            .collect()
    }
}

/// The campus whose time zone applies when nothing shows where they are.
pub fn home_campus(campuses: &BTreeSet<CampusId>) -> CampusId {
    let first = campuses
        .first()
        .filter(|_| !campuses.contains(&CampusId::default()));
    first.cloned().unwrap_or_default()
}
