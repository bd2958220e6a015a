//! Selects one of a site's routes, so that no path alias or match condition bypasses access rules.

use std::borrow::Borrow;
use std::collections::BTreeMap;

use http::Method;
use menshen_exchange::headers::preflight_method;
use menshen_exchange::{Failure, Headers, Request};
use proxy_config::{Route, Service, Site};

use super::grpc_routing::GrpcRouting;
use super::path::PathMode;
use super::patterns::Patterns;
use super::spelling::{fold_path, has_headers_loosely, method_overrides};
use super::{Routes, path};

pub(super) const AMBIGUOUS: Failure =
    Failure::Malformed("servers disagree on which route this request is in");
/// More than any real client sends. Each costs another route lookup.
pub(super) const MAX_METHOD_OVERRIDES: usize = 4;

pub struct SiteRoutes<T> {
    /// Each with the length of its folded path.
    all: Vec<(T, usize)>,
    by_path: Routes<usize>,
    /// Groups of routes with the same folded path, where at least one restricts access. Each group
    /// is in matching order.
    restricting: Routes<Vec<usize>>,
    patterns: Option<Box<Patterns>>,
    grpc_routing: Option<GrpcRouting>,
    /// Whether any route matches on more than a prefix, and whether a method could bypass a rule.
    matches_paths: bool,
    matches_methods: bool,
}

/// A request, as some origin may read it.
#[derive(Clone, Copy)]
pub(super) struct RequestView<'a> {
    pub request: &'a Request,
    pub method: &'a Method,
    /// Canonical, and present only if the site matches on it.
    pub path: Option<&'a [u8]>,
}

impl<T: Borrow<Route>> SiteRoutes<T> {
    /// Routes with conditions are tried before the one without.
    pub fn new(site: &Site, routes: impl IntoIterator<Item = T>) -> Self {
        let mut all = Vec::from_iter(routes.into_iter().map(|route| (route, 0)));
        all.sort_by_key(|(route, _)| {
            let conditions = &route.borrow().conditions;
            conditions.is_empty()
                || conditions.exact
                    && conditions.methods.is_empty()
                    && conditions.headers.is_empty()
        });
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (index, (route, length)) in all.iter_mut().enumerate() {
            if Borrow::<Route>::borrow(route).conditions.is_pattern() {
                continue;
            }
            let folded = fold_path(Borrow::<Route>::borrow(route).path.as_bytes(), false);
            *length = folded.len();
            groups
                .entry(String::from_utf8_lossy(&folded).into_owned())
                .or_default()
                .push(index);
        }
        let route = |index: usize| -> &Route { all[index].0.borrow() };
        groups.retain(|path, group| {
            group.iter().any(|index| route(*index).has_restrictions())
                && (path != "/" || group.len() > 1)
        });
        let prefixes = (0..all.len()).filter(|index| !route(*index).conditions.is_pattern());
        let any = |test: fn(&Route) -> bool| site.routes.iter().any(test);
        Self {
            by_path: Routes::new(prefixes.map(|index| (route(index).path.clone(), index))),
            patterns: Patterns::new((0..all.len()).map(route)),
            restricting: Routes::new(groups),
            grpc_routing: GrpcRouting::for_site(site),
            matches_paths: any(|it| ends_at_segment(it) || !it.conditions.paths.is_empty()),
            matches_methods: any(Route::has_restrictions)
                && any(|it| !it.conditions.methods.is_empty()),
            all,
        }
    }

    pub(super) fn route(&self, index: usize) -> &Route {
        self.all[index].0.borrow()
    }

    /// The target stays as the client wrote it, unless some origin would read that as a path of
    /// another route.
    pub fn select(
        &self,
        request: &mut Request,
        is_gate: impl FnOnce(&Request) -> bool,
    ) -> Result<&T, Failure> {
        if let Some(to) = self
            .grpc_routing
            .as_ref()
            .and_then(|it| it.route_path(request, is_gate))
        {
            let view = RequestView {
                request,
                method: request.method(),
                path: None,
            };
            if let Some((_, index)) = self
                .by_path
                .find_exact(to, |it| view.matches(self.route(*it)))
            {
                return Ok(&self.all[*index].0);
            }
        }
        let chosen = match &self.patterns {
            Some(patterns) => self.select_with(patterns, request),
            None => self.select_by_prefix(request),
        };
        Ok(&self.all[chosen?].0)
    }

