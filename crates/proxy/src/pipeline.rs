//! Runs a request through its stages: routing, authentication, limits and dispatch.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::HeaderValue;
use menshen_exchange::headers::preflight_method;
use menshen_exchange::local_service::LocalService;
use menshen_exchange::{Caller, ErrorFormat, Failure, Fetch, Handler, Request, Response};
use menshen_llm::ErrorShape;
use proxy_config::{AddressRules, Config, HostMap, Redirect};

use super::auth::RevocationToken;
use crate::auth::{AuthResult, Authenticator, Principal};
use crate::direct_response::PreparedResponse;
use crate::forwarding::{ForgedHeaders, LoopToken};
use crate::limit::{Limiter, Permit, RequestSource, client_address};
use crate::meter::{Account, Meter, RequestMeter};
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
    pub(super) forged_headers: ForgedHeaders,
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
    },
    Local,
    Redirect(Redirect),
    Reply(PreparedResponse),
    Welcome,
}

/// The route that a request matched. Its response headers apply to errors too.
struct MatchedRoute<'a> {
    route: &'a Route,
    allowed_origin: Option<HeaderValue>,
    /// On a route with `llm`.
    error_shape: Option<ErrorShape>,
}

/// What a route's `auth` has granted.
#[derive(Default)]
struct Authorized {
    /// From the limits that come before the check.
    permit: Option<Permit>,
    key: Option<Rc<str>>,
    revocation: Option<RevocationToken>,
}

impl Pipeline {
    /// A request is routed, authorized, admitted under the limits, and then dispatched.
    async fn run<'a>(
        &'a self,
        request: &mut Request,
        caller: &Caller,
        request_meter: &mut RequestMeter,
        matched: &mut Option<MatchedRoute<'a>>,
    ) -> Result<Response, Failure> {
        menshen_runtime::panic_guard::fail_point("request");
        let site = self.match_site(request, caller)?;
        request_meter.set_site(&site.account, caller);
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

        let route = matched
            .insert(self.match_route(site, request, caller)?)
            .route;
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
        } = match &route.authenticator {
            Some(authenticator) => {
                match Box::pin(self.authorize(route, authenticator, request, caller)).await? {
                    ControlFlow::Continue(authorized) => authorized,
                    ControlFlow::Break(refusal) => return Ok(refusal),
                }
            }
            None => Authorized::default(),
        };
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

        let response = self.dispatch(route, revocation, request, caller).await?;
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

    fn match_route<'a>(
        &self,
        site: &'a Site,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<MatchedRoute<'a>, Failure> {
        let is_known = |request: &_| {
            self.local
                .as_ref()
                .is_some_and(|it| it.is_authenticated(request))
        };
        let route = site.routes.select(request, is_known).or_else(|failure| {
            (self.admit(&site.limiter, None, None, request, caller)).and(Err(failure))
        })?;
        let allowed_origin = (route.settings.cors.as_ref())
            .and_then(|it| cors::allowed_origin(it, request.headers()));
        Ok(MatchedRoute {
            route,
            allowed_origin,
            error_shape: route.is_llm.then(|| ErrorShape::for_head(&request.head)),
        })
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
        forwarding::sanitize_request(
            request,
            caller,
            &self.config.trusted_proxies,
            &self.forged_headers,
        );
        Ok(match authenticator.check(request, caller).await? {
            AuthResult::Allow(identity) => {
                if let Some(identity) = identity.as_ref().filter(|_| route.needs_principal) {
                    request.extensions_mut().insert(Principal::from(identity));
                }
                let (key, revocation) = identity.map(|it| (it.name, it.revocation)).unzip();
                ControlFlow::Continue(Authorized {
                    permit,
                    key,
                    revocation: revocation.flatten(),
                })
            }
            AuthResult::Deny(response) => ControlFlow::Break(response),
        })
    }

    async fn dispatch(
        &self,
        route: &Route,
        revocation: Option<RevocationToken>,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let prefix = &*route.settings.path;
        match &route.target {
            Target::Origins { stages, .. } => {
                if route.authenticator.is_none() {
                    forwarding::sanitize_request(
                        request,
                        caller,
                        &self.config.trusted_proxies,
                        &self.forged_headers,
                    );
                }
                let fetching = stages.fetch(std::mem::take(request), caller);
                let mut response = match revocation {
                    Some(revocation) => Box::pin(revocation.run_until_revoked(fetching)).await?,
                    None => fetching.await?,
                };
                forwarding::sanitize_response(&mut response);
                Ok(response)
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
            Target::Redirect(to) => direct_response::redirect(to, prefix, request),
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

impl<'a> MatchedRoute<'a> {
    /// Applies the route's CORS rules and header edits, and returns its `stream_types`.
    fn apply_response_headers(self, response: &mut Response) -> &'a [String] {
        let (settings, headers) = (&self.route.settings, response.headers_mut());
        if let Some(rules) = &settings.cors {
            cors::apply_response_headers(rules, self.allowed_origin, headers);
        }
        for name in &settings.response_headers.remove {
            headers.remove(name);
        }
        for (name, value) in &settings.response_headers.set {
            headers.insert(name, value);
        }
        match &self.route.target {
            Target::Origins { stream_types, .. } => stream_types,
            _ => &[],
        }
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
            let (mut request_meter, mut matched) =
                (RequestMeter::start(&pipeline.meter, &request, caller), None);
            let outcome = pipeline
                .run(&mut request, caller, &mut request_meter, &mut matched)
                .await;
            let is_refusal = outcome.is_err();
            let mut response = outcome.unwrap_or_else(|failure| {
                let trace_id = caller.context.trace_id().to_string();
                request_meter.on_rejected(&failure);
                match matched.as_ref().and_then(|it| it.error_shape) {
                    Some(shape) if error_format == ErrorFormat::Http => {
                        shape.render(&failure, &trace_id)
                    }
                    _ => error_format.render_with(&failure, |it| it.with("trace_id", trace_id)),
                }
            });
            let stream_types = matched.map_or(&[][..], |matched| {
                matched.apply_response_headers(&mut response)
            });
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
