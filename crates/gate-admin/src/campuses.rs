//! `/v1/campuses`: campuses and their settings.

use axum::extract::State;
use axum::{Extension, Json};
use jiff::civil::Date;
use jiff::tz::TimeZone;
use menshen_access::{CampusId, Dated, Faces, Period, nullable};
use menshen_admin::input::{JsonBody, Params};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, in_use};
use menshen_fleet::centre::nats_name;
use menshen_spreadsheet::Encoding;
use menshen_store::fleet::FleetCampus;
use menshen_store::{CampusSettings, Db, StoreError, named_time_zone};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::attendance::effective_dates::{EffectiveDates, WithNotices, reject_if_past_altered};
use crate::path_id::Id;
use crate::{AdminState, CallerGrant, write_audit};

/// Omitted fields keep their values.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CampusSettings)]
pub struct CampusUpdate {
    /// Can be set only on a centre, and only before the campus has edges.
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
pub struct CampusView {
    id: CampusId,
    faces: Faces,
    /// The time zone for its access rules and attendance, such as Asia/Shanghai.
    time_zone: Option<String>,
    /// The encoding of its rosters and of file names in its zips, when they are not UTF-8.
    encoding: Option<String>,
    /// Its name in NATS permissions.
    nats_name: String,
}

fn to_view(db: &Db, id: &CampusId) -> Result<CampusView, StoreError> {
    let CampusSettings {
        id,
        time_zone,
        encoding,
        ..
    } = db.campus_settings(id)?;
    Ok(CampusView {
        faces: db.campus_or_new(&id)?.faces,
        nats_name: nats_name(&id),
        id,
        time_zone,
        encoding,
    })
}

#[derive(Serialize, ToSchema)]
pub struct Campuses {
    campuses: Vec<CampusView>,
}

/// List the campuses
#[utoipa::path(get, path = "/v1/campuses", responses((status = 200, body = Campuses)))]
pub async fn list(State(admin): AdminState) -> Result<Json<Campuses>, Problem> {
    let read = |db: &Db| {
        db.campus_names()?
            .iter()
            .map(|id| to_view(db, id))
            .collect::<Result<_, _>>()
    };
    let campuses = admin.store.read_bulk(read).await?;
    Ok(Json(Campuses { campuses }))
}

/// Add a campus, or set its time zone, the encoding of its files, or where its faces are kept
#[utoipa::path(put, path = "/v1/campuses/{id}", params(EffectiveDates), request_body = CampusUpdate, responses((status = 200, body = CampusView)))]
pub async fn put(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<CampusId>,
    Params(effective_dates): Params<EffectiveDates>,
    JsonBody(update): JsonBody<CampusUpdate>,
) -> Result<Json<WithNotices<CampusView>>, Problem> {
    if update.faces.is_some() {
        admin.centre()?;
    }
    let named = update
        .time_zone
        .map(|it| it.map(canonical_time_zone).transpose())
        .transpose()?;
    if let Some((from, name)) = effective_dates
        .from
        .filter(|_| !effective_dates.is_confirmed())
        .zip(named.clone())
    {
        let own = id.clone();
        let new = admin
            .store
            .read_bulk(move |db| with_time_zone(db, &own, name, effective_dates))
            .await?;
        let names = new.earlier_time_zones.or(new.time_zone.map(Dated::new));
        if let Some(zones) = names
            .map(|it| it.try_map(|name| named_time_zone(name)))
            .transpose()?
        {
            let adopt = move |rules: &mut menshen_attendance::AttendanceRules| {
                drop(rules.time_zones.insert(new.id.clone(), zones.clone()))
            };
            reject_if_past_altered(admin.preview_rule_change(from, adopt).await?)?;
        }
    }
    let saved = admin.store.write(move |db| {
        let old = db.campus_settings(&id)?;
        let mut new = named.map_or(Ok(old.clone()), |name| with_time_zone(db, &id, name, effective_dates))?;
        let is_from_today = new.earlier_time_zones != old.earlier_time_zones && effective_dates.from.is_none();
        let notices = is_from_today.then(|| "the days before today keep the time zone that they had; --from names an earlier day".to_owned());
        if let Some(encoding) = update.encoding {
            new.encoding = encoding.map(|it| it.to_string());
        }
        db.put_campus_settings(&new)?;
        db.fill_missing_time_zones()?;
        effective_dates.from.map_or(Ok(()), |from| db.mark_revised(None, from..=Date::MAX))?;
        update
            .faces
            .map_or(Ok(()), |faces| set_face_location(db, &id, faces))?;
        let view = to_view(db, &id)?;
        write_audit(db, &by, "campus.put", None, json!(view))?;
        Ok(Json(WithNotices { record: view, notices: Vec::from_iter(notices) }))
    });
    saved.await
}

/// With no `name`, uses the node's time zone. Until the campus has a punch, the change also applies
/// to all past days.
fn with_time_zone(
    db: &Db,
    id: &CampusId,
    name: Option<String>,
    effective_dates: EffectiveDates,
) -> Result<CampusSettings, Problem> {
    let (old, today) = (db.campus_settings(id)?, db.today_at(id)?);
    let period = effective_dates
        .period(today)?
        .unwrap_or(Period::starting(today));
    if period.from > today || period.until.is_some() {
        return Err(bad_request(
            "doors change their time zone at once, so it takes no `until`, and no `from` after today",
        ));
    }
    let (is_assumed, time_zone) = (name.is_none(), name.or(db.node_time_zone_name()));
    let earlier = old
        .earlier_time_zones
        .clone()
        .or(old.time_zone.clone().map(Dated::new));
    let earlier = db.punched_span(id)?.and(earlier).zip(time_zone.clone());
    let earlier_time_zones = earlier.and_then(|(mut names, name)| {
        names.set(period, today, name);
        names.if_changed()
    });
    Ok(CampusSettings {
        time_zone,
        is_assumed,
        earlier_time_zones,
        ..old
    })
}

fn canonical_time_zone(name: String) -> Result<String, Problem> {
    let known = TimeZone::get(&name)
        .ok()
        .and_then(|it| it.iana_name().map(str::to_owned));
    known.ok_or_else(|| {
        bad_request(format!(
            "{name:.64?} is not a known time zone; write it like \"Asia/Shanghai\""
        ))
    })
}

fn set_face_location(db: &Db, id: &CampusId, faces: Faces) -> Result<(), Problem> {
    let old = db.campus_or_new(id)?;
    let has_joined = db
        .edge_nodes()?
        .iter()
        .any(|it| it.campus == *id && it.public_key.is_some() && !it.revoked);
    if has_joined && old.faces != faces {
        return Err(in_use(format!(
            "campus {id} has edges, which would lose or keep faces against the new setting; revoke them first"
        )));
    }
    Ok(db.put_campus(&FleetCampus { faces, ..old })?)
}
