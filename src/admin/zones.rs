//! `/v1/zones`.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::input::{Id, JsonBody};
use super::problems::not_found;
use super::{Shared, created_or_ok};
use crate::exchange::Problem;
use crate::store::{Db, FalseAcceptTarget, Liveness, LivenessCut, Zone, ZoneId};

/// Fields left out keep their values.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ZoneUpdate {
    liveness: Option<Liveness>,
    liveness_cut: Option<LivenessCut>,
    false_accept_target: Option<FalseAcceptTarget>,
}

pub async fn list(State(admin): Shared) -> Result<Json<Value>, Problem> {
    let zones = admin.store.read_bulk(Db::zones).await?;
    Ok(Json(json!({ "zones": zones })))
}

pub async fn get(State(admin): Shared, Id(id): Id<ZoneId>) -> Result<Json<Zone>, Problem> {
    let missing = not_found(format!("there is no zone {id}"));
    let zone = admin.store.read_bulk(move |db| db.zone(&id)).await?;
    zone.map(Json).ok_or(missing)
}

pub async fn put(
    State(admin): Shared,
    Id(id): Id<ZoneId>,
    JsonBody(update): JsonBody<ZoneUpdate>,
) -> Result<(StatusCode, Json<Zone>), Problem> {
    let put = admin.store.write(move |db| {
        let known = db.zone(&id)?;
        let status = created_or_ok(known.is_none());
        let old = known.unwrap_or_else(|| Zone::new(id));
        let zone = Zone {
            liveness: update.liveness.unwrap_or(old.liveness),
            liveness_cut: update.liveness_cut.unwrap_or(old.liveness_cut),
            false_accept_target: update
                .false_accept_target
                .unwrap_or(old.false_accept_target),
            id: old.id,
        };
        db.put_zone(&zone)?;
        Ok((status, Json(zone)))
    });
    put.await
}
