//! Authenticates a request by API key or `forward_auth`, and limits its body's size.

mod body;
mod forward;
mod revocation;

use std::collections::HashMap;
use std::rc::Rc;

use aws_lc_rs::digest::{SHA256, digest};
use menshen_exchange::headers::names::AUTHORIZATION;
use menshen_exchange::headers::{Name, bearer_token};
use menshen_exchange::{Caller, Failure, Headers, Request, Response};
use proxy_config::{ApiKey, KEY_NAME_HEADER};

pub use self::body::limit_body;
pub use self::forward::ForwardAuthenticator;
use self::revocation::REVOKED;
pub use self::revocation::{RevocationToken, Revocations, ValidKeys};

const API_KEY: Name = Name::from_static("x-api-key");

pub enum Authenticator {
    ApiKeys(ApiKeys),
    Forward(Box<ForwardAuthenticator>),
}

pub enum AuthResult {
    /// With the caller's name, if it is known.
    Allow(Option<Rc<str>>, Option<RevocationToken>),
    Deny(Response),
}

impl Authenticator {
    /// Remove hop-by-hop headers first, or a client could list ours in `Connection`.
    pub async fn check(
        &self,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<AuthResult, Failure> {
        match self {
            Self::ApiKeys(keys) => {
                let (name, revocation) = keys.check(request.headers_mut())?;
                Ok(AuthResult::Allow(Some(name), Some(revocation)))
            }
            Self::Forward(forward) => forward.check(request, caller).await,
        }
    }
}

pub struct ApiKeys(HashMap<[u8; 32], (Rc<str>, RevocationToken)>);

impl ApiKeys {
    pub fn new(keys: &[ApiKey], mut revocation: impl FnMut(&ApiKey) -> RevocationToken) -> Self {
        Self(
            keys.iter()
                .map(|key| (key.sha256, (key.name[..].into(), revocation(key))))
                .collect(),
        )
    }

    /// Replaces the key with its name in the headers. Only hashes are compared, so timing reveals
    /// nothing about a key.
    pub fn check(&self, headers: &mut Headers) -> Result<(Rc<str>, RevocationToken), Failure> {
        if self.0.is_empty() {
            return Err(Failure::InvalidApiKey("this route admits nobody"));
        }
        let bearer = headers
            .get(AUTHORIZATION)
            .and_then(|it| bearer_token(it.as_bytes()));
        let key = match (headers.get(API_KEY), bearer) {
            (Some(key), _) => key.as_bytes(),
            (None, Some(key)) => key.as_bytes(),
            (None, None) => {
                let how = "send an API key, as \"Authorization: Bearer KEY\" or \"X-API-Key: KEY\"";
                return Err(Failure::InvalidApiKey(how));
            }
        };
        let name = self.0.get(digest(&SHA256, key).as_ref());
        let (name, revocation) =
            name.ok_or(Failure::InvalidApiKey("this API key is not valid here"))?;
        if revocation.is_revoked() {
            return Err(REVOKED);
        }
        // Some clients send the key in both headers. Any other bearer token is for the origin.
        if bearer.is_some_and(|it| self.0.contains_key(digest(&SHA256, it.as_bytes()).as_ref())) {
            headers.remove(AUTHORIZATION);
        }
        headers.remove(API_KEY);
        headers.append(&KEY_NAME_HEADER, &**name);
        Ok((name.clone(), revocation.clone()))
    }
}
