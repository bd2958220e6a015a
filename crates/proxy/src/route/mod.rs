//! Chooses a site's route by its whole path, a regular expression, or the longest prefix.

mod grpc_routing;
mod mapping;
mod path;
mod patterns;
mod prefix_rewrite;
mod rewrite_guard;
mod site;
mod spelling;

use http::Uri;
use menshen_exchange::Failure;

pub use self::mapping::{PathMapping, expand};
use self::path::PathMode;
pub use self::path::{escape, is_plain};
pub use self::prefix_rewrite::{escape_path, replace_prefix};
pub use self::rewrite_guard::RewriteGuard;
pub use self::site::SiteRoutes;

pub struct Routes<T> {
    /// Sorted by prefix.
    routes: Vec<(String, T)>,
    /// For each route, the next to try: one with the same prefix, or else the longest shorter one.
    parents: Vec<Option<usize>>,
}

impl<T> Routes<T> {
    /// Among routes with the same prefix, the first that matches wins.
    pub fn new(routes: impl IntoIterator<Item = (String, T)>) -> Self {
        let mut routes = Vec::from_iter(routes);
        routes.reverse();
        routes.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut table = Self {
            routes,
            parents: Vec::new(),
        };
        for (index, (prefix, _)) in table.routes.iter().enumerate() {
            let outer = table.find_before(index, prefix.as_bytes(), |_| true);
            table.parents.push(outer);
        }
        table
    }

    /// Routes by the canonical path. The target stays as the client wrote it, unless some origin
    /// would read that as a path of another route; it is then replaced by the canonical one.
    pub fn select(
        &self,
        target: &mut Uri,
        fits: impl Fn(&T) -> bool + Copy,
    ) -> Result<(&str, &T), Failure> {
        let raw_path = target.path();
        let chosen = match raw_path {
            "*" => self.find(b"/", fits),
            _ if path::is_plain(raw_path) => self.find(raw_path.as_bytes(), fits),
            _ => {
                let chosen = self.find(&PathMode::CANONICAL.normalize(raw_path)?, fits);
                if !self.is_unambiguous(raw_path, chosen, fits)? {
                    make_canonical(target)?;
                    if !self.is_unambiguous(target.path(), chosen, fits)? {
                        return Err(Failure::Malformed(
                            "servers disagree on which route this path is in",
                        ));
                    }
                }
                chosen
            }
        };
        let (prefix, route) = chosen
            .and_then(|index| self.routes.get(index))
            .ok_or(Failure::NoRoute)?;
        Ok((prefix, route))
    }

    fn find_exact(&self, path: &str, fits: impl Fn(&T) -> bool) -> Option<(&str, &T)> {
        let (prefix, route) = (self.routes.get(self.find(path.as_bytes(), fits)?))
            .filter(|(prefix, _)| prefix == path)?;
        Some((prefix, route))
    }

    fn find(&self, path: &[u8], fits: impl Fn(&T) -> bool) -> Option<usize> {
        self.find_before(
            self.routes
                .partition_point(|(prefix, _)| prefix.as_bytes() <= path),
            path,
            fits,
        )
    }

    /// Every route that the path is under, from the longest prefix.
    fn enclosing<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a (String, T)> {
        let indices =
            std::iter::successors(self.find(path, |_| true), |index| self.parents[*index]);
        indices.map(|index| &self.routes[index])
    }

    /// `position` is where the path would sort. Any prefix of the path is also a prefix of the
    /// route just before it.
    fn find_before(
        &self,
        position: usize,
        path: &[u8],
        fits: impl Fn(&T) -> bool,
    ) -> Option<usize> {
        let mut outwards =
            std::iter::successors(position.checked_sub(1), |index| self.parents[*index]);
        outwards.find(|index| {
            let (prefix, route) = &self.routes[*index];
            path.starts_with(prefix.as_bytes()) && fits(route)
        })
    }

