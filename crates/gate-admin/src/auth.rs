//! Authentication and role checks for the admin routes.

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::header::{CACHE_CONTROL, WWW_AUTHENTICATE};
use http::{HeaderValue, StatusCode};
use jiff::Timestamp;
use menshen_access::{Grant, Role, ZoneId};
use menshen_admin::Actor;
use menshen_exchange::Problem;
use menshen_exchange::problem::forbidden;
use menshen_gate_server::auth::{
    Authenticator, Caller, CallerCredential, SessionKey, Unauthorized,
};

use crate::{Admin, AdminState, csrf};

#[derive(Clone, Copy)]
pub struct RoutePolicy {
    /// The owner is always allowed.
    pub roles: &'static [Role],
    /// The route affects every zone, so zone-limited tokens may not call it.
    pub is_node_wide: bool,
}

impl RoutePolicy {
    pub const fn allow(roles: &'static [Role]) -> Self {
        Self {
            roles,
            is_node_wide: false,
        }
    }

    pub const fn node_wide(self) -> Self {
        Self {
            is_node_wide: true,
            ..self
        }
    }
}

pub async fn authenticate(State(admin): AdminState, mut request: Request, next: Next) -> Response {
    let proof = CallerCredential::from_http(&request);
    let by = match (proof, csrf::session_key(&request)) {
        (CallerCredential::None, Some(key)) => match csrf::check_same_origin(&request) {
            Ok(()) => session_grant(&admin, key).await,
            Err(problem) => Err(problem),
        },
        _ if request.uri().path() == "/v1/events" => {
            require_staff(admin.auth.authenticate_subscriber(request.uri(), proof))
        }
        _ => require_staff(admin.auth.authenticate(proof)),
    };
    let mut response = match by {
        Ok(grant) => {
            request
                .extensions_mut()
                .insert(Actor(grant.id.as_str().to_owned()));
            request.extensions_mut().insert(grant);
            next.run(request).await
        }
        Err(problem) => IntoResponse::into_response(problem),
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        (response.headers_mut()).insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    let no_store = HeaderValue::from_static("no-store");
    response.headers_mut().insert(CACHE_CONTROL, no_store);
    response
}

async fn session_grant(admin: &Admin, key: SessionKey) -> Result<Grant, Problem> {
    let hash = admin
        .store
        .read(move |db| key.token_hash(db, Timestamp::now()))
        .await?;
    let hash = hash.ok_or(Unauthorized::BadSession);
    require_staff(hash.and_then(|hash| admin.auth.authenticate(CallerCredential::Token(hash))))
}

pub fn require_staff(caller: Result<Caller, Unauthorized>) -> Result<Grant, Problem> {
    match caller? {
        Caller::Staff(grant) => Ok(grant),
        Caller::Gate(_) => Err(forbidden(
            "this is a gate's token; the admin API takes the one in admin.token",
        )),
    }
}

pub async fn authorise(
    State(allowed): State<RoutePolicy>,
    axum::Extension(by): crate::CallerGrant,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    if by.role != Role::Owner && !allowed.roles.contains(&by.role) {
        Err(forbidden(format!("the role {} may not do that", by.role)))
    } else if allowed.is_node_wide && !by.zones.is_empty() {
        Err(forbidden(
            "that concerns every zone, and this token is limited to some",
        ))
    } else {
        Ok(next.run(request).await)
    }
}

pub fn check_zone(by: &Grant, zone: &ZoneId) -> Result<(), Problem> {
    match by.covers_zone(zone) {
        true => Ok(()),
        false => Err(forbidden(format!("this token is not for zone {zone}"))),
    }
}

/// Metrics reveal key and origin names, so they need a token except on loopback.
pub fn authorise_metrics(auth: &Authenticator, request: &Request) -> Result<(), Problem> {
    if request
        .extensions()
        .get::<menshen_admin::OverTls>()
        .is_none()
    {
        return Ok(());
    }
    let by = require_staff(auth.authenticate(CallerCredential::from_http(request)))?;
    let may = matches!(
        by.role,
        Role::Owner | Role::Operator | Role::Auditor | Role::Monitor
    );
    match may && by.zones.is_empty() {
        true => Ok(()),
        false => Err(forbidden(
            "make a token for metrics with `menshen tokens add ID --role monitor`",
        )),
    }
}
