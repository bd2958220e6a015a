//! `/v1/tokens`: admin API tokens.

use std::collections::BTreeSet;

use axum::extract::State;
use axum::{Extension, Json};
use http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Digest, Grant, Moment, Role, TokenId, ZoneId};
use menshen_admin::input::JsonBody;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, not_found};
use menshen_runtime::token::Token;
use menshen_store::{Db, StoredName, local_time, name_problem};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::path_id::Id;
use crate::{AdminState, CallerGrant, write_audit};

const DEFAULT_TTL: SignedDuration = SignedDuration::from_hours(90 * 24);
const MAX_DAYS: i64 = 5 * 366;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenOrder {
    /// Identifies the token's holder in the audit log.
    id: TokenId,
    role: Role,
    /// Default: every zone.
    zones: Option<BTreeSet<ZoneId>>,
    /// Default: 90 days from now.
    valid_until: Option<Moment>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Token)]
pub struct TokenView {
    id: TokenId,
    role: Role,
    zones: BTreeSet<ZoneId>,
    #[schema(format = DateTime)]
    expires_at: String,
    /// Returned only when the token is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

fn to_view(grant: Grant) -> TokenView {
    TokenView {
        id: grant.id,
        role: grant.role,
        zones: grant.zones,
        expires_at: local_time(grant.expires_at, 0),
        token: None,
    }
}

#[derive(Serialize, ToSchema)]
pub struct Tokens {
    tokens: Vec<TokenView>,
}

/// List the tokens
#[utoipa::path(get, path = "/v1/tokens", responses((status = 200, body = Tokens)))]
pub async fn list(State(admin): AdminState) -> Result<Json<Tokens>, Problem> {
    let grants = admin.store.read_bulk(Db::grants).await?;
    let tokens = grants.into_iter().map(to_view).collect();
    Ok(Json(Tokens { tokens }))
}

/// Add a token; it is returned only once
#[utoipa::path(post, path = "/v1/tokens", request_body = TokenOrder, responses((status = 201, body = TokenView)))]
pub async fn add(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    JsonBody(order): JsonBody<TokenOrder>,
) -> Result<(StatusCode, Json<TokenView>), Problem> {
    let (token, now) = (Token::generate(), Timestamp::now());
    let until = order
        .valid_until
        .map(|until| until.end(admin.store.time_zone()));
    let mut grant = Grant {
        id: order.id,
        role: order.role,
        zones: order.zones.unwrap_or_default(),
        token_hash: Digest::of_token(token.reveal()),
        expires_at: until.unwrap_or(now + DEFAULT_TTL),
    };
    if grant.expires_at <= now || grant.expires_at.duration_since(now).as_hours() > 24 * MAX_DAYS {
        return Err(bad_request(
            "a token's valid_until is in the next five years",
        ));
    } else if grant.role == Role::Owner && !grant.zones.is_empty() {
        return Err(bad_request(
            "an owner cannot be limited to zones; add an operator",
        ));
    }
    let added = admin.store.write(move |db| {
        grant.zones = db
            .zone_names()?
            .require_all(&grant.zones, &BTreeSet::new())
            .map_err(name_problem)?;
        grant.id = grant.id.as_stored(db)?;
        let is_reserved = [TokenId::owner(), TokenId::node()].contains(&grant.id)
            || grant.id.as_str().starts_with(crate::oidc::ID_PREFIX);
        if is_reserved || !db.add_grant(&grant)? {
            let detail = format!("the id {} is taken", grant.id);
            return Err(
                Problem::new(StatusCode::CONFLICT, "token_exists", detail).about_field(Some("id"))
            );
        }
        let view = to_view(grant);
        write_audit(db, &by, "token.add", None, json!(view))?;
        Ok(view)
    });
    let mut view = added.await?;
    view.token = Some(token.reveal().to_owned());
    Ok((StatusCode::CREATED, Json(view)))
}

/// Revoke a token, and end its streams
#[utoipa::path(delete, path = "/v1/tokens/{id}", responses((status = 204)))]
pub async fn revoke(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    Id(id): Id<TokenId>,
) -> Result<StatusCode, Problem> {
    let revoked = admin.store.write(move |db| {
        if !db.revoke_grant(&id)? {
            return Err(not_found(format!("there is no token {id}")));
        }
        write_audit(db, &by, "token.revoke", None, json!({ "id": id }))?;
        Ok(StatusCode::NO_CONTENT)
    });
    revoked.await
}
