//! `/v1/events/{id}/face`: the enrolled face that a guard compares with the person at the door.

use axum::Extension;
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use http::header::CONTENT_TYPE;
use jiff::{SignedDuration, Timestamp};
use menshen_exchange::Problem;
use menshen_exchange::problem::{forbidden, not_found};
use menshen_store::EventNumber;

use crate::{AdminState, CallerGrant};

/// So that the journal is no album of everyone who has ever come.
const SHOWN_FOR: SignedDuration = SignedDuration::from_hours(24);

/// Show the enrolled face of an event's person, for a day, if its zone has `show_faces`
#[utoipa::path(get, path = "/v1/events/{id}/face", responses((status = 200, content_type = "image/jpeg")))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    id: Result<Path<i64>, PathRejection>,
) -> Result<impl IntoResponse, Problem> {
    let missing = || not_found("no event of the last day has that id and an enrolled face");
    let (Path(number), grant) = (id.map_err(|_| missing())?, by.clone());
    let read = admin.store.read_bulk(move |db| {
        let event = db.find_event(EventNumber(number))?.filter(|it| {
            grant.covers_zone(&it.zone)
                && Timestamp::now().duration_since(it.captured_at) < SHOWN_FOR
        });
        let event = event.ok_or_else(missing)?;
        if !db.zone(&event.zone)?.is_some_and(|it| it.show_faces) {
            return Err(forbidden(format!(
                "zone {} does not show faces",
                event.zone
            )));
        }
        let person = db.person_key(&event.person.ok_or_else(missing)?.id)?;
        db.portrait(person.ok_or_else(missing)?)?
            .ok_or_else(missing)
    });
    let face = read.await?;
    admin.audit_read(&by, "faces.view").await?;
    Ok(([(CONTENT_TYPE, "image/jpeg")], face.to_vec()))
}
