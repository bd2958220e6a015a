//! Tests of working days, at fixed times.

use jiff::Timestamp;
use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use menshen_access::{
    Calendar, CampusId, Correction, Dated, DayRecords, Direction, Moment, Month, Period, Profile,
    Punch, RuleId, Shift, ShiftRecord, TokenId,
};
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::day::DayStatus::*;
use super::*;
use crate::day::Check;
use crate::minutes::{Figures, MINUTES};

const MONDAY: Date = date(2026, 6, 8);

fn berlin() -> TimeZone {
    TimeZone::get("Europe/Berlin").unwrap()
}

fn at(clock: &str) -> Timestamp {
    clock.parse::<Moment>().unwrap().start(&berlin())
}

fn rules(shift: Value) -> AttendanceRules {
    let shift = match shift {
        Value::String(hours) => json!({ "hours": [hours] }),
        other => other,
    };
    AttendanceRules {
        shifts: [(RuleId::default(), from_value(shift).unwrap())].into(),
        time_zones: [(CampusId::default(), Dated::new(berlin()))].into(),
        ..AttendanceRules::default()
    }
}

/// Each is a time on that Monday, with a `+` before it for each day later. `>` is an entrance, `<`
/// an exit and `|` a door with no direction, and anything else a time clock. `'` is an inner zone.
fn facts(list: &str) -> MonthRecords {
    let punch = |text: &str| Punch {
        at: at(&format!(
            "{}T{}",
            add_days(MONDAY, text.matches('+').count() as i64),
            text.trim_matches(|c: char| !c.is_ascii_digit())
        )),
        direction: [('>', Direction::In), ('<', Direction::Out)]
            .into_iter()
            .find_map(|(mark, it)| text.contains(mark).then_some(it)),
        is_clocked: !text.contains(['>', '<', '|']),
        is_remote: false,
        zone: if text.contains('\'') {
            "lab"
        } else {
            "default"
        }
        .parse()
        .unwrap(),
    };
    MonthRecords {
        month: Month::containing(MONDAY),
        profile: Profile::new("a".parse().unwrap(), "A".into()),
        added_at: Timestamp::UNIX_EPOCH,
        first_punch: None,
        zone_before: None,
        punches: list.split_whitespace().map(punch).collect(),
        corrections: Vec::new(),
        records: DayRecords::new(),
    }
}

fn take_leave(facts: &mut MonthRecords, kind: &str, half: Option<Half>) {
    let order = LeaveOrder {
        kind: kind.into(),
        from: MONDAY,
        half,
        ..LeaveOrder::default()
    };
    Edit::Leave(order).apply(&mut facts.records).unwrap();
}

fn day_of(facts: &MonthRecords, rules: &AttendanceRules, date: Date) -> Option<Day> {
    facts
        .days(rules, Timestamp::MAX)
        .into_iter()
        .find(|it| it.date == date)
}

fn status_and_minutes(day: Option<Day>) -> (DayStatus, i64, i64, i64) {
    day.map(|it| {
        (
            it.status,
            it.late_minutes,
            it.early_minutes,
            it.worked_minutes,
        )
    })
    .unwrap()
}

