//! Builds each worker's pipeline from the config, and again at each reload.

use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::hmac;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Fetch, Handler, Label};
use menshen_keys::KeyStore;
use menshen_metrics::{Metrics, RecordSink};
use proxy_config::{Auth, Config, HostMap, KeySource, LimitKey, Service};

use crate::auth::basic::Passwords;
use crate::auth::key_set::{self, KeySet};
use crate::auth::{
    ApiKeys, Authenticator, ForwardAuthenticator, MANAGED_KEYS, ManagedKeys, ManagedRoute,
    Revocations, Tokens, UrlSigner, ValidKeys,
};
use crate::buffered_body::BodyBuffer;
use crate::cache::{Cache, Invalidation, Storage, WorkerCache};
use crate::direct_response::PreparedResponse;
use crate::encoding::{CodecPool, CompressionMetrics, Encoding};
use crate::failover::Failover;
use crate::files::Files;
use crate::forwarding::{AddForwardedHeaders, ForgedHeaders, LoopToken};
use crate::grpc_web::GrpcWeb;
use crate::limit::{LimitPlan, Limiters, Rule};
use crate::llm::{Llm, TokenMeter};
use crate::meter::{Account, Meter, OriginMeter};
use crate::parents::Parents;
use crate::pipeline::{Pipeline, PipelineHandle, Route, Site, Target};
use crate::request_buffering::RequestBuffering;
use crate::resume::{Recordings, Relay, Resume};
use crate::rewrite::Rewrite;
use crate::route::{RewriteGuard, SiteRoutes};
use crate::route_resources::RouteResources;
use crate::upstream::{
    UpstreamRegistry, Upstreams, auth_upstream_name, parents_name, upstream_name,
};

/// What all workers share of one config.
pub struct ProxyBuilder {
    pub config: Arc<Config>,
    pub registry: UpstreamRegistry,
    /// The port that plain HTTP is redirected to.
    pub tls_port: Option<u16>,
    pub keys: KeyStore,
    pub relay: Arc<Relay>,
    bodies: BodyBuffer,
    resources: RouteResources,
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
            resources: RouteResources::new(&config, &RouteResources::default())?,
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
            resources: RouteResources::new(&config, &self.resources)?,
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
        let mut state = WorkerState {
            meter: Meter::start(telemetry, &config.telemetry),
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
        let sites = config
            .sites
            .iter()
            .zip(&plan.sites)
            .zip(&builder.resources.client_authorities);
        let sites = sites.map(|((site, rules), authorities)| {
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
                response_headers: site.response_headers.clone(),
                error_pages: site.error_pages.clone(),
                client_authorities: authorities.clone(),
                has_guards: site
                    .routes
                    .iter()
                    .any(|it| it.is_guarded() || it.rejects_all() || !it.addresses.is_empty()),
                has_internal_files: site
                    .routes
                    .iter()
                    .any(|it| matches!(&it.service, Service::Files(it) if it.internal)),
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
            asks_for_certificates: config.sites.iter().any(|it| it.client_ca.is_some()),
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
            Service::Files(settings) => {
                let RouteResources {
                    disk,
                    private_paths,
                    ..
                } = &builder.resources;
                let disk = disk.as_ref().expect("a config with files has a disk");
                let encoding = proxy_config::Upstream {
                    compress: settings.compress,
                    ..proxy_config::Upstream::new(Vec::new())
                };
                let files = Rc::new(Files::new((site, route), settings, disk, private_paths));
                Target::Files {
                    stages: Encoding::layer(&encoding, &builder.codecs, files),
                    is_internal: settings.internal,
                }
            }
            Service::Gates => Target::Local,
            Service::Redirect(to) => Target::Redirect(to.clone()),
            Service::Reply(reply) => Target::Reply(PreparedResponse::new(reply.clone())),
            Service::Welcome => Target::Welcome,
        };
        let authenticator = (route.auth.as_ref())
            .map(|auth| self.build_authenticator(builder, (site, route), auth));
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
            label: Label::intern(&route.name()),
            authenticator: authenticator.map(|authenticator| (authenticator, limiter(&first))),
            limiter: limiter(&rest),
            target,
        }
    }

    fn build_authenticator(
        &mut self,
        builder: &ProxyBuilder,
        (site, route): (&proxy_config::Site, &proxy_config::Route),
        auth: &Auth,
    ) -> Authenticator {
        match auth {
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
            Auth::Basic(users) => {
                let thread = builder
                    .resources
                    .password_thread
                    .clone()
                    .expect("a config with users has the thread");
                Authenticator::Basic(Passwords::new(users, thread, |hash| {
                    self.revocations.token_for(site, route, hash)
                }))
            }
            Auth::Jwt(settings) => {
                let keys = match &settings.keys {
                    // `RouteResources` has checked it.
                    KeySource::Text(json) => {
                        KeySet::new(key_set::parse(json.as_bytes()).unwrap_or_default(), None)
                    }
                    KeySource::Server(server, target) => {
                        let server = (self.upstreams).build(
                            &builder.registry,
                            auth_upstream_name(site, route),
                            "/",
                            server,
                        );
                        KeySet::new(Vec::new(), Some((server, target.clone())))
                    }
                };
                Authenticator::Jwt(
                    Tokens {
                        settings: (**settings).clone(),
                        keys,
                    }
                    .into(),
                )
            }
            Auth::Signed(secrets) => Authenticator::Signed(UrlSigner::new(&secrets.0)),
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
        stages = RequestBuffering::layer(settings, &builder.bodies, stages);
        let labels = [("site", &*site.name()), ("route", &route.name())];
        if settings.compress {
            stages = Rc::new(CompressionMetrics::new(
                stages,
                settings,
                &self.metrics,
                &labels,
            ));
        }
        stages = Rewrite::layer(route, settings, stages);
        if let Some(parents) = &settings.parents {
            let parents = OriginMeter {
                origins: (self.upstreams).build(
                    &builder.registry,
                    parents_name(site, route),
                    "/",
                    parents,
                ),
                site: account.clone(),
            };
            stages = Rc::new(Parents::new(
                route,
                settings,
                parents,
                stages,
                &self.cache.storage,
            ));
        }
        let with_forwarded_headers = |next| Rc::new(AddForwardedHeaders(next, loop_token.clone()));
        let caching = |next| Cache::layer(settings, &self.cache, next, (&self.metrics, &labels));
        stages = match Cache::keys_on_client(settings) {
            true => with_forwarded_headers(caching(stages)),
            false => caching(with_forwarded_headers(stages)),
        };
        stages = invalidation.layer(stages);
        stages = Resume::layer(route, settings, (&self.recordings, &builder.bodies), stages);
        if settings.grpc_web {
            stages = Rc::new(GrpcWeb(stages));
        }
        Target::Origins {
            stages: Encoding::layer(settings, &builder.codecs, stages),
            stream_types: settings.stream_types.clone(),
            loop_token,
            rewrite_guard: RewriteGuard::new(site, route),
        }
    }
}
