//! `/v1/zones`.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::guard::check_zone;
use super::input::{Id, JsonBody, overlay};
use super::problems::{bad_request, forbidden, in_use, not_found, unknown};
use super::{By, Shared, created_or_ok, log};
use crate::exchange::Problem;
use crate::store::{Db, Grant, Schedule, Zone, ZoneId};

const MAX_GROUPS: usize = 256;

pub fn find_zone(db: &Db, by: &Grant, id: &ZoneId) -> Result<Zone, Problem> {
    check_zone(by, id)?;
    (db.zone(id)?).ok_or_else(|| not_found(format!("there is no zone {id}")))
}

#[derive(Serialize, ToSchema)]
pub struct Zones {
    zones: Vec<Zone>,
}

/// List the zones
#[utoipa::path(get, path = "/v1/zones", responses((status = 200, body = Zones)))]
pub async fn list(State(admin): Shared, Extension(by): By) -> Result<Json<Zones>, Problem> {
    let mut zones = admin.store.read_bulk(Db::zones).await?;
    zones.retain(|zone| by.reaches(&zone.id));
    Ok(Json(Zones { zones }))
}

/// Show a zone
#[utoipa::path(get, path = "/v1/zones/{id}", responses((status = 200, body = Zone)))]
pub async fn get(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<ZoneId>,
) -> Result<Json<Zone>, Problem> {
    (admin
        .store
        .read_bulk(move |db| find_zone(db, &by, &id).map(Json)))
    .await
}

/// Create a zone or change one; fields left out keep their values
#[utoipa::path(put, path = "/v1/zones/{id}", request_body = Zone,
    responses((status = 200, body = Zone), (status = 201, body = Zone)))]
pub async fn put(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<ZoneId>,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<Zone>), Problem> {
    check_zone(&by, &id)?;
    let put = admin.store.write(move |db| {
        let known = db.zone(&id)?;
        let old = known.clone().unwrap_or_else(|| Zone::new(id.clone()));
        let zone = overlay(&old, id.as_str(), fields.clone())?;
        if zone.campus != old.campus && !by.zones.is_empty() {
            return Err(forbidden(
                "a token that is limited to zones cannot change their campus",
            ));
        }
        check(db, &zone)?;
        if known.as_ref() != Some(&zone) {
            db.put_zone(&zone)?;
            log(
                db,
                &by,
                "zone.set",
                None,
                json!({ "id": id, "set": fields }),
            )?;
        }
        Ok((created_or_ok(known.is_none()), Json(zone)))
    });
    put.await
}

fn check(db: &Db, zone: &Zone) -> Result<(), Problem> {
    if zone.groups.len().max(zone.group_schedules.len()) > MAX_GROUPS {
        return Err(bad_request(format!(
            "a zone admits at most {MAX_GROUPS} groups"
        )));
    }
    let mut scheduled = zone.group_schedules.keys();
    if let Some(group) = scheduled.find(|it| !zone.groups.is_empty() && !zone.groups.contains(it)) {
        return Err(bad_request(format!(
            "group_schedules has {group}, which is not among the zone's groups"
        )));
    }
    for id in zone.group_schedules.values().chain([&zone.schedule]) {
        db.rule::<Schedule>(id)?
            .ok_or_else(|| unknown("unknown_schedule", id))?;
    }
    Ok(())
}

/// Delete a zone that has no gates
#[utoipa::path(delete, path = "/v1/zones/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<ZoneId>,
) -> Result<StatusCode, Problem> {
    let deleted = admin.store.write(move |db| {
        if find_zone(db, &by, &id)?.id == ZoneId::default() {
            return Err(in_use(format!("zone {id} is built in")));
        } else if !db.delete_zone(&id)? {
            return Err(in_use(format!(
                "zone {id} still has a gate, or a stored attempt"
            )));
        }
        log(db, &by, "zone.delete", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}
