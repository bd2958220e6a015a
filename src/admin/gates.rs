//! `/v1/gates`.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Shared;
use super::input::{Id, JsonBody};
use super::problems::not_found;
use crate::auth::Token;
use crate::exchange::Problem;
use crate::store::{Db, Gate, GateId, GateKey, Right, ZoneId, random};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewGate {
    id: GateId,
    #[serde(default)]
    zone: ZoneId,
    #[serde(default)]
    rights: BTreeSet<Right>,
}

fn show(gate: &Gate) -> Value {
    json!({ "id": gate.id, "zone": gate.zone, "rights": gate.rights })
}

pub async fn list(State(admin): Shared) -> Result<Json<Value>, Problem> {
    let gates = admin.store.read_bulk(Db::gates).await?;
    let gates: Vec<_> = gates.iter().map(show).collect();
    Ok(Json(json!({ "gates": gates })))
}

pub async fn add(
    State(admin): Shared,
    JsonBody(new): JsonBody<NewGate>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let token = Token::generate()?;
    let gate = Gate {
        key: GateKey(random()?),
        id: new.id,
        zone: new.zone,
        rights: new.rights,
        token_hash: token.hash(),
        added_at: Timestamp::now(),
    };
    let added = admin.store.write(move |db| {
        if db.zone(&gate.zone)?.is_none() {
            let detail = format!("there is no zone {}; create it first", gate.zone);
            let status = StatusCode::UNPROCESSABLE_ENTITY;
            return Err(Problem::new(status, "unknown_zone", detail));
        }
        if !db.add_gate(&gate)? {
            let detail = format!("gate {} exists; for a new token, revoke it first", gate.id);
            return Err(Problem::new(StatusCode::CONFLICT, "gate_exists", detail));
        }
        Ok(show(&gate))
    });
    let mut reply = added.await?;
    reply["token"] = token.reveal().into();
    Ok((StatusCode::CREATED, Json(reply)))
}

pub async fn revoke(State(admin): Shared, Id(id): Id<GateId>) -> Result<StatusCode, Problem> {
    let revoked = admin.store.write(move |db| match db.revoke_gate(&id)? {
        true => Ok(StatusCode::NO_CONTENT),
        false => Err(not_found(format!("there is no gate {id}"))),
    });
    revoked.await
}
