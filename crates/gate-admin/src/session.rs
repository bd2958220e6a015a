//! `/v1/session`: a browser signs in and out.

use axum::extract::{FromRequest, Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::StatusCode;
use http::header::{CACHE_CONTROL, SET_COOKIE};
use jiff::Timestamp;
use menshen_access::{Digest, Role, TokenId, ZoneId};
use menshen_admin::input::JsonBody;
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, forbidden};
use menshen_fleet::Fleet;
use menshen_gate_server::auth::{
    CallerCredential, SESSION_LIFETIME, SessionKey, SignInLink, Unauthorized,
};
use menshen_runtime::token::Token;
use proxy_config::Service;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;

use crate::oidc::OidcProof;
use crate::{AdminState, CallerGrant, auth, csrf, oidc, write_audit};

/// Give one of these.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    token: Option<String>,
    /// What follows `#sign-in=` in a link.
    code: Option<String>,
    oidc: Option<OidcProof>,
}

#[derive(Serialize, ToSchema)]
pub struct SignedIn {
    /// Send it as `X-CSRF-Token` with the cookie in every request. It is returned only once.
    csrf_token: String,
}

/// Open a session, and set its cookie
#[utoipa::path(post, path = "/v1/session", request_body = SignIn, security(()), responses((status = 201, body = SignedIn)))]
pub async fn open(State(admin): AdminState, request: Request) -> Result<Response, Problem> {
    csrf::check_same_origin(&request)?;
    let set_cookie = csrf::cookie_writer(&request);
    let redirect = oidc::redirect_uri(&request);
    let JsonBody(SignIn { token, code, oidc }) = JsonBody::from_request(request, &()).await?;
    let now = Timestamp::now();
    let hash = match (token, code, oidc) {
        (None, None, Some(proof)) => Some(admin.sign_in_through_provider(redirect?, proof).await?),
        (Some(token), None, None) => Some(Digest::of([token.trim().as_bytes()])),
        (None, Some(code), None) => {
            admin
                .store
                .write(move |db| SignInLink::redeem(db, &code, now))
                .await?
        }
        _ => return Err(bad_request("give a token or a code")),
    };
    let caller = hash.ok_or(Unauthorized::BadLink);
    let by = auth::require_staff(
        caller.and_then(|hash| admin.auth.authenticate(CallerCredential::Token(hash))),
    )?;
    let (cookie, csrf) = (Token::generate(), Token::generate());
    let key = SessionKey::new(cookie.reveal().as_bytes(), csrf.reveal());
    let opened = admin.store.write(move |db| {
        key.open(db, by.token_hash, now)?;
        write_audit(db, &by, "session.open", None, json!({}))
    });
    opened.await?;
    let headers = [
        (
            SET_COOKIE,
            set_cookie(cookie.reveal(), SESSION_LIFETIME.as_secs()),
        ),
        (CACHE_CONTROL, "no-store".to_owned()),
    ];
    let csrf_token = csrf.reveal().to_owned();
    Ok((StatusCode::CREATED, headers, Json(SignedIn { csrf_token })).into_response())
}

#[derive(Serialize, ToSchema)]
pub struct Session {
    id: TokenId,
    role: Role,
    /// Empty means every zone.
    zones: Vec<ZoneId>,
    /// The node's time zone, if it has an IANA name.
    time_zone: Option<String>,
    is_centre: bool,
    is_edge: bool,
    /// Whether it has the gate API, or is in a fleet.
    can_serve_gates: bool,
    /// Whether it has a gate or a person.
    has_doors: bool,
    /// Whether it serves anything but the gate API.
    has_sites: bool,
}

/// Show the caller's identity
#[utoipa::path(get, path = "/v1/session", responses((status = 200, body = Session)))]
pub async fn get(
    State(admin): AdminState,
    Extension(by): CallerGrant,
) -> Result<Json<Session>, Problem> {
    let has_doors = admin
        .store
        .read(|db| Ok(db.has_people()? || !db.gates()?.is_empty()));
    let config = admin.node.explainer.config();
    let mut routes = config.sites.iter().flat_map(|it| &it.routes);
    let has_sites = routes.any(|it| !matches!(it.service, Service::Gates | Service::Welcome));
    Ok(Json(Session {
        is_edge: matches!(admin.fleet, Fleet::Edge(_)),
        can_serve_gates: config.serves_gates() || config.fleet.is_some(),
        has_doors: has_doors.await?,
        has_sites,
        id: by.id,
        role: by.role,
        zones: by.zones.into_iter().collect(),
        time_zone: admin.store.time_zone().iana_name().map(str::to_owned),
        is_centre: matches!(admin.fleet, Fleet::Centre(_)),
    }))
}

/// End the caller's session
#[utoipa::path(delete, path = "/v1/session", responses((status = 204)))]
pub async fn close(State(admin): AdminState, request: Request) -> Result<Response, Problem> {
    let removal = csrf::cookie_writer(&request)("", 0);
    if let Some(key) = csrf::session_key(&request) {
        admin.store.write(move |db| key.close(db)).await?;
    }
    Ok((StatusCode::NO_CONTENT, [(SET_COOKIE, removal)]).into_response())
}

/// Issue a single-use link that signs a browser in with the caller's token
#[utoipa::path(post, path = "/v1/session/links", responses((status = 201, body = SignInLink)))]
pub async fn link(
    State(admin): AdminState,
    Extension(by): CallerGrant,
    request: Request,
) -> Result<(StatusCode, Json<SignInLink>), Problem> {
    if let CallerCredential::None = CallerCredential::from_http(&request) {
        return Err(forbidden("a session cannot renew itself; send the token"));
    }
    let issued = admin
        .store
        .write(move |db| SignInLink::issue(db, by.token_hash, Timestamp::now()));
    Ok((StatusCode::CREATED, Json(issued.await?)))
}
