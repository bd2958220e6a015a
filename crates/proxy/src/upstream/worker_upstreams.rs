//! Builds a worker's upstreams, and keeps their connections across reloads.

use std::rc::Rc;

use menshen_metrics::{BREAKER_OPENED, Metrics};
use menshen_runtime::log::Throttle;
use proxy_config::Limits;

use super::endpoint::{Endpoint, Endpoints};
use super::retry::RetryCounters;
use super::timeouts::SpareTimers;
use super::{Route, Upstream, UpstreamRegistry};
use crate::route::escape_path;

/// Builds a worker's upstreams, at startup and on each reload.
pub struct Upstreams {
    endpoints: Endpoints,
    /// Each origin but the backups, with its route.
    in_use: Vec<(std::rc::Weak<Endpoint>, std::rc::Weak<Route>)>,
    warming: Option<tokio::task::JoinHandle<()>>,
    retries: RetryCounters,
    timers: Rc<SpareTimers>,
    limits: Limits,
    metrics: Metrics,
}

impl Upstreams {
    pub fn new(limits: Limits, metrics: &Metrics) -> Self {
        Self {
            endpoints: Endpoints::default(),
            in_use: Vec::new(),
            warming: None,
            timers: Rc::default(),
            retries: RetryCounters::new(metrics),
            metrics: metrics.clone(),
            limits,
        }
    }

    pub fn build(
        &mut self,
        registry: &UpstreamRegistry,
        name: String,
        path: &str,
        settings: &proxy_config::Upstream,
    ) -> Upstream {
        let endpoint = |target| self.endpoints.get_or_create(target, self.limits.keep_alive);
        let endpoints = registry.targets(&name).iter().map(endpoint).collect();
        let has_choice = settings.members.len() > 1 || settings.breaker.fail_fast;
        let breaker_opened = settings.origins().filter(|_| has_choice).map(|origin| {
            let labels = [("route", &*name), ("origin", &origin.to_string())];
            self.metrics.counter(BREAKER_OPENED, &labels)
        });
        let breaker_opened = breaker_opened.collect();
        let route = Route {
            settings: settings.clone(),
            limits: self.limits,
            log: Some(Throttle::default()),
            status_log: Some(Throttle::default()),
            timers: self.timers.clone(),
            name,
        };
        let built = Upstream {
            prefix: escape_path(
                settings
                    .rewrite
                    .as_ref()
                    .and_then(|it| it.as_prefix())
                    .unwrap_or(path),
            ),
            ..Upstream::new(route, endpoints, breaker_opened, self.retries.clone())
        };
        let first = built
            .endpoints
            .iter()
            .zip(&settings.members)
            .filter(|(_, configured)| !configured.backup);
        self.in_use.extend(
            first.map(|(endpoint, _)| (Rc::downgrade(endpoint), Rc::downgrade(&built.route))),
        );
        built
    }

    /// Does nothing while an earlier warm-up is running.
    pub fn warm(&mut self) {
        const AT_ONCE: usize = 16;
        if self.warming.as_ref().is_none_or(|it| it.is_finished()) {
            let all = futures_util::stream::iter(self.in_use.clone());
            let each = futures_util::StreamExt::for_each_concurrent(
                all,
                AT_ONCE,
                async |(endpoint, route)| {
                    if let Some((endpoint, route)) = endpoint.upgrade().zip(route.upgrade()) {
                        let pool = endpoint.pool.borrow().clone();
                        pool.warm(&route.settings).await;
                    }
                },
            );
            self.warming = Some(tokio::task::spawn_local(each));
        }
    }

    pub fn prune(&mut self) {
        self.endpoints.prune();
        self.in_use.retain(|(_, route)| route.strong_count() > 0);
    }
}
