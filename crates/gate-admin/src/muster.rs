//! `/v1/muster`: who is inside, for a roll call after an evacuation.

use std::collections::{BTreeMap, BTreeSet};

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{CampusId, GateId, Grant, GroupId, PersonId, Zone, ZoneId};
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_spreadsheet::{Sheet, Value};
use menshen_store::{Db, Identity, PASSAGE_RETENTION, local_time};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::check_zone;
use crate::files::{Format, header, text_cell, time_cell};
use crate::{AdminState, CallerGrant};

/// An edge is sent the other edges' passages more often than this.
const CUT_OFF_AFTER: SignedDuration = SignedDuration::from_secs(10);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct MusterQuery {
    zone: Option<ZoneId>,
    campus: Option<CampusId>,
    /// Whoever entered longer ago is taken to have left. 1 to 168; default 24.
    hours: Option<u16>,
    /// List only this many people, who may be any. It is for showing something at once.
    limit: Option<usize>,
    /// Default: JSON.
    format: Option<Format>,
}

#[derive(Serialize, ToSchema)]
pub struct Muster {
    #[schema(format = DateTime)]
    at: String,
    /// Why the list may be incomplete.
    notices: Vec<String>,
    /// How many people are inside, whatever the `limit`.
    inside: usize,
    zones: Vec<ZoneCount>,
    /// By campus, zone and name.
    people: Vec<PersonInside>,
}

#[derive(Serialize, ToSchema)]
struct ZoneCount {
    zone: ZoneId,
    campus: CampusId,
    /// Someone in a room counts for the building around it too.
    inside: usize,
    /// Without a gate for leaving, whoever entered is listed.
    has_exit: bool,
}

#[derive(Serialize, ToSchema)]
struct PersonInside {
    id: PersonId,
    name: String,
    groups: BTreeSet<GroupId>,
    is_visitor: bool,
    host: Option<Identity>,
    campus: CampusId,
    /// The zone that they entered last, and have not left.
    zone: ZoneId,
    gate: Option<GateId>,
    #[schema(format = DateTime)]
    since: String,
    #[serde(skip)]
    entered_at: Timestamp,
}

/// List who is inside, by campus and zone
#[utoipa::path(get, path = "/v1/muster", params(MusterQuery), responses((status = 200, body = Muster)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Params(query): Params<MusterQuery>,
) -> Result<Response, Problem> {
    // In a fire, a full disk must not withhold the list.
    if let Err(error) = admin.audit_read(&by, "muster.read").await {
        tracing::error!("a muster was read without an audit entry: {error}");
    }
    if query.format.is_some() && query.limit.is_some() {
        return Err(bad_request(
            "an export has no pages, so leave out limit and after",
        ));
    }
    let (format, monitor) = (query.format, admin.monitor.clone());
    let read = admin.store.read_bulk(move |db| {
        let zones = chosen_zones(db, &by, &query)?;
        let mut muster = collect(db, &zones, query.hours.unwrap_or(24), query.limit)?;
        for gate in db.gates()?.iter().filter(|it| zones.contains_key(&it.zone)) {
            let health = monitor.health(gate.key);
            if let Some(at) = health.map(|it| it.heard_at).filter(|at| Timestamp::now().duration_since(*at) > CUT_OFF_AFTER) {
                muster.notices.push(format!("Gate {} has not reported here since {}, so its latest passages may be missing.", gate.id, local_time(at, 0)));
            }
        }
        Ok::<_, Problem>(muster)
    });
    let muster = read.await?;
    match format {
        None => Ok(Json(muster).into_response()),
        Some(format) => {
            format
                .send(
                    ("muster", &admin.store),
                    (muster, admin.store.time_zone().clone()),
                    sheets,
                )
                .await
        }
    }
}

