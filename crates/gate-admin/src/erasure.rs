//! Erases a person, immediately or once their last month is closed.

use axum::extract::State;
use axum::{Extension, Json};
use jiff::Timestamp;
use jiff::civil::Date;
use menshen_access::{ErasureCause, Month, Person, PersonId, home_campus};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::{PeopleError, TokenScope};
use menshen_store::{Db, Receipt, StoreError};
use serde::Serialize;
use serde_json::json;
use utoipa::ToSchema;

use crate::path_id::Id;
use crate::people::check_version;
use crate::versions::IfMatch;
use crate::{AdminState, CallerGrant, write_audit};

#[derive(Serialize, ToSchema)]
pub struct HoursAtStake {
    /// The number of their punches in months that are still open.
    punches: usize,
    /// The open months in which they have punches, corrections or leave, or may have adjustments.
    open_months: Vec<Month>,
    /// The closed months that include them. Erasure leaves only their totals there.
    closed_months: Vec<Month>,
    /// If erasure is deferred, they are erased when this month is closed.
    kept_until: Month,
}

fn hours(db: &Db, person: &Person) -> Result<HoursAtStake, StoreError> {
    let (closed, always) = (db.closed_months()?, Date::ZERO..=Date::MAX);
    let zone = db.campus_time_zone(&home_campus(&person.profile.campuses))?;
    let month_of = |time: Timestamp| Month::containing(zone.to_datetime(time).date());
    let is_open = |month: &Month| closed.iter().all(|it| it.month != *month);
    let punches = db.punches(person.key, Timestamp::MIN..Timestamp::MAX)?;
    let punched = Vec::from_iter(punches.iter().map(|it| month_of(it.at)).filter(is_open));
    let corrected = db
        .corrections(person.key, &always)?
        .into_iter()
        .map(|it| it.date);
    let planned = db.day_records(person.key, &always)?.into_keys();
    let is_revised = |month: &Month| !is_open(month);
    let revised = db
        .revised_months(person.key)?
        .into_iter()
        .filter(is_revised);
    let adjusted = revised
        .filter_map(|month| std::iter::successors(Some(month), |it| it.next()).find(is_open));
    let months = std::collections::BTreeSet::from_iter(
        corrected
            .chain(planned)
            .map(Month::containing)
            .filter(is_open)
            .chain(punched.clone())
            .chain(adjusted),
    );
    let last = month_of(
        db.validity_end(&person.profile)?
            .map_or(Timestamp::now(), |end| {
                end.saturating_sub(jiff::SignedDuration::from_secs(1))
                    .unwrap_or(end)
                    .min(Timestamp::now())
            }),
    );
    let last = last.max(punched.last().copied().unwrap_or(last));
    Ok(HoursAtStake {
        punches: punched.len(),
        open_months: months.into_iter().collect(),
        closed_months: db.months_of(person.key)?,
        kept_until: std::iter::successors(Some(last), |it| it.next())
            .find(is_open)
            .unwrap_or(last),
    })
}

/// Preview the attendance data that erasing a person would remove
#[utoipa::path(get, path = "/v1/people/{id}/erasure", responses((status = 200, body = HoursAtStake)))]
pub async fn preview(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
) -> Result<Json<HoursAtStake>, Problem> {
    (admin.store.read_bulk(move |db| {
        Ok(Json(hours(
            db,
            &TokenScope::load(db, &by)?.get_for_read(db, &id)?,
        )?))
    }))
    .await
}

/// Erase a leaver's face, cards and phones now, and the rest when their last month is closed
#[utoipa::path(post, path = "/v1/people/{id}/erasure", responses((status = 200, body = HoursAtStake)))]
pub async fn keep_hours(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<HoursAtStake>, Problem> {
    let kept = admin.store.write(move |db| {
        check_version(db, &id, &condition)?;
        let person = TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        if person.profile.visit.is_some() {
            return Err(bad_request("a visitor has no hours to keep"));
        }
        let (key, hours) = (person.key, hours(db, &person)?);
        db.erase_after_closing(person, hours.kept_until)?;
        write_audit(
            db,
            &by,
            "person.erase_later",
            Some(key),
            json!({ "month": hours.kept_until }),
        )?;
        Ok(Json(hours))
    });
    kept.await
}

#[derive(Serialize, ToSchema)]
pub struct Erased {
    id: PersonId,
    #[serde(flatten)]
    receipt: Receipt,
}

/// Erase a person permanently
#[utoipa::path(delete, path = "/v1/people/{id}", responses((status = 200, body = Erased)))]
pub async fn erase(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<Erased>, Problem> {
    let erased = admin.store.write(move |db| {
        check_version(db, &id, &condition)?;
        // An unrestricted token skips reading the record, so a damaged one can be erased too.
        if !by.zones.is_empty() {
            TokenScope::load(db, &by)?.get_for_update(db, &id)?;
        }
        let receipt = match db.person_key(&id)? {
            Some(key) => db.erase_person(key, ErasureCause::Request, &by.id)?,
            None => (db.erase_from_archives(&id, &by.id)?)
                .ok_or_else(|| PeopleError::NotFound(id.clone()))?,
        };
        Ok(Json(Erased { id, receipt }))
    });
    erased.await
}

#[derive(Serialize, ToSchema)]
pub struct Receipts {
    receipts: Vec<Receipt>,
}

/// List the erasure receipts for this id
#[utoipa::path(get, path = "/v1/people/{id}/receipts", responses((status = 200, body = Receipts)))]
pub async fn receipts(
    State(admin): AdminState,
    Id(id): Id<PersonId>,
) -> Result<Json<Receipts>, Problem> {
    let receipts = admin.store.read_bulk(move |db| db.receipts(&id)).await?;
    Ok(Json(Receipts { receipts }))
}
