//! Builds each worker's pipeline from the config, and again at each reload.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::hmac;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Fetch, Handler};
use menshen_keys::KeyStore;
use menshen_metrics::{Metrics, RecordSink};
use proxy_config::{Auth, Config, HostMap, LimitKey, Service};

use crate::auth::{
    ApiKeys, Authenticator, ForwardAuthenticator, MANAGED_KEYS, ManagedKeys, ManagedRoute,
    Revocations, ValidKeys,
};
use crate::buffered_body::BodyBuffer;
use crate::cache::{Cache, Invalidation, Storage, WorkerCache};
use crate::direct_response::PreparedResponse;
use crate::encoding::{CodecPool, CompressionMetrics, Encoding};
use crate::failover::Failover;
use crate::forwarding::{AddForwardedHeaders, ForgedHeaders, LoopToken};
use crate::limit::{LimitPlan, Limiters, Rule};
use crate::llm::{Llm, TokenMeter};
use crate::meter::{Account, Meter, OriginMeter};
use crate::pipeline::{Pipeline, PipelineHandle, Route, Site, Target};
use crate::resume::{Recordings, Relay, Resume};
use crate::rewrite::Rewrite;
use crate::route::SiteRoutes;
use crate::upstream::{UpstreamRegistry, Upstreams, auth_upstream_name, upstream_name};

/// What all workers share of one config.
pub struct ProxyBuilder {
    pub config: Arc<Config>,
    pub registry: UpstreamRegistry,
    /// The port that plain HTTP is redirected to.
    pub tls_port: Option<u16>,
    pub keys: KeyStore,
    pub relay: Arc<Relay>,
    bodies: BodyBuffer,
    pub(super) codecs: CodecPool,
    pub(super) plan: LimitPlan,
    /// Makes this node's loop tokens differ from every other node's.
    pub(super) identity: hmac::Key,
    workers: usize,
}

impl ProxyBuilder {
    /// Reads the files that routes name.
    pub fn new(config: Arc<Config>, workers: usize, identity: hmac::Key) -> Result<Self> {
        Ok(Self {
            registry: UpstreamRegistry::new(&config, &UpstreamRegistry::default())?,
            tls_port: None,
            keys: KeyStore::default(),
            relay: Relay::new(&config, workers, &identity).into(),
            bodies: BodyBuffer::new(config.limits),
            codecs: CodecPool::start()?,
            plan: LimitPlan::new(&config, workers),
            config,
            identity,
            workers,
        })
    }

    /// For checking and explaining a config that no node runs.
    pub fn for_dry_run(config: Arc<Config>) -> Result<Self> {
        Ok(Self {
            // Whoever checks a config may have no right to the data folder.
            keys: KeyStore::open(&config.data_dir).unwrap_or_default(),
            ..Self::new(config, 1, hmac::Key::new(hmac::HMAC_SHA256, &[]))?
        })
    }

    /// The builder for a new config. Unchanged limits and origins keep their state.
    pub fn reload(&self, config: Arc<Config>) -> Result<Self> {
        Ok(Self {
            registry: UpstreamRegistry::new(&config, &self.registry)?,
            tls_port: self.tls_port,
            keys: self.keys.clone(),
            relay: self.relay.clone(),
            bodies: self.bodies.clone(),
            codecs: self.codecs.clone(),
            plan: LimitPlan::with_previous(Some(&self.plan), &config, self.workers),
            config,
            identity: self.identity.clone(),
            workers: self.workers,
        })
    }
}

/// One worker's request path.
pub struct Proxy {
    current: Rc<PipelineHandle>,
    state: WorkerState,
}

/// The state that survives a reload.
struct WorkerState {
    meter: Rc<Meter>,
    limiters: Limiters,
    upstreams: Upstreams,
    revocations: Revocations,
    managed_keys: Rc<ManagedKeys>,
    recordings: Rc<Recordings>,
    tokens: Rc<TokenMeter>,
    cache: Rc<WorkerCache>,
    local: Option<Rc<dyn LocalService>>,
    metrics: Metrics,
}

