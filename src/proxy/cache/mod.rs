//! A shared HTTP cache in front of a route's origins.

mod ask;
mod deliver;
mod fill;
mod flights;
mod key;
mod lookup;
mod object;
pub mod policy;
mod recent;
mod refill;
mod refresh;
mod slices;
mod status;
mod storage;

use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::{HeaderMap, Method, Uri};
use proxy_config::{CacheRules, Upstream};

use self::ask::Ask;
use self::key::{Key, drop_ignored_query};
pub use self::recent::Recent;
use self::status::{Reason, Status};
pub use self::storage::{Purge, PurgeOrder, Storage};
use crate::exchange::fields::introduces_client;
use crate::exchange::{Caller, Failure, Fetch, Request, Response};
use crate::telemetry::log::Throttle;

pub struct Cache(Rc<Stage>);

struct Stage {
    storage: Arc<Storage>,
    recent: Rc<Recent>,
    /// Whether a stage in front makes other forms of a body, and so needs to keep them.
    has_renditions: bool,
    rules: CacheRules,
    stream_types: Vec<String>,
    next: Rc<dyn Fetch>,
    log: Throttle,
}

impl Cache {
    /// Whether the route's key needs a field that is otherwise added behind the cache.
    pub fn keys_on_client(route: &Upstream) -> bool {
        (route.cache.iter()).any(|rules| rules.key_headers.iter().any(introduces_client))
    }

    /// `next` alone, on a route that does not cache.
    pub fn layer(route: &Upstream, recent: &Rc<Recent>, next: Rc<dyn Fetch>) -> Rc<dyn Fetch> {
        let Some(rules) = route.cache.clone() else {
            return next;
        };
        let stream_types = route.stream_types.clone();
        Rc::new(Self(Rc::new(Stage {
            storage: recent.storage.clone(),
            recent: recent.clone(),
            has_renditions: route.compress || !route.replace.is_empty(),
            rules,
            stream_types,
            next,
            log: Throttle::default(),
        })))
    }
}

/// For `explain`: the target that the origin would get, and the lines of the key if there is one.
pub fn describe(
    request: Request,
    caller: &Caller,
    rules: &CacheRules,
) -> (Uri, Option<Vec<String>>) {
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
        request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>> {
        match Ask::new(request, caller, &self.0.rules) {
            Ok(ask) => match self.0.recent.answer(&ask, caller) {
                Some(response) => Box::pin(std::future::ready(Ok(response))),
                None if !(ask.is_head || ask.wish.only_if_cached) && self.0.recent.passes(&ask) => {
                    Box::pin(self.0.pass_on(ask, caller))
                }
                None => Box::pin(self.0.answer(ask, caller)),
            },
            Err(request) => Box::pin(self.0.write_through(*request, caller)),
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

    /// A successful unsafe request makes what is stored for its URL out of date (RFC 9111 §4.4).
    async fn write_through(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let reason = if [Method::GET, Method::HEAD].contains(request.method()) {
            Reason::Bypass
        } else {
            Reason::Method
        };
        if request.method().is_safe() {
            return self.pass(request, caller, reason).await;
        }
        let (target, headers) = (request.uri().clone(), request.headers().clone());
        let response = self.pass(request, caller, reason).await?;
        if response.status().is_success() || response.status().is_redirection() {
            let named = [LOCATION, CONTENT_LOCATION]
                .map(|name| on_same_host(response.headers().get(name)?.as_bytes(), &headers));
            for mut target in named.into_iter().flatten().chain([target]) {
                drop_ignored_query(&mut target, &self.rules);
                let target = target
                    .path_and_query()
                    .map_or("/", |target| target.as_str());
                self.storage
                    .invalidate(&Key::new(caller.scheme(), target, &headers, &self.rules));
            }
        }
        Ok(response)
    }
}

fn on_same_host(location: &[u8], request: &HeaderMap) -> Option<Uri> {
    let location = Uri::try_from(location).ok()?;
    let host = request.get(HOST)?;
    let same = location.authority().is_none_or(|authority| {
        host.as_bytes()
            .eq_ignore_ascii_case(authority.as_str().as_bytes())
    });
    same.then_some(location)
}
