//! Tests of the access rules, at fixed times.

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use serde_json::{Value, from_value, json};

use super::*;
use crate::Reason::{
    Blocked, CardRequired, Expired, FaceRequired, Matched, NotInGroup, NotInvited, NotOnCampus,
    NotYetValid, OutsideSchedule, Passback, Suspended,
};
use crate::{PersonKey, Visit};

fn profile(id: &str) -> Profile {
    Profile::new(id.parse().unwrap(), format!("Name of {id}"))
}

fn passage(at: &str) -> Passage {
    let berlin = TimeZone::get("Europe/Berlin").unwrap();
    let at = at.parse::<Moment>().unwrap().start(&berlin);
    Passage {
        at: at.to_zoned_datetime(berlin),
        direction: Some(Direction::In),
        with_face: true,
        with_card: false,
        inside_until: None,
    }
}

fn hours(hours: Value, calendar: Value) -> [Timetable; 1] {
    let (hours, calendar) = (from_value(hours).unwrap(), from_value(calendar).unwrap());
    [Timetable { hours, calendar }]
}

fn always() -> [Timetable; 1] {
    hours(json!(["00:00-24:00"]), json!({}))
}

#[test]
fn hours_follow_the_wall_clock_through_nights_holidays_and_daylight_saving() {
    let hours = hours(
        json!(["mon-thu 08:00-18:00", "fri 08:00-12:00", "sat 22:00-06:00"]),
        json!({ "holidays": ["2026-10-01..2026-10-04"], "workdays": ["2026-10-10=fri", "2026-10-11"] }),
    );
    for (at, reason) in [
        ("2026-03-23T07:59:59", OutsideSchedule),
        ("2026-03-23T08:00", Matched),
        ("2026-03-23T18:00", OutsideSchedule),
        // The night that is an hour short, and the morning after.
        ("2026-03-28T21:00Z", Matched),
        ("2026-03-29T03:59Z", Matched),
        ("2026-03-29T04:00Z", OutsideSchedule),
        ("2026-03-30T06:00Z", Matched),
        // The night that is an hour long.
        ("2026-10-25T04:59Z", Matched),
        ("2026-10-25T05:00Z", OutsideSchedule),
        ("2026-10-01T09:00", Reason::Holiday),
        ("2026-10-04T01:00", Reason::Holiday),
        ("2026-10-01T20:00", OutsideSchedule),
        ("2026-10-10T11:00", Matched),
        ("2026-10-10T13:00", OutsideSchedule),
        ("2026-10-11T17:00", Matched),
    ] {
        let (ann, zone, passage) = (profile("ann"), Zone::default(), passage(at));
        assert_eq!(evaluate(&ann, &zone, &hours, &passage), reason, "{at}");
        let leaving = Passage {
            direction: Some(Direction::Out),
            ..passage
        };
        assert_eq!(evaluate(&ann, &zone, &hours, &leaving), Matched, "{at}");
    }
}

#[test]
fn the_last_valid_day_lasts_to_the_sites_midnight() {
    let ann = Profile {
        valid_from: "2026-06-01".parse().ok(),
        valid_until: "2026-06-30".parse().ok(),
        ..profile("ann")
    };
    for (at, reason) in [
        ("2026-05-31T21:59:59Z", NotYetValid),
        ("2026-05-31T22:00Z", Matched),
        ("2026-06-30T21:59:59Z", Matched),
        ("2026-06-30T22:00Z", Expired),
    ] {
        assert_eq!(
            evaluate(&ann, &Zone::default(), &always(), &passage(at)),
            reason,
            "{at}"
        );
    }
}

#[test]
fn a_group_has_its_own_schedules_in_place_of_the_zones() {
    let zone: Zone =
        from_value(json!({ "schedule": "day", "group_schedules": { "a": "x", "b": "y" } }))
            .unwrap();
    for (groups, schedules) in [
        (json!([]), "day"),
        (json!(["a", "c"]), "x"),
        (json!(["a", "b"]), "x y"),
    ] {
        let ann = Profile {
            groups: from_value(groups).unwrap(),
            ..profile("ann")
        };
        let own: Vec<_> = zone
            .schedules_of(&ann)
            .into_iter()
            .map(RuleId::as_str)
            .collect();
        assert_eq!(own.join(" "), schedules);
    }
}

proptest! {
    #![proptest_config(menshen_testing::seeded())]

    #[test]
    fn an_allow_needs_every_rule_to_hold(faults in prop::collection::btree_set(0..10usize, 0..3)) {
        let mut ann = Profile { groups: ["lab".parse().unwrap()].into(), ..profile("ann") };
        let settings = json!({ "groups": ["lab"], "card_and_face": true, "anti_passback_minutes": 5 });
        let (zone, mut hours): (Zone, _) = (from_value(settings).unwrap(), always().to_vec());
        let mut passage = Passage { with_card: true, ..passage("2026-06-01T12:00") };
        let reasons = [
            Blocked, Suspended, Expired, NotOnCampus, NotInvited, NotInGroup, CardRequired,
            FaceRequired, OutsideSchedule, Passback,
        ];
        for fault in faults.iter().rev() {
            match reasons[*fault] {
                Blocked => ann.status = Status::Blocked,
                Suspended => ann.status = Status::Suspended,
                Expired => ann.valid_until = "2026-06-01T12:00".parse().ok(),
                NotOnCampus => ann.campuses = ["north".parse().unwrap()].into(),
                NotInvited => ann.visit = Some(Visit { host: PersonKey([0; 16]), zones: [].into() }),
                NotInGroup => ann.groups.clear(),
                CardRequired => passage.with_card = false,
                FaceRequired => passage.with_face = false,
                OutsideSchedule => hours.clear(),
                _ => passage.inside_until = Some(passage.at.timestamp() + SignedDuration::from_secs(1)),
            }
        }
        let first = faults.first().map_or(Matched, |fault| reasons[*fault]);
        prop_assert_eq!(evaluate(&ann, &zone, &hours, &passage), first);
    }

    #[test]
    fn what_is_read_is_written_back_the_same(text in "[0-9]{4}-[01][0-9]-[0-3][0-9](T[0-2][0-9]:[0-5]0Z?|=fri|\\.\\.2030-01-01|.{0,3})") {
        if let Ok(moment) = text.parse::<Moment>() {
            prop_assert_eq!(moment.to_string().parse(), Ok(moment));
            prop_assert!(moment.start(&TimeZone::UTC) <= moment.end(&TimeZone::UTC));
        }
        if let Ok(holiday) = text.parse::<super::Holiday>() {
            prop_assert_eq!(holiday.to_string().parse(), Ok(holiday));
        }
        if let Ok(workday) = text.parse::<Workday>() {
            prop_assert_eq!(workday.to_string().parse(), Ok(workday));
        }
    }
}
