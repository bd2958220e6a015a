//! Explains how a request would be handled. It runs the real stages, but stops before the cache's
//! storage and the origin.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use http::{HeaderName, HeaderValue, Uri, Version};
use menshen_exchange::headers::names::{HOST, LOCATION, UPGRADE};
use menshen_exchange::headers::{GrpcKind, grpc_timeout, list_contains};
use menshen_exchange::{Caller, Failure, Fetch, Fetching, Problem, Request, Response};
use proxy_config::{
    AddressRules, Auth, CacheRules, HostMap, LimitKind, QueueOrder, Route, Service, Upstream,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::auth::{ApiKeys, ManagedKeys, ManagedRoute, UrlSigner};
use crate::encoding::Encoding;
use crate::forwarding::LoopToken;
use crate::limit::{RequestSource, Rule, client_address};
use crate::route::SiteRoutes;
use crate::upstream::upstream_name;
use crate::{ProxyBuilder, cache, direct_response, forwarding, normalise, route};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub url: String,
    pub method: Option<String>,
    /// Each is written as `Name: value`.
    #[serde(default)]
    pub headers: Vec<String>,
    /// The peer's address.
    #[schema(value_type = Option<String>)]
    pub client: Option<IpAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidQuestion {
    #[error("{0:?} is not a URL; write it like https://example.com/path")]
    Url(String),
    #[error("{0:?} is not a method")]
    Method(String),
    /// Its text is left out, since it may hold a token.
    #[error("header {0} is not like \"Name: value\"")]
    Header(usize),
}

#[derive(Default, Serialize, utoipa::ToSchema)]
pub struct Explanation {
    site: Option<String>,
    route: Option<String>,
    service: Option<&'static str>,
    /// The name of the request's API key.
    key: Option<String>,
    /// The settings whose credentials the request needs, and which are not checked here.
    requires: Vec<&'static str>,
    /// The path and query that the service gets, where a redirect leads, or the file that is looked for.
    target: Option<String>,
    origins: Vec<String>,
    /// `off`, `bypass` or `lookup`, on a route with origins.
    cache: Option<&'static str>,
    /// The lines of the cache key.
    cache_key: Option<Vec<String>>,
    timeouts: Vec<Timeout>,
    limits: Vec<Value>,
    /// The problem document, if the node itself would answer with one.
    refusal: Option<Value>,
}

#[derive(Serialize, utoipa::ToSchema)]
struct Timeout {
    name: &'static str,
    seconds: f64,
}

/// Holds the current config, and is updated on each reload.
#[derive(Clone)]
pub struct Explainer(Arc<ArcSwap<ProxyBuilder>>);

struct RouteWithRules<'a>(&'a Route, &'a [Arc<Rule>]);

impl Borrow<Route> for RouteWithRules<'_> {
    fn borrow(&self) -> &Route {
        self.0
    }
}

impl Explainer {
    pub fn config(&self) -> Arc<proxy_config::Config> {
        self.0.load().config.clone()
    }

    pub fn new(builder: Arc<ProxyBuilder>) -> Self {
        Self(Arc::new(builder.into()))
    }

    pub fn reload(&self, builder: Arc<ProxyBuilder>) {
        self.0.store(builder);
    }

    /// Maps any of a site's hosts to the site's name in reports. Other text is returned unchanged,
    /// since history is kept for sites that have left the config.
    pub fn site_name(&self, host: &str) -> String {
        let lists = |site: &&proxy_config::Site| {
            (site.hosts.iter()).any(|listed| listed.to_string().eq_ignore_ascii_case(host))
        };
        (self.0.load().config.sites.iter().find(lists))
            .map_or_else(|| host.to_owned(), |site| site.name())
    }

    pub fn explain(
        &self,
        question: &Question,
        identify: impl FnOnce(&Request) -> Option<String>,
    ) -> Result<Explanation, InvalidQuestion> {
        let (request, caller) = question.request()?;
        let builder = self.0.load_full();
        let (gate, headers) = (identify(&request), request.headers().clone());
        let (mut explanation, mut rules) = (Explanation::default(), &[][..]);
        if let Err(failure) = builder.dry_run(
            request,
            &caller,
            gate.is_some(),
            &mut explanation,
            &mut rules,
        ) {
            explanation.refusal = Some(Problem::from(&failure).into());
        }
        let sender = RequestSource {
            peer: caller.address.ip(),
            headers: &headers,
            gate: gate.as_deref(),
            key: explanation.key.as_deref(),
            config: &builder.config,
        };
        explanation.limits = rules.iter().map(|rule| limit(rule, sender)).collect();
        Ok(explanation)
    }
}

