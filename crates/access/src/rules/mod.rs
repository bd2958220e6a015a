//! Who may pass where, and when.

mod calendar;
mod dated;
mod moment;
mod schedule;
mod shift;
mod shift_text;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use calendar::{Calendar, Holiday, Workday};
pub use dated::{Dated, Period};
use jiff::{Timestamp, ZonedDateTime};
pub use moment::Moment;
pub use schedule::{Hours, Schedule, Timetable};
pub use shift::{Shift, ShiftRecord};
pub use shift_text::{
    AMBIGUOUS_HOUR_ERROR, Break, BreakTime, MinuteRange, Rota, ShiftHours, format_ranges,
};

use crate::{Direction, Profile, Reason, RuleId, Status, Zone};

/// For this long after their entry, or the end of their validity, someone can still get out.
pub const EXIT_GRACE: Duration = Duration::from_secs(24 * 3600);

/// A person passing a gate.
#[derive(Debug, Clone)]
pub struct Passage {
    pub at: ZonedDateTime,
    pub direction: Option<Direction>,
    pub with_face: bool,
    /// A QR code counts as a card.
    pub with_card: bool,
    /// When anti-passback ends, if they have entered the zone and not left.
    pub inside_until: Option<Timestamp>,
}

impl Zone {
    /// Why the zone is closed to them at any hour, if it is.
    pub fn exclusion_reason(&self, person: &Profile) -> Option<Reason> {
        if !person.campuses.contains(&self.campus) {
            Some(Reason::NotOnCampus)
        } else if let Some(visit) = &person.visit {
            (!visit.zones.contains(&self.id)).then_some(Reason::NotInvited)
        } else {
            let is_member = self.groups.is_empty() || !self.groups.is_disjoint(&person.groups);
            (!is_member).then_some(Reason::NotInGroup)
        }
    }

    /// The schedules of their groups, or else the zone's default.
    pub fn schedules_of(&self, person: &Profile) -> Vec<&RuleId> {
        let own = person.groups.iter();
        let own: Vec<_> = (own.filter_map(|group| self.group_schedules.get(group))).collect();
        match own.is_empty() {
            true => vec![&self.schedule],
            false => own,
        }
    }
}

impl Profile {
    /// Why every zone is closed to them, if it is.
    pub fn barred_reason(&self, at: &ZonedDateTime) -> Option<Reason> {
        let (now, zone) = (at.timestamp(), at.time_zone());
        match (self.status, self.valid_from, self.valid_until) {
            (Status::Blocked, ..) => Some(Reason::Blocked),
            (Status::Suspended, ..) => Some(Reason::Suspended),
            (_, Some(from), _) if now < from.start(zone) => Some(Reason::NotYetValid),
            (_, _, Some(until)) if now >= until.end(zone) => Some(Reason::Expired),
            _ => None,
        }
    }
}

/// Returns `Matched`, or the reason of the first rule that denies. `hours` are the zone's schedules
/// for this person.
pub(crate) fn evaluate(
    person: &Profile,
    zone: &Zone,
    hours: &[Timetable],
    passage: &Passage,
) -> Reason {
    let has_just_ended = || {
        let end = person.valid_until.map(|it| it.end(passage.at.time_zone()));
        end.is_some_and(|end| {
            passage.at.timestamp().duration_since(end).unsigned_abs() < EXIT_GRACE
        })
    };
    let is_exit = passage.direction == Some(Direction::Out);
    let barred = person.barred_reason(&passage.at);
    let barred = barred.filter(|why| !(*why == Reason::Expired && is_exit && has_just_ended()));
    barred
        .or(zone.exclusion_reason(person))
        .unwrap_or_else(|| evaluate_door_rules(zone, hours, passage))
}

/// Checks credentials, schedule and anti-passback, but not the person's status or membership.
pub(crate) fn evaluate_door_rules(zone: &Zone, hours: &[Timetable], passage: &Passage) -> Reason {
    let clock = passage.at.datetime();
    match passage.direction {
        _ if zone.card_and_face && !passage.with_card => Reason::CardRequired,
        _ if zone.card_and_face && !passage.with_face => Reason::FaceRequired,
        // Whoever stays late must still get out.
        Some(Direction::Out) => Reason::Matched,
        _ if !hours.iter().any(|hours| hours.is_open(clock)) => {
            match hours.iter().any(|hours| hours.is_usually_open(clock)) {
                true => Reason::Holiday,
                false => Reason::OutsideSchedule,
            }
        }
        Some(Direction::In)
            if zone.anti_passback_minutes.get().is_some()
                && passage.inside_until > Some(passage.at.timestamp()) =>
        {
            Reason::Passback
        }
        _ => Reason::Matched,
    }
}
