//! `/v1/zones`: zones and their access rules.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use menshen_access::{Gate, Grant, Schedule, Zone, ZoneId};
use menshen_admin::input::{JsonBody, merge_fields};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, forbidden, in_use, not_found};
use menshen_store::{Db, StoreError, StoredName, name_problem};
use serde::Serialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use crate::auth::check_zone;
use crate::path_id::Id;
use crate::versions::{IfMatch, WithEtag, version};
use crate::{AdminState, CallerGrant, created_or_ok, write_audit};

const MAX_GROUPS: usize = 256;

pub fn find_zone(db: &Db, by: &Grant, id: &ZoneId) -> Result<Zone, Problem> {
    let id = id.as_stored(db)?;
    check_zone(by, &id)?;
    db.zone_names()?
        .require(&id)
        .map_err(|error| not_found(error.to_string()))?;
    (db.zone(&id)?).ok_or_else(|| not_found(format!("there is no zone {id}")))
}

/// A zone that an edge got before it was upgraded has none of its own, and goes by its campus's.
fn with_time_zone(db: &Db, mut zone: Zone) -> Result<Zone, StoreError> {
    if zone.time_zone.is_none() {
        zone.time_zone = db.replica_state()?.and_then(|it| it.time_zone);
    }
    Ok(zone)
}

/// An error message if the zone uses anti-passback and this gate has no direction.
pub fn missing_direction_error(zone: &Zone, gate: &Gate) -> Option<String> {
    let is_door = gate.zone == zone.id && gate.phone.is_none();
    (is_door && gate.direction.is_none() && zone.anti_passback_minutes.get().is_some()).then(|| {
        format!("anti-passback in zone {} needs a direction on gate {}; give it one with `menshen gates set`", zone.id, gate.id)
    })
}

#[derive(Serialize, ToSchema)]
pub struct Zones {
    zones: Vec<Zone>,
    /// The version of each, by id, for `If-Match`.
    versions: BTreeMap<ZoneId, String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = SavedZone)]
pub struct SavedZone {
    #[serde(flatten)]
    zone: Zone,
    /// Only if the change created a campus.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    notices: Vec<String>,
}

/// List the zones
#[utoipa::path(get, path = "/v1/zones", responses((status = 200, body = Zones)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Zones>, Problem> {
    let all = |db: &Db| -> Result<_, StoreError> {
        db.zones()?
            .into_iter()
            .map(|it| with_time_zone(db, it))
            .collect()
    };
    let mut zones: Vec<Zone> = admin.store.read_bulk(all).await?;
    zones.retain(|zone| by.covers_zone(&zone.id));
    let versions = zones
        .iter()
        .map(|it| (it.id.clone(), version(it)))
        .collect();
    Ok(Json(Zones { zones, versions }))
}

/// Show a zone
#[utoipa::path(get, path = "/v1/zones/{id}", responses((status = 200, body = Zone)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<ZoneId>,
) -> Result<WithEtag<Zone>, Problem> {
    let zone = admin
        .store
        .read_bulk(move |db| Ok::<_, Problem>(with_time_zone(db, find_zone(db, &by, &id)?)?))
        .await?;
    Ok(WithEtag(version(&zone), zone))
}

/// Create or change a zone; omitted fields keep their values
#[utoipa::path(put, path = "/v1/zones/{id}", request_body = Zone,
    responses((status = 200, body = SavedZone), (status = 201, body = SavedZone)))]
pub async fn put(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<ZoneId>,
    condition: IfMatch,
    JsonBody(fields): JsonBody<Map<String, Value>>,
) -> Result<(StatusCode, Json<SavedZone>), Problem> {
    check_zone(&by, &id)?;
    let put = admin.store.write(move |db| {
        let known = db.zone(&id)?;
        condition.check(known.as_ref().map(version))?;
        let notice = match known {
            None => db.zone_names()?.check_similar(&id).map_err(name_problem)?,
            Some(_) => None,
        };
        let old = known.clone().unwrap_or_else(|| Zone::new(id.clone()));
        let mut zone = merge_fields(&old, id.as_str(), fields.clone())?;
        if zone.campus != old.campus && !by.zones.is_empty() {
            return Err(forbidden(
                "a token that is limited to zones cannot change their campus",
            ));
        }
        let notices = Vec::from_iter(
            resolve_campus(db, &old, &mut zone)?
                .into_iter()
                .chain(notice),
        );
        validate_zone(db, &old, &mut zone)?;
        if known.as_ref() != Some(&zone) {
            db.put_zone(&zone)?;
            db.fill_missing_time_zones()?;
            zone = db.zone(&id)?.unwrap_or(zone);
            write_audit(
                db,
                &by,
                "zone.set",
                None,
                json!({ "id": id, "set": fields }),
            )?;
        }
        Ok((
            created_or_ok(known.is_none()),
            Json(SavedZone { zone, notices }),
        ))
    });
    put.await
}

/// Returns a notice if the campus is new.
fn resolve_campus(db: &Db, old: &Zone, zone: &mut Zone) -> Result<Option<String>, Problem> {
    if zone.time_zone != old.time_zone {
        return Err(bad_request(
            "a time zone is a whole campus's; set it with `menshen campuses set`",
        ));
    }
    let notice;
    (zone.campus, notice) = db
        .campus_names()?
        .find_or_add(&zone.campus)
        .map_err(name_problem)?;
    zone.time_zone = db.campus_settings(&zone.campus)?.time_zone;
    Ok(notice)
}

/// Also normalises each name to its stored spelling.
fn validate_zone(db: &Db, old: &Zone, zone: &mut Zone) -> Result<(), Problem> {
    if zone.groups.len().max(zone.group_schedules.len()) > MAX_GROUPS {
        return Err(bad_request(format!(
            "a zone admits at most {MAX_GROUPS} groups"
        )));
    }
    let (groups, schedules) = (db.group_names()?, db.rule_names::<Schedule>()?);
    let named = BTreeSet::from_iter(old.groups.iter().chain(old.group_schedules.keys()).cloned());
    zone.groups = groups
        .require_all(&zone.groups, &named)
        .map_err(name_problem)?;
    zone.schedule = schedules.require(&zone.schedule).map_err(name_problem)?;
    for (group, schedule) in std::mem::take(&mut zone.group_schedules) {
        let group = if named.contains(&group) {
            group
        } else {
            groups.require(&group).map_err(name_problem)?
        };
        zone.group_schedules
            .insert(group, schedules.require(&schedule).map_err(name_problem)?);
    }
    let mut scheduled = zone.group_schedules.keys();
    if let Some(group) = scheduled.find(|it| !zone.groups.is_empty() && !zone.groups.contains(it)) {
        return Err(bad_request(format!(
            "group_schedules has {group}, which is not among the zone's groups"
        )));
    }
    if zone.anti_passback_minutes != old.anti_passback_minutes
        && let Some(why) = db
            .gates()?
            .iter()
            .find_map(|gate| missing_direction_error(zone, gate))
    {
        return Err(bad_request(why));
    }
    Ok(())
}

/// Delete a zone that has no gates
#[utoipa::path(delete, path = "/v1/zones/{id}", responses((status = 204)))]
pub async fn delete(
    State(admin): AdminState,
    Extension(by): CallerGrant,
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
        write_audit(db, &by, "zone.delete", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    deleted.await
}
