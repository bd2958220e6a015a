//! `/v1/gates`: adding, changing and revoking gates.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::Timestamp;
use menshen_access::{
    Digest, Direction, Gate, GateId, GateKey, Grant, Purpose, Region, Right, ZoneId, nullable,
};
use menshen_admin::input::JsonBody;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, not_found};
use menshen_gate_protocol::wire::DoorState;
use menshen_gate_server::{Health, OrderState};
use menshen_runtime::token::Token;
use menshen_store::{Db, StoredName, name_problem, random};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::auth::check_zone;
use crate::path_id::Id;
use crate::versions::{IfMatch, WithEtag, version};
use crate::zones::missing_direction_error;
use crate::{AdminState, CallerGrant, write_audit};

/// Omitted fields keep their values, or take their defaults for a new gate.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GateUpdate {
    id: Option<GateId>,
    zone: Option<ZoneId>,
    rights: Option<BTreeSet<Right>>,
    purpose: Option<Purpose>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Direction>)]
    direction: Option<Option<Direction>>,
    counts_attendance: Option<bool>,
    #[serde(default, deserialize_with = "nullable")]
    #[schema(value_type = Option<Region>)]
    region: Option<Option<Region>>,
}

impl GateUpdate {
    fn save(
        self,
        db: &Db,
        by: &Grant,
        action: &'static str,
        old: Gate,
    ) -> Result<GateView, Problem> {
        if self.id.is_some_and(|id| id != old.id) {
            return Err(bad_request("a gate's id cannot be changed"));
        }
        let is_placed = action == "gate.add" || self.zone.is_some() || self.direction.is_some();
        let gate = Gate {
            zone: self.zone.unwrap_or(old.zone).as_stored(db)?,
            rights: self.rights.unwrap_or(old.rights),
            purpose: self.purpose.unwrap_or(old.purpose),
            direction: self.direction.unwrap_or(old.direction),
            counts_attendance: self.counts_attendance.unwrap_or(old.counts_attendance),
            region: self.region.unwrap_or(old.region),
            ..old
        };
        check_zone(by, &gate.zone)?;
        let zone = db.zone(&db.zone_names()?.require(&gate.zone).map_err(name_problem)?)?;
        if let Some(why) = zone
            .filter(|_| is_placed)
            .and_then(|it| missing_direction_error(&it, &gate))
        {
            return Err(bad_request(why));
        }
        if !db.put_gate(&gate)? {
            let detail = format!("gate {} exists; for a new token, revoke it first", gate.id);
            return Err(Problem::new(StatusCode::CONFLICT, "gate_exists", detail));
        }
        let view = GateView::from(gate);
        write_audit(db, by, action, None, json!(view))?;
        Ok(view)
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Gate)]
pub struct GateView {
    id: GateId,
    zone: ZoneId,
    rights: BTreeSet<Right>,
    purpose: Purpose,
    direction: Option<Direction>,
    counts_attendance: bool,
    region: Option<Region>,
    /// When its client certificate expires, if it has one.
    certified_until: Option<Timestamp>,
    /// Whether a lockdown has been ordered.
    lockdown: bool,
    held_until: Option<Timestamp>,
    /// The door state that the gate reports. Null if the gate is not reporting.
    door: Option<DoorState>,
    /// The status of the latest door command. Null if there has been none.
    order: Option<OrderState>,
    /// For `If-Match`.
    version: String,
    /// Only in a list or a `GET`, for a gate that has reported since the node started.
    #[serde(skip_serializing_if = "Option::is_none")]
    health: Option<Health>,
    /// Only when the gate is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

impl From<Gate> for GateView {
    fn from(gate: Gate) -> Self {
        Self {
            version: version_of(&gate),
            door: None,
            order: gate.door.ordered_at.map(|_| OrderState::Unconfirmed),
            id: gate.id,
            zone: gate.zone,
            rights: gate.rights,
            purpose: gate.purpose,
            direction: gate.direction,
            counts_attendance: gate.counts_attendance,
            region: gate.region,
            certified_until: gate.certificate.map(|it| it.until),
            lockdown: gate.door.lockdown,
            held_until: gate
                .door
                .held_until
                .filter(|until| *until > Timestamp::now()),
            health: None,
            token: None,
        }
    }
}

fn version_of(gate: &Gate) -> String {
    version(&Gate {
        door: Default::default(),
        certificate: None,
        ..gate.clone()
    })
}

fn with_health(admin: &crate::Admin, gate: Gate) -> GateView {
    let health = admin.monitor.health(gate.key);
    GateView {
        door: health
            .as_ref()
            .filter(|it| !it.quiet)
            .and_then(|it| it.report.door),
        order: OrderState::from_report(&gate.door, health.as_ref()),
        health,
        ..gate.into()
    }
}

pub fn find_gate(db: &Db, by: &Grant, id: &GateId) -> Result<Gate, Problem> {
    let gate = db
        .gate_by_id(&id.as_stored(db)?)?
        .filter(|gate| by.covers_zone(&gate.zone) && gate.phone.is_none());
    gate.ok_or_else(|| not_found(format!("there is no gate {id}")))
}

#[derive(Serialize, ToSchema)]
pub struct Gates {
    gates: Vec<GateView>,
}

/// List the gates
#[utoipa::path(get, path = "/v1/gates", responses((status = 200, body = Gates)))]
pub async fn list(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Gates>, Problem> {
    let gates = admin.store.read_bulk(Db::gates).await?.into_iter();
    let gates = gates
        .filter(|gate| by.covers_zone(&gate.zone) && gate.phone.is_none())
        .map(|it| with_health(&admin, it));
    Ok(Json(Gates {
        gates: gates.collect(),
    }))
}

/// Show a gate
#[utoipa::path(get, path = "/v1/gates/{id}", responses((status = 200, body = GateView)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
) -> Result<WithEtag<GateView>, Problem> {
    let gate = admin
        .store
        .read_bulk(move |db| find_gate(db, &by, &id))
        .await?;
    Ok(WithEtag(version_of(&gate), with_health(&admin, gate)))
}

/// Add a gate; its token is returned only once
#[utoipa::path(post, path = "/v1/gates", request_body = GateUpdate, responses((status = 201, body = GateView)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(mut new): JsonBody<GateUpdate>,
) -> Result<(StatusCode, Json<GateView>), Problem> {
    let id = (new.id.take()).ok_or_else(|| bad_request("a gate needs an \"id\""))?;
    if id.as_str().starts_with(menshen_access::PHONE_PREFIX)
        || id.as_str() == menshen_access::ANONYMOUS_PHONE_ID
    {
        return Err(bad_request(
            "\"phone\" and ids that start with \"phone-\" are for phones",
        ));
    }
    let id = admin.store.read_bulk(move |db| id.as_stored(db)).await?;
    let token = Token::generate();
    let gate = Gate::new(
        GateKey(random()?),
        id,
        Digest::of_token(token.reveal()),
        Timestamp::now(),
    );
    let mut reply = admin
        .store
        .write(move |db| new.save(db, &by, "gate.add", gate))
        .await?;
    reply.token = Some(token.reveal().to_owned());
    Ok((StatusCode::CREATED, Json(reply)))
}

/// Change a gate; its token remains valid
#[utoipa::path(patch, path = "/v1/gates/{id}", request_body = GateUpdate, responses((status = 200, body = GateView)))]
pub async fn change(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
    condition: IfMatch,
    JsonBody(update): JsonBody<GateUpdate>,
) -> Result<Json<GateView>, Problem> {
    let change = move |db: &Db| {
        let gate = find_gate(db, &by, &id)?;
        condition.check(Some(version_of(&gate)))?;
        update.save(db, &by, "gate.change", gate)
    };
    admin.store.write(change).await.map(Json)
}

/// Revoke a gate immediately
#[utoipa::path(delete, path = "/v1/gates/{id}", responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
) -> Result<StatusCode, Problem> {
    let revoked = admin.store.write(move |db| {
        db.revoke_gate(&find_gate(db, &by, &id)?.id)?;
        write_audit(db, &by, "gate.revoke", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}
