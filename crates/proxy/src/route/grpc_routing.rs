//! Routes the gate API's gRPC calls to the site's gates route, whatever that route's prefix, since
//! a gRPC client cannot prefix its paths.

use menshen_exchange::local_service::{REFLECTION, SERVICE};
use menshen_exchange::{ErrorFormat, Request};
use proxy_config::{OriginProtocol, Route, Service, Site};

pub struct GrpcRouting {
    gates_path: String,
    /// Each service's prefix, and whether an origin may be serving it too.
    services: Vec<(String, bool)>,
}

impl GrpcRouting {
    /// `None` for a site with no route for gate attempts.
    pub fn for_site(site: &Site) -> Option<Self> {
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
            gates_path: site.routes.iter().find(decides)?.path.clone(),
            services: services.collect(),
        })
    }

    /// The route that overrides prefix matching for this request, if any. Where an origin may serve
    /// reflection too, only callers with a gate's token get ours.
    pub fn route_path(
        &self,
        request: &Request,
        is_gate: impl FnOnce(&Request) -> bool,
    ) -> Option<&str> {
        let path = request.uri().path();
        let (_, is_contested) = self
            .services
            .iter()
            .find(|(prefix, _)| path.starts_with(prefix))?;
        (ErrorFormat::for_request(request) == ErrorFormat::Grpc
            && (!is_contested || is_gate(request)))
        .then_some(self.gates_path.as_str())
    }
}

/// Most plain-text origins are web servers, so they count only if the route sets HTTP/2.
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