#[test]
fn a_day_is_the_time_between_its_entries_and_exits() {
    let rules = rules(json!({ "hours": ["mon-fri 09:00-18:00"], "grace_minutes": 5 }));
    for (list, judged) in [
        ("", (Absent, 0, 0, 0)),
        ("08:50> 12:00< 13:00> 18:10<", (Present, 0, 0, 500)),
        ("08:55 09:05 17:55 18:05", (Present, 0, 0, 20)),
        ("08:55| 09:05| 17:55| 18:05|", (Present, 0, 0, 550)),
        ("09:05:59 17:55", (Present, 0, 0, 530)),
        ("09:06 12:00 17:54", (Present, 6, 6, 528)),
        ("09:20>", (MissingOut, 20, 0, 0)),
        ("08:55 08:55:30", (MissingOut, 0, 0, 0)),
        ("08:55> 08:55:20", (MissingOut, 0, 0, 0)),
        ("18:05 18:05:20<", (MissingIn, 0, 0, 0)),
        ("18:01", (MissingIn, 0, 0, 0)),
        ("17:00<", (MissingIn, 0, 60, 0)),
        ("09:00> 12:00< 13:00>", (MissingOut, 0, 0, 180)),
        ("12:00< 13:00> 18:00<", (MissingIn, 0, 0, 300)),
        ("05:00< 09:00>", (MissingOut, 0, 0, 0)),
        ("08:50 09:00> 18:00< 18:10", (Present, 0, 0, 560)),
        ("08:58> 09:06 17:55 18:05<", (Present, 0, 0, 547)),
        (
            "08:00> 08:55 12:00 13:00 18:00 18:40<",
            (Present, 0, 0, 580),
        ),
        ("09:00 09:04 18:00 18:04", (Present, 0, 0, 544)),
        ("09:00> 12:00< 18:00<", (Present, 0, 0, 540)),
        ("09:00> 18:00< 23:00<", (MissingIn, 0, 0, 540)),
        ("05:00> 09:00> 18:00<", (MissingOut, 0, 0, 540)),
        ("09:00> 11:00>' 12:00<'", (MissingOut, 0, 0, 0)),
        ("09:00> 09:10>' 18:00<'", (Present, 0, 0, 540)),
        ("09:00> 09:10>' 18:00<' 19:00<", (Present, 0, 0, 600)),
        (
            "09:00> 10:00>' 11:00<' 14:00>' 15:00<' 18:00<",
            (Present, 0, 0, 540),
        ),
    ] {
        assert_eq!(
            status_and_minutes(day_of(&facts(list), &rules, MONDAY)),
            judged,
            "{list}"
        );
    }
}

#[test]
fn a_stay_is_one_days_however_long_it_is_and_two_missed_punches_make_none() {
    const DAYS: &str = "mon-fri 09:00-18:00";
    for (hours, list, days) in [
        (
            DAYS,
            "08:55> +04:30< +13:00> +18:05<",
            [(Present, 1175), (Present, 305)],
        ),
        (
            DAYS,
            "08:55 +04:30 +13:00 +18:05",
            [(Present, 1175), (Present, 305)],
        ),
        (DAYS, "08:55> +11:00<", [(Present, 1565), (Absent, 0)]),
        (
            DAYS,
            "09:00> 18:00< +03:30> +18:00<",
            [(Present, 540), (Present, 870)],
        ),
        (
            DAYS,
            "09:00 18:00 +03:30 +18:00",
            [(Present, 540), (Present, 870)],
        ),
        (DAYS, "08:55> +18:05<", [(MissingOut, 0), (MissingIn, 0)]),
        (DAYS, "08:55 +08:50", [(MissingOut, 0), (MissingOut, 0)]),
        (
            DAYS,
            "08:55 +08:50 +18:00",
            [(MissingOut, 0), (Present, 550)],
        ),
        (
            DAYS,
            "09:00 12:00 18:05 +18:02",
            [(Present, 545), (MissingIn, 0)],
        ),
        (
            "08:00-08:00",
            "07:55> +08:05<",
            [(Present, 1450), (Absent, 0)],
        ),
        (
            "08:00-08:00",
            "07:55 +08:05",
            [(Present, 1450), (Absent, 0)],
        ),
        (
            "08:00-08:00",
            "08:00> +07:50< +07:55> ++08:00<",
            [(Present, 1430), (Present, 1445)],
        ),
        (
            "22:00-06:00",
            "21:50 +06:10 +22:00 ++06:00",
            [(Present, 500), (Present, 480)],
        ),
        (
            "00:00-08:00",
            "00:00> 08:00< 23:45> +08:00<",
            [(Present, 480), (Present, 495)],
        ),
    ] {
        let judged = [0, 1].map(|later| {
            status_and_minutes(day_of(
                &facts(list),
                &rules(hours.into()),
                add_days(MONDAY, later),
            ))
        });
        assert_eq!(judged.map(|it| (it.0, it.3)), days, "{hours}: {list}");
    }
}