impl ProxyBuilder {
    fn dry_run<'a>(
        &'a self,
        mut request: Request,
        caller: &Caller,
        is_gate: bool,
        explanation: &mut Explanation,
        rules: &mut &'a [Arc<Rule>],
    ) -> Result<(), Failure> {
        let (config, limits) = (&*self.config, &self.config.limits);
        let host = normalise::request(&mut request, caller, limits)?;
        *rules = &self.plan.node;

        let index = HostMap::new(&config.sites).find_site(host);
        let site = index.and_then(|index| config.sites.iter().zip(&self.plan.sites).nth(index));
        let (site, plan) = site.ok_or(Failure::UnknownHost)?;
        (explanation.site, *rules) = (site.hosts.first().map(ToString::to_string), &plan.site);

        let trusted = &config.trusted_proxies;
        let client = client_address(caller.address.ip(), request.headers(), trusted);
        let admit = |rules: &AddressRules| {
            rules
                .allows(client)
                .then_some(())
                .ok_or(Failure::AddressDenied)
        };
        admit(&site.addresses)?;
        if site.https_only && !direct_response::is_secure(&request, caller, trusted) {
            *rules = &[];
            explanation.redirect(direct_response::to_https(&request, self.tls_port)?);
            return Ok(());
        }

        explanation
            .requires
            .extend(site.client_ca.as_ref().map(|_| "client_ca"));
        let routes = site.routes.iter().zip(&plan.routes);
        let routes = SiteRoutes::new(
            site,
            routes.map(|(route, rules)| RouteWithRules(route, rules)),
        );
        let &RouteWithRules(route, route_rules) = routes.select(&mut request, |_| is_gate)?;
        (explanation.route, *rules) = (Some(route.name()), route_rules);
        admit(&route.addresses)?;
        forwarding::sanitize_request(
            &mut request,
            caller,
            trusted,
            &forwarding::ForgedHeaders::new(config),
        );
        match &route.auth {
            Some(Auth::Keys { listed, managed }) => {
                let managed = managed.then(|| ManagedRoute {
                    keys: ManagedKeys::new(&self.keys),
                    name: "".into(),
                    revocation: Default::default(),
                });
                let keys = ApiKeys::new(listed, |_| Default::default(), managed);
                explanation.key = Some(keys.check(request.headers_mut())?.name.to_string())
            }
            Some(Auth::Forward(auth)) => {
                explanation.requires.push("forward_auth");
                explanation.timeout("forward_auth.timeout", auth.server.response_timeout)
            }
            Some(Auth::Signed(secrets)) => UrlSigner::new(&secrets.0).check(&mut request)?,
            Some(Auth::Basic(_)) => explanation.requires.push("basic_auth"),
            Some(Auth::Jwt(_)) => explanation.requires.push("jwt"),
            None => {}
        }

        explanation.timeout("head_timeout", limits.head_timeout);
        explanation.timeout("body_timeout", limits.body_timeout);
        explanation.timeout("write_timeout", limits.write_timeout);
        explanation.service = Some(match &route.service {
            Service::Proxy(settings) => {
                LoopToken::new(&self.identity, &upstream_name(site, route))
                    .check(request.headers())?;
                forwarding::check_last_hop(&mut request)?;
                if cache::Cache::keys_on_client(settings) {
                    forwarding::add_forwarded_headers(request.headers_mut(), caller);
                }
                let mut target = self.dry_run_upstream(request, caller, settings, explanation);
                if let Some(to) = &settings.rewrite {
                    target = route::PathMapping::new(route, to)
                        .apply(&target)?
                        .parse()
                        .unwrap_or(target);
                }
                explanation.target = Some(target.to_string());
                return Ok(());
            }
            Service::Gates => {
                route::make_canonical(request.uri_mut())?;
                let schedule = &config.recognition.schedule;
                if schedule.order == QueueOrder::Priority {
                    explanation.timeout("access_deadline", schedule.access_deadline);
                    explanation.timeout("visitor_deadline", schedule.visitor_deadline);
                }
                "gates"
            }
            Service::Redirect(to) => {
                explanation.redirect(direct_response::redirect(to, route, &request)?);
                return Ok(());
            }
            Service::Files(files) if files.internal => return Err(Failure::NoRoute),
            Service::Files(files) => {
                route::make_canonical(request.uri_mut())?;
                let path = match crate::files::path_mapping(route, files) {
                    Some(mapping) => mapping.apply(request.uri())?,
                    None => request.uri().to_string(),
                };
                let path = path.split('?').next().filter(|_| files.root.is_dir());
                explanation.target = Some(format!(
                    "{}{}",
                    files.root.display(),
                    path.unwrap_or_default()
                ));
                explanation.service = Some("files");
                return Ok(());
            }
            Service::Reply(_) => "reply",
            Service::Welcome => "welcome",
        });
        explanation.target = Some(request.uri().to_string());
        Ok(())
    }

    /// Returns the target as it leaves the cache.
    fn dry_run_upstream(
        &self,
        request: Request,
        caller: &Caller,
        settings: &Upstream,
        explanation: &mut Explanation,
    ) -> Uri {
        explanation.service = Some("proxy");
        explanation.origins = settings.origins().map(ToString::to_string).collect();
        explanation.timeout("pool_timeout", settings.pool_timeout);
        explanation.timeout("connect_timeout", settings.connect_timeout);
        match grpc_timeout(request.headers()) {
            Some(deadline) => explanation.timeout("grpc-timeout", deadline),
            None => explanation.timeout("response_timeout", settings.response_timeout),
        }
        explanation.timeout("read_timeout", settings.read_timeout);
        explanation.timeout("stream_idle_timeout", settings.stream_idle_timeout);

        let probe = Rc::new(CacheProbe {
            rules: settings.cache.clone(),
            seen: RefCell::default(),
        });
        let stages = Encoding::layer(settings, &self.codecs, probe.clone());
        stages.fetch(request, caller).now_or_never();
        let (target, key) = probe.seen.take();
        explanation.cache = Some(match (&settings.cache, &key) {
            (None, _) => "off",
            (_, None) => "bypass",
            _ => "lookup",
        });
        explanation.cache_key = key;
        target
    }
}

