//! `/v1/campuses`.

use axum::extract::State;
use axum::{Extension, Json};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::input::{Id, JsonBody};
use super::problems::{bad_request, in_use};
use super::{By, Shared, log};
use crate::exchange::Problem;
use crate::fleet::centre::nats_name;
use crate::sheet::Encoding;
use crate::store::fleet::Campus;
use crate::store::{CampusId, CampusSettings, Db, Faces, StoreError, nullable};

/// Fields left out keep their values.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CampusSettings)]
pub struct Update {
    /// Only on a centre, and before the campus has edges.
    faces: Option<Faces>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<String>)]
    time_zone: Option<Option<String>>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Encoding>)]
    encoding: Option<Option<Encoding>>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Campus)]
pub struct Shown {
    id: CampusId,
    faces: Faces,
    /// That its doors go by, such as Asia/Shanghai. Null: each node's own.
    time_zone: Option<String>,
    /// Of its rosters, and the names in its zips, where they are not UTF-8.
    encoding: Option<String>,
    /// What stands for it in NATS permissions.
    nats_name: String,
}

fn show(db: &Db, id: &CampusId) -> Result<Shown, StoreError> {
    let CampusSettings {
        id,
        time_zone,
        encoding,
    } = db.campus_settings(id)?;
    Ok(Shown {
        faces: db.campus_or_new(&id)?.faces,
        nats_name: nats_name(&id),
        id,
        time_zone,
        encoding,
    })
}

#[derive(Serialize, ToSchema)]
pub struct Campuses {
    campuses: Vec<Shown>,
}

/// List the campuses
#[utoipa::path(get, path = "/v1/campuses", responses((status = 200, body = Campuses)))]
pub async fn list(State(admin): Shared) -> Result<Json<Campuses>, Problem> {
    let read = |db: &Db| {
        db.campus_names()?
            .iter()
            .map(|id| show(db, id))
            .collect::<Result<_, _>>()
    };
    let campuses = admin.store.read_bulk(read).await?;
    Ok(Json(Campuses { campuses }))
}

/// Add a campus, or set its time zone, the encoding of its files, or where its faces are kept
#[utoipa::path(put, path = "/v1/campuses/{id}", request_body = Update, responses((status = 200, body = Shown)))]
pub async fn put(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<CampusId>,
    JsonBody(update): JsonBody<Update>,
) -> Result<Json<Shown>, Problem> {
    if update.faces.is_some() {
        admin.centre()?;
    }
    let saved = admin.store.write(move |db| {
        let old = db.campus_settings(&id)?;
        db.put_campus_settings(&CampusSettings {
            time_zone: update
                .time_zone
                .map_or(Ok(old.time_zone), |it| it.map(known_time_zone).transpose())?,
            encoding: update
                .encoding
                .map_or(old.encoding, |it| it.map(|it| it.to_string())),
            ..old
        })?;
        update
            .faces
            .map_or(Ok(()), |faces| place_faces(db, &id, faces))?;
        let shown = show(db, &id)?;
        log(db, &by, "campus.put", None, json!(shown))?;
        Ok(Json(shown))
    });
    saved.await
}

fn known_time_zone(name: String) -> Result<String, Problem> {
    let known = TimeZone::get(&name)
        .ok()
        .and_then(|it| it.iana_name().map(str::to_owned));
    known.ok_or_else(|| {
        bad_request(format!(
            "{name:.64?} is not a known time zone; write it like \"Asia/Shanghai\""
        ))
    })
}

fn place_faces(db: &Db, id: &CampusId, faces: Faces) -> Result<(), Problem> {
    let old = db.campus_or_new(id)?;
    let has_joined = db
        .members()?
        .iter()
        .any(|it| it.campus == *id && it.public_key.is_some() && !it.revoked);
    if has_joined && old.faces != faces {
        return Err(in_use(format!(
            "campus {id} has edges, which would lose or keep faces against the new setting; revoke them first"
        )));
    }
    Ok(db.put_campus(&Campus { faces, ..old })?)
}
