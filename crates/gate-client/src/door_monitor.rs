//! Tells from a door's contact, and from when it was unlocked, that it is forced or held open.

use std::time::{Duration, Instant};

use menshen_access::Reason;

/// A lock or its controller may stay open longer than the gate's pulse.
const MIN_UNLOCKED: Duration = Duration::from_secs(10);
/// A door may swing or bounce before it latches.
const LATCH_TIME: Duration = Duration::from_secs(2);

pub struct DoorMonitor {
    unlocked_time: Duration,
    held_open_time: Duration,
    may_open_until: Option<Instant>,
    is_held_by_order: bool,
    /// `None` until the contact is read.
    pub is_open: Option<bool>,
    /// From when the door counts as held open.
    open_since: Option<Instant>,
    pub alarm: Option<Reason>,
}

impl DoorMonitor {
    pub fn new(unlock_time: Duration, held_open_time: Duration) -> Self {
        Self {
            unlocked_time: MIN_UNLOCKED.max(unlock_time + LATCH_TIME),
            held_open_time,
            may_open_until: None,
            is_held_by_order: false,
            is_open: None,
            open_since: None,
            alarm: None,
        }
    }

    /// Each person who is admitted through an open door gives it more time.
    pub fn unlock(&mut self, now: Instant) {
        self.may_open_until = Some(now + self.unlocked_time);
        self.open_since = self.open_since.map(|_| now);
    }

    pub fn hold(&mut self, is_held: bool, now: Instant) {
        if std::mem::replace(&mut self.is_held_by_order, is_held) && !is_held {
            self.unlock(now);
        }
    }

    /// Returns the event to record. A door that is found open at the start was not seen being forced.
    pub fn set_contact(&mut self, is_open: bool, now: Instant) -> Option<Reason> {
        let before = self.is_open.replace(is_open);
        if before == Some(is_open) {
            return None;
        }
        self.open_since = is_open.then_some(now);
        if !is_open {
            if before.is_some() {
                self.may_open_until = self.may_open_until.max(Some(now + LATCH_TIME));
            }
            return self.alarm.take().map(|_| Reason::DoorClosed);
        }
        let is_allowed = before.is_none()
            || self.is_held_by_order
            || self.may_open_until.is_some_and(|until| now < until);
        self.alarm = (!is_allowed).then_some(Reason::DoorForced);
        self.alarm
    }

    pub fn tick(&mut self, now: Instant) -> Option<Reason> {
        let is_overdue = self
            .open_since
            .is_some_and(|since| now >= since + self.held_open_time);
        (is_overdue && !self.is_held_by_order && self.alarm.is_none())
            .then(|| *self.alarm.insert(Reason::DoorHeldOpen))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A letter for each second: `o`pen, `c`lose, `u`nlock, `h`old, `r`elease, or nothing.
    fn events(script: &str) -> Vec<(u64, Reason)> {
        let (mut door, start) = (
            DoorMonitor::new(Duration::from_secs(3), Duration::from_secs(5)),
            Instant::now(),
        );
        let each = (0..).zip(script.chars()).filter_map(|(second, step)| {
            let now = start + Duration::from_secs(second);
            match step {
                'u' => door.unlock(now),
                'h' | 'r' => door.hold(step == 'h', now),
                _ => {}
            }
            let changed = "oc"
                .contains(step)
                .then(|| door.set_contact(step == 'o', now));
            Some((second, changed.flatten().or_else(|| door.tick(now))?))
        });
        each.collect()
    }

    #[test]
    fn each_way_of_using_a_door_gives_its_alarms() {
        use Reason::{DoorClosed, DoorForced, DoorHeldOpen};
        assert_eq!(events("cuo..coc"), []);
        assert_eq!(events("co.......c"), [(1, DoorForced), (9, DoorClosed)]);
        assert_eq!(events("cu..........o"), [(12, DoorForced)]);
        assert_eq!(
            events("cuo..u......c"),
            [(10, DoorHeldOpen), (12, DoorClosed)]
        );
        assert_eq!(events("cho.......r......"), [(15, DoorHeldOpen)]);
        assert_eq!(events("o.....c"), [(5, DoorHeldOpen), (6, DoorClosed)]);
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn every_alarm_is_raised_once_and_ends_when_the_door_closes(script in "[ocuhr.]{0,60}") {
            let events = events(&format!("{script}c"));
            prop_assert!(events.len().is_multiple_of(2));
            prop_assert!(events.iter().enumerate().all(|(at, (_, it))| (*it == Reason::DoorClosed) == (at % 2 == 1)));
        }
    }
}
