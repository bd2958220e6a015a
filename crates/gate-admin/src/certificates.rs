//! `/v1/gates/{id}/certificate`: client certificates for gates.

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Digest, Gate, GateId, Grant, PinnedCertificate};
use menshen_admin::input::Params;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, internal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::gates::find_gate;
use crate::path_id::Id;
use crate::{Admin, AdminState, CallerGrant, write_audit};

const DEFAULT_DAYS: u16 = 365;
const MAX_DAYS: u16 = 3650;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ValidityQuery {
    /// How long the certificate is valid. Default: 365.
    days: Option<u16>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = GateCertificate)]
pub struct GateCertificate {
    /// The certificate and its private key. The node does not store the key.
    pem: String,
    expires_at: Timestamp,
}

/// Issue a client certificate to a gate, replacing any previous one
#[utoipa::path(post, path = "/v1/gates/{id}/certificate", params(ValidityQuery), responses((status = 201, body = GateCertificate)))]
pub async fn issue(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
    Params(validity): Params<ValidityQuery>,
) -> Result<(StatusCode, Json<GateCertificate>), Problem> {
    let days = validity.days.unwrap_or(DEFAULT_DAYS);
    if !(1..=MAX_DAYS).contains(&days) {
        return Err(bad_request(format!("`days` must be 1 to {MAX_DAYS}")));
    }
    let expires_at = Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days));
    let (pem, hash) = admin
        .authority
        .issue_to_gate(id.as_str(), days)
        .map_err(internal)?;
    let certified = PinnedCertificate {
        fingerprint: Digest(hash.0),
        until: expires_at,
    };
    set_certificate(&admin, by, id, Some(certified)).await?;
    Ok((
        StatusCode::CREATED,
        Json(GateCertificate { pem, expires_at }),
    ))
}

/// Revoke a gate's certificate immediately; its token remains valid
#[utoipa::path(delete, path = "/v1/gates/{id}/certificate", responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<GateId>,
) -> Result<StatusCode, Problem> {
    set_certificate(&admin, by, id, None)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

async fn set_certificate(
    admin: &Admin,
    by: Grant,
    id: GateId,
    certificate: Option<PinnedCertificate>,
) -> Result<(), Problem> {
    let action = certificate.map_or("gate.decertify", |_| "gate.certify");
    let saved = admin.store.write(move |db| {
        db.put_gate(&Gate {
            certificate,
            ..find_gate(db, &by, &id)?
        })?;
        Ok(write_audit(db, &by, action, None, json!({ "id": id }))?)
    });
    saved.await
}
