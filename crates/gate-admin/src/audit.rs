//! `/v1/audit`: listing and verifying the audit log.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use jiff::Timestamp;
use menshen_access::{Digest, PersonId};
use menshen_admin::input::{Params, parse_time_param};
use menshen_exchange::Problem;
use menshen_exchange::problem::bad_request;
use menshen_people::PeopleError;
use menshen_store::{AuditEntry, ChainLink, Identity, StoredName, Tampering, local_time};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::AdminState;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AuditQuery {
    person: Option<PersonId>,
    since: Option<String>,
    #[serde(default)]
    newest_first: bool,
    /// The `next` value of the previous page.
    #[param(value_type = Option<String>)]
    after: Option<i64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = AuditEntry)]
pub struct AuditEntryView {
    number: i64,
    #[schema(format = DateTime)]
    at: String,
    /// A token's id, `owner` for the token in the data folder, or `node` for the node itself.
    by: String,
    action: String,
    /// Null once the person is erased.
    person: Option<Identity>,
    #[schema(value_type = Object)]
    detail: Value,
}

#[derive(Serialize, ToSchema)]
pub struct AuditPage {
    entries: Vec<AuditEntryView>,
    next: Option<String>,
}

pub fn to_view(entry: AuditEntry) -> AuditEntryView {
    AuditEntryView {
        number: entry.number,
        at: local_time(entry.at, 0),
        by: entry.actor,
        action: entry.action,
        person: entry.person,
        detail: entry.detail,
    }
}

/// List changes and exports, by default oldest first
#[utoipa::path(get, path = "/v1/audit", params(AuditQuery), responses((status = 200, body = AuditPage)))]
pub async fn list(
    State(admin): AdminState,
    Params(search): Params<AuditQuery>,
) -> Result<Json<AuditPage>, Problem> {
    let listed = admin.store.read_bulk(move |db| {
        let since = search
            .since
            .map(|since| parse_time_param(&since, db.time_zone()));
        let since = since.transpose()?.unwrap_or(Timestamp::MIN);
        let person = search.person.map(|id| {
            db.person_key(&id.as_stored(db)?)?
                .ok_or(PeopleError::NotFound(id))
        });
        let after = search
            .after
            .unwrap_or(if search.newest_first { i64::MAX } else { 0 });
        let (entries, next) =
            db.audit_entries(after, since, person.transpose()?, search.newest_first)?;
        Ok(Json(AuditPage {
            entries: entries.into_iter().map(to_view).collect(),
            next: next.map(|number| number.to_string()),
        }))
    });
    listed.await
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct VerifyQuery {
    /// The `head` from an earlier check. The log must still contain it.
    head: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Verified {
    entries: i64,
    /// Store this outside the node, and pass it to the next check.
    head: String,
}

/// Verify the audit log's integrity; returns 409 `tampered` if it fails
#[utoipa::path(get, path = "/v1/audit/verify", params(VerifyQuery), responses((status = 200, body = Verified)))]
pub async fn verify(
    State(admin): AdminState,
    Params(VerifyQuery { head }): Params<VerifyQuery>,
) -> Result<Json<Verified>, Problem> {
    let read = |head: String| {
        let (number, mac) = head.split_once(':')?;
        Some(ChainLink {
            number: number.parse().ok()?,
            mac: Digest(hex::decode(mac).ok()?.try_into().ok()?),
        })
    };
    let expected_head =
        head.map(|it| read(it).ok_or_else(|| bad_request("that is not a head of the log")));
    let expected_head = expected_head.transpose()?;
    let detail = match admin
        .store
        .read_bulk(move |db| db.verify_audit(expected_head))
        .await?
    {
        Ok((entries, ChainLink { number, mac })) => {
            let head = format!("{number}:{}", hex::encode(mac.0));
            return Ok(Json(Verified { entries, head }));
        }
        Err(Tampering::At(number)) => {
            format!("the audit log's entry {number} is changed or missing")
        }
        Err(Tampering::Ends) => {
            "the record of the audit log's ends is changed or missing".to_owned()
        }
        Err(Tampering::RolledBack) => {
            "the audit log does not hold that head: the store is an older copy, or another"
                .to_owned()
        }
    };
    Err(Problem::new(StatusCode::CONFLICT, "tampered", detail))
}