impl Proxy {
    /// Call this on the worker's thread.
    pub fn new(
        builder: &ProxyBuilder,
        worker: usize,
        local: Option<Rc<dyn LocalService>>,
        cache: &Arc<Storage>,
        telemetry: &dyn RecordSink,
    ) -> Self {
        let (config, metrics) = (&builder.config, telemetry.metrics());
        let sample = (config.telemetry.otlp.as_ref()).map_or(0.0, |otlp| otlp.sample);
        let mut state = WorkerState {
            meter: Meter::start(telemetry, sample),
            limiters: Limiters::new(worker, metrics),
            upstreams: Upstreams::new(config.limits, metrics),
            revocations: Revocations::default(),
            managed_keys: ManagedKeys::new(&builder.keys),
            recordings: Recordings::start(&builder.relay, worker, metrics),
            tokens: TokenMeter::new(telemetry).into(),
            cache: WorkerCache::new(cache),
            metrics: metrics.clone(),
            local,
        };
        tokio::task::spawn_local(state.managed_keys.follow_revocations());
        let current = Rc::new(PipelineHandle(state.build_pipeline(builder).into()));
        Self { current, state }
    }

    pub fn handler(&self) -> Rc<dyn Handler> {
        self.current.clone()
    }

    /// Whether it holds an answer that a client may still come back for.
    pub fn has_recordings(&self) -> bool {
        !self.state.recordings.is_empty()
    }

    /// Connects to the origins ahead of any request.
    pub fn warm(&mut self) {
        self.state.upstreams.warm();
    }

    /// Cancels the in-flight requests of every other key, and rejects their new ones.
    pub fn revoke_all_except(&mut self, valid: &ValidKeys) {
        self.state.revocations.revoke_all_except(valid);
    }

    pub fn reload(&mut self, builder: &ProxyBuilder) {
        self.revoke_all_except(&ValidKeys::from_config(&builder.config));
        drop(self.current.0.replace(self.state.build_pipeline(builder)));
        self.state.limiters.prune();
        self.state.upstreams.prune();
    }
}

impl WorkerState {
    fn build_pipeline(&mut self, builder: &ProxyBuilder) -> Rc<Pipeline> {
        let ProxyBuilder { config, plan, .. } = builder;
        let sites = config.sites.iter().zip(&plan.sites).map(|(site, rules)| {
            let site_state = (
                self.meter.site(&site.name()),
                Invalidation::new(site, &self.cache),
            );
            let routes = (site.routes.iter().zip(&rules.routes))
                .map(|(route, rules)| self.build_route(builder, site, route, rules, &site_state));
            Site {
                routes: SiteRoutes::new(site, routes),
                https_only: site.https_only,
                addresses: site.addresses.clone(),
                limiter: self.limiters.build(plan, &rules.site, &site.name()),
                account: site_state.0,
            }
        });
        Rc::new(Pipeline {
            sites: sites.collect(),
            hosts: HostMap::new(&config.sites),
            limiter: self.limiters.build(plan, &plan.node, ""),
            meter: self.meter.clone(),
            local: self.local.clone(),
            config: config.clone(),
            tls_port: builder.tls_port,
            forged_headers: ForgedHeaders::new(config),
        })
    }

