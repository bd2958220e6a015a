//! Runs a request through its stages: routing, authentication, limits and dispatch.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use menshen_exchange::headers::names::X_ACCEL_REDIRECT;
use menshen_exchange::headers::preflight_method;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{
    Caller, ErrorFormat, Failure, Fetch, Handler, Headers, Label, Request, Response,
};
use menshen_llm::ErrorShape;
use menshen_net::tls::ClientAuthorities;
use proxy_config::{
    AddressRules, CLIENT_SUBJECT_HEADER, Config, ErrorPages, HeaderEdits, HostMap, Redirect,
};

use super::auth::RevocationToken;
use crate::auth::{AuthResult, Authenticator, ClientSubject, Principal};
use crate::direct_response::PreparedResponse;
use crate::files::{accel, guards};
use crate::forwarding::{ForgedHeaders, LoopToken};
use crate::limit::{Limiter, Permit, RequestSource, client_address};
use crate::matched::Matched;
use crate::meter::{Account, Meter, RequestMeter};
use crate::parents::TIER;
use crate::route::{RewriteGuard, SiteRoutes};
use crate::{
    auth, cors, direct_response, error_page, forwarding, header_variables, normalise, route,
    welcome,
};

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
    pub(super) forged_headers: ForgedHeaders,
    /// Whether any site has `client_ca`.
    pub(super) asks_for_certificates: bool,
}

pub(super) struct Site {
    pub account: Rc<Account>,
    pub https_only: bool,
    pub addresses: AddressRules,
    pub routes: SiteRoutes<Route>,
    /// For requests that match no route.
    pub limiter: Option<Limiter>,
    pub response_headers: HeaderEdits,
    pub error_pages: ErrorPages,
    pub client_authorities: Option<ClientAuthorities>,
    pub has_internal_files: bool,
    pub has_guards: bool,
}

pub(super) struct Route {
    pub settings: proxy_config::Route,
    pub label: &'static Label,
    pub target: Target,
    /// Paired with the per-client limits, which run first so that failed attempts count too.
    pub authenticator: Option<(Authenticator, Option<Limiter>)>,
    pub limiter: Option<Limiter>,
    pub is_llm: bool,
    /// Whether its stages read the [`Principal`].
    pub needs_principal: bool,
}

impl Route {
    fn depends_on_client_address(&self) -> bool {
        self.settings.has_restrictions()
            || self.limiter.is_some()
            || matches!(self.target, Target::Local)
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
        loop_token: LoopToken,
        stream_types: Vec<String>,
        rewrite_guard: Option<Box<RewriteGuard>>,
    },
    Files {
        stages: Rc<dyn Fetch>,
        is_internal: bool,
    },
    Local,
    Redirect(Redirect),
    Reply(PreparedResponse),
    Welcome,
}

/// What a route's `auth` has granted.
#[derive(Default)]
struct Authorized {
    /// From the limits that come before the check.
    permit: Option<Permit>,
    key: Option<Rc<str>>,
    revocation: Option<RevocationToken>,
    cookies: Headers,
}

