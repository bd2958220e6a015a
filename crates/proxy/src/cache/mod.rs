//! A shared HTTP cache in front of a route's origins.

mod fill;
mod invalidation;
mod key;
mod lookup;
mod object;
mod origin_fetch;
pub mod policy;
mod refresh;
mod request;
mod respond;
mod singleflight;
mod slice_reader;
mod slices;
mod spill;
mod status;
mod storage;
mod worker_cache;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::{Method, Uri};
use menshen_exchange::headers::introduces_client;
use menshen_exchange::{Caller, Failure, Fetch, Request, Response};
use menshen_metrics::{COOKIE_MISSES, Counter, Metrics};
use menshen_runtime::log::Throttle;
use proxy_config::{CacheRules, Upstream};

pub use self::invalidation::Invalidation;
use self::key::drop_ignored_cookies;
use self::request::Ask;
use self::status::{Reason, Status};
pub use self::storage::{Purge, PurgeOrder, Storage};
pub use self::worker_cache::Recent;

pub struct Cache(Rc<Stage>);

struct Stage {
    storage: Arc<Storage>,
    recent: Rc<Recent>,
    /// Whether the route compresses or rewrites bodies, and so caches the results as renditions.
    has_renditions: bool,
    takes_early_data: bool,
    rules: CacheRules,
    stream_types: Vec<String>,
    next: Rc<dyn Fetch>,
    origins: usize,
    cookie_misses: Counter,
    log: Throttle,
}

impl Cache {
    /// Whether the key needs a client-identifying header that is otherwise added after the cache.
    pub fn keys_on_client(route: &Upstream) -> bool {
        (route.cache.iter()).any(|rules| rules.key_headers.iter().any(introduces_client))
    }

    /// Returns `next` unwrapped if the route does not cache.
    pub fn layer(
        route: &Upstream,
        recent: &Rc<Recent>,
        next: Rc<dyn Fetch>,
        (metrics, labels): (&Metrics, &[(&str, &str)]),
    ) -> Rc<dyn Fetch> {
        let Some(rules) = route.cache.clone() else {
            return next;
        };
        let stream_types = route.stream_types.clone();
        Rc::new(Self(Rc::new(Stage {
            storage: recent.storage.clone(),
            recent: recent.clone(),
            has_renditions: route.compress || !route.replace.is_empty(),
            takes_early_data: route.early_data,
            rules,
            stream_types,
            next,
            origins: route.members.len(),
            cookie_misses: metrics.counter(COOKIE_MISSES, labels),
            log: Throttle::default(),
        })))
    }
}

/// For `explain`: the target that the origin would get, and the lines of the key if there is one.
pub fn describe(
    mut request: Request,
    caller: &Caller,
    rules: &CacheRules,
) -> (Uri, Option<Vec<String>>) {
    drop_ignored_cookies(request.headers_mut(), rules);
    match Ask::new(request, caller, rules) {
        Ok(ask) => {
            let key = String::from_utf8_lossy(ask.key.bytes());
            (ask.target, Some(key.lines().map(str::to_owned).collect()))
        }
        Err(request) => (request.uri().clone(), None),
    }
}

impl Fetch for Cache {
    fn fetch<'a>(
        &'a self,
        mut request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>> {
        drop_ignored_cookies(request.headers_mut(), &self.0.rules);
        match Ask::new(request, caller, &self.0.rules) {
            Ok(ask) => match self.0.recent.answer(&ask, caller) {
                Some(response) => Box::pin(std::future::ready(Ok(response))),
                None if !(ask.is_head || ask.wish.only_if_cached) && self.0.recent.passes(&ask) => {
                    Box::pin(self.0.pass_on(ask, caller))
                }
                None => Box::pin(self.0.answer(ask, caller)),
            },
            Err(request) => {
                let is_read = [Method::GET, Method::HEAD].contains(request.method());
                Box::pin(self.0.pass(
                    *request,
                    caller,
                    if is_read {
                        Reason::Bypass
                    } else {
                        Reason::Method
                    },
                ))
            }
        }
    }
}

impl Stage {
    async fn pass(
        &self,
        request: Request,
        caller: &Caller,
        reason: Reason,
    ) -> Result<Response, Failure> {
        Ok(Status::forwarded(reason).add_to(self.next.fetch(request, caller).await?, caller))
    }
}
