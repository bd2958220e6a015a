//! Remote door control (open, hold, lockdown), and the door code that phones scan.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{DoorCommands, Gate, GateId, ZoneId};
use menshen_admin::input::JsonBody;
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::gates::{GateView, find_gate};
use crate::path_id::Id;
use crate::zones::find_zone;
use crate::{AdminState, CallerGrant, write_audit};

const MAX_HOLD_MINUTES: u16 = 24 * 60;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DoorAction {
    Open,
    Hold,
    Lockdown,
    /// Ends a hold or a lockdown.
    Release,
    /// Clears this gate's recorded spoofs and failed challenges, which lifts its restrictions.
    ClearSpoofs,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DoorOrder {
    action: DoorAction,
    /// The duration of a hold.
    minutes: Option<u16>,
}

/// Open a door once, hold it open, lock it down, release it, or clear its spoofs
#[utoipa::path(post, path = "/v1/gates/{id}/door", request_body = DoorOrder, responses((status = 200, body = GateView)))]
pub async fn order(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
    JsonBody(DoorOrder { action, minutes }): JsonBody<DoorOrder>,
) -> Result<Json<GateView>, Problem> {
    if (action == DoorAction::Hold) != minutes.is_some()
        || minutes.is_some_and(|it| !(1..=MAX_HOLD_MINUTES).contains(&it))
    {
        return Err(bad_request(format!(
            "a hold, and nothing else, takes minutes from 1 to {MAX_HOLD_MINUTES}"
        )));
    }
    let monitor = admin.monitor.clone();
    let ordered = admin.store.write(move |db| {
        let (gate, now) = (find_gate(db, &by, &id)?, Timestamp::now());
        let refuse = |code, why: String| {
            Err(Problem::new(
                StatusCode::CONFLICT,
                code,
                why,
            ))
        };
        let released = released(&gate, now);
        let door = match action {
            DoorAction::Open | DoorAction::Hold if gate.door.lockdown => {
                return refuse("lockdown", format!("gate {id} is in lockdown; release it first"));
            }
            DoorAction::Open if monitor.health(gate.key).is_none_or(|it| it.quiet) => {
                return refuse(
                    "gate_quiet",
                    format!("gate {id} is not reporting, so it would not hear; is `menshen gate run` running on it?"),
                );
            }
            DoorAction::Open => DoorCommands {
                opened_at: Some(now),
                ordered_at: Some(now),
                ..gate.door
            },
            DoorAction::Hold => DoorCommands {
                held_until: minutes.map(|it| {
                    now + SignedDuration::new(60 * i64::from(it), -now.subsec_nanosecond())
                }),
                ..released
            },
            DoorAction::Lockdown => DoorCommands {
                lockdown: true,
                ..released
            },
            DoorAction::Release => released,
            DoorAction::ClearSpoofs => DoorCommands {
                spoofs_cleared_at: Some(now),
                ..gate.door
            },
        };
        let gate = Gate { door, ..gate };
        db.put_gate(&gate)?;
        write_audit(
            db,
            &by,
            "gate.door",
            None,
            json!({ "id": id, "action": action, "minutes": minutes }),
        )?;
        Ok(Json(gate.into()))
    });
    ordered.await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ZoneLockdown {
    /// False ends it.
    lockdown: bool,
}

/// Lock down every gate of a zone at once, or end that
#[utoipa::path(post, path = "/v1/zones/{id}/lockdown", request_body = ZoneLockdown, responses((status = 204)))]
pub async fn lock_down_zone(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<ZoneId>,
    JsonBody(ZoneLockdown { lockdown }): JsonBody<ZoneLockdown>,
) -> Result<StatusCode, Problem> {
    let ordered = admin.store.write(move |db| {
        let (zone, mut gates) = (find_zone(db, &by, &id)?.id, db.gates()?);
        gates.retain(|it| it.zone == zone && it.phone.is_none());
        if gates.is_empty() {
            return Err(bad_request(format!("zone {zone} has no gates")));
        }
        let action = if lockdown {
            DoorAction::Lockdown
        } else {
            DoorAction::Release
        };
        for mut gate in gates.into_iter().filter(|it| lockdown || it.door.lockdown) {
            gate.door = DoorCommands {
                lockdown,
                ..released(&gate, Timestamp::now())
            };
            db.put_gate(&gate)?;
            write_audit(
                db,
                &by,
                "gate.door",
                None,
                json!({ "id": gate.id, "action": action }),
            )?;
        }
        Ok(StatusCode::NO_CONTENT)
    });
    ordered.await
}

fn released(gate: &Gate, now: Timestamp) -> DoorCommands {
    DoorCommands {
        spoofs_cleared_at: gate.door.spoofs_cleared_at,
        ordered_at: Some(now),
        ..DoorCommands::default()
    }
}

#[derive(Serialize, ToSchema)]
pub struct DoorCode {
    code: String,
    /// When the next code appears. This one is accepted for 90 seconds after that.
    changes_at: Timestamp,
}

/// Show the current code that phones scan at this door
#[utoipa::path(get, path = "/v1/gates/{id}/code", responses((status = 200, body = DoorCode)))]
pub async fn code(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
) -> Result<Json<DoorCode>, Problem> {
    let gate = admin
        .store
        .read_bulk(move |db| find_gate(db, &by, &id))
        .await?;
    let (code, changes_at) = gate.door_code(Timestamp::now());
    Ok(Json(DoorCode { code, changes_at }))
}
