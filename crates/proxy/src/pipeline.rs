//! Runs a request through its stages: routing, authentication, limits and dispatch.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::{HeaderName, HeaderValue};
use menshen_exchange::headers::preflight_for;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Caller, Dialect, Failure, Fetch, Handler, Request, Response};
use proxy_config::{AddressRules, Config, HostMap, Redirect};

use super::auth::Revocation;
use crate::auth::{Guard, Verdict};
use crate::direct_response::Fixed;
use crate::forwarding::Mark;
use crate::limit::{Limiter, Pass, Sender, client_address};
use crate::meter::{Account, Meter, Tab};
use crate::route::SiteRoutes;
use crate::{auth, cors, direct_response, forwarding, normalise, route, welcome};

/// One worker's routes under one config.
pub struct Pipeline {
    pub(super) config: Arc<Config>,
    pub(super) hosts: HostMap,
    pub(super) sites: Vec<Site>,
    /// For requests that match no site.
    pub(super) limiter: Option<Limiter>,
    pub(super) meter: Rc<Meter>,
    /// `None` in a build without the gate API, where no route can use it.
    pub(super) local: Option<Rc<dyn LocalService>>,
    pub(super) tls_port: Option<u16>,
    pub(super) vouched: Vec<HeaderName>,
}

pub(super) struct Site {
    pub account: Rc<Account>,
    pub https_only: bool,
    pub addresses: AddressRules,
    pub routes: SiteRoutes<Route>,
    /// For requests that match no route.
    pub limiter: Option<Limiter>,
}

pub(super) struct Route {
    pub settings: proxy_config::Route,
    pub target: Target,
    /// Paired with the per-client limits, which run first so that failed attempts count too.
    pub guard: Option<(Guard, Option<Limiter>)>,
    pub limiter: Option<Limiter>,
}

impl Route {
    fn goes_by_address(&self) -> bool {
        self.settings.restricts() || self.limiter.is_some() || matches!(self.target, Target::Local)
    }
}

impl Borrow<proxy_config::Route> for Route {
    fn borrow(&self) -> &proxy_config::Route {
        &self.settings
    }
}

pub(super) enum Target {
    Origins {
        stages: Rc<dyn Fetch>,
        mark: Mark,
        stream_types: Vec<String>,
    },
    Local,
    Redirect(Redirect),
    Reply(Fixed),
    Welcome,
}

/// The route that a request matched. Its response headers apply to errors too.
struct Chosen<'a> {
    route: &'a Route,
    allowed_page: Option<HeaderValue>,
}

/// What a route's `auth` has granted.
#[derive(Default)]
struct Authorized {
    /// From the limits that come before the check.
    pass: Option<Pass>,
    key: Option<Rc<str>>,
    revoked: Option<Revocation>,
}

