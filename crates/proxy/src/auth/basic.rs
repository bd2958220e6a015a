//! Implements `basic_auth` (RFC 7617).

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::StatusCode;
use menshen_exchange::headers::names::{AUTHORIZATION, WWW_AUTHENTICATE};
use menshen_exchange::{Failure, Headers, Refusal};
use menshen_runtime::thread_pool::{Pool, PoolError};
use proxy_config::{BasicAuth, KEY_NAME_HEADER};

use super::{Identity, RevocationToken};

/// bcrypt is slow on purpose, so guesses get one thread, and a short queue.
pub fn start_thread() -> Result<Arc<Pool>, PoolError> {
    Pool::start("passwords", 256, [()]).map(Arc::new)
}

/// Stands for a user with this password, among a route's keys.
pub fn user_hash(name: &str, hash: &str) -> [u8; 32] {
    sha256(format!("{name}:{hash}").as_bytes())
}

fn sha256(bytes: &[u8]) -> [u8; 32] {
    digest(&SHA256, bytes)
        .as_ref()
        .try_into()
        .unwrap_or_default()
}

pub struct Passwords {
    users: HashMap<Vec<u8>, User>,
    /// Checked for an unknown name, so that the time does not show which names exist.
    any_hash: String,
    thread: Arc<Pool>,
}

struct User {
    identity: Identity,
    hash: String,
    /// A digest of the password that last passed bcrypt.
    accepted: Cell<Option<[u8; 32]>>,
}

fn challenge(detail: &str) -> Failure {
    let mut refusal = Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    refusal.headers.insert(
        WWW_AUTHENTICATE,
        r#"Basic realm="Restricted", charset="UTF-8""#,
    );
    refusal.into()
}

fn credentials(headers: &Headers) -> Option<Vec<u8>> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str()?.split_once(' ')?;
    BASE64_STANDARD
        .decode(encoded.trim())
        .ok()
        .filter(|_| scheme.eq_ignore_ascii_case("basic"))
}

impl Passwords {
    pub fn new(
        settings: &BasicAuth,
        thread: Arc<Pool>,
        mut revocation: impl FnMut([u8; 32]) -> RevocationToken,
    ) -> Self {
        let users = settings.users.iter().map(|(name, hash)| {
            let identity = Identity {
                name: name[..].into(),
                revocation: Some(revocation(user_hash(name, hash))),
                managed: None,
            };
            (
                name.clone().into(),
                User {
                    identity,
                    hash: hash.clone(),
                    accepted: None.into(),
                },
            )
        });
        Self {
            users: users.collect(),
            any_hash: settings
                .users
                .first()
                .map(|(_, hash)| hash.clone())
                .unwrap_or_default(),
            thread,
        }
    }

    /// Replaces the password with the user's name in the headers.
    pub async fn check(&self, headers: &mut Headers) -> Result<Identity, Failure> {
        let pair =
            credentials(headers).ok_or_else(|| challenge("this needs a user name and password"))?;
        let mut parts = pair.splitn(2, |byte| *byte == b':');
        let (user, password) = (
            parts.next().and_then(|it| self.users.get(it)),
            parts.next().unwrap_or_default(),
        );
        let hash = user.map_or(&self.any_hash, |it| &it.hash);
        let seen = Some(sha256(&[hash.as_bytes(), password].concat()));
        let is_right = user.is_some_and(|it| it.accepted.get() == seen) || {
            let (hash, password) = (hash.clone(), password.to_vec());
            let verified = self
                .thread
                .try_run(move |()| bcrypt::verify(password, &hash).unwrap_or(false));
            verified.await.map_err(|_| {
                let detail = "too many passwords are waiting to be checked";
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail)
                    .retry_after(Duration::from_secs(1))
            })?
        };
        let user = user
            .filter(|_| is_right)
            .ok_or_else(|| challenge("the user name or password is wrong"))?;
        user.accepted.set(seen);
        headers.remove(AUTHORIZATION);
        headers.append(&KEY_NAME_HEADER, &*user.identity.name);
        Ok(user.identity.clone())
    }
}
