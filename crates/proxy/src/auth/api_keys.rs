//! Checks a request's API key against a route's own list, and against the node's managed keys.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use menshen_exchange::headers::names::AUTHORIZATION;
use menshen_exchange::headers::{Name, bearer_token};
use menshen_exchange::{Failure, Headers};
use menshen_keys::ActiveKey;
use proxy_config::{ApiKey, KEY_NAME_HEADER};

use super::managed::ManagedRoute;
use super::revocation::{REVOKED, RevocationToken};

const API_KEY: Name = Name::from_static("x-api-key");

/// Whom a route's `auth` has recognised.
#[derive(Clone)]
pub struct Identity {
    pub name: Rc<str>,
    /// `None` for a caller that `forward_auth` or a token named.
    pub revocation: Option<RevocationToken>,
    pub managed: Option<Arc<ActiveKey>>,
}

impl Identity {
    pub(super) fn named(name: &str) -> Self {
        const MAX_NAME: usize = 128;
        Self {
            name: name[..name.floor_char_boundary(MAX_NAME)].into(),
            revocation: None,
            managed: None,
        }
    }
}

pub struct ApiKeys {
    listed: HashMap<[u8; 32], Identity>,
    managed: Option<ManagedRoute>,
}

impl ApiKeys {
    pub fn new(
        keys: &[ApiKey],
        mut revocation: impl FnMut(&ApiKey) -> RevocationToken,
        managed: Option<ManagedRoute>,
    ) -> Self {
        let entry = |key: &ApiKey| {
            let (name, revocation) = (key.name[..].into(), Some(revocation(key)));
            (
                key.sha256,
                Identity {
                    name,
                    revocation,
                    managed: None,
                },
            )
        };
        Self {
            listed: keys.iter().map(entry).collect(),
            managed,
        }
    }

    /// Only hashes are compared, so timing reveals nothing about a key.
    fn find(&self, key: &[u8]) -> Option<Identity> {
        let hash = digest(&SHA256, key);
        let listed = self.listed.get(hash.as_ref()).cloned();
        listed.or_else(|| self.managed.as_ref()?.find(hash.as_ref().try_into().ok()?))
    }

    /// Replaces the key with its name in the headers.
    pub fn check(&self, headers: &mut Headers) -> Result<Identity, Failure> {
        if self.listed.is_empty() && self.managed.is_none() {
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
        let identity =
            (self.find(key)).ok_or(Failure::InvalidApiKey("this API key is not valid here"))?;
        if (identity.revocation.as_ref()).is_some_and(RevocationToken::is_revoked) {
            return Err(REVOKED);
        }
        // Some clients send the key in both headers. Any other bearer token is for the origin.
        if bearer.is_some_and(|it| it.as_bytes() == key || self.find(it.as_bytes()).is_some()) {
            headers.remove(AUTHORIZATION);
        }
        headers.remove(API_KEY);
        headers.append(&KEY_NAME_HEADER, &*identity.name);
        Ok(identity)
    }
}
