//! Exports a report as tables, with one row per person and day, or one per person.

use std::collections::BTreeSet;

use menshen_access::{GroupId, RuleId};
use menshen_attendance::{Adjustment, Attendance, Day, Figures, LocalTime, MINUTES};
use menshen_spreadsheet::{Sheet, Value};
use serde::Serialize;
use serde_json::json;

/// The first release had this many minute columns. Its columns keep their positions.
const ORIGINAL_MINUTE_COLUMNS: usize = 3;
const PERSON_COLUMNS: [&str; 4] = ["id", "name", "group", "shift"];
const COUNT_COLUMNS: [&str; 7] = [
    "days_due",
    "days_present",
    "days_absent",
    "days_excused",
    "days_missing_punch",
    "days_late",
    "days_early",
];

pub fn sheets<'a>(
    people: &'a [Attendance],
    notices: &'a [String],
    has_days: bool,
) -> Vec<Sheet<'a>> {
    let notes = (!notices.is_empty()).then(|| Sheet {
        name: "Notes",
        header: vec!["note".to_owned()],
        rows: Box::new(notices.iter().map(|it| vec![Value::text(it)])),
    });
    has_days
        .then(|| days_sheet(people))
        .into_iter()
        .chain([totals_sheet(people)])
        .chain(notes)
        .collect()
}

fn person_cells(person: &Attendance, groups: &[GroupId], shift: Option<&RuleId>) -> Vec<Value> {
    let mut row = Vec::with_capacity(32);
    row.extend([
        Value::text(person.id.as_str()),
        Value::text(&person.name),
        Value::text(Vec::from_iter(groups.iter().map(GroupId::as_str)).join("; ")),
        shift.map_or(Value::Blank, |shift| Value::text(shift.as_str())),
    ]);
    row
}

fn text_cell(value: impl Serialize) -> Value {
    json!(value).as_str().map_or(Value::Blank, Value::text)
}

fn add_figures(row: &mut Vec<Value>, figures: &impl Figures, note: Value) {
    let mut minutes = figures.minutes().into_iter().map(Value::Number);
    row.extend(minutes.by_ref().take(ORIGINAL_MINUTE_COLUMNS));
    row.push(note);
    row.extend(minutes);
    let leave = figures
        .leave()
        .iter()
        .map(|(kind, taken)| format!("{kind} {}", taken.days));
    row.push(if figures.leave().is_empty() {
        Value::Blank
    } else {
        Value::text(Vec::from_iter(leave).join("; "))
    });
}

fn day_row(person: &Attendance, day: &Day) -> Vec<Value> {
    let clock =
        |time: Option<LocalTime>| time.map_or(Value::Blank, |it| Value::DateTime(it.clock()));
    let count = |count| {
        if count == 0 {
            Value::Blank
        } else {
            Value::Number(count)
        }
    };
    let mut row = person_cells(person, &day.groups, day.shift.as_ref());
    row.extend([
        Value::Date(day.date),
        text_cell(day.status),
        clock(day.first_in),
        clock(day.last_out),
    ]);
    add_figures(
        &mut row,
        day,
        day.correction.as_ref().map_or(Value::Blank, Value::text),
    );
    row.extend([
        Value::text(day.campus.as_str()),
        text_cell(day.kind),
        text_cell(day.doubt),
        text_cell(day.check),
        count(day.unpaired_punches),
        count(day.remote_punches),
    ]);
    row
}

fn adjustment_row(person: &Attendance, change: &Adjustment) -> Vec<Value> {
    let [was, is] =
        [change.was, change.is].map(|it| json!(it).as_str().unwrap_or("not due").to_owned());
    let mut row = person_cells(person, &change.groups, None);
    row.extend([
        Value::Date(change.date),
        Value::text("adjustment"),
        Value::Blank,
        Value::Blank,
    ]);
    add_figures(&mut row, change, Value::text(format!("was {was}, is {is}")));
    row.extend([
        Value::text(change.campus.as_str()),
        Value::Blank,
        Value::Blank,
        Value::Blank,
        Value::Blank,
        Value::Blank,
    ]);
    row
}

fn days_sheet(people: &[Attendance]) -> Sheet<'_> {
    let head = [
        &PERSON_COLUMNS[..],
        &["date", "status", "first_in", "last_out"],
        &MINUTES[..ORIGINAL_MINUTE_COLUMNS],
        &["correction"],
        &MINUTES[ORIGINAL_MINUTE_COLUMNS..],
        &[
            "leave",
            "campus",
            "kind",
            "doubt",
            "check",
            "unpaired_punches",
            "remote_punches",
        ],
    ];
    let rows = people.iter().flat_map(|it| {
        let changes = it
            .adjustments
            .iter()
            .map(move |change| adjustment_row(it, change));
        changes.chain(it.days.iter().map(move |day| day_row(it, day)))
    });
    Sheet {
        name: "Days",
        header: head.concat().into_iter().map(str::to_owned).collect(),
        rows: Box::new(rows),
    }
}

/// The last columns are for the types of leave that anyone took.
fn totals_sheet(people: &[Attendance]) -> Sheet<'_> {
    let kinds = BTreeSet::from_iter(
        people
            .iter()
            .flat_map(|it| it.totals.leave.keys().chain(it.adjusted.leave.keys())),
    );
    let own = [
        &COUNT_COLUMNS[..],
        &MINUTES,
        &["days_unknown", "days_to_check", "remote_punches"],
    ]
    .concat();
    let adjusted = [&["days_absent"][..], &MINUTES].concat();
    let mut head = Vec::from_iter(PERSON_COLUMNS.iter().chain(&own).map(ToString::to_string));
    head.extend(
        adjusted
            .iter()
            .map(|it| format!("adjusted_{it}"))
            .chain(["remark".to_owned()]),
    );
    head.extend(kinds.iter().flat_map(|kind| {
        ["leave_days", "leave_minutes", "adjusted_leave_days"].map(|it| format!("{it}:{kind}"))
    }));
    let row = move |person: &Attendance| {
        let mut row = person_cells(person, &person.groups, person.shift.as_ref());
        for (names, figures) in [
            (&own, json!(person.totals)),
            (&adjusted, json!(person.adjusted)),
        ] {
            row.extend(
                names
                    .iter()
                    .map(|name| figures[name].as_i64().map_or(Value::Blank, Value::Number)),
            );
        }
        row.push(text_cell(&person.remark));
        for kind in &kinds {
            let [taken, changed] = [&person.totals.leave, &person.adjusted.leave]
                .map(|it| it.get(*kind).copied().unwrap_or_default());
            row.extend([
                Value::Decimal(taken.days),
                Value::Number(taken.minutes),
                Value::Decimal(changed.days),
            ]);
        }
        row
    };
    Sheet {
        name: "Totals",
        header: head,
        rows: Box::new(people.iter().map(row)),
    }
}
