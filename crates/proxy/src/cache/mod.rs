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

use http::{Method, Uri};
use menshen_exchange::headers::is_per_client_header;
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Request, Response};
use menshen_metrics::{COOKIE_MISSES, Counter, Metrics};
use menshen_runtime::log::Throttle;
use proxy_config::{CacheRules, Upstream};

pub use self::invalidation::Invalidation;
use self::key::drop_ignored_cookies;
pub use self::key::without_port;
use self::request::CacheRequest;
use self::status::{CacheStatus, ForwardReason};
pub use self::storage::{Purge, PurgeOrder, Storage};
pub use self::worker_cache::WorkerCache;

pub struct Cache(Rc<RouteCache>);

struct RouteCache {
    storage: Arc<Storage>,
    worker_cache: Rc<WorkerCache>,
    /// Whether the route compresses or rewrites bodies, and so caches the results as renditions.
    has_renditions: bool,
    allows_early_data: bool,
    rules: CacheRules,
    stream_types: Vec<String>,
    next: Rc<dyn Fetch>,
    origin_count: usize,
    cookie_misses: Counter,
    log: Throttle,
}

impl Cache {
    /// Whether the key needs a client-identifying header that is otherwise added after the cache.
    pub fn keys_on_client(route: &Upstream) -> bool {
        (route.cache.iter()).any(|rules| rules.key_headers.iter().any(is_per_client_header))
    }

    /// Returns `next` unwrapped if the route does not cache.
    pub fn layer(
        route: &Upstream,
        worker_cache: &Rc<WorkerCache>,
        next: Rc<dyn Fetch>,
        (metrics, labels): (&Metrics, &[(&str, &str)]),
    ) -> Rc<dyn Fetch> {
        let Some(rules) = route.cache.clone() else {
            return next;
        };
        let stream_types = route.stream_types.clone();
        Rc::new(Self(Rc::new(RouteCache {
            storage: worker_cache.storage.clone(),
            worker_cache: worker_cache.clone(),
            has_renditions: route.compress || !route.replace.is_empty(),
            allows_early_data: route.early_data,
            rules,
            stream_types,
            next,
            origin_count: route.members.len(),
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
    match CacheRequest::new(request, caller, rules) {
        Ok(ask) => {
            let key = String::from_utf8_lossy(ask.key.bytes());
            (ask.target, Some(key.lines().map(str::to_owned).collect()))
        }
        Err(request) => (request.uri().clone(), None),
    }
}

impl Fetch for Cache {
    fn fetch<'a>(&'a self, mut request: Request, caller: &'a Caller) -> Fetching<'a> {
        drop_ignored_cookies(request.headers_mut(), &self.0.rules);
        match CacheRequest::new(request, caller, &self.0.rules) {
            Ok(ask) => match self.0.worker_cache.get(&ask, caller) {
                Some(response) => Fetching::ready(response),
                None if !(ask.is_head || ask.directives.only_if_cached)
                    && self.0.worker_cache.is_uncacheable(&ask) =>
                {
                    Fetching::new(self.0.fetch_uncacheable(ask, caller))
                }
                None => Fetching::new(self.0.lookup(ask, caller)),
            },
            Err(request) => {
                let is_read = [Method::GET, Method::HEAD].contains(request.method());
                Fetching::new(self.0.bypass(
                    *request,
                    caller,
                    if is_read {
                        ForwardReason::Bypass
                    } else {
                        ForwardReason::Method
                    },
                ))
            }
        }
    }
}

impl RouteCache {
    async fn bypass(
        &self,
        request: Request,
        caller: &Caller,
        reason: ForwardReason,
    ) -> Result<Response, Failure> {
        Ok(CacheStatus::forwarded(reason).add_to(self.next.fetch(request, caller).await?, caller))
    }
}
