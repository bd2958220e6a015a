//! Keeps a `rewrite` from leading to a path that another route guards at the same origin.

use std::borrow::Borrow;

use http::StatusCode;
use menshen_exchange::{Failure, Refusal, Request};
use proxy_config::{Piece, Rewrite, Route, Service, Site, Upstream};

use super::{PathMapping, SiteRoutes};

pub struct RewriteGuard {
    mapping: PathMapping,
    /// What every rewritten target begins with.
    start: String,
}

fn upstream(route: &Route) -> Option<&Upstream> {
    match &route.service {
        Service::Proxy(upstream) => Some(upstream),
        _ => None,
    }
}

/// Whether `other` admits fewer clients to the same application, and passes its paths unchanged.
fn guards_same_origin(own: &Route, other: &Route) -> bool {
    let is_same = |(own, other): (&Upstream, &Upstream)| {
        other.rewrite.is_none()
            && own.host == other.host
            && own
                .origins()
                .any(|it| other.origins().any(|theirs| it == theirs))
    };
    !own.is_as_strict_as(other) && upstream(own).zip(upstream(other)).is_some_and(is_same)
}

impl RewriteGuard {
    /// `None` if the route needs none.
    pub fn new(site: &Site, route: &Route) -> Option<Box<Self>> {
        let rewrite = upstream(route)?
            .rewrite
            .as_ref()
            .filter(|_| !route.public)?;
        site.routes
            .iter()
            .find(|it| guards_same_origin(route, it))?;
        let start = match rewrite {
            Rewrite::Prefix(prefix) => super::escape_path(prefix),
            Rewrite::Captures(template) => match template.0.first() {
                Some(Piece::Text(text)) => text.clone(),
                _ => "/".into(),
            },
        };
        Some(Box::new(Self {
            mapping: PathMapping::new(route, rewrite),
            start,
        }))
    }

    pub fn check<T: Borrow<Route>>(
        &self,
        routes: &SiteRoutes<T>,
        own: &Route,
        request: &Request,
    ) -> Result<(), Failure> {
        let route_of = |target: &str| {
            let mut other = Request::from_parts(request.head.clone(), Default::default());
            *other.uri_mut() = target.parse().map_err(|_| Failure::NoRoute)?;
            routes.select(&mut other, |_| false).map(T::borrow)
        };
        let is_guarded = match route_of(&self.mapping.apply(request.uri())?) {
            // A `rewrite` that itself names a guarded path is meant to open it.
            Ok(other) => {
                guards_same_origin(own, other)
                    && !route_of(&self.start).is_ok_and(|it| std::ptr::eq(it, other))
            }
            Err(failure) => failure != Failure::NoRoute,
        };
        let detail = "this URL is rewritten to a path that another route guards";
        match is_guarded {
            true => Err(Refusal::new(StatusCode::FORBIDDEN, "forbidden", detail).into()),
            false => Ok(()),
        }
    }
}
