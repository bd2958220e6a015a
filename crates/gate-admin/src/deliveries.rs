//! `/v1/deliveries`: how far the webhooks and the MQTT broker have got.

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::{Extension, Json};
use menshen_admin::input::JsonBody;
use menshen_delivery::DeliveryStatus;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, not_found};
use menshen_store::{Db, EventNumber};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::{AdminState, CallerGrant};

#[derive(Serialize, ToSchema)]
pub struct DeliveryList {
    deliveries: Vec<DeliveryStatus>,
}

/// List the webhooks and the MQTT broker, with the events that wait for each
#[utoipa::path(get, path = "/v1/deliveries", responses((status = 200, body = DeliveryList)))]
pub async fn list(State(admin): AdminState) -> Result<Json<DeliveryList>, Problem> {
    Ok(Json(DeliveryList {
        deliveries: admin.deliveries.statuses().await?,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct DeliveryPosition {
    /// An event's id, or "0" for all that are stored.
    after: String,
}

/// Send a destination the events after this one: again, or leaving out some that it refuses
#[utoipa::path(put, path = "/v1/deliveries/{id}", request_body = DeliveryPosition, responses((status = 200, body = DeliveryList)))]
pub async fn seek(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    name: Result<Path<String>, PathRejection>,
    JsonBody(DeliveryPosition { after }): JsonBody<DeliveryPosition>,
) -> Result<Json<DeliveryList>, Problem> {
    let Path(name) = name.map_err(|_| bad_request("a name is UTF-8, percent-encoded"))?;
    let last = admin.store.read_bulk(Db::event_range).await?.last.0;
    let after = after.parse().ok().filter(|it| (0..=last).contains(it));
    let after =
        after.ok_or_else(|| bad_request(format!("after is an event's id, from 0 to {last}")))?;
    let missing = || not_found("there is no such destination; `menshen deliveries` lists them");
    if admin
        .deliveries
        .statuses()
        .await?
        .iter()
        .all(|it| it.name != name)
    {
        return Err(missing());
    }
    admin
        .write_audit(
            by,
            "delivery.seek",
            None,
            json!({ "name": name, "after": after }),
        )
        .await?;
    match admin.deliveries.seek(&name, EventNumber(after)).await? {
        true => list(State(admin)).await,
        false => Err(missing()),
    }
}
