//! `/v1/campuses`, on a centre.

use axum::extract::State;
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use super::input::{Id, JsonBody};
use super::problems::in_use;
use super::{By, Shared, log};
use crate::exchange::Problem;
use crate::fleet::centre::nats_name;
use crate::store::fleet::Campus;
use crate::store::{CampusId, Db, Faces};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CampusSettings {
    faces: Faces,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Campus)]
pub struct Shown {
    id: CampusId,
    faces: Faces,
    /// What stands for it in NATS permissions.
    nats_name: String,
}

fn show(campus: Campus) -> Shown {
    Shown {
        nats_name: nats_name(&campus.id),
        id: campus.id,
        faces: campus.faces,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Campuses {
    campuses: Vec<Shown>,
}

/// List the campuses that have had an edge or a setting
#[utoipa::path(get, path = "/v1/campuses", responses((status = 200, body = Campuses)))]
pub async fn list(State(admin): Shared) -> Result<Json<Campuses>, Problem> {
    admin.centre()?;
    let campuses = admin.store.read_bulk(Db::campuses).await?;
    Ok(Json(Campuses {
        campuses: campuses.into_iter().map(show).collect(),
    }))
}

/// Say where a campus's faces are kept, before it has edges
#[utoipa::path(put, path = "/v1/campuses/{id}", request_body = CampusSettings, responses((status = 200, body = Shown)))]
pub async fn put(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<CampusId>,
    JsonBody(CampusSettings { faces }): JsonBody<CampusSettings>,
) -> Result<Json<Shown>, Problem> {
    admin.centre()?;
    let saved = admin.store.write(move |db| {
        let old = db.campus_or_new(&id)?;
        let has_joined = db.members()?.iter().any(|it| it.campus == id && it.public_key.is_some() && !it.revoked);
        if has_joined && old.faces != faces {
            return Err(in_use(format!("campus {id} has edges, which would lose or keep faces against the new setting; revoke them first")));
        }
        let campus = Campus { faces, ..old };
        db.put_campus(&campus)?;
        log(db, &by, "campus.put", None, json!({ "id": id, "faces": faces }))?;
        Ok(Json(show(campus)))
    });
    saved.await
}
