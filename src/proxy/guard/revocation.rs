//! Ends the requests in progress of an API key that has been revoked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use proxy_config::{ApiKey, Auth, Config, Route, Site};
use serde::{Deserialize, Serialize};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};

use crate::exchange::{Body, Failure, Response};

pub const REVOKED: Failure = Failure::BadKey("this API key has been revoked");

/// The hashes of a config's keys, by route. A newer process sends it to the older ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ValidKeys(BTreeMap<String, BTreeSet<String>>);

impl ValidKeys {
    pub fn of(config: &Config) -> Self {
        let routes = (config.sites.iter())
            .flat_map(|site| site.routes.iter().map(move |route| (site, route)));
        let keyed = routes.filter_map(|(site, route)| match &route.auth {
            Some(Auth::Keys(keys)) => Some((
                name(site, route),
                keys.iter().map(|key| hex::encode(key.sha256)).collect(),
            )),
            _ => None,
        });
        Self(keyed.collect())
    }
}

fn name(site: &Site, route: &Route) -> String {
    format!("{}{}", site.name(), route.name())
}

/// One worker's, by route and hash. They outlive reloads.
#[derive(Default)]
pub struct Revocations(HashMap<(String, String), Revocation>);

impl Revocations {
    pub fn of(&mut self, site: &Site, route: &Route, key: &ApiKey) -> Revocation {
        (self
            .0
            .entry((name(site, route), hex::encode(key.sha256)))
            .or_default())
        .clone()
    }

    /// The key of a route that has gone, perhaps by a new name, holds while any route has it.
    pub fn keep_only(&mut self, ValidKeys(valid): &ValidKeys) {
        let anywhere = BTreeSet::from_iter(valid.values().flatten());
        self.0.retain(|(route, key), revocation| {
            let holds = valid
                .get(route)
                .map_or(anywhere.contains(key), |keys| keys.contains(key));
            if !holds {
                revocation.0.cancel();
            }
            holds
        });
    }
}

#[derive(Clone, Default)]
pub struct Revocation(CancellationToken);

impl Revocation {
    pub fn has_come(&self) -> bool {
        self.0.is_cancelled()
    }

    /// The response, which fails from when the key is revoked.
    pub async fn bound(
        self,
        fetching: impl Future<Output = Result<Response, Failure>>,
    ) -> Result<Response, Failure> {
        let response = self
            .0
            .run_until_cancelled(fetching)
            .await
            .ok_or(REVOKED)??;
        Ok(response.map(|body| match body.in_memory() {
            Some(_) => body,
            None => Body::new(Revocable(body, Box::pin(self.0.cancelled_owned()))),
        }))
    }
}

struct Revocable(Body, Pin<Box<WaitForCancellationFutureOwned>>);

impl HttpBody for Revocable {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match self.1.as_mut().poll(cx) {
            Poll::Ready(()) => Poll::Ready(Some(Err(REVOKED))),
            Poll::Pending => Pin::new(&mut self.0).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
