//! Builds each worker's pipeline from the config, and again at each reload.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::hmac;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Fetch, Handler};
use menshen_metrics::{Metrics, RecordSink};
use proxy_config::{Auth, By, Config, HostMap, Service};

use crate::auth::{Forward, Guard, Keys, Revocations, ValidKeys};
use crate::cache::{Cache, Invalidation, Recent, Storage};
use crate::direct_response::Fixed;
use crate::encoding::{Census, Encoding, Pool};
use crate::forwarding;
use crate::forwarding::{Introducing, Mark};
use crate::limit::{Limiters, Plan, Rule};
use crate::meter::{Account, Meter, OriginMeter};
use crate::pipeline::{Pipeline, Route, Site, Switch, Target};
use crate::rewrite::Rewriting;
use crate::route::SiteRoutes;
use crate::upstream::{Atlas, Upstreams, auth_name, origins_name};

/// What all workers share of one config.
pub struct Blueprint {
    pub config: Arc<Config>,
    pub atlas: Atlas,
    /// The port that plain HTTP is redirected to.
    pub tls_port: Option<u16>,
    pub(super) codecs: Pool,
    pub(super) plan: Plan,
    /// Makes this node's loop tokens differ from every other node's.
    pub(super) identity: hmac::Key,
    workers: usize,
}

impl Blueprint {
    /// Reads the files that routes name.
    pub fn new(config: Arc<Config>, workers: usize, identity: hmac::Key) -> Result<Self> {
        Ok(Self {
            atlas: Atlas::new(&config, &Atlas::default())?,
            tls_port: None,
            codecs: Pool::start()?,
            plan: Plan::new(&config, workers),
            config,
            identity,
            workers,
        })
    }

    /// For checking and explaining a config that no node runs.
    pub fn on_paper(config: Arc<Config>) -> Result<Self> {
        Self::new(config, 1, hmac::Key::new(hmac::HMAC_SHA256, &[]))
    }

    /// The builder for a new config. Unchanged limits and origins keep their state.
    pub fn next(&self, config: Arc<Config>) -> Result<Self> {
        Ok(Self {
            atlas: Atlas::new(&config, &self.atlas)?,
            tls_port: self.tls_port,
            codecs: self.codecs.clone(),
            plan: Plan::after(Some(&self.plan), &config, self.workers),
            config,
            identity: self.identity.clone(),
            workers: self.workers,
        })
    }
}

/// One worker's request path.
pub struct Proxy {
    switch: Rc<Switch>,
    parts: Parts,
}

/// The state that survives a reload.
struct Parts {
    meter: Rc<Meter>,
    limiters: Limiters,
    upstreams: Upstreams,
    revocations: Revocations,
    cache: Rc<Recent>,
    local: Option<Rc<dyn LocalService>>,
    metrics: Metrics,
}

impl Proxy {
    /// Call this on the worker's thread.
    pub fn new(
        blueprint: &Blueprint,
        worker: usize,
        local: Option<Rc<dyn LocalService>>,
        cache: &Arc<Storage>,
        telemetry: &dyn RecordSink,
    ) -> Self {
        let (config, metrics) = (&blueprint.config, telemetry.metrics());
        let sample = (config.telemetry.otlp.as_ref()).map_or(0.0, |otlp| otlp.sample);
        let mut parts = Parts {
            meter: Meter::start(telemetry, sample),
            limiters: Limiters::new(worker, metrics),
            upstreams: Upstreams::new(config.limits, metrics),
            revocations: Revocations::default(),
            cache: Recent::new(cache),
            metrics: metrics.clone(),
            local,
        };
        let switch = Rc::new(Switch(parts.pipeline(blueprint).into()));
        Self { switch, parts }
    }

    pub fn handler(&self) -> Rc<dyn Handler> {
        self.switch.clone()
    }

    /// Connects to the origins ahead of any request.
    pub fn warm(&mut self) {
        self.parts.upstreams.warm();
    }

    /// Cancels the in-flight requests of every other key, and rejects their new ones.
    pub fn keep_only(&mut self, valid: &ValidKeys) {
        self.parts.revocations.keep_only(valid);
    }

    pub fn reload(&mut self, blueprint: &Blueprint) {
        self.keep_only(&ValidKeys::of(&blueprint.config));
        drop(self.switch.0.replace(self.parts.pipeline(blueprint)));
        self.parts.limiters.forget_unused();
        self.parts.upstreams.forget_unused();
    }
}

