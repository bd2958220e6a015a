//! Routes with `exact` or `regex`. They come before prefixes, but never open what a prefix guards.

use std::borrow::Borrow;
use std::collections::HashMap;

use menshen_exchange::{Failure, Request};
use proxy_config::Route;

use super::make_canonical;
use super::path::PathMode;
use super::site::{AMBIGUOUS, MAX_METHOD_OVERRIDES, RequestView, SiteRoutes, no_match_error};
use super::spelling::{fold_path, has_headers_loosely, method_overrides};

/// Indices of a site's routes, in matching order.
#[derive(Default)]
pub(super) struct Patterns {
    exact: HashMap<Vec<u8>, Vec<usize>>,
    regex: Vec<usize>,
    restricting: Vec<usize>,
}

impl Patterns {
    /// `None` if none of the routes is one.
    pub fn new<'a>(routes: impl Iterator<Item = &'a Route>) -> Option<Box<Self>> {
        let mut all = Self::default();
        for (index, route) in routes
            .enumerate()
            .filter(|(_, it)| it.conditions.is_pattern())
        {
            match route.conditions.exact {
                true => all
                    .exact
                    .entry(route.path.clone().into())
                    .or_default()
                    .push(index),
                false => all.regex.push(index),
            }
            all.restricting
                .extend(route.has_restrictions().then_some(index));
        }
        (!(all.exact.is_empty() && all.regex.is_empty())).then(|| all.into())
    }
}

/// Whether some origin would take the path for one of this route's.
fn may_match(route: &Route, path: &[u8]) -> bool {
    let folded = fold_path(path, true);
    let bare = &folded[..folded
        .iter()
        .rposition(|it| *it != b'/')
        .map_or(0, |at| at + 1)];
    match &route.conditions.regex {
        Some(regex) => [path, bare, &folded[..bare.len() + 1]]
            .iter()
            .any(|it| regex.matches_in_any_case(it)),
        None => {
            fold_path(route.path.trim_end_matches('/').as_bytes(), true)[..]
                == folded[..bare.len() + 1]
        }
    }
}

impl<T: Borrow<Route>> SiteRoutes<T> {
    fn first_pattern(&self, patterns: &Patterns, path: &[u8], request: &Request) -> Option<usize> {
        let view = RequestView {
            request,
            method: request.method(),
            path: None,
        };
        let has_match = |index: &&usize| {
            self.route(**index)
                .conditions
                .regex
                .as_ref()
                .is_some_and(|it| it.matches(path))
        };
        let candidates = (patterns.exact.get(path).into_iter().flatten())
            .chain(patterns.regex.iter().filter(has_match));
        candidates
            .copied()
            .find(|index| view.matches(self.route(*index)))
    }

    /// The pattern that matches however the path is read. The target is made canonical if that takes it.
    fn unambiguous_pattern(
        &self,
        patterns: &Patterns,
        request: &mut Request,
    ) -> Result<Option<usize>, Failure> {
        for _ in 0..2 {
            let raw_path = request.uri().path();
            if super::is_plain(raw_path) {
                return Ok(self.first_pattern(patterns, raw_path.as_bytes(), request));
            }
            let read = |mode: PathMode| {
                Ok::<_, Failure>(self.first_pattern(patterns, &mode.normalize(raw_path)?, request))
            };
            let first = read(PathMode::CANONICAL)?;
            if first.is_none()
                || PathMode::relevant_to(raw_path).all(|mode| read(mode) == Ok(first))
            {
                return Ok(first);
            }
            make_canonical(request.uri_mut())?;
        }
        Err(AMBIGUOUS)
    }

    pub(super) fn select_with(
        &self,
        patterns: &Patterns,
        request: &mut Request,
    ) -> Result<usize, Failure> {
        let first = self.unambiguous_pattern(patterns, request)?;
        let mut chosen = match (first, self.select_by_prefix(request)) {
            (None, Err(Failure::NoRoute)) => None,
            (None, by_prefix) => Some(by_prefix?),
            (Some(pattern), Err(Failure::NoRoute)) => Some(pattern),
            (Some(pattern), Ok(prefix)) if !self.overrides(pattern, prefix) => {
                Some(self.stricter(pattern, prefix)?)
            }
            (Some(pattern), by_prefix) => Some(by_prefix.map(|_| pattern)?),
        };
        let rank = |index: usize| (!self.route(index).conditions.exact, index);
        let earlier = patterns
            .restricting
            .iter()
            .copied()
            .filter(|it| first.is_none_or(|first| rank(*it) < rank(first)));
        if earlier.clone().next().is_none() {
            return chosen.ok_or(Failure::NoRoute);
        }
        let raw_path = request.uri().path();
        let paths = PathMode::relevant_to(raw_path)
            .map(|mode| mode.normalize(raw_path))
            .collect::<Result<Vec<_>, _>>()?;
        let overrides = Vec::from_iter(method_overrides(request).take(MAX_METHOD_OVERRIDES + 1));
        let mut passed_over = Vec::new();
        for index in earlier.filter(|it| paths.iter().any(|path| may_match(self.route(*it), path)))
        {
            let route = self.route(index);
            let has_method = overrides.len() > MAX_METHOD_OVERRIDES
                || overrides
                    .iter()
                    .chain([request.method()])
                    .any(|it| route.conditions.allows_method(it));
            if has_method && has_headers_loosely(request.headers(), route) {
                chosen = Some(chosen.map_or(Ok(index), |it| self.stricter(it, index))?);
            } else if route.is_guarded() {
                passed_over.push(route);
            }
        }
        // As with prefixes, only a route of the same path may take what a guarded one's conditions leave.
        let is_bypassed = |guarded: &&Route| {
            chosen.map(|it| self.route(it)).is_none_or(|own| {
                let is_same_path = own.conditions.is_pattern()
                    && own.path == guarded.path
                    && own.conditions.regex == guarded.conditions.regex;
                !is_same_path && !own.is_as_strict_as(guarded)
            })
        };
        match passed_over.iter().any(is_bypassed) {
            true => Err(no_match_error(passed_over.into_iter(), request.method())),
            false => chosen.ok_or(Failure::NoRoute),
        }
    }

    /// A pattern that spells out more than the prefix is meant for part of it, as a longer prefix is.
    fn overrides(&self, pattern: usize, prefix: usize) -> bool {
        let (pattern, prefix) = (self.route(pattern), self.route(prefix));
        pattern.is_as_strict_as(prefix)
            || pattern.path.starts_with(&prefix.path)
                && (pattern.conditions.exact || pattern.path.len() > prefix.path.len())
    }
}
