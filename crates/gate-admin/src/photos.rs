//! `/v1/people/{id}/photos`, `/v1/people/{id}/learned` and `/v1/photos/check`.

use axum::extract::{Request, State};
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{Faces, Grant, Person, PersonId, Reason};
use menshen_admin::input;
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_people::{EnrolOptions, TokenScope};
use menshen_store::{Db, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::people::{PersonView, check_version, to_view};
use crate::versions::IfMatch;
use crate::{Admin, AdminState, CallerGrant, write_audit};

pub const PHOTO_LIMIT_LABEL: &str = "a photo (recognition.enrolment_image_size)";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PhotoQuery {
    /// Enrol the face even though it matches another person's.
    twin: Option<bool>,
    /// Skip the photo if the person had it before and it was erased or replaced.
    unless_erased: Option<bool>,
}

/// Enrol a photo
#[utoipa::path(post, path = "/v1/people/{id}/photos", params(PhotoQuery),
    request_body(content_type = "image/*"), responses((status = 201, body = PersonView)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    Params(options): Params<PhotoQuery>,
    condition: IfMatch,
    request: Request,
) -> Result<(StatusCode, Json<PersonView>), Problem> {
    let person = enrol(&admin, by, (id, condition), options, false, request).await?;
    Ok((StatusCode::CREATED, person))
}

/// Replace all of a person's photos with this one; they are kept if it is rejected
#[utoipa::path(put, path = "/v1/people/{id}/photos", params(PhotoQuery),
    request_body(content_type = "image/*"), responses((status = 200, body = PersonView)))]
pub async fn replace(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    Params(options): Params<PhotoQuery>,
    condition: IfMatch,
    request: Request,
) -> Result<Json<PersonView>, Problem> {
    enrol(&admin, by, (id, condition), options, true, request).await
}

async fn enrol(
    admin: &Admin,
    by: Grant,
    (id, condition): (PersonId, IfMatch),
    PhotoQuery {
        twin,
        unless_erased,
    }: PhotoQuery,
    replace: bool,
    request: Request,
) -> Result<Json<PersonView>, Problem> {
    let _upload = admin.upload_permits.acquire().await;
    let [twin, unless_erased] = [twin, unless_erased].map(|it| it == Some(true));
    let photo =
        input::read_limited_body(request, admin.enroller.limit().bytes, PHOTO_LIMIT_LABEL).await?;
    let wanted = id.clone();
    admin
        .store
        .read_bulk(move |db| check_version(db, &wanted, &condition))
        .await?;
    let person = (admin.enroller.add_photo(
        by,
        id,
        photo,
        EnrolOptions {
            twin,
            replace,
            unless_erased,
        },
    ))
    .await?;
    Ok(Json(admin.store.read_bulk(|db| to_view(db, person)).await?))
}

/// Erase a person's face, and keep their other data
#[utoipa::path(delete, path = "/v1/people/{id}/photos", responses((status = 200, body = PersonView)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<PersonView>, Problem> {
    let erased = admin.store.write(move |db| {
        let person = authorise_face_erasure(db, &by, &id, &condition)?;
        db.erase_face(person.key)?;
        write_audit(
            db,
            &by,
            "photos.erase",
            Some(person.key),
            json!({ "photos": person.photos }),
        )?;
        Ok(Json(to_view(
            db,
            Person {
                photos: 0,
                ..person
            },
        )?))
    });
    erased.await
}

/// Erase the photos learned at gates, and keep the enrolled ones
#[utoipa::path(delete, path = "/v1/people/{id}/learned", responses((status = 200, body = PersonView)))]
pub async fn delete_learned(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<PersonView>, Problem> {
    let erased = admin.store.write(move |db| {
        let mut person = authorise_face_erasure(db, &by, &id, &condition)?;
        if !db.enrols_locally()? {
            return Err(StoreError::ManagedByCentre.into());
        }
        let photos = db.erase_learned(person.key)?;
        write_audit(
            db,
            &by,
            "photos.erase_learned",
            Some(person.key),
            json!({ "photos": photos }),
        )?;
        person.photos -= photos as u32;
        Ok(Json(to_view(db, person)?))
    });
    erased.await
}

/// Returns the person if `If-Match` holds, the caller may change them and their face is stored
/// here.
fn authorise_face_erasure(
    db: &Db,
    by: &Grant,
    id: &PersonId,
    condition: &IfMatch,
) -> Result<Person, Problem> {
    check_version(db, id, condition)?;
    let person = TokenScope::load(db, by)?.get_for_update(db, id)?;
    for campus in &person.profile.campuses {
        if db
            .campus(campus)?
            .is_some_and(|it| it.faces == Faces::Pinned)
        {
            let detail = format!(
                "campus {campus} keeps their face at its edges; withdraw their consent, which erases it everywhere"
            );
            return Err(Problem::new(StatusCode::CONFLICT, "campus_pinned", detail));
        }
    }
    Ok(person)
}

#[derive(Serialize, ToSchema)]
pub struct PhotoAdvice {
    /// The photo's main defect. Null for a good photo.
    flaw: Option<Reason>,
}

/// Check whether a photo is good enough to enrol; it is neither matched nor stored
#[utoipa::path(post, path = "/v1/photos/check",
    request_body(content_type = "image/*"), responses((status = 200, body = PhotoAdvice)))]
pub async fn check(
    State(admin): AdminState,
    request: Request,
) -> Result<Json<PhotoAdvice>, Problem> {
    let _upload = admin.upload_permits.acquire().await;
    let photo =
        input::read_limited_body(request, admin.enroller.limit().bytes, PHOTO_LIMIT_LABEL).await?;
    let flaw = admin.enroller.check_quality(photo).await?;
    Ok(Json(PhotoAdvice { flaw }))
}
