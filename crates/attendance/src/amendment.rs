//! Turns a requested correction, with its times of day, into timestamps within the working day.

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use menshen_access::{Correction, Moment, TokenId};
use menshen_text::normalize_name;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::add_days;
use crate::month::{MonthRecords, WorkingDay};
use crate::pairing::{DUPLICATE_PUNCH_WINDOW, NEAR_SHIFT_MINUTES};
use crate::plan::AttendanceRules;
use crate::spans::minute;

pub const MAX_NOTE_CHARS: usize = 500;

/// A correction of one day. Omitted fields are unchanged. One with only a note cancels the day's
/// earlier corrections.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Amendment {
    /// The day on which the shift starts.
    pub date: Date,
    /// Such as 08:55 or 2026-12-07T08:55; `none` reverts to the punches.
    first_in: Option<String>,
    /// On a night shift, 06:00 is the next morning.
    last_out: Option<String>,
    /// The absence is excused.
    #[schema(value_type = bool, required = false)]
    excused: Option<bool>,
    /// Counts all the time from the first entry to the last exit, ignoring the punches between.
    #[schema(value_type = bool, required = false)]
    throughout: Option<bool>,
    /// The reason for the correction.
    note: String,
}

impl Amendment {
    /// Validates it and merges it with the day's earlier corrections.
    pub fn resolve(
        self,
        facts: &MonthRecords,
        rules: &AttendanceRules,
        by: TokenId,
        now: Timestamp,
    ) -> Result<Correction, String> {
        if self.note.trim().is_empty() || self.note.chars().count() > MAX_NOTE_CHARS {
            return Err(format!(
                "a correction needs a note, of 1 to {MAX_NOTE_CHARS} characters"
            ));
        }
        let mut punched = facts.clone();
        punched.corrections.retain(|it| it.date != self.date);
        let days = punched.working_days(rules);
        let Some([before, own, after]) = days.windows(3).find(|it| it[1].plan.date == self.date)
        else {
            return Err("there is no such day".to_owned());
        };
        if self.date > own.plan.time_zone.to_datetime(now).date() {
            return Err(
                "that day has not come yet; `menshen leave add` takes future days".to_owned(),
            );
        }
        let names_any = self.first_in.is_some()
            || self.last_out.is_some()
            || self.excused.or(self.throughout).is_some();
        let earlier = facts
            .corrections
            .iter()
            .rfind(|it| it.date == self.date && names_any);

        let earliest = own
            .bounds
            .start
            .min(own.plan.usual.start - NEAR_SHIFT_MINUTES);
        let first_in = match &self.first_in {
            None => earlier.and_then(|it| it.first_in),
            Some(text) => parse_time(text, own, own.plan.usual.start, |all| {
                all.iter().copied().find(|it| minute(*it) >= earliest)
            })?,
        };
        let came = first_in.or(own.paired.stays.first().and_then(|it| it.from));
        // Past this limit, a time before the entry is more likely a typo than the next day.
        let latest = (after.plan.usual.start - NEAR_SHIFT_MINUTES)
            .max(own.bounds.end)
            .max(own.plan.usual.end + NEAR_SHIFT_MINUTES);
        let last_out = match &self.last_out {
            None => earlier.and_then(|it| it.last_out),
            Some(text) => parse_time(text, own, own.plan.usual.end, |all| {
                let possible = all
                    .iter()
                    .copied()
                    .filter(|it| Some(*it) > came && (earliest..=latest).contains(&minute(*it)));
                possible
                    .min_by_key(|it| (minute(*it) - own.plan.usual.end).abs())
                    .or(all.get(1).copied())
            })?,
        };

        let clock = |time: Timestamp| {
            own.plan
                .time_zone
                .to_datetime(time)
                .strftime("%F %R")
                .to_string()
        };
        let left = last_out.or(own.paired.stays.last().and_then(|it| it.to));
        let last_of_before = before.paired.stays.iter().filter_map(|it| it.to).max();
        let first_of_after = after.paired.stays.iter().find_map(|it| it.from);
        if let Some((came, left)) = came
            .zip(left)
            .filter(|(came, left)| left <= came && first_in.or(last_out).is_some())
        {
            return Err(format!(
                "the exit, {}, must be after the entry, {}; write the date too if it was on another day",
                clock(left),
                clock(came)
            ));
        } else if let Some(time) = first_in.max(last_out).filter(|it| *it > now) {
            return Err(format!("{} has not come yet", clock(time)));
        } else if let Some(time) = last_of_before.filter(|it| first_in.is_some_and(|own| own < *it))
        {
            return Err(format!("the day before lasted until {}", clock(time)));
        } else if let Some(time) = first_of_after.filter(|it| {
            last_out.is_some_and(|own| own.duration_since(*it) > DUPLICATE_PUNCH_WINDOW)
        }) {
            return Err(format!("the next day began at {}", clock(time)));
        }
        Ok(Correction {
            date: self.date,
            excused: self.excused.unwrap_or(earlier.is_some_and(|it| it.excused)),
            throughout: self
                .throughout
                .unwrap_or(earlier.is_some_and(|it| it.throughout)),
            note: self.note,
            made_at: now,
            first_in,
            last_out,
            by,
        })
    }
}

/// `choose` picks among that time of day on the previous, the same and the next day. `due` is the
/// scheduled minute.
fn parse_time(
    text: &str,
    day: &WorkingDay<'_>,
    due: i64,
    choose: impl Fn(&[Timestamp]) -> Option<Timestamp>,
) -> Result<Option<Timestamp>, String> {
    let (text, date, zone) = (normalize_name(text), day.plan.date, &day.plan.time_zone);
    let on = |date: Date, time: Time| Moment::Clock(date.to_datetime(time)).start(zone);
    let unreadable = || format!("{text:.64} is not a time of day; write it like 08:55");
    if text == "none" {
        return Ok(None);
    }
    let time = match (
        menshen_text::dates::parse(&text, None),
        text.parse::<Timestamp>(),
    ) {
        (_, Ok(instant)) => instant,
        (Ok((own, Some(time))), _) => on(own, time),
        _ => {
            let forms = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I %p", "%H%M"];
            let time = forms
                .iter()
                .find_map(|form| Time::strptime(form, text.replace("24:00", "00:00")).ok());
            let time = time.ok_or_else(unreadable)?;
            let chosen = choose(&[-1, 0, 1].map(|days| on(add_days(date, days), time)))
                .ok_or_else(unreadable)?;
            let may_be_pm =
                text.find(':') == Some(1) && text.ends_with(|c: char| c.is_ascii_digit());
            if may_be_pm && (360..1080).contains(&(minute(chosen) - due).rem_euclid(1440)) {
                return Err(format!(
                    "{text} could be before noon or after it; write 0{text} or {text}pm"
                ));
            }
            let is_next_morning = zone.to_datetime(chosen).date() > date
                && (1..12).contains(&time.hour())
                && text.ends_with(|c: char| c.is_ascii_digit());
            if is_next_morning && minute(chosen) - due > 360 {
                return Err(format!(
                    "{text} would be the next morning; write the date too if it was, or else {:02}:{:02}",
                    time.hour() + 12,
                    time.minute()
                ));
            }
            chosen
        }
    };
    let around = on(add_days(date, -1), Time::midnight())..on(add_days(date, 3), Time::midnight());
    around
        .contains(&time)
        .then_some(Some(time))
        .ok_or(format!("{text:.64} is too far from {date}"))
}