fn chosen_zones(
    db: &Db,
    by: &Grant,
    query: &MusterQuery,
) -> Result<BTreeMap<ZoneId, Zone>, Problem> {
    let zone = query
        .zone
        .as_ref()
        .map(|it| db.resolve_zone_filter(it))
        .transpose()?;
    zone.iter().try_for_each(|it| check_zone(by, it))?;
    let campus = query
        .campus
        .as_ref()
        .map(|it| Ok::<_, menshen_store::StoreError>(db.campus_names()?.require(it)?))
        .transpose()?;
    let is_chosen = |it: &Zone| {
        by.covers_zone(&it.id)
            && zone.as_ref().is_none_or(|id| *id == it.id)
            && campus.as_ref().is_none_or(|id| *id == it.campus)
    };
    Ok(db
        .zones()?
        .into_iter()
        .filter(is_chosen)
        .map(|it| (it.id.clone(), it))
        .collect())
}

fn collect(
    db: &Db,
    zones: &BTreeMap<ZoneId, Zone>,
    hours: u16,
    limit: Option<usize>,
) -> Result<Muster, Problem> {
    let (now, most) = (Timestamp::now(), PASSAGE_RETENTION.as_secs() / 3600);
    if !(1..=most).contains(&hours.into()) {
        return Err(bad_request(format!("hours is 1 to {most}")));
    }
    let mut entries = db.open_entries(now - SignedDuration::from_hours(hours.into()))?;
    entries.retain(|it| zones.contains_key(&it.zone));
    let (mut people, mut counts) = (Vec::new(), BTreeMap::<&ZoneId, usize>::new());
    let mut inside = 0;
    for own in entries.chunk_by(|a, b| a.person == b.person) {
        let is_listed = limit.is_none_or(|most| people.len() < most);
        let person = is_listed
            .then(|| db.person(own[0].person).ok().flatten())
            .flatten();
        if is_listed && person.is_none() {
            continue;
        }
        inside += 1;
        own.iter()
            .for_each(|it| *counts.entry(&it.zone).or_default() += 1);
        let Some(person) = person.map(|it| it.profile) else {
            continue;
        };
        people.push(PersonInside {
            id: person.id,
            name: person.name,
            groups: person.groups,
            is_visitor: person.visit.is_some(),
            host: db.identity(person.visit.map(|it| it.host))?,
            campus: zones[&own[0].zone].campus.clone(),
            zone: own[0].zone.clone(),
            gate: own[0].gate.clone(),
            since: local_time(own[0].at, 0),
            entered_at: own[0].at,
        });
    }
    people.sort_by(|a, b| (&a.campus, &a.zone, &a.name).cmp(&(&b.campus, &b.zone, &b.name)));
    let zones = zones.values().map(|zone| {
        Ok(ZoneCount {
            zone: zone.id.clone(),
            campus: zone.campus.clone(),
            inside: counts.get(&zone.id).copied().unwrap_or(0),
            has_exit: db.has_exit(&zone.id)?,
        })
    });
    let synced_at = db.replica_state()?.and_then(|it| it.fresh_at);
    let notices = synced_at.filter(|at| now.duration_since(*at) > CUT_OFF_AFTER).map(|at| {
        format!("This edge has been cut off since {}. Passages at other edges since then are missing.", local_time(at, 0))
    });
    Ok(Muster {
        at: local_time(now, 0),
        notices: notices.into_iter().collect(),
        inside,
        zones: zones.collect::<Result<_, Problem>>()?,
        people,
    })
}

fn sheets((muster, zone): &(Muster, TimeZone)) -> Vec<Sheet<'_>> {
    let rows = muster.people.iter().map(move |it| {
        vec![
            Value::text(it.campus.as_str()),
            Value::text(it.zone.as_str()),
            Value::text(it.id.as_str()),
            Value::text(&*it.name),
            Value::text(Vec::from_iter(it.groups.iter().map(GroupId::as_str)).join("; ")),
            Value::yes_or_no(it.is_visitor),
            text_cell(it.host.as_ref().map(|it| &*it.name)),
            time_cell(Some(it.entered_at), zone),
            text_cell(it.gate.as_ref().map(GateId::as_str)),
        ]
    });
    let notices = muster.notices.iter().map(|it| {
        let blanks = std::iter::repeat_with(|| Value::Blank).take(8);
        std::iter::once(Value::text(&**it)).chain(blanks).collect()
    });
    let header = header(&[
        "campus", "zone", "id", "name", "groups", "visitor", "host", "since", "gate",
    ]);
    vec![Sheet {
        name: "Muster",
        header,
        rows: Box::new(rows.chain(notices)),
    }]
}