#[test]
fn each_part_of_a_shift_is_judged_and_breaks_come_off() {
    let split = json!("08:00-12:00, 13:30-17:30");
    let resting = |breaks: &[&str]| json!({ "hours": ["09:00-18:00"], "breaks": breaks });
    let flexible =
        json!({ "hours": ["07:00-20:00"], "core": ["10:00-16:00"], "daily_minutes": 480 });
    for (shift, list, judged, due) in [
        (
            &split,
            "08:00> 12:00< 15:00> 17:30<",
            (Present, 90, 0, 390),
            480,
        ),
        (
            &split,
            "08:00| 11:30| 13:30| 17:30|",
            (Present, 0, 30, 450),
            480,
        ),
        (&split, "08:00 17:30", (Present, 0, 0, 480), 480),
        (&split, "08:00 12:00", (Present, 0, 240, 240), 480),
        (&split, "13:30> 17:30<", (Present, 240, 0, 240), 480),
        (&split, "08:00 12:00 13:30", (MissingOut, 0, 0, 240), 480),
        (
            &resting(&["12:00-13:00"]),
            "13:00> 18:00<",
            (Present, 180, 0, 300),
            480,
        ),
        (
            &resting(&["12:00-12:30 paid"]),
            "09:00> 12:00< 12:45> 18:00<",
            (Present, 0, 0, 525),
            540,
        ),
        (
            &resting(&["30m after 6h", "45m after 9h"]),
            "09:00 19:00",
            (Present, 0, 0, 555),
            510,
        ),
        (
            &resting(&["30m after 6h"]),
            "09:00 15:10",
            (Present, 0, 170, 360),
            510,
        ),
        (
            &resting(&["30m after 6h"]),
            "09:00 12:00 12:20 18:00",
            (Present, 0, 0, 510),
            510,
        ),
        (
            &json!({ "hours": ["22:00-06:00"], "breaks": ["02:00-02:30"] }),
            "22:00 +06:00",
            (Present, 0, 0, 450),
            450,
        ),
        (&flexible, "07:10 15:30", (Present, 0, 30, 500), 480),
    ] {
        let day = day_of(&facts(list), &rules(shift.clone()), MONDAY);
        assert_eq!(day.as_ref().unwrap().due_minutes, due, "{shift}: {list}");
        assert_eq!(status_and_minutes(day), judged, "{shift}: {list}");
    }
}

#[test]
fn a_day_that_may_hide_a_missed_punch_is_marked_until_it_is_corrected() {
    let rules = rules("09:00-18:00".into());
    for (list, check) in [
        ("09:00> 23:00<", None),
        ("09:00> +13:00<", Some(Check::LongStay)),
        ("09:00> 12:00< 18:00<", Some(Check::UnpairedPunch)),
    ] {
        let mut facts = facts(list);
        assert_eq!(
            day_of(&facts, &rules, MONDAY).unwrap().check,
            check,
            "{list}"
        );
        let amendment: Amendment =
            from_value(json!({ "date": MONDAY, "throughout": true, "note": "so it was" })).unwrap();
        facts.corrections.push(
            amendment
                .resolve(&facts, &rules, TokenId::owner(), at("2026-07-01"))
                .unwrap(),
        );
        assert_eq!(day_of(&facts, &rules, MONDAY).unwrap().check, None);
    }
    let duty = self::rules("mon 08:00-08:00".into());
    assert_eq!(
        status_and_minutes(day_of(&facts("08:00 +14:00"), &duty, MONDAY)),
        (Present, 0, 0, 1800)
    );
}

#[test]
fn work_during_leave_is_marked() {
    let rules = rules("09:00-17:00".into());
    for (list, kind, half, check) in [
        ("09:00 17:00", "annual", None, Some(Check::WorkedOnLeave)),
        (
            "09:00 17:00",
            "annual",
            Some(Half::First),
            Some(Check::WorkedOnLeave),
        ),
        ("12:45 17:30", "annual", Some(Half::First), None),
        ("09:00 09:20", "sick", None, None),
        ("09:00 17:00", "excused", None, None),
    ] {
        let mut facts = facts(list);
        take_leave(&mut facts, kind, half);

        assert_eq!(
            day_of(&facts, &rules, MONDAY).unwrap().check,
            check,
            "{list} {kind}"
        );
    }
}

#[test]
fn a_half_day_does_not_lose_a_longer_days_lunch() {
    for (monday, lunch, due) in [
        ("09:00-13:00", "12:00-13:00", 240),
        ("09:00-12:30", "12:00-13:00", 210),
        ("12:00-18:00", "12:00-13:00", 360),
        ("09:00-14:00", "12:00-13:00", 240),
        ("09:00-13:00", "mon 12:00-13:00", 180),
    ] {
        let hours = [format!("mon {monday}"), "tue-fri 09:00-18:00".into()];
        let rules = rules(json!({ "hours": hours, "breaks": [lunch] }));

        let day = day_of(&facts(""), &rules, MONDAY).unwrap();

        assert_eq!(day.due_minutes, due, "{monday} with {lunch}");
    }
}

