//! The order of a request's stages.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;
use proxy_config::{Config, HostMap, Service};

use super::cache::{Cache, Storage};
use super::encoding::{Census, Encoding, Pool};
use super::route::{self, Routes};
use super::upstream::{Trust, Upstream};
use super::{forwarding, normalise, welcome};
use crate::exchange::{Caller, Dialect, Failure, Fetch, Handler, Pace, Request, Response};
use crate::gates::GateApi;
use crate::telemetry::{Counter, Metrics, ORIGIN_UNCOMPRESSED, REQUESTS};

/// What every worker builds its own pipeline from.
#[derive(Clone)]
pub struct Blueprint {
    config: Arc<Config>,
    trust: Arc<Trust>,
    codecs: Pool,
}

impl Blueprint {
    /// Reads the files that routes name.
    pub fn new(config: Arc<Config>) -> Result<Self> {
        Ok(Self {
            trust: Arc::new(Trust::load(&config)?),
            codecs: Pool::start()?,
            config,
        })
    }

    /// Call it on the worker.
    pub fn build(&self, gates: GateApi, cache: &Arc<Storage>, metrics: &Metrics) -> Pipeline {
        let config = &self.config;
        let sites = config.sites.iter().map(|site| {
            let name = site
                .hosts
                .first()
                .map(ToString::to_string)
                .unwrap_or_default();
            let routes = site.routes.iter().map(|route| {
                let target = match &route.service {
                    Service::Proxy(settings) => {
                        Target::Origins(self.stages(settings, (&name, &route.path), cache, metrics))
                    }
                    Service::Gates => Target::Gates,
                    Service::Welcome => Target::Welcome,
                };
                (route.path.clone(), target)
            });
            Site {
                requests: metrics.counter(REQUESTS, &[("site", &name)]),
                routes: Routes::new(routes),
            }
        });
        Pipeline {
            hosts: HostMap::new(&config.sites),
            sites: sites.collect(),
            gates,
            config: config.clone(),
        }
    }

    /// A proxied route's stages, built from the origin outwards.
    fn stages(
        &self,
        settings: &proxy_config::Upstream,
        (site, route): (&str, &str),
        cache: &Arc<Storage>,
        metrics: &Metrics,
    ) -> Rc<dyn Fetch> {
        let mut stages: Rc<dyn Fetch> = Rc::new(Upstream::new(
            settings,
            format!("{site}{route}"),
            self.config.limits,
            &self.trust,
        ));
        if settings.compress {
            let plain = metrics.counter(ORIGIN_UNCOMPRESSED, &[("site", site), ("route", route)]);
            stages = Rc::new(Census::new(stages, settings, plain));
        }
        stages = Cache::layer(settings, cache, stages);
        if settings.compress || !settings.replace.is_empty() {
            stages = Rc::new(Encoding::new(stages, settings, &self.codecs));
        }
        stages
    }
}

/// One worker's routes, pools and counters.
pub struct Pipeline {
    config: Arc<Config>,
    hosts: HostMap,
    sites: Vec<Site>,
    gates: GateApi,
}

struct Site {
    requests: Counter,
    routes: Routes<Target>,
}

enum Target {
    Origins(Rc<dyn Fetch>),
    Gates,
    Welcome,
}

impl Pipeline {
    async fn run(&self, mut request: Request, caller: &Caller) -> Result<Response, Failure> {
        let limits = &self.config.limits;
        let authority = normalise::request(&mut request, caller, limits)?;

        let site = self
            .hosts
            .site_of(authority.host())
            .and_then(|index| self.sites.get(index));
        let site = site.ok_or(Failure::UnknownHost)?;
        site.requests.increment();
        let (prefix, target) = site.routes.select(request.uri_mut())?;

        match target {
            Target::Origins(stages) => {
                forwarding::outbound(&mut request, caller, &self.config.trusted_proxies)?;
                let mut response = stages.fetch(request, caller).await?;
                forwarding::inbound(&mut response);
                Ok(response)
            }
            Target::Gates => {
                route::make_canonical(request.uri_mut())?;
                let request = caller.admit_body(request, |body| Pace::of_request(body, limits));
                Ok(Box::pin(self.gates.handle(request, prefix)).await)
            }
            Target::Welcome => welcome::answer(&request),
        }
    }
}

impl Handler for Pipeline {
    fn handle<'a>(&'a self, request: Request, caller: &'a Caller) -> LocalBoxFuture<'a, Response> {
        let dialect = Dialect::of(&request);
        Box::pin(async move {
            match self.run(request, caller).await {
                Ok(response) => dialect.guard(response),
                Err(failure) => dialect.render(&failure),
            }
        })
    }
}