    #[inline]
    pub(super) fn select_by_prefix(&self, request: &mut Request) -> Result<usize, Failure> {
        let method = request.method().clone();
        let path = self
            .matches_paths
            .then(|| PathMode::CANONICAL.normalize(request.uri().path()));
        let (path, mut target) = (path.transpose()?, std::mem::take(request.uri_mut()));
        let view = RequestView {
            request,
            method: &method,
            path: path.as_deref(),
        };
        let exact = self
            .by_path
            .select(&mut target, |it| view.matches(self.route(*it)));
        let exact = exact.map(|(_, index)| *index);
        *request.uri_mut() = target;

        let view = RequestView {
            request,
            method: &method,
            path: path.as_deref(),
        };
        let mut chosen = self.strictest_for_aliases(exact?, view)?;
        if self.matches_methods {
            for (count, method) in method_overrides(request).enumerate() {
                let (view, mut target) = (
                    RequestView {
                        method: &method,
                        ..view
                    },
                    request.uri().clone(),
                );
                match self
                    .by_path
                    .select(&mut target, |it| view.matches(self.route(*it)))
                {
                    Ok((_, other)) if count < MAX_METHOD_OVERRIDES => {
                        chosen = self.stricter(chosen, self.strictest_for_aliases(*other, view)?)?
                    }
                    Err(failure) => return Err(failure),
                    Ok(_) => return Err(AMBIGUOUS),
                }
            }
        }
        Ok(chosen)
    }

    /// Returns `exact`, or the route whose restrictions the request would bypass through `exact`.
    fn strictest_for_aliases(&self, exact: usize, view: RequestView<'_>) -> Result<usize, Failure> {
        let (own, raw_path) = (self.route(exact), view.request.uri().path());
        let serves_nothing = own.rejects_all() || matches!(own.service, Service::Redirect(_));
        if self.restricting.routes.is_empty() || serves_nothing {
            return Ok(exact);
        } else if path::is_plain(raw_path) {
            return self.strictest_for_path(exact, exact, raw_path.as_bytes(), view);
        }
        PathMode::relevant_to(raw_path).try_fold(exact, |chosen, mode| {
            self.strictest_for_path(exact, chosen, &mode.normalize(raw_path)?, view)
        })
    }

    fn strictest_for_path(
        &self,
        exact: usize,
        mut chosen: usize,
        path: &[u8],
        view: RequestView<'_>,
    ) -> Result<usize, Failure> {
        let (own, length, folded) = (self.route(exact), self.all[exact].1, fold_path(path, true));
        let groups = self.restricting.enclosing(&folded);
        let mut found = false;
        for (prefix, group) in groups.take_while(|(prefix, _)| prefix.len() >= length) {
            // A path that differs only in case, but has its own route, is deliberately separate.
            let candidates = (group.iter().map(|index| (*index, self.route(*index))))
                .filter(|(_, it)| prefix.len() > length || it.path == own.path);
            let mut is_taken = false;
            for (index, route) in candidates.clone() {
                let may_fit = view.matches(route)
                    || route.conditions.allows_method(view.method)
                        && has_headers_loosely(view.request.headers(), route)
                        && view.matches_path(route);
                // As in ordinary matching, the innermost restricting route overrides outer ones.
                if may_fit && route.has_restrictions() && !found {
                    (chosen, found) = (self.stricter(chosen, index)?, true);
                }
                is_taken |= view.matches(route);
                if is_taken && group.iter().all(|it| self.route(*it).path == route.path) {
                    break;
                }
            }
            let is_bypassed =
                |route: &Route| route.is_guarded() && !self.route(chosen).is_as_strict_as(route);
            if !is_taken && candidates.clone().any(|(_, route)| is_bypassed(route)) {
                return Err(no_match_error(
                    candidates.map(|(_, route)| route),
                    view.method,
                ));
            }
        }
        Ok(chosen)
    }

    pub(super) fn stricter(&self, first: usize, second: usize) -> Result<usize, Failure> {
        let (one, other) = (self.route(first), self.route(second));
        match () {
            () if first == second || !other.has_restrictions() => Ok(first),
            () if other.is_as_strict_as(one) => Ok(second),
            () if one.is_as_strict_as(other) => Ok(first),
            () => Err(AMBIGUOUS),
        }
    }
}

impl RequestView<'_> {
    /// A CORS preflight lacks the real request's headers, so it matches by method alone.
    pub fn matches(self, route: &Route) -> bool {
        let conditions = &route.conditions;
        let is_preflight =
            || preflight_method(self.request).is_some_and(|it| conditions.allows_method(&it));
        self.matches_path(route)
            && (conditions.allows_method(self.method) && has_headers(self.request.headers(), route)
                || route.cors.is_some() && is_preflight())
    }

    fn matches_path(self, route: &Route) -> bool {
        let Some(path) = self.path else { return true };
        let whole = &route.conditions.paths;
        (whole.is_empty() || whole.iter().any(|it| it.as_bytes() == path))
            && (!ends_at_segment(route) || matches!(path.get(route.path.len()), None | Some(b'/')))
    }
}

