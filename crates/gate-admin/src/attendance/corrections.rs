//! `/v1/people/{id}/corrections`: manual corrections to a person's attendance.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use menshen_access::{Correction, Month, Person, PersonId, TokenId, home_campus};
use menshen_admin::input::JsonBody;
use menshen_attendance::{Amendment, Day};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::Reach;
use menshen_people::timesheets::Reporter;
use menshen_store::{Db, StoreError};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::path_id::Id;
use crate::{By, Shared, log};

#[derive(Serialize, ToSchema)]
#[schema(as = Correction)]
pub struct Shown {
    date: Date,
    #[schema(format = DateTime)]
    first_in: Option<String>,
    #[schema(format = DateTime)]
    last_out: Option<String>,
    excused: bool,
    throughout: bool,
    /// Only in the response to a correction: a summary of the corrected day.
    #[serde(skip_serializing_if = "Option::is_none")]
    becomes: Option<String>,
    note: String,
    by: TokenId,
    #[schema(format = DateTime)]
    made_at: String,
}

fn show(correction: Correction, zone: &TimeZone) -> Shown {
    let local = |time: Timestamp| format!("{:.0}", time.display_with_offset(zone.to_offset(time)));
    Shown {
        date: correction.date,
        first_in: correction.first_in.map(local),
        last_out: correction.last_out.map(local),
        excused: correction.excused,
        throughout: correction.throughout,
        becomes: None,
        note: correction.note,
        by: correction.by,
        made_at: local(correction.made_at),
    }
}

/// Oldest first.
pub fn all_of(db: &Db, person: &Person) -> Result<Vec<Shown>, StoreError> {
    let shown = |it: Correction| {
        let zones = db.campus_time_zones(&home_campus(person.profile.campuses_on(it.date)))?;
        let zone = zones.on(it.date);
        Ok(show(it, zone))
    };
    db.corrections(person.key, &(Date::ZERO..=Date::MAX))?
        .into_iter()
        .map(shown)
        .collect()
}

/// Correct the given fields of a day; its events are not changed
#[utoipa::path(post, path = "/v1/people/{id}/corrections", request_body = Amendment, responses((status = 201, body = Shown)))]
pub async fn correct(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    JsonBody(amendment): JsonBody<Amendment>,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let corrected = admin.store.write(move |db| {
        let (person, date) = (Reach::of(db, &by)?.to_change(db, &id)?, amendment.date);
        if !(1970..9000).contains(&date.year()) {
            return Err(bad_request("a date is from 1970 on"));
        }
        let reporter = Reporter::new(db, &[])?;
        if reporter.is_closed(Month::of(date)) && date < reporter.whole_since() {
            return Err(bad_request("that month is closed and its events have expired, so no adjustment can be worked out"));
        }
        let mut facts = reporter.facts(&person, Month::of(date))?;
        let correction = amendment.place(&facts, &reporter.rules, by.id.clone(), reporter.now);
        let correction = correction.map_err(bad_request)?;
        db.add_correction(person.key, &correction)?;
        facts.corrections.push(correction.clone());
        let days = facts.days(&reporter.rules, reporter.now);
        let becomes = Some(Day::summary(days.iter().find(|it| it.date == date)));
        let plan = facts.plans(&reporter.rules).into_iter().find(|it| it.date == date);
        // The note is free text, so it stays out of the audit log and is erased with the person.
        let shown = Shown { becomes, ..show(correction, &plan.map_or(TimeZone::UTC, |it| it.zone)) };
        let detail = json!({
            "date": date, "first_in": shown.first_in, "last_out": shown.last_out, "excused": shown.excused,
            "throughout": shown.throughout,
        });
        log(db, &by, "attendance.correct", Some(person.key), detail)?;
        Ok((StatusCode::CREATED, Json(shown)))
    });
    corrected.await
}

#[derive(Serialize, ToSchema)]
pub struct Corrections {
    corrections: Vec<Shown>,
}

/// List every correction of a person's attendance, oldest first
#[utoipa::path(get, path = "/v1/people/{id}/corrections", responses((status = 200, body = Corrections)))]
pub async fn corrections(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
) -> Result<Json<Corrections>, Problem> {
    let listed = admin.store.read_bulk(move |db| {
        let person = Reach::of(db, &by)?.to_see(db, &id)?;
        let corrections = all_of(db, &person)?;
        Ok(Json(Corrections { corrections }))
    });
    listed.await
}
