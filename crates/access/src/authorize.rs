//! The access decision for an identified person. The store loads the [`AccessFacts`] inside the
//! transaction that records the attempt, both on a node and on an offline gate.

use jiff::Timestamp;

use crate::rules::{evaluate, evaluate_door_rules};
use crate::{Direction, Passage, Profile, Purpose, Reason, Timetable, Zone};

/// What the rules need to know of one person and one zone.
pub struct AccessFacts {
    pub person: Profile,
    /// A visitor's host, unless they have been erased.
    pub host: Option<Profile>,
    pub zone: Zone,
    /// The zone's schedules that apply to this person.
    pub timetables: Vec<Timetable>,
    /// For an exit, those of the request's timestamps at which the person was inside the zone.
    pub inside_at: Vec<Timestamp>,
}

/// One attempt at a gate.
pub struct AccessRequest {
    pub purpose: Purpose,
    /// The gate counts an `allow` as a punch.
    pub counts_attendance: bool,
    /// Timed by the node's clock, so that a wrong clock on a gate opens nothing.
    pub now: Passage,
    /// Timed as if the node's clock had not jumped, while a jump is unconfirmed.
    pub by_pre_jump_clock: Option<Passage>,
    /// Timed by the gate's clock. Only attendance uses it.
    pub at_capture: Passage,
    /// The edge's replica is older than the zone allows.
    pub is_stale: bool,
    pub is_locked_down: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Authorization {
    /// `Matched` means that access is allowed.
    pub reason: Reason,
    /// The attempt counts as a punch.
    pub attendance: bool,
}

impl AccessFacts {
    /// Returns `Matched`, or the reason of the first rule that denies.
    pub fn evaluate(&self, passage: &Passage) -> Reason {
        let reason = evaluate(&self.person, &self.zone, &self.timetables, passage);
        match (reason, passage.direction) {
            (Reason::Matched, Some(Direction::Out)) => reason,
            // Whoever was let in can get out, whatever has changed since.
            (_, Some(Direction::Out)) if self.inside_at.contains(&passage.at.timestamp()) => {
                evaluate_door_rules(&self.zone, &self.timetables, passage)
            }
            (Reason::Matched, _) if self.person.visit.is_some() && !self.admits_host(passage) => {
                Reason::NotInvited
            }
            _ => reason,
        }
    }

    fn admits_host(&self, passage: &Passage) -> bool {
        (self.host.as_ref()).is_some_and(|host| {
            host.barred_reason(&passage.at)
                .or(self.zone.exclusion_reason(host))
                .is_none()
        })
    }