impl Parts {
    fn pipeline(&mut self, blueprint: &Blueprint) -> Rc<Pipeline> {
        let Blueprint { config, plan, .. } = blueprint;
        let sites = config.sites.iter().zip(&plan.sites).map(|(site, rules)| {
            let of_site = (
                self.meter.site(&site.name()),
                Invalidation::of(site, &self.cache),
            );
            let routes = (site.routes.iter().zip(&rules.routes))
                .map(|(route, rules)| self.route(blueprint, site, route, rules, &of_site));
            Site {
                routes: SiteRoutes::new(site, routes),
                https_only: site.https_only,
                addresses: site.addresses.clone(),
                limiter: self.limiters.of(plan, &rules.site, &site.name()),
                account: of_site.0,
            }
        });
        Rc::new(Pipeline {
            sites: sites.collect(),
            hosts: HostMap::new(&config.sites),
            limiter: self.limiters.of(plan, &plan.node, ""),
            meter: self.meter.clone(),
            local: self.local.clone(),
            config: config.clone(),
            tls_port: blueprint.tls_port,
            vouched: forwarding::vouched(config),
        })
    }

    fn route(
        &mut self,
        blueprint: &Blueprint,
        site: &proxy_config::Site,
        route: &proxy_config::Route,
        rules: &[Arc<Rule>],
        of_site: &(Rc<Account>, Invalidation),
    ) -> Route {
        let target = match &route.service {
            Service::Proxy(settings) => self.origins(blueprint, (site, route), settings, of_site),
            Service::Gates => Target::Local,
            Service::Redirect(to) => Target::Redirect(to.clone()),
            Service::Reply(reply) => Target::Reply(Fixed::new(reply.clone())),
            Service::Welcome => Target::Welcome,
        };
        let guard = route.auth.as_ref().map(|auth| match auth {
            Auth::Keys(keys) => {
                Guard::Keys(Keys::new(keys, |key| self.revocations.of(site, route, key)))
            }
            Auth::Forward(auth) => {
                let name = auth_name(site, route);
                Guard::Forward(Box::new(Forward {
                    mark: Mark::new(&blueprint.identity, &name),
                    server: Box::new(self.upstreams.build(&blueprint.atlas, name, &auth.server)),
                    settings: (**auth).clone(),
                    log: Default::default(),
                }))
            }
        });
        let comes_first = |rule: &Arc<Rule>| guard.is_some() && rule.quota.by == Some(By::Client);
        let (first, rest): (Vec<_>, Vec<_>) = rules.iter().cloned().partition(comes_first);
        let mut limiter = |rules| self.limiters.of(&blueprint.plan, rules, &site.name());
        Route {
            settings: route.clone(),
            guard: guard.map(|guard| (guard, limiter(&first))),
            limiter: limiter(&rest),
            target,
        }
    }

    /// A proxied route's stages, built from the origin outwards.
    fn origins(
        &mut self,
        blueprint: &Blueprint,
        (site, route): (&proxy_config::Site, &proxy_config::Route),
        settings: &proxy_config::Upstream,
        (account, invalidation): &(Rc<Account>, Invalidation),
    ) -> Target {
        let name = origins_name(site, route);
        let mark = Mark::new(&blueprint.identity, &name);
        let mut stages: Rc<dyn Fetch> = Rc::new(OriginMeter {
            origins: self.upstreams.build(&blueprint.atlas, name, settings),
            site: account.clone(),
        });
        let labels = [("site", &*site.name()), ("route", &route.name())];
        if settings.compress {
            stages = Rc::new(Census::new(stages, settings, &self.metrics, &labels));
        }
        stages = Rewriting::layer(&route.path, settings, stages);
        let introducing = |next| Rc::new(Introducing(next, mark.clone()));
        let caching = |next| Cache::layer(settings, &self.cache, next, (&self.metrics, &labels));
        stages = match Cache::keys_on_client(settings) {
            true => introducing(caching(stages)),
            false => caching(introducing(stages)),
        };
        stages = invalidation.layer(stages);
        Target::Origins {
            stages: Encoding::layer(settings, &blueprint.codecs, stages),
            stream_types: settings.stream_types.clone(),
            mark,
        }
    }
}