#[test]
fn leave_and_work_on_one_day_make_no_overtime_or_early_leaving() {
    let flexible =
        json!({ "hours": ["07:00-20:00"], "core": ["10:00-16:00"], "daily_minutes": 480 });
    for (shift, kind, half, leave) in [
        (flexible, "annual", Some(Half::Second), 240),
        (json!("08:00-17:00"), "excused", None, 300),
    ] {
        let mut facts = facts("08:00 12:00");
        take_leave(&mut facts, kind, half);

        let day = day_of(&facts, &rules(shift), MONDAY).unwrap();

        assert_eq!(
            [
                day.worked_minutes,
                day.leave_minutes,
                day.early_minutes,
                day.overtime_minutes
            ],
            [240, leave, 0, 0]
        );
    }
}

#[test]
fn a_shift_that_cannot_be_what_was_meant_has_a_flaw() {
    for (hours, rest, flaw) in [
        ("9:00-5:00", "30m", Some("afternoon")),
        ("09:00-18:00", "19:00-20:00", Some("within the hours")),
        ("09:00-18:00", "08:00-19:00", Some("within the hours")),
        ("22:00-06:00", "02:00-02:30", None),
    ] {
        let found = from_value::<Shift>(json!({ "hours": [hours], "breaks": [rest] }))
            .unwrap()
            .validation_error();
        assert_eq!(
            found.map(|it| it.contains(flaw.unwrap_or("?"))),
            flaw.map(|_| true),
            "{hours} {rest}"
        );
    }
}

#[test]
fn nobody_is_absent_or_missing_a_punch_before_the_day_is_over_or_on_a_day_off() {
    let status = |hours: &str, list, now: &str| {
        let days = facts(list).days(&rules(hours.into()), at(now));
        days.iter()
            .find(|it| it.date == MONDAY)
            .map(|day| day.status)
    };
    assert_eq!(status("09:00-18:00", "", "2026-06-07T12:00"), None);
    assert_eq!(status("09:00-18:00", "", "2026-06-08T12:00"), Some(Open));
    assert_eq!(
        status("09:00-18:00", "09:00", "2026-06-08T22:00"),
        Some(Open)
    );
    assert_eq!(status("09:00-18:00", "", "2026-06-08T18:00"), Some(Absent));
    assert_eq!(status("sun 09:00-18:00", "", "2026-07-01"), None);
    assert_eq!(
        status("sun 09:00-18:00", "10:00 11:00", "2026-07-01"),
        Some(Present)
    );
}

#[test]
fn a_night_counts_the_hours_that_passed_when_the_clocks_change() {
    for (evening, hours) in [
        (date(2026, 3, 28), 7),
        (date(2026, 10, 24), 9),
        (date(2026, 10, 31), 8),
    ] {
        let mut facts = MonthRecords {
            month: Month::containing(evening),
            ..facts("22:00 +06:00")
        };
        facts.punches[0].at = at(&format!("{evening}T22:00"));
        facts.punches[1].at = at(&format!("{}T06:00", add_days(evening, 1)));

        let day = day_of(&facts, &rules("sat 22:00-06:00".into()), evening);

        assert_eq!(day.as_ref().unwrap().due_minutes, hours * 60);
        assert_eq!(status_and_minutes(day), (Present, 0, 0, hours * 60));
    }
}