    /// Decides a punch that opens no door. It counts even if the door's schedule would deny entry,
    /// since the person was at work.
    pub fn authorize_punch(&self, passage: &Passage) -> Authorization {
        use Reason::{Holiday, Matched, OutsideSchedule, Passback};
        let reason = self.evaluate(passage);
        Authorization {
            reason,
            attendance: matches!(reason, Matched | OutsideSchedule | Holiday | Passback),
        }
    }
}

/// While a clock jump is unconfirmed, an entry must be valid by both times and an exit by either. A
/// lockdown denies entries, never exits.
pub fn authorize(facts: &AccessFacts, request: &AccessRequest) -> Authorization {
    let is_exit = request.now.direction == Some(Direction::Out);
    let by_pre_jump_clock = request
        .by_pre_jump_clock
        .as_ref()
        .map(|it| facts.evaluate(it));
    let reason = match (facts.evaluate(&request.now), by_pre_jump_clock) {
        (_, Some(Reason::Matched)) if is_exit => Reason::Matched,
        (
            Reason::Matched,
            Some(why @ (Reason::Expired | Reason::NotYetValid | Reason::NotInvited)),
        ) if !is_exit => why,
        (reason, _) => reason,
    };
    let reason = match reason {
        Reason::Matched if request.is_stale => Reason::Stale,
        Reason::Matched if request.is_locked_down && !is_exit => Reason::Lockdown,
        reason => reason,
    };
    let is_admitted = reason == Reason::Matched;
    let attendance = match request.purpose {
        Purpose::Attendance => is_admitted || facts.authorize_punch(&request.at_capture).attendance,
        Purpose::Access => is_admitted && request.counts_attendance,
        Purpose::Visitor => false,
    };
    Authorization { reason, attendance }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;
    use crate::{Calendar, Moment, PersonKey, Status, Visit};

    const NOON: &str = "2026-06-01T12:00:00Z";
    const NEXT_YEAR: &str = "2027-06-01T12:00:00Z";

    fn facts() -> AccessFacts {
        AccessFacts {
            person: Profile::new("ann".parse().unwrap(), "Ann".into()),
            host: None,
            zone: Zone::default(),
            timetables: vec![Timetable {
                hours: vec!["00:00-24:00".parse().unwrap()],
                calendar: Calendar::default(),
            }],
            inside_at: Vec::new(),
        }
    }

    fn passage(at: &str, direction: Direction) -> Passage {
        Passage {
            at: at
                .parse::<Timestamp>()
                .unwrap()
                .to_zoned_datetime(TimeZone::UTC),
            direction: Some(direction),
            with_face: true,
            with_card: false,
            inside_until: None,
        }
    }

    fn request(direction: Direction) -> AccessRequest {
        AccessRequest {
            purpose: Purpose::Access,
            counts_attendance: true,
            now: passage(NOON, direction),
            by_pre_jump_clock: None,
            at_capture: passage(NOON, direction),
            is_stale: false,
            is_locked_down: false,
        }
    }

    #[test]
    fn a_lockdown_refuses_entries_and_allows_exits() {
        let outcome = |direction| {
            let request = AccessRequest {
                is_locked_down: true,
                ..request(direction)
            };
            let Authorization { reason, attendance } = authorize(&facts(), &request);
            (reason, attendance)
        };
        assert_eq!(outcome(Direction::In), (Reason::Lockdown, false));
        assert_eq!(outcome(Direction::Out), (Reason::Matched, true));
    }

    #[test]
    fn under_a_doubted_clock_an_entry_needs_both_times_and_an_exit_either() {
        let mut facts = facts();
        facts.person.valid_until = Some("2026-12-31".parse::<Moment>().unwrap());
        let reason = |now, other, direction| {
            let request = AccessRequest {
                now: passage(now, direction),
                by_pre_jump_clock: Some(passage(other, direction)),
                ..request(direction)
            };
            authorize(&facts, &request).reason
        };
        for (now, other) in [(NOON, NEXT_YEAR), (NEXT_YEAR, NOON)] {
            assert_eq!(reason(now, other, Direction::In), Reason::Expired);
            assert_eq!(reason(now, other, Direction::Out), Reason::Matched);
        }
    }

    #[test]
    fn someone_who_is_blocked_while_inside_can_leave() {
        let mut facts = facts();
        facts.person.status = Status::Blocked;
        let exit = request(Direction::Out);
        assert_eq!(authorize(&facts, &exit).reason, Reason::Blocked);

        facts.inside_at.push(NOON.parse().unwrap());
        assert_eq!(authorize(&facts, &exit).reason, Reason::Matched);
    }

    #[test]
    fn a_visitor_enters_only_while_their_host_may() {
        let (mut facts, mut host) = (facts(), facts().person);
        facts.person.visit = Some(Visit {
            host: PersonKey([1; 16]),
            zones: [facts.zone.id.clone()].into(),
        });
        let mut with_host = |host| {
            facts.host = host;
            authorize(&facts, &request(Direction::In)).reason
        };
        assert_eq!(with_host(Some(host.clone())), Reason::Matched);
        assert_eq!(with_host(None), Reason::NotInvited);
        host.status = Status::Suspended;
        assert_eq!(with_host(Some(host)), Reason::NotInvited);
    }
}