impl Explanation {
    fn redirect(&mut self, response: Response) {
        let location = response.headers().get(LOCATION).map(|it| it.as_bytes());
        self.target = location.map(|it| String::from_utf8_lossy(it).into());
        self.service = Some("redirect");
    }

    fn timeout(&mut self, name: &'static str, timeout: Duration) {
        let seconds = timeout.as_secs_f64();
        self.timeouts.push(Timeout { name, seconds });
    }
}

fn limit(rule: &Rule, sender: RequestSource<'_>) -> Value {
    let mut limit = match rule.quota.amount {
        LimitKind::Requests(rate) | LimitKind::Bytes(rate) => {
            json!({ "per_second": rate.per_second, "burst": rate.burst })
        }
        LimitKind::Streams(max) => json!({ "max": max }),
    };
    let client_key = rule.quota.by.as_ref().and_then(|by| sender.client_key(by));
    limit["name"] = rule.name().into();
    limit["setting"] = rule.quota.amount.config_key().into();
    limit["counted_for"] = client_key.map(|client_key| client_key.to_string()).into();
    limit
}

/// Replaces the cache stage, and captures the target and the cache key.
struct CacheProbe {
    rules: Option<CacheRules>,
    seen: RefCell<(Uri, Option<Vec<String>>)>,
}

impl Fetch for CacheProbe {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        self.seen.replace(match &self.rules {
            Some(rules) => cache::describe(request, caller, rules),
            None => (request.uri().clone(), None),
        });
        Fetching::new(std::future::pending())
    }
}

impl Question {
    /// Builds the request as curl would, so a `Host` header overrides the URL's host.
    fn request(&self) -> Result<(Request, Caller), InvalidQuestion> {
        let bad_url = || InvalidQuestion::Url(self.url.clone());
        let url = self.url.split('#').next().unwrap_or_default();
        let url: Uri = url.parse().map_err(|_| bad_url())?;
        let (tls, websocket) = match url.scheme_str() {
            Some("https") => (true, false),
            Some("http") => (false, false),
            Some("wss") => (true, true),
            Some("ws") => (false, true),
            _ => return Err(bad_url()),
        };
        let mut request = Request::default();
        if let Some(method) = &self.method {
            *request.method_mut() = method
                .parse()
                .map_err(|_| InvalidQuestion::Method(method.clone()))?;
        }
        for (index, line) in self.headers.iter().enumerate() {
            let (name, value) = parse_header(line).ok_or(InvalidQuestion::Header(index + 1))?;
            request.headers_mut().append(&name, value);
        }
        *request.uri_mut() = match url.path_and_query() {
            Some(target) if request.headers().contains_key(HOST) => target.clone().into(),
            _ => url,
        };
        if GrpcKind::from_headers(request.headers()).is_some() {
            request.head.version = Version::HTTP_2;
        }
        let client = self.client.unwrap_or(Ipv4Addr::LOCALHOST.into());
        let mut caller = Caller::new((client, 0).into(), tls);
        caller.websocket = websocket || list_contains(request.headers(), UPGRADE, "websocket");
        Ok((request, caller))
    }
}

fn parse_header(line: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = line.split_once(':')?;
    Some((
        name.parse().ok()?,
        HeaderValue::from_bytes(value.trim().as_bytes()).ok()?,
    ))
}
