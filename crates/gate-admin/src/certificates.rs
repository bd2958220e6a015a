//! `/v1/gates/{id}/certificate`: client certificates for gates.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Certified, Digest, Gate, GateId, Grant};
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::gates::find_gate;
use crate::path_id::Id;
use crate::{Admin, By, Shared, log};

const DAYS: u16 = 365;
const MAX_DAYS: u16 = 3650;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Life {
    /// How long the certificate is valid. Default: 365.
    days: Option<u16>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = GateCertificate)]
pub struct Issued {
    /// The certificate and its private key. The node does not store the key.
    pem: String,
    expires_at: Timestamp,
}

/// Issue a client certificate to a gate, replacing any previous one
#[utoipa::path(post, path = "/v1/gates/{id}/certificate", params(Life), responses((status = 201, body = Issued)))]
pub async fn issue(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<GateId>,
    Params(life): Params<Life>,
) -> Result<(StatusCode, Json<Issued>), Problem> {
    let days = life.days.unwrap_or(DAYS);
    if !(1..=MAX_DAYS).contains(&days) {
        return Err(bad_request(format!("`days` must be 1 to {MAX_DAYS}")));
    }
    let expires_at = Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days));
    let (pem, hash) = admin
        .authority
        .issue_to_gate(id.as_str(), days)
        .map_err(internal)?;
    let certified = Certified {
        fingerprint: Digest(hash.0),
        until: expires_at,
    };
    set(&admin, by, id, Some(certified)).await?;
    Ok((StatusCode::CREATED, Json(Issued { pem, expires_at })))
}

/// Revoke a gate's certificate immediately; its token remains valid
#[utoipa::path(delete, path = "/v1/gates/{id}/certificate", responses((status = 204)))]
pub async fn revoke(
    State(admin): Shared,
    Extension(by): By,
    Id(id): Id<GateId>,
) -> Result<StatusCode, Problem> {
    set(&admin, by, id, None)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

async fn set(
    admin: &Admin,
    by: Grant,
    id: GateId,
    certificate: Option<Certified>,
) -> Result<(), Problem> {
    let action = certificate.map_or("gate.decertify", |_| "gate.certify");
    let saved = admin.store.write(move |db| {
        db.put_gate(&Gate {
            certificate,
            ..find_gate(db, &by, &id)?
        })?;
        Ok(log(db, &by, action, None, json!({ "id": id }))?)
    });
    saved.await
}
