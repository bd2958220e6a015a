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
use menshen_people::TokenScope;
use menshen_people::timesheets::Reporter;
use menshen_store::{Db, StoreError};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::path_id::Id;
use crate::{AdminState, CallerGrant, write_audit};

#[derive(Serialize, ToSchema)]
#[schema(as = Correction)]
pub struct CorrectionView {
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

fn to_view(correction: Correction, zone: &TimeZone) -> CorrectionView {
    let local = |time: Timestamp| format!("{:.0}", time.display_with_offset(zone.to_offset(time)));
    CorrectionView {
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
pub fn list_for_person(db: &Db, person: &Person) -> Result<Vec<CorrectionView>, StoreError> {
    let view = |it: Correction| {
        let zones = db.campus_time_zones(&home_campus(person.profile.campuses_on(it.date)))?;
        let zone = zones.on(it.date);
        Ok(to_view(it, zone))
    };
    db.corrections(person.key, &(Date::ZERO..=Date::MAX))?
        .into_iter()
        .map(view)
        .collect()
}

/// Correct the given fields of a day; its events are not changed
#[utoipa::path(post, path = "/v1/people/{id}/corrections", request_body = Amendment, responses((status = 201, body = CorrectionView)))]
pub async fn correct(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    JsonBody(amendment): JsonBody<Amendment>,
) -> Result<(StatusCode, Json<CorrectionView>), Problem> {
    let corrected = admin.store.write(move |db| {
        let (person, date) = (TokenScope::load(db, &by)?.get_for_update(db, &id)?, amendment.date);
        if !(1970..9000).contains(&date.year()) {
            return Err(bad_request("a date is from 1970 on"));
        }
        let reporter = Reporter::new(db, &[])?;
        if reporter.is_closed(Month::containing(date)) && date < reporter.first_unexpired_day() {
            return Err(bad_request("that month is closed and its events have expired, so no adjustment can be worked out"));
        }
        let mut facts = reporter.facts(&person, Month::containing(date))?;
        let correction = amendment.resolve(&facts, &reporter.rules, by.id.clone(), reporter.now);
        let correction = correction.map_err(bad_request)?;
        db.add_correction(person.key, &correction)?;
        facts.corrections.push(correction.clone());
        let days = facts.days(&reporter.rules, reporter.now);
        let becomes = Some(Day::summary(days.iter().find(|it| it.date == date)));
        let plan = facts.plans(&reporter.rules).into_iter().find(|it| it.date == date);
        // The note is free text, so it stays out of the audit log and is erased with the person.
        let view = CorrectionView { becomes, ..to_view(correction, &plan.map_or(TimeZone::UTC, |it| it.time_zone)) };
        let detail = json!({
            "date": date, "first_in": view.first_in, "last_out": view.last_out, "excused": view.excused,
            "throughout": view.throughout,
        });
        write_audit(db, &by, "attendance.correct", Some(person.key), detail)?;
        Ok((StatusCode::CREATED, Json(view)))
    });
    corrected.await
}

#[derive(Serialize, ToSchema)]
pub struct Corrections {
    corrections: Vec<CorrectionView>,
}

/// List every correction of a person's attendance, oldest first
#[utoipa::path(get, path = "/v1/people/{id}/corrections", responses((status = 200, body = Corrections)))]
pub async fn corrections(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<Json<Corrections>, Problem> {
    let listed = admin.store.read_bulk(move |db| {
        let person = TokenScope::load(db, &by)?.get_for_read(db, &id)?;
        let corrections = list_for_person(db, &person)?;
        Ok(Json(Corrections { corrections }))
    });
    listed.await
}
