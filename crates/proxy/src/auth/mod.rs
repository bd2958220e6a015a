//! Authenticates a request by API key or `forward_auth`, and limits its body's size.

mod api_keys;
mod body;
mod forward;
mod managed;
mod revocation;

use std::sync::Arc;

use menshen_exchange::{Caller, Failure, Request, Response};
use menshen_keys::ActiveKey;

pub use self::api_keys::{ApiKeys, Identity};
pub use self::body::limit_body;
pub use self::forward::ForwardAuthenticator;
pub use self::managed::{ManagedKeys, ManagedRoute};
pub use self::revocation::{MANAGED_KEYS, RevocationToken, Revocations, ValidKeys};

pub enum Authenticator {
    ApiKeys(ApiKeys),
    Forward(Box<ForwardAuthenticator>),
}

pub enum AuthResult {
    /// With the caller, if it is known.
    Allow(Option<Identity>),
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
        match self {
            Self::ApiKeys(keys) => Ok(AuthResult::Allow(Some(keys.check(request.headers_mut())?))),
            Self::Forward(forward) => forward.check(request, caller).await,
        }
    }
}
