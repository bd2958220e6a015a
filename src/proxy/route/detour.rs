//! A gRPC client puts no prefix before its paths. So the gate API's calls are led to the site's
//! gates route, wherever that is.

use std::borrow::Borrow;

use proxy_config::{OriginProtocol, Route, Service, Site};

use super::Routes;
use crate::exchange::fields::preflight_for;
use crate::exchange::{Dialect, Failure, Request};
use crate::gates::grpc::{REFLECTION, SERVICE};

pub struct Detour {
    /// The gates route's path.
    to: String,
    /// Each service's prefix, and whether an origin may be serving it too.
    services: Vec<(String, bool)>,
}

impl Detour {
    /// `None` for a site that decides no attempts.
    pub fn of(site: &Site) -> Option<Self> {
        let decides = |route: &&Route| {
            route.service == Service::Gates && !route.path.trim_end_matches('/').ends_with("events")
        };
        let services = [SERVICE]
            .into_iter()
            .chain(REFLECTION)
            .filter_map(|service| {
                let prefix = format!("/{service}/");
                let overlapping = (site.routes.iter()).filter(|route| {
                    prefix.starts_with(&route.path) || route.path.starts_with(&prefix)
                });
                let is_contested = match overlapping.max_by_key(|route| route.path.len()) {
                    // The operator has said where these calls go.
                    Some(route) if route.path.contains('.') || route.service == Service::Gates => {
                        return None;
                    }
                    Some(route) => service != SERVICE && may_serve_grpc(route),
                    None => false,
                };
                Some((prefix, is_contested))
            });
        Some(Self {
            to: site.routes.iter().find(decides)?.path.clone(),
            services: services.collect(),
        })
    }

    /// The route that takes this request whatever its path would choose. Where an origin may have
    /// reflection of its own, ours is only for a caller with a gate's token.
    fn leads_to(&self, request: &Request, is_gate: impl FnOnce(&Request) -> bool) -> Option<&str> {
        let path = request.uri().path();
        let (_, is_contested) = self
            .services
            .iter()
            .find(|(prefix, _)| path.starts_with(prefix))?;
        (Dialect::of(request) == Dialect::Grpc && (!is_contested || is_gate(request)))
            .then_some(self.to.as_str())
    }
}

impl<T: Borrow<Route>> Routes<T> {
    /// Those with conditions are tried before the one without.
    pub fn of_site(routes: impl IntoIterator<Item = T>) -> Self {
        let mut routes = Vec::from_iter(routes);
        routes.sort_by_key(|route| route.borrow().conditions.is_empty());
        Self::new((routes.into_iter()).map(|route| (route.borrow().path.clone(), route)))
    }

    /// As `select`, but by the routes' conditions, and by way of the site's detour if it has one.
    pub fn select_with(
        &self,
        detour: &Option<Detour>,
        request: &mut Request,
        is_gate: impl FnOnce(&Request) -> bool,
    ) -> Result<(&str, &T), Failure> {
        let led = detour.as_ref().and_then(|it| it.leads_to(request, is_gate));
        let mut target = std::mem::take(request.uri_mut());
        let fits = |route: &T| takes(route.borrow(), request);
        let chosen = match led.and_then(|path| self.named(path, fits)) {
            Some(route) => Ok(route),
            None => self.select(&mut target, fits),
        };
        *request.uri_mut() = target;
        chosen
    }
}

/// A browser asks first, with none of the headers that it will send.
fn takes(route: &Route, request: &Request) -> bool {
    let conditions = &route.conditions;
    conditions.is_empty()
        || conditions.are_met_by(request.method(), request.headers())
        || route.cors.is_some() && preflight_for(request).is_some_and(|it| conditions.allow(&it))
}

fn may_serve_grpc(route: &Route) -> bool {
    let Service::Proxy(upstream) = &route.service else {
        return false;
    };
    match upstream.protocol {
        OriginProtocol::H1 => false,
        OriginProtocol::Auto => upstream.origins().any(|origin| origin.tls),
        OriginProtocol::H2 | OriginProtocol::H3 => true,
    }
}