#[test]
fn a_correction_changes_what_it_names_and_the_impossible_is_refused() {
    let judge = |hours: &str, list, amendments: Value| {
        let (mut facts, rules) = (facts(list), rules(hours.into()));
        for mut amendment in from_value::<Vec<Value>>(amendments).unwrap() {
            (amendment["date"], amendment["note"]) = (json!(MONDAY), json!("forgot"));
            let amendment = from_value::<Amendment>(amendment).unwrap();
            facts.corrections.push(amendment.resolve(
                &facts,
                &rules,
                TokenId::owner(),
                at("2026-06-09T08:30"),
            )?);
        }
        Ok::<_, String>(status_and_minutes(day_of(&facts, &rules, MONDAY)))
    };
    let day = "09:00-18:00";
    for (hours, list, amendments, judged) in [
        (
            day,
            "09:30 18:00",
            json!([{ "first_in": "9:00" }]),
            (Present, 0, 0, 540),
        ),
        (
            day,
            "09:00>",
            json!([{ "last_out": "17:00" }]),
            (Present, 0, 60, 480),
        ),
        (
            day,
            "08:55>",
            json!([{ "last_out": "4:30am" }]),
            (Present, 0, 0, 1175),
        ),
        (
            day,
            "08:55>",
            json!([{ "last_out": "2026-06-09 08:00" }]),
            (Present, 0, 0, 1385),
        ),
        (
            day,
            "",
            json!([{ "first_in": "09:00" }, { "last_out": "18:00" }]),
            (Present, 0, 0, 540),
        ),
        (
            day,
            "",
            json!([{ "first_in": "09:00" }, {}]),
            (Absent, 0, 0, 0),
        ),
        (
            day,
            "10:00>",
            json!([{ "excused": true }]),
            (Excused, 0, 0, 0),
        ),
        (
            day,
            "09:00>",
            json!([{ "last_out": "6pm" }]),
            (Present, 0, 0, 540),
        ),
        (
            day,
            "09:00 09:10 17:50 18:00",
            json!([{ "throughout": true }]),
            (Present, 0, 0, 540),
        ),
        (
            "22:00-06:00",
            "22:00>",
            json!([{ "last_out": "06:00" }]),
            (Present, 0, 0, 480),
        ),
        (
            "08:00-08:00",
            "",
            json!([{ "first_in": "07:55", "last_out": "08:10" }]),
            (Present, 0, 0, 1455),
        ),
    ] {
        assert_eq!(
            judge(hours, list, amendments.clone()),
            Ok(judged),
            "{list} {amendments}"
        );
    }
    for (list, amendment, why) in [
        (
            "",
            json!({ "first_in": "18:00", "last_out": "09:00" }),
            "must be after",
        ),
        ("08:55>", json!({ "last_out": "08:00" }), "must be after"),
        ("08:55>", json!({ "last_out": "5:30" }), "05:30 or 5:30pm"),
        (
            "09:00> 12:00<",
            json!({ "first_in": "13:00" }),
            "must be after",
        ),
        (
            "08:55>",
            json!({ "last_out": "2026-06-09T09:00" }),
            "has not come yet",
        ),
        (
            "08:55> +05:00>",
            json!({ "last_out": "6am" }),
            "the next day began",
        ),
        ("08:55>", json!({ "last_out": "06:00" }), "or else 18:00"),
    ] {
        let refusal = judge(day, list, json!([amendment])).unwrap_err();
        assert!(refusal.contains(why), "{list} {amendment}: {refusal}");
    }
}

fn any_shift() -> impl Strategy<Value = Value> {
    let hours =
        ("mon-fri|daily|sat,sun|fri-tue", 0..24u8, 1..=24u8).prop_map(|(days, start, length)| {
            format!("{days} {start:02}:00-{:02}:00", (start + length) % 24)
        });
    let hours = prop_oneof![4 => hours, 1 => Just("08:00-12:00, 14:00-18:00".to_owned())];
    let breaks = prop::sample::subsequence(
        vec![
            "12:00-13:00",
            "02:00-02:20 paid",
            "30m after 6h",
            "10m paid",
        ],
        0..3,
    );
    (hours, breaks, prop::option::weighted(0.3, "4 on 4 off|1 on 2 off"))
        .prop_map(|(hours, breaks, rota)| json!({ "hours": [hours], "breaks": breaks, "rota": rota, "rota_start": MONDAY }))
}

