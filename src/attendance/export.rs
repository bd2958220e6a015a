//! A report as tables: a row for each day of each person, or one for each person.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::json;

use super::Attendance;
use super::day::Day;
use crate::sheet::{Sheet, Value};
use crate::store::GroupId;

const DAYS: &[&str] = &[
    "id",
    "name",
    "group",
    "shift",
    "date",
    "status",
    "first_in",
    "last_out",
    "late_minutes",
    "early_minutes",
    "worked_minutes",
    "correction",
];
const TOTALS: &[&str] = &[
    "id",
    "name",
    "group",
    "shift",
    "days_due",
    "days_present",
    "days_absent",
    "days_excused",
    "days_missing_punch",
    "days_late",
    "days_early",
    "late_minutes",
    "early_minutes",
    "worked_minutes",
];

fn who(person: &Attendance) -> Vec<Value> {
    vec![
        Value::text(person.id.as_str()),
        Value::text(&person.name),
        Value::text(Vec::from_iter(person.groups.iter().map(GroupId::as_str)).join("; ")),
        (person.shift.as_ref()).map_or(Value::Blank, |shift| Value::text(shift.as_str())),
    ]
}

pub fn days_sheet<'a>(people: &'a [Attendance], zone: &'a TimeZone) -> Sheet<'a> {
    let clock = move |time: Option<Timestamp>| {
        let whole = time.and_then(|time| Timestamp::from_second(time.as_second()).ok());
        whole.map_or(Value::Blank, |time| Value::Clock(zone.to_datetime(time)))
    };
    let row = move |person: &Attendance, day: &Day| {
        let mut row = who(person);
        row.extend([
            Value::Date(day.date),
            Value::text(json!(day.status).as_str().unwrap_or_default()),
            clock(day.first_in),
            clock(day.last_out),
            Value::Number(day.late_minutes),
            Value::Number(day.early_minutes),
            Value::Number(day.worked_minutes),
            day.correction.as_ref().map_or(Value::Blank, Value::text),
        ]);
        row
    };
    let rows = (people.iter()).flat_map(move |it| it.days.iter().map(move |day| row(it, day)));
    Sheet {
        name: "Days",
        head: DAYS,
        rows: Box::new(rows),
    }
}

pub fn totals_sheet(people: &[Attendance]) -> Sheet<'_> {
    let row = |person: &Attendance| {
        let (mut row, totals) = (who(person), json!(person.totals));
        let numbers = TOTALS[row.len()..].iter().map(|name| totals[name].as_i64());
        row.extend(numbers.map(|number| number.map_or(Value::Blank, Value::Number)));
        row
    };
    Sheet {
        name: "Totals",
        head: TOTALS,
        rows: Box::new(people.iter().map(row)),
    }
}
