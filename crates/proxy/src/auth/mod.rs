//! Authenticates a request by key, password, token, signature, certificate or `forward_auth`, and limits its body's size.

mod api_keys;
pub mod basic;
mod body;
mod certificate;
mod forward;
mod jwt;
pub mod key_set;
mod managed;
mod revocation;
mod signed;

use std::sync::Arc;

use menshen_exchange::{Caller, Failure, Headers, Request, Response};
use menshen_keys::ActiveKey;

pub use self::api_keys::{ApiKeys, Identity};
pub use self::body::limit_body;
pub use self::certificate::{ClientSubject, check_certificate};
pub use self::forward::ForwardAuthenticator;
pub use self::jwt::Tokens;
pub use self::managed::{ManagedKeys, ManagedRoute};
pub use self::revocation::{MANAGED_KEYS, RevocationToken, Revocations, ValidKeys};
pub use self::signed::UrlSigner;

pub enum Authenticator {
    ApiKeys(ApiKeys),
    Forward(Box<ForwardAuthenticator>),
    Basic(basic::Passwords),
    Jwt(Box<Tokens>),
    Signed(UrlSigner),
}

pub enum AuthResult {
    /// With the caller, if it is known, and any cookies for it.
    Allow(Option<Identity>, Headers),
    Deny(Response),
}

/// A request extension on routes with `llm`, `retry_on` or `resume`: the caller's [`Identity`].
#[derive(Clone)]
pub struct Principal {
    pub name: Arc<str>,
    pub revocation: Option<RevocationToken>,
    pub managed: Option<Arc<ActiveKey>>,
}

impl From<&Identity> for Principal {
    fn from(identity: &Identity) -> Self {
        Self {
            name: (*identity.name).into(),
            revocation: identity.revocation.clone(),
            managed: identity.managed.clone(),
        }
    }
}

impl Authenticator {
    /// Remove hop-by-hop headers first, or a client could list ours in `Connection`.
    pub async fn check(
        &self,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<AuthResult, Failure> {
        let identity = match self {
            Self::ApiKeys(keys) => Some(keys.check(request.headers_mut())?),
            Self::Forward(forward) => return Box::pin(forward.check(request, caller)).await,
            Self::Basic(users) => Some(users.check(request.headers_mut()).await?),
            Self::Jwt(tokens) => Box::pin(tokens.check(request.headers_mut(), caller)).await?,
            Self::Signed(signer) => signer.check(request).map(|()| None)?,
        };
        Ok(AuthResult::Allow(identity, Headers::new()))
    }
}
