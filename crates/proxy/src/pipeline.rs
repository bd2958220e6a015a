//! The order of a request's stages.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use http::{HeaderName, HeaderValue};
use proxy_config::{AddressRules, Config, HostMap, Redirect};

use super::answers::{self, Fixed};
use super::forwarding::{self, Mark};
use super::guard::{self, Guard, Verdict};
use super::limit::{Limiter, Pass, Sender, client_address};
use super::meter::{Account, Meter, Tab};
use super::route::{self, SiteRoutes};
use super::{cors, normalise, welcome};
use crate::exchange::fields::preflight_for;
use crate::exchange::{Caller, Dialect, Failure, Fetch, Handler, Pace, Request, Response};
use crate::gates::{self, GateApi};

/// One worker's routes under one config.
pub struct Pipeline {
    pub(super) config: Arc<Config>,
    pub(super) hosts: HostMap,
    pub(super) sites: Vec<Site>,
    /// For requests that no site has.
    pub(super) limiter: Option<Limiter>,
    pub(super) meter: Rc<Meter>,
    pub(super) gates: GateApi,
    pub(super) tls_port: Option<u16>,
    /// The fields in which any route vouches for a client.
    pub(super) vouched: Vec<HeaderName>,
}

pub(super) struct Site {
    pub account: Rc<Account>,
    pub https_only: bool,
    pub addresses: AddressRules,
    pub routes: SiteRoutes<Route>,
    /// For requests that no route has.
    pub limiter: Option<Limiter>,
}

pub(super) struct Route {
    pub settings: proxy_config::Route,
    pub target: Target,
    /// With the limits by client, which also count the requests that it refuses.
    pub guard: Option<(Guard, Option<Limiter>)>,
    pub limiter: Option<Limiter>,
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
    Gates,
    Redirect(Redirect),
    Reply(Fixed),
    Welcome,
}

/// The route that a request came to, which has a say in its refusal too.
struct Chosen<'a> {
    route: &'a Route,
    allowed_page: Option<HeaderValue>,
}

impl Pipeline {
    async fn run<'a>(
        &'a self,
        request: &mut Request,
        caller: &Caller,
        tab: &mut Tab,
        chosen: &mut Option<Chosen<'a>>,
    ) -> Result<Response, Failure> {
        crate::vital::fault("request");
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
        tab.charge(&site.account);
        if !site.addresses.is_empty() || self.trusts(caller.address.ip()) {
            caller.prove().await?;
        }
        if !site.addresses.admit(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if site.https_only && !answers::is_secure(request, caller, trusted) {
            return answers::to_https(request, self.tls_port);
        }

        let is_gate = |request: &_| self.gates.identify(request).is_some();
        let selected = site.routes.select(request, is_gate);
        let route = selected.or_else(|failure| {
            (self.admit(&site.limiter, None, None, request, caller)).and(Err(failure))
        })?;
        let Route {
            settings, target, ..
        } = route;
        let allowed_page =
            (settings.cors.as_ref()).and_then(|it| cors::allowed(it, request.headers()));
        *chosen = Some(Chosen {
            route,
            allowed_page,
        });
        // Nothing is judged or charged by an address that may be forged.
        if caller.is_unproven()
            && (settings.restricts() || route.limiter.is_some() || matches!(target, Target::Gates))
        {
            caller.prove().await?;
        }
        let prefix = &*settings.path;
        if !settings.addresses.admit(caller.client.get()) {
            return Err(Failure::AddressDenied);
        }
        if let Some(cors) = &settings.cors
            && let Some(method) = preflight_for(request)
        {
            return Ok(cors::preflight(cors, request, method));
        }

        match target {
            Target::Origins { mark, .. } => {
                mark.check(request.headers())?;
                if let Some(response) = forwarding::last_hop(request)? {
                    return Ok(response);
                }
            }
            Target::Gates => {
                let gate = self.gates.charge(request);
                tab.at_gate(gate.as_ref().map(|gate| gate.as_str()), request);
            }
            _ => {}
        }
        let (mut pass, mut key, mut revoked) = (None, None, None);
        if let Some((guard, by_client)) = &route.guard {
            pass = self.admit(by_client, None, None, request, caller)?;
            forwarding::outbound(request, caller, trusted, &self.vouched);
            (key, revoked) = match Box::pin(guard.check(request, caller)).await? {
                Verdict::Pass(key, revoked) => (key.inspect(|key| tab.with_key(key)), revoked),
                Verdict::Refuse(response) => return Ok(response),
            };
        }
        tab.count_upload(request.body_mut());
        if let Some(limit) = settings.max_body.filter(|_| !caller.websocket) {
            guard::bound(request.body_mut(), limit)?;
        }
        let pass = match (
            self.admit(&route.limiter, pass, key.as_deref(), request, caller),
            target,
        ) {
            (Err(failure), Target::Gates) => {
                tab.refuse(&failure);
                return Ok(gates::limited(
                    &failure,
                    Dialect::of(request),
                    &caller.trail,
                ));
            }
            (pass, _) => pass?,
        };
        pass.iter().for_each(|pass| pass.upload(request));

        let response = match target {
            Target::Origins { stages, .. } => {
                if route.guard.is_none() {
                    forwarding::outbound(request, caller, trusted, &self.vouched);
                }
                let fetching = stages.fetch(std::mem::take(request), caller);
                let mut response = match revoked {
                    Some(revoked) => Box::pin(revoked.bound(fetching)).await?,
                    None => fetching.await?,
                };
                forwarding::inbound(&mut response);
                response
            }
            Target::Gates => {
                Box::pin(self.ask_gates(std::mem::take(request), prefix, caller)).await?
            }
            Target::Redirect(to) => answers::redirect(to, prefix, request)?,
            Target::Reply(fixed) => fixed.response(),
            Target::Welcome => welcome::answer(request)?,
        };
        Ok(match pass {
            Some(pass) => pass.download(response),
            None => response,
        })
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.config
            .trusted_proxies
            .iter()
            .any(|range| range.contains(&peer))
    }

    async fn ask_gates(
        &self,
        mut request: Request,
        prefix: &str,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let limits = &self.config.limits;
        if Dialect::of(&request) == Dialect::Grpc {
            return Ok(self.gates.handle_grpc(request, limits, &caller.trail).await);
        }
        route::make_canonical(request.uri_mut())?;
        let request = caller.admit_body(request, |body| Pace::of_request(body, limits));
        Ok(self.gates.handle(request, prefix, caller).await)
    }

    /// Applies the limits, if there are any, and adds them to those that it has passed.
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
        let gate = limiter.counts_gates().then(|| self.gates.charge(request));
        let sender = Sender {
            peer: caller.address.ip(),
            headers: request.headers(),
            gate: gate.as_ref().and_then(Option::as_ref),
            key,
            config: &self.config,
        };
        // A guard may have taken long, and a bucket's time must not run backwards.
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
    /// Returns the types that the route takes for streams.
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

/// A worker's present pipeline. A request stays with the one that it began on.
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
            // Inside the guard, which would make a gRPC call that failed look whole.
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
