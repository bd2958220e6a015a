//! Shifts: when people are due at work, with each shift's version history.

use std::collections::BTreeSet;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Dated;
use super::shift_text::{
    AMBIGUOUS_HOUR_ERROR, Break, BreakTime, MinuteRange, Rota, RotaDay, ShiftHours,
};
use crate::{GroupId, Hours, RuleId};

/// When people are due at work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Shift {
    pub id: RuleId,
    /// Several on one day make a split shift. 08:00-08:00 is 24 hours.
    #[schema(value_type = Vec<Hours>)]
    pub hours: Vec<ShiftHours>,
    pub calendar: Option<RuleId>,
    /// The groups that work this shift. A person's own shift takes precedence.
    pub groups: BTreeSet<GroupId>,
    /// Applies to everyone with no other shift, in place of the shift named `default`.
    pub default: bool,
    /// Coming late or leaving early by no more than this is not counted.
    pub grace_minutes: u8,
    /// On a working day, overtime of no more than this is not counted.
    pub overtime_after_minutes: u16,
    pub breaks: Vec<Break>,
    /// Makes the hours flexible: this many minutes are due on each working day.
    pub daily_minutes: Option<u16>,
    /// With flexible hours, the times at which people must be present.
    #[schema(value_type = Vec<Hours>)]
    pub core: Vec<ShiftHours>,
    /// A cycle of days, in place of the week.
    pub rota: Option<Rota>,
    /// A date on which the rota's cycle begins.
    pub rota_start: Option<Date>,
    /// Whether people are due on holidays too. By default, only on a rota.
    pub works_holidays: Option<bool>,
}

impl Default for Shift {
    fn default() -> Self {
        Self {
            id: RuleId::default(),
            hours: Vec::new(),
            calendar: Some(RuleId::default()),
            groups: BTreeSet::new(),
            default: false,
            grace_minutes: 0,
            overtime_after_minutes: 0,
            breaks: Vec::new(),
            daily_minutes: None,
            core: Vec::new(),
            rota: None,
            rota_start: None,
            works_holidays: None,
        }
    }
}

impl Shift {
    /// `weekday` is the one whose hours apply on the date, from 0 for Monday.
    pub fn parts(&self, date: Date, weekday: usize) -> Vec<MinuteRange> {
        match self.rota_days_back_from(date).next() {
            None => ShiftHours::on(&self.hours, weekday),
            Some(day) => self.parts_of(day, weekday),
        }
    }

    /// The hours that would apply if the date were not a day off.
    pub fn usual_parts(&self, date: Date, weekday: usize) -> Vec<MinuteRange> {
        let worked = self
            .rota_days_back_from(date)
            .find(|day| **day != RotaDay::Off);
        self.parts_of(worked.unwrap_or(&RotaDay::On), weekday)
    }

    fn parts_of(&self, day: &RotaDay, weekday: usize) -> Vec<MinuteRange> {
        match day {
            RotaDay::Off => Vec::new(),
            RotaDay::Hours(parts) => parts.clone(),
            RotaDay::On => Some(ShiftHours::on(&self.hours, weekday))
                .filter(|it| !it.is_empty())
                .unwrap_or_else(|| ShiftHours::typical(&self.hours)),
        }
    }

    fn rota_days_back_from(&self, date: Date) -> impl Iterator<Item = &RotaDay> {
        let days = self.rota.as_ref().map_or(&[][..], |it| &it.days);
        let passed = self
            .rota_start
            .map_or(0, |start| date.duration_since(start).as_hours() / 24);
        (0..days.len() as i64)
            .map(move |back| &days[(passed - back).rem_euclid(days.len() as i64) as usize])
    }

