//! Exports people as a roster that can be imported again unchanged.

use menshen_access::{CampusId, Card, GroupId, Moment, Person};
use menshen_spreadsheet::{Sheet, Value};

const HEADER: &[&str] = &[
    "id",
    "name",
    "group",
    "card",
    "consent",
    "valid_from",
    "valid_until",
    "campus",
    "shift",
    "access_status",
    "photo_count",
];

pub fn sheet(people: &[Person]) -> Sheet<'_> {
    let moment = |moment| match moment {
        None => Value::Blank,
        Some(Moment::Day(day)) => Value::Date(day),
        Some(other) => Value::text(other.to_string()),
    };
    let row = move |Person {
                        profile, photos, ..
                    }: &Person| {
        vec![
            Value::text(profile.id.as_str()),
            Value::text(&profile.name),
            Value::text(Vec::from_iter(profile.groups.iter().map(GroupId::as_str)).join("; ")),
            Value::text(Vec::from_iter(profile.cards.iter().map(Card::to_string)).join("; ")),
            Value::yes_or_no(profile.consented_at.is_some()),
            moment(profile.valid_from),
            moment(profile.valid_until),
            Value::text(Vec::from_iter(profile.campuses.iter().map(CampusId::as_str)).join("; ")),
            (profile.shift.as_ref()).map_or(Value::Blank, |shift| Value::text(shift.as_str())),
            Value::text(profile.status.as_str()),
            Value::Number((*photos).into()),
        ]
    };
    Sheet {
        name: "People",
        header: HEADER.iter().map(ToString::to_string).collect(),
        rows: Box::new(people.iter().map(row)),
    }
}
