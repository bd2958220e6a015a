//! A successful unsafe request invalidates everything stored for its URL, whichever route handled
//! it and whoever sent it (RFC 9111 §4.4).

use std::rc::Rc;
use std::sync::Arc;

use http::{HeaderValue, Uri};
use menshen_exchange::headers::Value;
use menshen_exchange::headers::names::{CONTENT_LOCATION, HOST, LOCATION};
use menshen_exchange::{Caller, Fetch, Fetching, Request};
use proxy_config::{CacheRules, Service, Site};

use super::key::{drop_ignored_query, without_port};
use super::{Storage, WorkerCache};

/// Holds the path prefix and cache rules of each caching route of a site.
#[derive(Clone)]
pub struct Invalidation(Rc<[(String, CacheRules)]>, Arc<Storage>);

struct InvalidationLayer(Invalidation, Rc<dyn Fetch>);

impl Invalidation {
    pub fn new(site: &Site, worker_cache: &WorkerCache) -> Self {
        let caching = site.routes.iter().filter_map(|route| match &route.service {
            Service::Proxy(upstream) => Some((route.path.clone(), upstream.cache.clone()?)),
            _ => None,
        });
        Self(caching.collect(), worker_cache.storage.clone())
    }

    /// Returns `next` unwrapped if the site caches nothing.
    pub fn layer(&self, next: Rc<dyn Fetch>) -> Rc<dyn Fetch> {
        match self.0.is_empty() {
            true => next,
            false => Rc::new(InvalidationLayer(self.clone(), next)),
        }
    }

    async fn invalidate(&self, host: &str, target: &Uri) {
        let path = percent_encoding::percent_decode_str(target.path()).decode_utf8_lossy();
        let covering = self.0.iter().filter(|(prefix, _)| path.starts_with(prefix));
        let mut urls = Vec::from_iter(covering.map(|(_, rules)| {
            let mut target = target.clone();
            drop_ignored_query(&mut target, rules);
            let target = target.path_and_query().map_or("/", |it| it.as_str());
            format!("{}{target}", without_port(host).to_ascii_lowercase())
        }));
        urls.dedup();
        for url in urls {
            self.1.invalidate_after_write(url).await;
        }
    }
}

impl Fetch for InvalidationLayer {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        let Some(host) = request
            .headers()
            .get(HOST)
            .filter(|_| !request.method().is_safe())
            .map(HeaderValue::from)
        else {
            return self.1.fetch(request, caller);
        };
        let target = request.uri().clone();
        let fetching = self.1.fetch(request, caller);
        Fetching::new(async move {
            let response = fetching.await?;
            if response.status().is_success() || response.status().is_redirection() {
                let locations = [LOCATION, CONTENT_LOCATION]
                    .map(|name| on_same_host(response.headers().get(name)?, &host));
                for target in locations.into_iter().flatten().chain([target]) {
                    self.0
                        .invalidate(host.to_str().unwrap_or_default(), &target)
                        .await;
                }
            }
            Ok(response)
        })
    }
}

fn on_same_host(location: Value<'_>, host: &HeaderValue) -> Option<Uri> {
    let location = Uri::try_from(location.as_bytes()).ok()?;
    let same = (location.authority())
        .is_none_or(|it| host.as_bytes().eq_ignore_ascii_case(it.as_str().as_bytes()));
    same.then_some(location)
}