impl Pipeline {
    /// A request is routed, authorized, admitted under the limits, and then dispatched.
    async fn run<'a>(
        &'a self,
        request: &mut Request,
        caller: &Caller,
        tab: &mut Tab,
        chosen: &mut Option<Chosen<'a>>,
    ) -> Result<Response, Failure> {
        menshen_runtime::panic_guard::fault("request");
        let site = self.site(request, caller)?;
        tab.charge(&site.account);
        // Early data may have a spoofed address, so no address rule may see it yet.
        if !site.addresses.is_empty() || self.trusts(caller.address.ip()) {
            caller.prove().await?;
        }
        if !site.addresses.admit(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if site.https_only
            && !direct_response::is_secure(request, caller, &self.config.trusted_proxies)
        {
            return direct_response::to_https(request, self.tls_port);
        }

        let route = chosen.insert(self.route(site, request, caller)?).route;
        if caller.is_unproven() && route.goes_by_address() {
            caller.prove().await?;
        }
        if let Some(response) = self.screen(route, request, caller, tab)? {
            return Ok(response);
        }

        let Authorized { pass, key, revoked } = match &route.guard {
            Some(guard) => match Box::pin(self.authorize(guard, request, caller)).await? {
                ControlFlow::Continue(authorized) => authorized,
                ControlFlow::Break(refusal) => return Ok(refusal),
            },
            None => Authorized::default(),
        };
        key.iter().for_each(|key| tab.with_key(key));
        tab.count_upload(request.body_mut());
        if let Some(limit) = route.settings.max_body.filter(|_| !caller.websocket) {
            auth::bound(request.body_mut(), limit)?;
        }

        let pass = match self.admit(&route.limiter, pass, key.as_deref(), request, caller) {
            Err(failure) if matches!(route.target, Target::Local) => {
                tab.refuse(&failure);
                return Ok(self.local()?.rate_limited(
                    &failure,
                    Dialect::of(request),
                    &caller.trail,
                ));
            }
            pass => pass?,
        };
        pass.iter().for_each(|pass| pass.upload(request));

        let response = self.dispatch(route, revoked, request, caller).await?;
        Ok(match pass {
            Some(pass) => pass.download(response),
            None => response,
        })
    }

    /// Normalises the request, and finds its client and its site.
    fn site(&self, request: &mut Request, caller: &Caller) -> Result<&Site, Failure> {
        let (limits, trusted) = (&self.config.limits, &self.config.trusted_proxies);
        let site = self
            .hosts
            .site_of(normalise::request(request, caller, limits)?);
        if !trusted.is_empty() {
            (caller.client).set(client_address(
                caller.address.ip(),
                request.headers(),
                trusted,
            ));
        }
        if let Some(certificate) = caller.link.as_ref().and_then(|it| it.certificate.get()) {
            request.extensions_mut().insert(certificate);
        }
        let Some(site) = site.and_then(|index| self.sites.get(index)) else {
            self.admit(&self.limiter, None, None, request, caller)?;
            return Err(Failure::UnknownHost);
        };
        Ok(site)
    }

    fn route<'a>(
        &self,
        site: &'a Site,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<Chosen<'a>, Failure> {
        let is_known = |request: &_| {
            self.local
                .as_ref()
                .is_some_and(|it| it.is_authenticated(request))
        };
        let route = site.routes.select(request, is_known).or_else(|failure| {
            (self.admit(&site.limiter, None, None, request, caller)).and(Err(failure))
        })?;
        let allowed_page =
            (route.settings.cors.as_ref()).and_then(|it| cors::allowed(it, request.headers()));
        Ok(Chosen {
            route,
            allowed_page,
        })
    }

    /// Checks that need no credentials. They answer a preflight, or a request on its last hop.
    fn screen(
        &self,
        route: &Route,
        request: &mut Request,
        caller: &Caller,
        tab: &mut Tab,
    ) -> Result<Option<Response>, Failure> {
        if !route.settings.addresses.admit(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if let Some(cors) = &route.settings.cors
            && let Some(method) = preflight_for(request)
        {
            return Ok(Some(cors::preflight(cors, request, method)));
        }
        match &route.target {
            Target::Origins { mark, .. } => {
                mark.check(request.headers())?;
                return forwarding::last_hop(request);
            }
            Target::Local => tab.at_local_service(self.local()?, request),
            _ => {}
        }
        Ok(None)
    }

    async fn authorize(
        &self,
        (guard, by_client): &(Guard, Option<Limiter>),
        request: &mut Request,
        caller: &Caller,
    ) -> Result<ControlFlow<Response, Authorized>, Failure> {
        let pass = self.admit(by_client, None, None, request, caller)?;
        forwarding::outbound(request, caller, &self.config.trusted_proxies, &self.vouched);
        Ok(match guard.check(request, caller).await? {
            Verdict::Pass(key, revoked) => ControlFlow::Continue(Authorized { pass, key, revoked }),
            Verdict::Refuse(response) => ControlFlow::Break(response),
        })
    }

    async fn dispatch(
        &self,
        route: &Route,
        revoked: Option<Revocation>,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let prefix = &*route.settings.path;
        match &route.target {
            Target::Origins { stages, .. } => {
                if route.guard.is_none() {
                    forwarding::outbound(
                        request,
                        caller,
                        &self.config.trusted_proxies,
                        &self.vouched,
                    );
                }
                let fetching = stages.fetch(std::mem::take(request), caller);
                let mut response = match revoked {
                    Some(revoked) => Box::pin(revoked.bound(fetching)).await?,
                    None => fetching.await?,
                };
                forwarding::inbound(&mut response);
                Ok(response)
            }
            Target::Local => {
                if Dialect::of(request) != Dialect::Grpc {
                    route::make_canonical(request.uri_mut())?;
                }
                let limits = &self.config.limits;
                Ok(self
                    .local()?
                    .handle(std::mem::take(request), prefix, limits, caller)
                    .await)
            }
            Target::Redirect(to) => direct_response::redirect(to, prefix, request),
            Target::Reply(fixed) => Ok(fixed.response()),
            Target::Welcome => welcome::answer(request),
        }
    }

    fn local(&self) -> Result<&dyn LocalService, Failure> {
        self.local.as_deref().ok_or(Failure::NoRoute)
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.config
            .trusted_proxies
            .iter()
            .any(|range| range.contains(&peer))
    }

    /// Applies the limiter, if there is one, and adds what it grants to `permit`.
    fn admit(
        &self,
        limiter: &Option<Limiter>,
        pass: Option<Pass>,
        key: Option<&str>,
        request: &Request,
        caller: &Caller,
    ) -> Result<Option<Pass>, Failure> {
        let Some(limiter) = limiter else {
            return Ok(pass);
        };
        let local = self.local.as_ref().filter(|_| limiter.counts_gates());
        let principal = local.and_then(|it| it.principal(request));
        let sender = Sender {
            peer: caller.address.ip(),
            headers: request.headers(),
            gate: principal.as_ref().map(|it| &*it.id),
            key,
            config: &self.config,
        };
        // Authentication may have been slow, and a bucket's time must not run backwards.
        let now = if key.is_some() || pass.is_some() {
            tokio::time::Instant::now()
        } else {
            caller.trail.started.into()
        };
        limiter
            .extend(pass.unwrap_or_default(), sender, now)
            .map(Some)
    }
}

impl<'a> Chosen<'a> {
    /// Returns the route's `stream_types`.
    fn finish(self, response: &mut Response) -> &'a [String] {
        let (settings, headers) = (&self.route.settings, response.headers_mut());
        if let Some(rules) = &settings.cors {
            cors::answer(rules, self.allowed_page, headers);
        }
        for name in &settings.response_headers.remove {
            headers.remove(name);
        }
        for (name, value) in &settings.response_headers.set {
            headers.insert(name, value.clone());
        }
        match &self.route.target {
            Target::Origins { stream_types, .. } => stream_types,
            _ => &[],
        }
    }
}

/// A worker's current pipeline. A request keeps the pipeline that it began on across a reload.
pub struct Switch(pub(super) RefCell<Rc<Pipeline>>);

impl Handler for Switch {
    fn handle<'a>(
        &'a self,
        mut request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response> {
        let (pipeline, dialect) = (self.0.borrow().clone(), Dialect::of(&request));
        Box::pin(async move {
            let (mut tab, mut chosen) = (Tab::open(&pipeline.meter, &request, caller), None);
            let outcome = pipeline
                .run(&mut request, caller, &mut tab, &mut chosen)
                .await;
            let is_refusal = outcome.is_err();
            let mut response = outcome.unwrap_or_else(|failure| {
                let trace_id = caller.trail.trace_id().to_string();
                tab.refuse(&failure);
                dialect.render_with(&failure, |problem| problem.with("trace_id", trace_id))
            });
            let stream_types = chosen.map_or(&[][..], |chosen| chosen.finish(&mut response));
            // Metered before `wrap_body_errors`, which would make a failed call look complete.
            tab.answer(&mut response, stream_types);
            if is_refusal {
                response
            } else {
                dialect.guard(response)
            }
        })
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.0.borrow().trusts(peer)
    }
}