fn has_headers(headers: &Headers, route: &Route) -> bool {
    route.conditions.headers.iter().all(|(name, wanted)| {
        headers
            .get_all(name)
            .any(|value| wanted.as_ref().is_none_or(|it| value == it))
    })
}

/// A redirect or a folder for `/old` must not match `/older`.
fn ends_at_segment(route: &Route) -> bool {
    matches!(route.service, Service::Redirect(_) | Service::Files(_))
        && route.path.ends_with(char::is_alphanumeric)
}

/// For a request that matches none of a protected path's routes.
pub(super) fn no_match_error<'a>(
    routes: impl Iterator<Item = &'a Route> + Clone,
    method: &Method,
) -> Failure {
    if routes
        .clone()
        .any(|route| route.conditions.allows_method(method))
    {
        return Failure::ConditionUnmet;
    }
    let allowed = routes
        .flat_map(|route| &route.conditions.methods)
        .map(Method::as_str);
    Failure::MethodNotAllowed(Vec::from_iter(allowed).join(", "))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use percent_encoding::percent_decode_str;
    use proptest::prelude::*;
    use proxy_config::Config;

    use super::*;

    /// Normalises a target as the most lenient origin would.
    fn lenient(path: &str) -> String {
        let (mut seen, plain) = (
            Vec::new(),
            percent_decode_str(path).decode_utf8_lossy().to_lowercase(),
        );
        for segment in plain
            .split(['/', '\\'])
            .filter_map(|it| it.split(';').next())
        {
            match segment {
                ".." => drop(seen.pop()),
                "" | "." => {}
                _ => seen.push(
                    Some(segment.trim_end_matches('.'))
                        .filter(|it| !it.is_empty())
                        .unwrap_or(segment),
                ),
            }
        }
        seen.iter().map(|it| format!("/{it}")).collect::<String>() + "/"
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn whatever_an_origin_takes_for_a_guarded_path_meets_a_guard(
            table in prop::collection::btree_map(("/([ab]/){1,2}", prop::option::of("GET|DELETE")), any::<bool>(), 1..5),
            asks in prop::collection::vec(("(/(a|b|A|B|%61|%42|a\\.|a;x|\\.\\.|%2e|a%2f|b%5c|)){1,4}", "GET|DELETE|delete|POST", any::<bool>()), 40),
            has_open_pattern in any::<bool>(),
        ) {
            let mut text = "[[site]]\nhosts = ['*']\n[[site.route]]\npath = '/'\nreply = 'open'\n".to_owned();
            if has_open_pattern {
                text += "[[site.route]]\nregex = '[ab]$'\nreply = 'open'\n";
            }
            for ((path, method), is_guarded) in &table {
                text += &format!("[[site.route]]\npath = '{path}'\nreply = 'x'\n");
                text.extend(method.iter().map(|it| format!("methods = ['{it}']\n")));
                text.extend(is_guarded.then_some("api_keys = {}\n"));
            }
            let site = Config::parse(&text, Path::new("")).unwrap().sites.remove(0);
            let routes = SiteRoutes::new(&site, &site.routes);

            for (target, method, overrides) in asks {
                let mut request = http::Request::builder().method(&*method).uri(&target);
                if overrides {
                    request = request.header("x-http-method-override", "DELETE");
                }
                let mut request = Request::from(request.body(Default::default()).unwrap());
                let Ok(chosen) = routes.select(&mut request, |_| false) else { continue };

                let (path, method) = (lenient(request.uri().path()), if overrides { "DELETE".into() } else { method.to_uppercase() });
                let mut under = Vec::from_iter(table.iter().filter(|((prefix, _), _)| path.starts_with(prefix)));
                under.sort_by_key(|((prefix, only), _)| std::cmp::Reverse((prefix.len(), only.is_some())));
                let own = under.iter().position(|((_, only), _)| only.as_ref().is_none_or(|it| *it == method));
                let passed_over = |((prefix, _), is_guarded): &(&(String, _), &bool)| {
                    **is_guarded && own.is_none_or(|own| under[own].0.0 != *prefix)
                };
                let needs_guard = own.is_some_and(|own| *under[own].1) || under[..own.unwrap_or(under.len())].iter().any(passed_over);
                prop_assert!(chosen.is_guarded() || !needs_guard, "{method} {target} took {}", chosen.name());
            }
        }
    }
}
