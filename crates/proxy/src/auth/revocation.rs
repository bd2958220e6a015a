//! Cancels in-flight requests when their API key is revoked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use menshen_exchange::{Body, Failure, Response};
use proxy_config::{Auth, Config, Route, Site};
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

pub const REVOKED: Failure = Failure::InvalidApiKey("this API key has been revoked");
/// Stands for all managed keys among a route's hashes.
pub const MANAGED_KEYS: [u8; 32] = [0; 32];

/// The hashes of a config's keys, by route. After an upgrade, draining processes receive it too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ValidKeys(BTreeMap<String, BTreeSet<String>>);

impl ValidKeys {
    pub fn from_config(config: &Config) -> Self {
        let routes = (config.sites.iter())
            .flat_map(|site| site.routes.iter().map(move |route| (site, route)));
        let keyed = routes.filter_map(|(site, route)| match &route.auth {
            Some(Auth::Keys { listed, managed }) => {
                let hashes = listed.iter().map(|key| key.sha256);
                let hashes = hashes.chain(managed.then_some(MANAGED_KEYS));
                Some((name(site, route), hashes.map(hex::encode).collect()))
            }
            Some(Auth::Basic(auth)) => {
                let hashes = auth
                    .users
                    .iter()
                    .map(|(name, hash)| super::basic::user_hash(name, hash));
                Some((name(site, route), hashes.map(hex::encode).collect()))
            }
            _ => None,
        });
        Self(keyed.collect())
    }
}

fn name(site: &Site, route: &Route) -> String {
    format!("{}{}", site.name(), route.name())
}

/// One worker's revocation tokens, which survive reloads.
#[derive(Default)]
pub struct Revocations {
    /// By route and hash.
    current: HashMap<(String, String), RevocationToken>,
    /// The tokens of removed routes, each with its successor routes and its key's hash.
    inherited: Vec<(Vec<String>, String, RevocationToken)>,
    routes: BTreeSet<String>,
}

impl Revocations {
    pub fn token_for(&mut self, site: &Site, route: &Route, hash: [u8; 32]) -> RevocationToken {
        let route = name(site, route);
        self.routes.insert(route.clone());
        let entry = self.current.entry((route, hex::encode(hash)));
        entry.or_default().clone()
    }

    /// A removed route may have been renamed, split, or merged into a shorter one. Its streams then
    /// continue while the key is valid on every successor.
    pub fn revoke_all_except(&mut self, ValidKeys(valid): &ValidKeys) {
        let removed = (self.current).extract_if(|(route, _), _| !valid.contains_key(route));
        (self.inherited).extend(removed.map(|((route, key), it)| (vec![route], key, it)));
        let is_valid =
            |route: &String, key: &String| valid.get(route).is_some_and(|it| it.contains(key));
        self.current
            .retain(|(route, key), it| it.cancel_unless(is_valid(route, key)));
        self.inherited.retain_mut(|(routes, key, revocation)| {
            let removed = Vec::from_iter(routes.extract_if(.., |it| !valid.contains_key(it)));
            let takes_over = |route: &&String| {
                let is_successor =
                    |old: &String| !self.routes.contains(*route) || old.starts_with(*route);
                removed.iter().any(is_successor) && is_valid(route, key)
            };
            routes.extend(valid.keys().filter(takes_over).cloned());
            revocation
                .cancel_unless(!routes.is_empty() && routes.iter().all(|it| is_valid(it, key)))
        });
        self.routes = valid.keys().cloned().collect();
    }
}

#[derive(Clone, Default)]
pub struct RevocationToken(CancellationToken);

impl RevocationToken {
    /// A token that is revoked with this one, or alone.
    pub(super) fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub(super) fn cancel_unless(&self, is_valid: bool) -> bool {
        if !is_valid {
            self.0.cancel();
        }
        is_valid
    }

    pub fn is_revoked(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Makes the fetch, and then the response's body, fail when the key is revoked.
    pub async fn run_until_revoked(
        self,
        fetching: impl Future<Output = Result<Response, Failure>>,
    ) -> Result<Response, Failure> {
        let response = self
            .0
            .run_until_cancelled(fetching)
            .await
            .ok_or(REVOKED)??;
        Ok(response.map(|body| match body.buffered_len() {
            Some(_) => body,
            None => Body::new(RevocableBody {
                body,
                revoked: Box::pin(self.0.clone().cancelled_owned()),
                token: self.0,
                waiting: None,
            }),
        }))
    }
}

struct RevocableBody {
    body: Body,
    /// Shared by the key's streams, and so cheaper to read for each event than `revoked`.
    token: CancellationToken,
    revoked: Pin<Box<WaitForCancellationFutureOwned>>,
    /// What `revoked` will wake.
    waiting: Option<Waker>,
}

impl HttpBody for RevocableBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if !(self.waiting.as_ref()).is_some_and(|it| it.will_wake(cx.waker())) {
            let _ = self.revoked.as_mut().poll(cx);
            self.waiting = Some(cx.waker().clone());
        }
        match self.token.is_cancelled() {
            true => Poll::Ready(Some(Err(REVOKED))),
            false => Pin::new(&mut self.body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