    fn build_route(
        &mut self,
        builder: &ProxyBuilder,
        site: &proxy_config::Site,
        route: &proxy_config::Route,
        rules: &[Arc<Rule>],
        site_state: &(Rc<Account>, Invalidation),
    ) -> Route {
        let target = match &route.service {
            Service::Proxy(settings) => {
                self.build_origin_stages(builder, (site, route), settings, site_state)
            }
            Service::Gates => Target::Local,
            Service::Redirect(to) => Target::Redirect(to.clone()),
            Service::Reply(reply) => Target::Reply(PreparedResponse::new(reply.clone())),
            Service::Welcome => Target::Welcome,
        };
        let authenticator = route.auth.as_ref().map(|auth| match auth {
            Auth::Keys { listed, managed } => {
                let mut token_for = |hash| self.revocations.token_for(site, route, hash);
                let managed = managed.then(|| ManagedRoute {
                    keys: self.managed_keys.clone(),
                    name: upstream_name(site, route).into(),
                    revocation: token_for(MANAGED_KEYS),
                });
                Authenticator::ApiKeys(ApiKeys::new(listed, |key| token_for(key.sha256), managed))
            }
            Auth::Forward(auth) => {
                let name = auth_upstream_name(site, route);
                Authenticator::Forward(Box::new(ForwardAuthenticator {
                    loop_token: LoopToken::new(&builder.identity, &name),
                    server: self
                        .upstreams
                        .build(&builder.registry, name, "/", &auth.server),
                    settings: (**auth).clone(),
                    log: Default::default(),
                }))
            }
        });
        let comes_first =
            |rule: &Arc<Rule>| authenticator.is_some() && rule.quota.by == Some(LimitKey::Client);
        let (first, rest): (Vec<_>, Vec<_>) = rules.iter().cloned().partition(comes_first);
        let mut limiter = |rules| self.limiters.build(&builder.plan, rules, &site.name());
        let upstream = match &route.service {
            Service::Proxy(upstream) => Some(upstream),
            _ => None,
        };
        Route {
            is_llm: upstream.is_some_and(|it| it.llm.is_some()),
            needs_principal: upstream
                .is_some_and(|it| it.llm.is_some() || it.resume.is_some() || it.failover.is_on()),
            settings: route.clone(),
            authenticator: authenticator.map(|authenticator| (authenticator, limiter(&first))),
            limiter: limiter(&rest),
            target,
        }
    }

    /// A proxied route's stages, built from the origin outwards.
    fn build_origin_stages(
        &mut self,
        builder: &ProxyBuilder,
        (site, route): (&proxy_config::Site, &proxy_config::Route),
        settings: &proxy_config::Upstream,
        (account, invalidation): &(Rc<Account>, Invalidation),
    ) -> Target {
        let name = upstream_name(site, route);
        let loop_token = LoopToken::new(&builder.identity, &name);
        let origins = OriginMeter {
            origins: (self.upstreams).build(&builder.registry, name, &route.path, settings),
            site: account.clone(),
        };
        let failover = |origins| Failover::new(origins, &builder.bodies);
        let mut stages: Rc<dyn Fetch> = match settings.llm {
            Some(llm) => Rc::new(Llm::new(llm, failover(origins), site.name(), &self.tokens)),
            None if settings.failover.is_on() => Rc::new(failover(origins)),
            None => Rc::new(origins),
        };
        let labels = [("site", &*site.name()), ("route", &route.name())];
        if settings.compress {
            stages = Rc::new(CompressionMetrics::new(
                stages,
                settings,
                &self.metrics,
                &labels,
            ));
        }
        stages = Rewrite::layer(&route.path, settings, stages);
        let with_forwarded_headers = |next| Rc::new(AddForwardedHeaders(next, loop_token.clone()));
        let caching = |next| Cache::layer(settings, &self.cache, next, (&self.metrics, &labels));
        stages = match Cache::keys_on_client(settings) {
            true => with_forwarded_headers(caching(stages)),
            false => caching(with_forwarded_headers(stages)),
        };
        stages = invalidation.layer(stages);
        stages = Resume::layer(route, settings, (&self.recordings, &builder.bodies), stages);
        Target::Origins {
            stages: Encoding::layer(settings, &builder.codecs, stages),
            stream_types: settings.stream_types.clone(),
            loop_token,
        }
    }
}