impl Pipeline {
    /// A request is routed, authorized, admitted under the limits, and then dispatched.
    async fn run<'a>(
        &'a self,
        request: &mut Request,
        caller: &Caller,
        request_meter: &mut RequestMeter,
        matched: &mut Matched<'a>,
    ) -> Result<Response, Failure> {
        menshen_runtime::panic_guard::fail_point("request");
        let site = self.match_site(request, caller)?;
        request_meter.set_site(&site.account, caller);
        matched.site = Some(site);
        // Early data may have a spoofed address, so no address rule may see it yet.
        if !site.addresses.is_empty() || self.trusts(caller.address.ip()) {
            caller.wait_for_handshake().await?;
        }
        if !site.addresses.allows(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if site.https_only
            && !direct_response::is_secure(request, caller, &self.config.trusted_proxies)
        {
            return direct_response::to_https(request, self.tls_port);
        }
        if self.asks_for_certificates {
            Box::pin(self.check_certificate(site, request, caller)).await?;
        }

        let route = self.match_route(site, request, caller, matched)?;
        request_meter.set_route(route.label);
        if caller.is_handshake_pending() && route.depends_on_client_address() {
            caller.wait_for_handshake().await?;
        }
        if let Some(response) = self.pre_auth_checks(route, request, caller, request_meter)? {
            return Ok(response);
        }

        let Authorized {
            permit,
            key,
            revocation,
            cookies,
        } = match &route.authenticator {
            Some(authenticator) => {
                match Box::pin(self.authorize(route, authenticator, request, caller)).await? {
                    ControlFlow::Continue(authorized) => authorized,
                    ControlFlow::Break(refusal) => return Ok(refusal),
                }
            }
            None => Authorized::default(),
        };
        matched.cookies = cookies;
        key.iter().for_each(|key| request_meter.set_api_key(key));
        request_meter.meter_request_body(request.body_mut());
        if let Some(limit) = route.settings.max_body.filter(|_| !caller.websocket) {
            auth::limit_body(request.body_mut(), limit)?;
        }

        let permit = match self.admit(&route.limiter, permit, key.as_deref(), request, caller) {
            Err(failure) if matches!(route.target, Target::Local) => {
                request_meter.on_rejected(&failure);
                return Ok(self.local()?.rate_limited(
                    &failure,
                    ErrorFormat::for_request(request),
                    &caller.context,
                ));
            }
            permit => permit?,
        };
        permit
            .iter()
            .for_each(|permit| permit.wrap_request(request));

        let response = self
            .dispatch((site, route), revocation, request, caller)
            .await?;
        Ok(match permit {
            Some(permit) => permit.wrap_response(response),
            None => response,
        })
    }

    /// Normalises the request, and finds its client and its site.
    fn match_site(&self, request: &mut Request, caller: &Caller) -> Result<&Site, Failure> {
        let (limits, trusted) = (&self.config.limits, &self.config.trusted_proxies);
        let site = self
            .hosts
            .find_site(normalise::request(request, caller, limits)?);
        if !trusted.is_empty() {
            (caller.client).set(client_address(
                caller.address.ip(),
                request.headers(),
                trusted,
            ));
        }
        if let Some(certificate) = caller
            .connection
            .as_ref()
            .and_then(|it| it.certificate.get())
        {
            request.extensions_mut().insert(certificate);
        }
        let Some(site) = site.and_then(|index| self.sites.get(index)) else {
            self.admit(&self.limiter, None, None, request, caller)?;
            return Err(Failure::UnknownHost);
        };
        Ok(site)
    }

    async fn check_certificate(
        &self,
        site: &Site,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<(), Failure> {
        let Some(authorities) = &site.client_authorities else {
            caller
                .connection
                .iter()
                .for_each(|it| it.has_had_open_site.set(true));
            return Ok(());
        };
        caller.wait_for_handshake().await?;
        let subject = auth::check_certificate(authorities, caller).or_else(|failure| {
            (self.admit(&site.limiter, None, None, request, caller)).and(Err(failure))
        })?;
        request.extensions_mut().insert(subject);
        Ok(())
    }

    fn sanitize(&self, request: &mut Request, caller: &Caller) {
        forwarding::sanitize_request(
            request,
            caller,
            &self.config.trusted_proxies,
            &self.forged_headers,
        );
        if self.asks_for_certificates
            && let Some(ClientSubject(subject)) = request.head.extensions.get()
        {
            request
                .head
                .headers
                .append(&CLIENT_SUBJECT_HEADER, &**subject);
        }
    }

    #[inline]
    fn prepare_edits(&self, matched: &mut Matched<'_>, request: &Request, caller: &Caller) {
        let Some(edits) = matched.edits().filter(|it| !it.is_empty()) else {
            return;
        };
        matched.is_from_edge = request.headers().contains_key(TIER);
        if !edits.variable.is_empty() {
            let is_secure =
                direct_response::is_secure(request, caller, &self.config.trusted_proxies);
            matched.variables =
                header_variables::render(&edits.variable, request, caller, is_secure);
        }
    }

    fn match_route<'a>(
        &self,
        site: &'a Site,
        request: &mut Request,
        caller: &Caller,
        matched: &mut Matched<'a>,
    ) -> Result<&'a Route, Failure> {
        let is_known = |request: &_| {
            self.local
                .as_ref()
                .is_some_and(|it| it.is_authenticated(request))
        };
        let route = site.routes.select(request, is_known).or_else(|failure| {
            (self.admit(&site.limiter, None, None, request, caller)).and(Err(failure))
        })?;
        matched.allowed_origin = (route.settings.cors.as_ref())
            .and_then(|it| cors::allowed_origin(it, request.headers()));
        matched.error_shape = route.is_llm.then(|| ErrorShape::for_head(&request.head));
        matched.route = Some(route);
        self.prepare_edits(matched, request, caller);
        Ok(route)
    }

    /// Checks that need no credentials. They answer a preflight, or a request on its last hop.
    fn pre_auth_checks(
        &self,
        route: &Route,
        request: &mut Request,
        caller: &Caller,
        request_meter: &mut RequestMeter,
    ) -> Result<Option<Response>, Failure> {
        if !route.settings.addresses.allows(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if let Some(cors) = &route.settings.cors
            && let Some(method) = preflight_method(request)
        {
            return Ok(Some(cors::preflight(cors, request, method)));
        }
        match &route.target {
            Target::Origins { loop_token, .. } => {
                loop_token.check(request.headers())?;
                return forwarding::check_last_hop(request);
            }
            Target::Local => request_meter.set_local_service(self.local()?, request),
            _ => {}
        }
        Ok(None)
    }

    async fn authorize(
        &self,
        route: &Route,
        (authenticator, by_client): &(Authenticator, Option<Limiter>),
        request: &mut Request,
        caller: &Caller,
    ) -> Result<ControlFlow<Response, Authorized>, Failure> {
        let permit = self.admit(by_client, None, None, request, caller)?;
        self.sanitize(request, caller);
        Ok(match authenticator.check(request, caller).await? {
            AuthResult::Allow(identity, cookies) => {
                if let Some(identity) = identity.as_ref().filter(|_| route.needs_principal) {
                    request.extensions_mut().insert(Principal::from(identity));
                }
                let (key, revocation) = identity.map(|it| (it.name, it.revocation)).unzip();
                ControlFlow::Continue(Authorized {
                    permit,
                    key,
                    revocation: revocation.flatten(),
                    cookies,
                })
            }
            AuthResult::Deny(response) => ControlFlow::Break(response),
        })
    }

    async fn dispatch(
        &self,
        (site, route): (&Site, &Route),
        revocation: Option<RevocationToken>,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let prefix = &*route.settings.path;
        match &route.target {
            Target::Origins {
                stages,
                rewrite_guard,
                ..
            } => {
                if let Some(guard) = rewrite_guard {
                    guard.check(&site.routes, &route.settings, request)?;
                }
                if route.authenticator.is_none() {
                    self.sanitize(request, caller);
                }
                let kept = site.has_internal_files.then(|| accel::keep(request));
                let fetching = stages.fetch(std::mem::take(request), caller);
                let mut response = match revocation {
                    Some(revocation) => Box::pin(revocation.run_until_revoked(fetching)).await?,
                    None => fetching.await?,
                };
                if response.headers().contains_key(X_ACCEL_REDIRECT) {
                    return Box::pin(accel::follow(site, kept, response.head.headers, caller))
                        .await;
                }
                forwarding::sanitize_response(&mut response);
                Ok(response)
            }
            Target::Files {
                is_internal: true, ..
            } => Err(Failure::NoRoute),
            Target::Files { stages, .. } => {
                if site.has_guards
                    && let Some(redirect) =
                        guards::check_other_urls(site, &route.settings, request)?
                {
                    return Ok(redirect);
                }
                stages.fetch(std::mem::take(request), caller).await
            }
            Target::Local => {
                if ErrorFormat::for_request(request) != ErrorFormat::Grpc {
                    route::make_canonical(request.uri_mut())?;
                }
                let limits = &self.config.limits;
                Ok(self
                    .local()?
                    .handle(std::mem::take(request), prefix, limits, caller)
                    .await)
            }
            Target::Redirect(to) => direct_response::redirect(to, &route.settings, request),
            Target::Reply(fixed) => Ok(fixed.response()),
            Target::Welcome => welcome::respond(request),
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
        permit: Option<Permit>,
        key: Option<&str>,
        request: &Request,
        caller: &Caller,
    ) -> Result<Option<Permit>, Failure> {
        let Some(limiter) = limiter else {
            return Ok(permit);
        };
        let local = self.local.as_ref().filter(|_| limiter.is_keyed_by_gate());
        let principal = local.and_then(|it| it.principal(request));
        let source = RequestSource {
            peer: caller.address.ip(),
            headers: request.headers(),
            gate: principal.as_ref().map(|it| &*it.id),
            key,
            config: &self.config,
        };
        // Authentication may have been slow, and a bucket's time must not run backwards.
        let now = if key.is_some() || permit.is_some() {
            tokio::time::Instant::now()
        } else {
            caller.context.started.into()
        };
        limiter
            .admit_with(permit.unwrap_or_default(), source, now)
            .map(Some)
    }
}

/// A worker's current pipeline. A request keeps the pipeline that it began on across a reload.
pub struct PipelineHandle(pub(super) RefCell<Rc<Pipeline>>);

impl Handler for PipelineHandle {
    fn handle<'a>(
        &'a self,
        mut request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Response> {
        let (pipeline, error_format) =
            (self.0.borrow().clone(), ErrorFormat::for_request(&request));
        Box::pin(async move {
            let mut request_meter = RequestMeter::start(&pipeline.meter, &request, caller);
            let (mut matched, wants_page) = (Matched::default(), error_page::is_wanted(&request));
            let outcome = pipeline
                .run(&mut request, caller, &mut request_meter, &mut matched)
                .await;
            if matched.route.is_none() {
                pipeline.prepare_edits(&mut matched, &request, caller);
            }
            let is_refusal = outcome.is_err();
            let mut response = outcome.unwrap_or_else(|failure| {
                request_meter.on_rejected(&failure);
                matched.render(&failure, error_format, wants_page, caller)
            });
            let stream_types = matched.finish(&mut response, caller);
            // Metered before `wrap_body_errors`, which would make a failed call look complete.
            request_meter.on_response(&mut response, stream_types);
            if is_refusal {
                response
            } else {
                error_format.wrap_body_errors(response)
            }
        })
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.0.borrow().trusts(peer)
    }
}
