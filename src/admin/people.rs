//! `/v1/people`.

use axum::Json;
use axum::extract::{Request, State};
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{self, Id, JsonBody, Params};
use super::{Shared, created_or_ok};
use crate::exchange::Problem;
use crate::people::{self, PeopleError, PersonUpdate};
use crate::store::{PeopleCursor, Person, PersonId};

fn show(person: &Person) -> Value {
    json!({
        "id": person.profile.id,
        "name": person.profile.name,
        "consent": person.profile.consented_at.is_some(),
        "photos": person.photos,
    })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Paging {
    #[serde(default)]
    after: PeopleCursor,
}

pub async fn list(
    State(admin): Shared,
    Params(Paging { after }): Params<Paging>,
) -> Result<Json<Value>, Problem> {
    let (people, next) = admin.store.read_bulk(move |db| db.people(after)).await?;
    let people: Vec<_> = people.iter().map(show).collect();
    // As text, so that clients treat it as opaque.
    let next = next.map(|cursor| json!(cursor).to_string());
    Ok(Json(json!({ "people": people, "next": next })))
}

pub async fn get(State(admin): Shared, Id(id): Id<PersonId>) -> Result<Json<Value>, Problem> {
    let wanted = id.clone();
    let person = admin.store.read_bulk(move |db| db.person_by_id(&wanted));
    let person = person.await?.ok_or(PeopleError::NotFound(id))?;
    Ok(Json(show(&person)))
}

pub async fn put(
    State(admin): Shared,
    Id(id): Id<PersonId>,
    JsonBody(update): JsonBody<PersonUpdate>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let now = Timestamp::now();
    let put = admin
        .store
        .write(move |db| people::put(db, id, update, now));
    let (person, is_new) = put.await?;
    Ok((created_or_ok(is_new), Json(show(&person))))
}

pub async fn erase(State(admin): Shared, Id(id): Id<PersonId>) -> Result<Json<Value>, Problem> {
    let erased = admin.store.write(move |db| match db.erase_person(&id)? {
        true => Ok(id),
        false => Err(PeopleError::NotFound(id)),
    });
    let id = erased.await?;
    let erased_at = format!("{:.0}", Timestamp::now());
    Ok(Json(json!({ "id": id, "erased_at": erased_at })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PhotoOptions {
    #[serde(default)]
    twin: bool,
}

pub async fn add_photo(
    State(admin): Shared,
    Id(id): Id<PersonId>,
    Params(PhotoOptions { twin }): Params<PhotoOptions>,
    request: Request,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let _upload = admin.uploads.acquire().await;
    let what = "a photo (recognition.enrolment_image_size)";
    let photo = input::read(request, admin.enroller.limit().bytes, what).await?;
    let person = admin.enroller.add_photo(id, photo, twin).await?;
    Ok((StatusCode::CREATED, Json(show(&person))))
}
