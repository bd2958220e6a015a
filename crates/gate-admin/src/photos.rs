//! `/v1/people/{id}/photos`, `/v1/people/{id}/learned` and `/v1/photos/check`.

use axum::extract::{Request, State};
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{Faces, Grant, Person, PersonId, Reason};
use menshen_admin::input;
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_people::{Placing, Reach};
use menshen_store::{Db, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::path_id::Id;
use crate::people::{Shown, check_version, show};
use crate::versions::IfMatch;
use crate::{Admin, By, Shared, log};

const PHOTO: &str = "a photo (recognition.enrolment_image_size)";

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// Enrol the face even though it matches another person's.
    twin: Option<bool>,
    /// Skip the photo if the person had it before and it was erased or replaced.
    unless_erased: Option<bool>,
}

/// Enrol a photo
#[utoipa::path(post, path = "/v1/people/{id}/photos", params(Options),
    request_body(content_type = "image/*"), responses((status = 201, body = Shown)))]
pub async fn add(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    Params(options): Params<Options>,
    condition: IfMatch,
    request: Request,
) -> Result<(StatusCode, Json<Shown>), Problem> {
    let person = enrol(&admin, by, (id, condition), options, false, request).await?;
    Ok((StatusCode::CREATED, person))
}

/// Replace all of a person's photos with this one; they are kept if it is rejected
#[utoipa::path(put, path = "/v1/people/{id}/photos", params(Options),
    request_body(content_type = "image/*"), responses((status = 200, body = Shown)))]
pub async fn replace(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    Params(options): Params<Options>,
    condition: IfMatch,
    request: Request,
) -> Result<Json<Shown>, Problem> {
    enrol(&admin, by, (id, condition), options, true, request).await
}

async fn enrol(
    admin: &Admin,
    by: Grant,
    (id, condition): (PersonId, IfMatch),
    Options {
        twin,
        unless_erased,
    }: Options,
    replace: bool,
    request: Request,
) -> Result<Json<Shown>, Problem> {
    let _upload = admin.uploads.acquire().await;
    let [twin, unless_erased] = [twin, unless_erased].map(|it| it == Some(true));
    let photo = input::read(request, admin.enroller.limit().bytes, PHOTO).await?;
    let wanted = id.clone();
    admin
        .store
        .read_bulk(move |db| check_version(db, &wanted, &condition))
        .await?;
    let person = (admin.enroller.add_photo(
        by,
        id,
        photo,
        Placing {
            twin,
            replace,
            unless_erased,
        },
    ))
    .await?;
    Ok(Json(admin.store.read_bulk(|db| show(db, person)).await?))
}

/// Erase a person's face, and keep their other data
#[utoipa::path(delete, path = "/v1/people/{id}/photos", responses((status = 200, body = Shown)))]
pub async fn delete(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<Shown>, Problem> {
    let erased = admin.store.write(move |db| {
        let person = whose_face_to_erase(db, &by, &id, &condition)?;
        db.erase_face(person.key)?;
        log(
            db,
            &by,
            "photos.erase",
            Some(person.key),
            json!({ "photos": person.photos }),
        )?;
        Ok(Json(show(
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
#[utoipa::path(delete, path = "/v1/people/{id}/learned", responses((status = 200, body = Shown)))]
pub async fn delete_learned(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<PersonId>,
    condition: IfMatch,
) -> Result<Json<Shown>, Problem> {
    let erased = admin.store.write(move |db| {
        let mut person = whose_face_to_erase(db, &by, &id, &condition)?;
        if !db.enrols()? {
            return Err(StoreError::Managed.into());
        }
        let photos = db.erase_learned(person.key)?;
        log(
            db,
            &by,
            "photos.erase_learned",
            Some(person.key),
            json!({ "photos": photos }),
        )?;
        person.photos -= photos as u32;
        Ok(Json(show(db, person)?))
    });
    erased.await
}

/// Returns the person if `If-Match` holds, the caller may change them and their face is stored
/// here.
fn whose_face_to_erase(
    db: &Db,
    by: &Grant,
    id: &PersonId,
    condition: &IfMatch,
) -> Result<Person, Problem> {
    check_version(db, id, condition)?;
    let person = Reach::of(db, by)?.to_change(db, id)?;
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
pub async fn check(State(admin): Shared, request: Request) -> Result<Json<PhotoAdvice>, Problem> {
    let _upload = admin.uploads.acquire().await;
    let photo = input::read(request, admin.enroller.limit().bytes, PHOTO).await?;
    let flaw = admin.enroller.flaw(photo).await?;
    Ok(Json(PhotoAdvice { flaw }))
}
