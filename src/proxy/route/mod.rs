//! Chooses a site's route by the longest prefix of the path.

mod path;

use std::cmp::Reverse;

use http::Uri;

use self::path::Reading;
use crate::exchange::Failure;

pub struct Routes<T>(Vec<(String, T)>);

impl<T> Routes<T> {
    pub fn new(routes: impl IntoIterator<Item = (String, T)>) -> Self {
        let mut routes = Vec::from_iter(routes);
        routes.sort_by_key(|(prefix, _)| Reverse(prefix.len()));
        Self(routes)
    }

    /// Routes by the canonical path. The target stays as the client wrote it, unless some origin
    /// would read that as a path of another route; it is then replaced by the canonical one.
    pub fn select(&self, target: &mut Uri) -> Result<(&str, &T), Failure> {
        let written = target.path();
        let chosen = match written {
            "*" => self.find(b"/"),
            _ if path::is_plain(written) => self.find(written.as_bytes()),
            _ => {
                let chosen = self.find(&Reading::CANONICAL.of(written)?);
                if !self.always_leads_to(written, chosen)? {
                    make_canonical(target)?;
                    if !self.always_leads_to(target.path(), chosen)? {
                        return Err(Failure::Malformed(
                            "servers disagree on which route this path is in",
                        ));
                    }
                }
                chosen
            }
        };
        let (prefix, route) = chosen
            .and_then(|index| self.0.get(index))
            .ok_or(Failure::NoRoute)?;
        Ok((prefix, route))
    }

    fn find(&self, path: &[u8]) -> Option<usize> {
        self.0
            .iter()
            .position(|(prefix, _)| path.starts_with(prefix.as_bytes()))
    }

    fn always_leads_to(&self, written: &str, route: Option<usize>) -> Result<bool, Failure> {
        for reading in Reading::all_of(written) {
            if self.find(&reading.of(written)?) != route {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// Resolves dot segments and doubled or escaped slashes in the path, and keeps the query.
pub fn make_canonical(target: &mut Uri) -> Result<(), Failure> {
    if !path::is_plain(target.path()) {
        let mut text = path::escape(&Reading::CANONICAL.of(target.path())?);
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

    fn select(written: &str) -> Result<(String, String), Failure> {
        let routes =
            Routes::new(["/", "/admin/", "/public/", "/门/"].map(|prefix| (prefix.to_owned(), ())));
        let mut target = written.parse().unwrap();
        let (prefix, ()) = routes.select(&mut target)?;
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_is_forwarded_routes_the_same_way_again(target in "/(admin|public|x|/|/|\\.|\\.\\.|%2e|%2f|%25|%5c|;){0,9}") {
            if let Ok((prefix, forwarded)) = select(&target) {
                prop_assert!(prefix == "/admin/" || !forwarded.starts_with("/admin/"));
                prop_assert_eq!(select(&forwarded), Ok((prefix, forwarded)));
            }
        }
    }
}