/// In the ten days from that Monday.
fn any_punches() -> impl Strategy<Value = MonthRecords> {
    prop::collection::btree_map(0..14_400i64, "[<>|]?", 0..40).prop_map(|all| {
        let text = all.iter().map(|(it, mark)| {
            format!(
                "{}{:02}:{:02}{mark} ",
                "+".repeat(*it as usize / 1440),
                it % 1440 / 60,
                it % 60
            )
        });
        facts(&String::from_iter(text))
    })
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn no_minute_counts_twice(shift in any_shift(), mut facts in any_punches(), half in 0..3usize, corrected in (0..9i64, 0..1440i64, 1..2000i64)) {
        let rules = rules(shift);
        let leave = LeaveOrder { kind: "a".into(), from: add_days(MONDAY, 2), half: [None, Some(Half::First), Some(Half::Second)][half], ..LeaveOrder::default() };
        Edit::Leave(leave).apply(&mut facts.records).unwrap();
        let (date, start) = (add_days(MONDAY, corrected.0), spans::minute(at(&MONDAY.to_string())) + 1440 * corrected.0 + corrected.1);
        facts.corrections.push(Correction {
            date,
            first_in: Some(spans::minute_to_timestamp(start)),
            last_out: Some(spans::minute_to_timestamp(start + corrected.2)),
            excused: false,
            throughout: false,
            note: String::new(),
            by: TokenId::owner(),
            made_at: Timestamp::UNIX_EPOCH,
        });

        let stays = facts.working_days(&rules).into_iter().flat_map(|it| it.paired.stays);
        let ends = Vec::from_iter(stays.filter_map(|it| Some([it.from?, it.to?])).flatten());
        prop_assert!(ends.is_sorted(), "{ends:?}");
        let days = facts.days(&rules, Timestamp::MAX);
        let on_site = ends.chunks(2).map(|it| spans::minute(it[1]) - spans::minute(it[0])).sum::<i64>();
        prop_assert_eq!(days.iter().map(|it| it.on_site_minutes).sum::<i64>(), on_site);
        for day in days {
            prop_assert!(day.minutes().iter().all(|it| *it >= 0), "{day:?}");
            if matches!(day.status, Present | Absent | Excused) {
                let overtime = day.overtime_minutes + day.rest_day_overtime_minutes + day.holiday_overtime_minutes;
                prop_assert_eq!(day.worked_minutes - overtime + day.leave_minutes + day.short_minutes, day.due_minutes, "{:?}", day);
            }
        }
    }

    #[test]
    fn no_later_change_alters_a_past_day(
        [first, second] in [any_shift(), any_shift()],
        mut facts in any_punches(),
        (kind, later) in (0..5u8, 1..9i64),
    ) {
        let (mut rules, today) = (rules(first), add_days(MONDAY, later));
        rules.calendars.insert(RuleId::default(), from_value(json!({ "holidays": [add_days(MONDAY, 1)] })).unwrap());
        // A stay that runs up to the change may be for the new hours.
        facts.punches.retain(|it| it.at < at(&add_days(today, -2).to_string()) || it.at > at(&add_days(today, 2).to_string()));
        let past = |facts: &MonthRecords, rules: &AttendanceRules| {
            let days = facts.days(rules, Timestamp::MAX).into_iter().filter(|it| it.date < today);
            Vec::from_iter(days.map(|it| (it.date, it.status, it.groups.clone(), Vec::from_iter(MINUTES.into_iter().zip(it.minutes())))))
        };
        let (before, period, id) = (past(&facts, &rules), Period::starting(today), RuleId::default());
        let other = Shift { id: "other".parse().unwrap(), groups: ["g".parse().unwrap()].into(), ..from_value(second).unwrap() };
        fn dated<T: Clone + PartialEq>(first: T, period: Period, then: T) -> Dated<T> {
            let mut dated = Dated::new(first);
            dated.set(period, period.from, then);
            dated
        }

        rules.shifts.insert(other.id.clone(), ShiftRecord::new(Dated::new(Some(other.clone())), 0));
        match kind {
            0 => {
                let versions = dated(rules.shifts[&id].on(today).cloned(), period, Some(Shift { id: id.clone(), groups: Default::default(), ..other }));
                rules.shifts.insert(id, ShiftRecord::new(versions, 0));
            }
            1 => facts.profile.history.shift = Some(dated(None, period, Some(other.id))),
            2 => facts.profile.history.groups = Some(dated(Default::default(), period, other.groups)),
            3 => {
                let next: Calendar = from_value(json!({ "holidays": [format!("{MONDAY}..2026-06-30")] })).unwrap();
                rules.calendars.insert(id.clone(), next.effective_from(today, &rules.calendars[&id]));
            }
            _ => drop(rules.time_zones.insert(CampusId::default(), dated(berlin(), period, TimeZone::get("Asia/Shanghai").unwrap()))),
        }

        prop_assert_eq!(past(&facts, &rules), before);
    }
}