    fn is_unambiguous(
        &self,
        raw_path: &str,
        route: Option<usize>,
        fits: impl Fn(&T) -> bool + Copy,
    ) -> Result<bool, Failure> {
        for mode in PathMode::relevant_to(raw_path) {
            if self.find(&mode.normalize(raw_path)?, fits) != route {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Resolves dot segments and doubled or escaped slashes in the path, and keeps the query.
pub fn make_canonical(target: &mut Uri) -> Result<(), Failure> {
    if !path::is_plain(target.path()) {
        let mut text = path::escape(&PathMode::CANONICAL.normalize(target.path())?);
        if let Some(query) = target.query() {
            text.extend(["?", query]);
        }
        *target = text
            .parse()
            .map_err(|_| Failure::Malformed("the request's path is invalid"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn select(raw_path: &str) -> Result<(String, String), Failure> {
        let routes =
            Routes::new(["/", "/admin/", "/public/", "/门/"].map(|prefix| (prefix.to_owned(), ())));
        let mut target = raw_path.parse().unwrap();
        let (prefix, ()) = routes.select(&mut target, |()| true)?;
        Ok((prefix.to_owned(), target.to_string()))
    }

    #[test]
    fn a_target_that_stays_in_its_route_is_forwarded_unchanged() {
        for (target, prefix) in [
            ("/public/a%2Fb//c;v=1?q=/../admin/", "/public/"),
            ("/public/a/../b", "/public/"),
            ("/public/100%", "/public/"),
            ("/%61dmin/x", "/admin/"),
            ("/%E9%97%A8/x", "/门/"),
            ("/admin", "/"),
        ] {
            assert_eq!(select(target), Ok((prefix.into(), target.into())));
        }
    }

    #[test]
    fn a_target_that_could_leave_its_route_is_made_canonical() {
        for (target, prefix, forwarded) in [
            ("/public/../admin/x?a=%2e", "/admin/", "/admin/x?a=%2e"),
            ("/public/%2e%2E%2fadmin/x", "/admin/", "/admin/x"),
            ("/admin/../public/a%20b%3F", "/public/", "/public/a%20b%3F"),
            ("//admin/x", "/admin/", "/admin/x"),
            ("/admin/..", "/", "/"),
            ("/public//../x", "/", "/x"),
        ] {
            assert_eq!(
                select(target),
                Ok((prefix.into(), forwarded.into())),
                "{target}"
            );
        }
    }

    #[test]
    fn a_target_with_no_safe_form_is_refused() {
        for target in [
            "/public/..;/admin/x",
            "/public/..%5cadmin/x",
            "/admin;a/x",
            "/public/a%00",
        ] {
            assert!(
                matches!(select(target), Err(Failure::Malformed(_))),
                "{target}"
            );
        }
    }

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        #[test]
        fn the_first_route_that_fits_with_the_longest_prefix_wins(
            given in prop::collection::vec(("/[ab/]{0,3}", any::<bool>()), 0..12),
            path in "/[ab/]{0,5}",
        ) {
            let routes = Routes::new(given.iter().enumerate().map(|(index, (prefix, _))| (prefix.clone(), index)));
            let fitting = (0..given.len()).filter(|index| given[*index].1 && path.starts_with(&given[*index].0));
            let found = routes.find(path.as_bytes(), |index| given[*index].1);
            prop_assert_eq!(found.map(|at| routes.routes[at].1), fitting.rev().max_by_key(|index| given[*index].0.len()));
        }

        #[test]
        fn what_is_forwarded_routes_the_same_way_again(target in "/(admin|public|x|/|/|\\.|\\.\\.|%2e|%2f|%25|%5c|;){0,9}") {
            if let Ok((prefix, forwarded)) = select(&target) {
                prop_assert!(prefix == "/admin/" || !forwarded.starts_with("/admin/"));
                prop_assert_eq!(select(&forwarded), Ok((prefix, forwarded)));
            }
        }
    }
}
