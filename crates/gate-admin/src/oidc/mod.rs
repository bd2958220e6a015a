//! `/v1/session/oidc`: signing in through an OpenID Connect provider. Each person gets a token whose
//! secret nobody knows, so that they are listed, audited and revoked like any other holder.

mod provider;

use axum::Json;
use axum::extract::{Request, State};
use http::StatusCode;
use http::header::ORIGIN;
use jiff::{SignedDuration, Timestamp};
use menshen_access::{Digest, Grant, TokenId};
use menshen_exchange::Problem;
use menshen_exchange::problem::{bad_request, forbidden, internal, not_found};
use menshen_runtime::token::Token;
use menshen_store::{Db, name_problem, random};
use proxy_config::{GroupRole, Oidc};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use self::provider::{Claims, Provider};
use crate::{Admin, AdminState, csrf};

/// A change of groups at the provider takes effect within this time.
const LIFETIME: SignedDuration = SignedDuration::from_hours(12);
pub const ID_PREFIX: &str = "sso:";
/// Anyone can ask the node to call the provider.
pub const MAX_CALLS: usize = 4;

#[derive(Serialize, ToSchema)]
pub struct SignInMethods {
    has_oidc: bool,
}

/// Show how people can sign in
#[utoipa::path(get, path = "/v1/session/methods", security(()), responses((status = 200, body = SignInMethods)))]
pub async fn methods(State(admin): AdminState) -> Json<SignInMethods> {
    Json(SignInMethods {
        has_oidc: admin.node.explainer.config().oidc.is_some(),
    })
}

#[derive(Serialize, ToSchema)]
pub struct OidcStart {
    /// Send the browser here.
    url: String,
    /// It must come back with this.
    state: String,
    /// The browser keeps this, and sends it with the code.
    verifier: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcProof {
    code: String,
    verifier: String,
}

/// Begin to sign in through the provider
#[utoipa::path(post, path = "/v1/session/oidc", security(()), responses((status = 200, body = OidcStart)))]
pub async fn start(State(admin): AdminState, request: Request) -> Result<Json<OidcStart>, Problem> {
    csrf::check_same_origin(&request)?;
    let redirect = redirect_uri(&request)?;
    let (state, verifier) = (
        Token::generate().reveal().to_owned(),
        hex::encode(random::<32>()?),
    );
    let begin = move |provider: Provider<'_>| {
        Ok(Json(OidcStart {
            url: provider.authorization_url(&redirect, &state, &verifier),
            state,
            verifier,
        }))
    };
    Ok(admin.call_provider(begin).await?.0)
}

/// The console's own address. The provider accepts only those that are registered with it.
pub fn redirect_uri(request: &Request) -> Result<String, Problem> {
    let origin = request
        .headers()
        .get(ORIGIN)
        .and_then(|it| it.to_str().ok());
    Ok(format!(
        "{}/",
        origin.ok_or_else(|| bad_request("only a browser can sign in through the provider"))?
    ))
}

impl Admin {
    async fn call_provider<T: Send + 'static>(
        &self,
        call: impl FnOnce(Provider<'_>) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<(T, Oidc), Problem> {
        let settings = self.node.explainer.config().oidc.clone();
        let settings = settings.ok_or_else(|| not_found("this node's config has no [oidc]"))?;
        let busy = |_| {
            Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "busy",
                "others are signing in; try again",
            )
        };
        let permit = self
            .oidc_permits
            .clone()
            .try_acquire_owned()
            .map_err(busy)?;
        let called = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            Ok((call(Provider::discover(&settings)?)?, settings))
        });
        called
            .await
            .map_err(internal)?
            .map_err(|error: anyhow::Error| {
                Problem::new(
                    StatusCode::BAD_GATEWAY,
                    "oidc_failed",
                    format!("the sign-in provider failed: {error:#}"),
                )
            })
    }

    /// Returns the hash of the person's token.
    pub(super) async fn sign_in_through_provider(
        &self,
        redirect: String,
        proof: OidcProof,
    ) -> Result<Digest, Problem> {
        let redeem =
            move |provider: Provider<'_>| provider.redeem(&redirect, &proof.code, &proof.verifier);
        let (claims, settings) = self.call_provider(redeem).await?;
        let id = token_id(&settings, &claims)?;
        let groups = match claims.get(&settings.groups_claim) {
            Some(Value::Array(groups)) => groups.clone(),
            other => Vec::from_iter(other.cloned()),
        };
        let role = settings
            .roles
            .into_iter()
            .find(|it| groups.iter().any(|group| *group == it.group));
        let hash = self
            .store
            .write(move |db| renew_grant(db, id, role))
            .await?;
        hash.ok_or_else(|| {
            forbidden(format!(
                "none of your groups has a role here; the provider's claim {} lists {}",
                settings.groups_claim,
                Value::from(groups)
            ))
        })
    }
}

/// A name may be changed or reused, so the id ends with a hash of the provider's lasting one.
fn token_id(settings: &Oidc, claims: &Claims) -> Result<TokenId, Problem> {
    let text = |name| claims.get(name).and_then(Value::as_str);
    let subject = Digest::of([
        settings.issuer.as_bytes(),
        text("sub").unwrap_or_default().as_bytes(),
    ]);
    let name = ["preferred_username", "email", "sub"]
        .into_iter()
        .find_map(text)
        .unwrap_or_default();
    let name = menshen_text::normalize_name(name).replace(char::is_control, "");
    format!("{ID_PREFIX}{name:.60}:{}", hex::encode(&subject.0[..8]))
        .try_into()
        .map_err(bad_request)
}

/// Their other sessions go on only if their rights are unchanged. Without a role they all end.
fn renew_grant(db: &Db, id: TokenId, role: Option<GroupRole>) -> Result<Option<Digest>, Problem> {
    let (now, mut earlier) = (Timestamp::now(), None);
    let subject = |id: &TokenId| {
        id.as_str()
            .strip_prefix(ID_PREFIX)?
            .rsplit(':')
            .next()
            .map(str::to_owned)
    };
    for grant in db.grants()? {
        let is_own = subject(&grant.id) == subject(&id);
        if is_own || subject(&grant.id).is_some() && grant.expires_at <= now {
            db.revoke_grant(&grant.id)?;
            earlier = earlier.or(Some(grant).filter(|it| is_own && now < it.expires_at));
        }
    }
    let Some(GroupRole { role, zones, .. }) = role else {
        return Ok(None);
    };
    let zones: Result<_, _> = zones.into_iter().map(TryInto::try_into).collect();
    let zones = db
        .zone_names()?
        .require_all(&zones.map_err(bad_request)?, &Default::default())
        .map_err(name_problem)?;
    let role = role.parse().map_err(bad_request)?;
    let same = earlier.filter(|it| it.role == role && it.zones == zones);
    let token_hash = same.map_or(Digest(random()?), |it| it.token_hash);
    db.add_grant(&Grant {
        id,
        role,
        zones,
        token_hash,
        expires_at: now + LIFETIME,
    })?;
    Ok(Some(token_hash))
}