    /// Whether the break overlaps some day's hours and is shorter than them.
    fn break_fits(&self, rest: &Break) -> bool {
        let BreakTime::Fixed(time) = &rest.time else {
            return true;
        };
        let cycle = self
            .rota
            .iter()
            .flat_map(|it| &it.days)
            .map(|day| self.parts_of(day, 0));
        let mut days = (0..7)
            .map(|day| ShiftHours::on(&self.hours, day))
            .chain(cycle);
        days.any(|parts| {
            let start = parts.iter().map(|it| it.start).min().unwrap_or(0);
            let end = parts.iter().map(|it| it.end).max().unwrap_or(0);
            let meets = |later: i32| time.start + later < end && start < time.end + later;
            (meets(0) || meets(24 * 60)) && time.len() < (start..end).len()
        })
    }

    /// Checks the shift on its own, without reference to other rules.
    pub fn validation_error(&self) -> Option<&'static str> {
        let needs_hours = self
            .rota
            .as_ref()
            .is_none_or(|it| it.days.contains(&RotaDay::On));
        let is_inside = |day| {
            let band = ShiftHours::on(&self.hours, day);
            let holds = |core: &MinuteRange| {
                band.iter()
                    .any(|it| it.start <= core.start && core.end <= it.end)
            };
            band.is_empty() || ShiftHours::on(&self.core, day).iter().all(holds)
        };
        Some(if needs_hours && self.hours.is_empty() {
            "give its hours, such as \"mon-fri 09:00-18:00\""
        } else if self.hours.len().max(self.core.len()).max(self.breaks.len()) > 64 {
            "a shift has at most 64 hours, core hours and breaks"
        } else if self.rota.is_some() && self.rota_start.is_none() {
            "a rota needs rota_start, a day on which its cycle begins"
        } else if !self.core.is_empty() && self.daily_minutes.is_none() {
            "core hours need daily_minutes, the time that is due on each day"
        } else if self
            .daily_minutes
            .is_some_and(|it| !(1..=1440).contains(&it))
        {
            "daily_minutes is 1 to 1440"
        } else if self
            .hours
            .iter()
            .chain(&self.core)
            .any(|it| it.is_ambiguous)
        {
            AMBIGUOUS_HOUR_ERROR
        } else if !self.breaks.iter().all(|it| self.break_fits(it)) {
            "a break must lie within the hours; give --break again, or --break none"
        } else if !(0..7).all(is_inside) {
            "the core hours must lie within the hours"
        } else {
            return None;
        })
    }
}

/// A shift with its history, as stored and replicated. A `None` version means that it was deleted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ShiftRecord {
    #[serde(flatten)]
    latest: Shift,
    #[serde(default)]
    versions: Option<Dated<Option<Shift>>>,
    /// Deleted, but kept for the days on which it applied.
    #[serde(default)]
    pub retired: bool,
    /// The number of the last event before the shift was created.
    #[serde(default)]
    pub made_after: i64,
}

impl ShiftRecord {
    pub fn new(versions: Dated<Option<Shift>>, made_after: i64) -> Self {
        let latest = versions.versions().filter_map(|(_, it)| it.clone()).last();
        Self {
            latest: latest.unwrap_or_default(),
            retired: versions.on(Date::MAX).is_none(),
            versions: versions.if_changed(),
            made_after,
        }
    }

    pub fn id(&self) -> &RuleId {
        &self.latest.id
    }

    pub fn on(&self, date: Date) -> Option<&Shift> {
        (self.versions.as_ref()).map_or(Some(&self.latest), |it| it.on(date).as_ref())
    }

    pub fn on_or_latest(&self, date: Date) -> &Shift {
        self.on(date).unwrap_or(&self.latest)
    }

    pub fn history(&self) -> Dated<Option<Shift>> {
        (self.versions.clone()).unwrap_or_else(|| Dated::new(Some(self.latest.clone())))
    }

    /// The versions in effect on that date or later, each with its start date.
    pub fn versions_since(&self, date: Date) -> Vec<(Date, &Shift)> {
        let later = self.versions.iter().flat_map(Dated::versions);
        let later =
            later.filter_map(|(from, it)| from.filter(|from| *from > date).zip(it.as_ref()));
        self.on(date)
            .map(|it| (date, it))
            .into_iter()
            .chain(later)
            .collect()
    }
}
