//! Parses the all-day events of an iCalendar file (RFC 5545).

use std::collections::HashMap;
use std::ops::RangeInclusive;

use icalendar::parser::{Component, read_calendar_simple, unfold};
use jiff::civil::{Date, Weekday};
use menshen_attendance::add_days;

use super::holidays::{Entry, MAX_ROWS};
use super::{Outcome, Row, RowError};

/// Bounds the parser's recursion.
const MAX_DEPTH: usize = 8;
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

/// Returns one row per event, numbered from 1.
pub fn read(text: &str, years: RangeInclusive<i16>) -> Result<Vec<Row<Vec<Entry>>>, String> {
    let (text, mut depth) = (unfold(text.trim_start()), 0usize);
    let lines = Vec::from_iter(text.split(['\r', '\n']).filter(|it| !it.trim().is_empty()));
    for line in &lines {
        let starts = |word: &str| {
            line.trim_start()
                .get(..word.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(word))
        };
        depth = (depth + usize::from(starts("BEGIN:"))).saturating_sub(usize::from(starts("END:")));
        if depth > MAX_DEPTH {
            return Err(format!("its parts are nested over {MAX_DEPTH} deep"));
        }
    }
    let text = lines.join("\r\n") + "\r\n";
    let calendars = read_calendar_simple(&text)
        .ok()
        .filter(|it| depth == 0 && !it.is_empty());
    let calendars =
        calendars.ok_or("it is not a whole iCalendar file; it may have been cut short")?;
    let events = calendars.iter().flat_map(|it| &it.components);
    let events =
        Vec::from_iter(events.filter(|it| it.name.as_str().eq_ignore_ascii_case("VEVENT")));
    if events.len() > MAX_ROWS {
        return Err(format!("it has over {MAX_ROWS} events"));
    }
    Ok((events.iter().zip(1..).map(|(event, number)| Row {
        number,
        person: None,
        parsed: entries(event, &years),
    }))
    .collect())
}

fn entries(event: &Component<'_>, years: &RangeInclusive<i16>) -> Result<Vec<Entry>, RowError> {
    let all = |name: &'static str| {
        let own = event
            .properties
            .iter()
            .filter(move |it| it.name.as_str().eq_ignore_ascii_case(name));
        own.map(|it| it.val.as_str().trim())
    };
    let value = |name| all(name).next().unwrap_or_default();
    let (name, start, end) = (value("SUMMARY"), value("DTSTART"), value("DTEND"));
    let refusal = |outcome, why: &str| RowError(outcome, format!("{name:.64?} {why}"));
    let date = |text: &str| {
        Date::strptime("%Y%m%d", text.get(..8).unwrap_or(text))
            .map_err(|_| refusal(Outcome::Rejected, "has a date that cannot be read"))
    };
    if value("STATUS").eq_ignore_ascii_case("CANCELLED") {
        return Err(refusal(Outcome::Skipped, "is cancelled"));
    } else if ["Observance", "节日", "Gedenktag"]
        .iter()
        .any(|it| value("DESCRIPTION").starts_with(it))
    {
        return Err(refusal(
            Outcome::Skipped,
            "is an observance, and no day off",
        ));
    }
    let first = date(start)?;
    // The end date of an all-day event is exclusive.
    let days = match (
        end,
        value("DURATION")
            .strip_prefix('P')
            .and_then(|it| it.strip_suffix('D')),
    ) {
        ("", days) => days
            .and_then(|it| it.parse::<u16>().ok())
            .unwrap_or(1)
            .into(),
        _ => date(end)?.duration_since(first).as_hours() / 24 + i64::from(end.contains("T2359")),
    };
    let on = |first: Date| Entry::for_span(first, add_days(first, days.max(1) - 1), &[name]);
    if start.contains('T')
        && !start.ends_with("T000000")
        && !matches!(on(first)?[..], [Entry::Workday(_), ..])
    {
        return Err(refusal(Outcome::Skipped, "is not a whole day"));
    }
    let listed = |name| {
        all(name)
            .flat_map(|it| it.split(','))
            .map(date)
            .collect::<Result<Vec<_>, _>>()
    };
    let mut starts = match value("RRULE") {
        "" => vec![first],
        rule => expand_yearly_rule(&rule.to_uppercase(), first, years).ok_or_else(|| {
            refusal(
                Outcome::Rejected,
                "repeats by a rule that is not a day or a weekday of a month each year",
            )
        })?,
    };
    starts.extend(listed("RDATE")?);
    let left_out = listed("EXDATE")?;
    let each = starts
        .into_iter()
        .filter(|it| !left_out.contains(it))
        .take(100)
        .map(on);
    Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
}

/// The start dates of a yearly event within `years` (RFC 5545 §3.3.10).
fn expand_yearly_rule(rule: &str, first: Date, years: &RangeInclusive<i16>) -> Option<Vec<Date>> {
    let mut parts = HashMap::<_, _>::from_iter(rule.split(';').filter_map(|it| it.split_once('=')));
    let mut number =
        |name, usual: i16| parts.remove(name).map_or(Some(usual), |it| it.parse().ok());
    let interval = number("INTERVAL", 1).filter(|it| *it > 0)?;
    let count = number("COUNT", i16::MAX)?;
    let month = i8::try_from(number("BYMONTH", first.month().into())?).ok()?;
    let day = i8::try_from(number("BYMONTHDAY", first.day().into())?).ok()?;
    let place = number("BYSETPOS", 0)?;
    let until = parts.remove("UNTIL").map_or(Some(Date::MAX), |it| {
        Date::strptime("%Y%m%d", it.get(..8)?).ok()
    })?;
    let weekday = match parts.remove("BYDAY") {
        None => None,
        Some(text) => {
            let (nth, name) = text.split_at_checked(text.len().checked_sub(2)?)?;
            let weekday =
                Weekday::from_monday_zero_offset(WEEKDAYS.iter().position(|it| *it == name)? as i8)
                    .ok()?;
            Some((
                nth.parse::<i8>()
                    .ok()
                    .or(i8::try_from(place).ok())
                    .filter(|it| *it != 0)?,
                weekday,
            ))
        }
    };
    parts.remove("WKST");
    if parts.remove("FREQ") != Some("YEARLY") || !parts.is_empty() {
        return None;
    }
    let in_year = |year| match weekday {
        Some((nth, weekday)) => Date::new(year, month, 1)
            .ok()?
            .nth_weekday_of_month(nth, weekday)
            .ok(),
        None => Date::new(year, month, day).ok(),
    };
    let each = (first.year()..=*years.end())
        .step_by(interval as usize)
        .filter_map(in_year)
        .filter(|it| *it >= first);
    Some(
        each.take(count.max(0) as usize)
            .filter(|it| *it <= until && years.contains(&it.year()))
            .collect(),
    )
}
