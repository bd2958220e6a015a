//! Working days, on a clock of the test's own.

use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::{from_value, json};

use super::Amendment;
use super::day::{Day, DayStatus, DayStatus::*};
use super::frame::Frame;
use crate::store::{Moment, Punch, Timetable, TokenId};

const MONDAY: Date = date(2026, 6, 1);

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

fn at(clock: &str) -> Timestamp {
    clock.parse::<Moment>().unwrap().start(&berlin())
}

fn frame(hours: &[&str], date: Date) -> Frame {
    let hours = from_value(json!(hours)).unwrap();
    Frame::of(
        date,
        &Timetable {
            hours,
            ..Timetable::default()
        },
        &berlin(),
    )
}

/// Each is a time on that Monday, and `>` for in or `<` for out if its gate has a direction.
fn punches(list: &str) -> Vec<Punch> {
    let punch = |text: &str| Punch {
        at: at(&format!("{MONDAY}T{}", text.trim_end_matches(['>', '<']))),
        direction: text
            .replace('>', " in")
            .replace('<', " out")
            .split(' ')
            .nth(1)
            .map(|it| it.parse().unwrap()),
    };
    list.split_whitespace().map(punch).collect()
}

fn gist(day: Option<Day>) -> Option<(DayStatus, i64, i64, i64)> {
    day.map(|day| {
        (
            day.status,
            day.late_minutes,
            day.early_minutes,
            day.worked_minutes,
        )
    })
}

#[test]
fn a_day_is_its_first_in_and_last_out() {
    let frame = frame(&["mon-fri 09:00-12:00", "mon-fri 13:00-18:00"], MONDAY);
    for (list, judged) in [
        ("", (Absent, 0, 0, 0)),
        ("08:50> 12:00< 13:00> 18:10<", (Present, 0, 0, 560)),
        ("09:05:59 17:55", (Present, 0, 0, 530)),
        ("09:06 12:00 17:54", (Present, 6, 6, 528)),
        ("09:20>", (MissingOut, 20, 0, 0)),
        ("08:55 08:55:30", (MissingOut, 0, 0, 0)),
        ("18:01", (MissingIn, 0, 0, 0)),
        ("17:00<", (MissingIn, 0, 60, 0)),
        ("09:00> 12:00< 13:00>", (MissingOut, 0, 0, 180)),
        ("05:00< 09:00>", (MissingOut, 0, 0, 0)),
    ] {
        let day = Day::judge(&frame, &punches(list), None, 5, Timestamp::MAX);
        assert_eq!(gist(day), Some(judged), "{list}");
    }
}

#[test]
fn nobody_is_absent_or_missing_a_punch_before_the_day_is_over_or_on_a_day_off() {
    let status = |hours, list, now: &str| {
        let day = Day::judge(&frame(&[hours], MONDAY), &punches(list), None, 0, at(now));
        day.map(|day| day.status)
    };
    assert_eq!(status("09:00-18:00", "", "2026-05-31T12:00"), None);
    assert_eq!(status("09:00-18:00", "", "2026-06-01T12:00"), Some(Open));
    assert_eq!(
        status("09:00-18:00", "09:00", "2026-06-01T22:00"),
        Some(Open)
    );
    assert_eq!(status("09:00-18:00", "", "2026-06-01T18:00"), Some(Absent));
    assert_eq!(status("sun 09:00-18:00", "", "2026-07-01"), None);
    assert_eq!(
        status("sun 09:00-18:00", "10:00 11:00", "2026-07-01"),
        Some(Present)
    );
}

#[test]
fn a_night_shift_belongs_to_its_evening_and_counts_the_hours_that_passed() {
    for (evening, hours) in [
        (date(2026, 3, 28), 7),
        (date(2026, 10, 24), 9),
        (date(2026, 6, 6), 8),
    ] {
        let frame = frame(&["sat 22:00-06:00"], evening);
        let times = [
            format!("{evening}T22:00"),
            format!("{}T06:00", evening.tomorrow().unwrap()),
        ];
        let punches = times.map(|time| Punch {
            at: at(&time),
            direction: None,
        });

        assert!(punches.iter().all(|punch| frame.bounds.contains(&punch.at)));
        let day = Day::judge(&frame, &punches, None, 0, Timestamp::MAX);
        assert_eq!(gist(day), Some((Present, 0, 0, hours * 60)));
    }
}

#[test]
fn a_correction_takes_the_place_of_what_it_names() {
    let judge = |hours, list, mut amendment: serde_json::Value| {
        (amendment["date"], amendment["note"]) = (json!(MONDAY), json!("forgot"));
        let (frame, amendment) = (frame(&[hours], MONDAY), from_value::<Amendment>(amendment));
        let made = amendment
            .unwrap()
            .place(&frame, &berlin(), TokenId::owner())
            .ok()?;
        gist(Day::judge(
            &frame,
            &punches(list),
            Some(&made),
            0,
            Timestamp::MAX,
        ))
    };
    let day = "09:00-18:00";
    assert_eq!(
        judge(day, "09:30 18:00", json!({ "first_in": "9:00" })),
        Some((Present, 0, 0, 540))
    );
    assert_eq!(
        judge(day, "09:00>", json!({ "last_out": "17:00" })),
        Some((Present, 0, 60, 480))
    );
    assert_eq!(
        judge(day, "10:00>", json!({ "excused": true })),
        Some((Excused, 0, 0, 0))
    );
    assert_eq!(
        judge(day, "", json!({ "first_in": "18:00", "last_out": "09:00" })),
        None
    );
    assert_eq!(
        judge("22:00-06:00", "22:00>", json!({ "last_out": "06:00" })),
        Some((Present, 0, 0, 480))
    );
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn working_days_leave_no_gap_and_hold_their_shift(
        days in "mon-fri|sat,sun|wed|fri-tue",
        start in 0..24u8,
        length in 1..24u8,
        offset in 0..400i64,
    ) {
        let hours = format!("{days} {start}:00-{}:00", (start + length) % 24);
        let date = MONDAY + jiff::Span::new().days(offset);
        let (today, next) = (frame(&[&hours], date), frame(&[&hours], date.tomorrow().unwrap()));

        prop_assert!(today.bounds.start < today.bounds.end);
        prop_assert_eq!(today.bounds.end, next.bounds.start);
        if let Some(due) = today.due {
            prop_assert!(today.bounds.start <= due.start && due.end <= today.bounds.end);
        }
    }
}
