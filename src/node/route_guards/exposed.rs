//! Finds the routes of a new config that would expose requests which used to need an API key or an
//! allowed address.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use proxy_config::{Config, HostMap, Route, Service, Site};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteRecord {
    hosts: Vec<String>,
    routes: Vec<RouteRecord>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct RouteRecord {
    path: String,
    name: String,
    has_conditions: bool,
    origins: Vec<String>,
    access: Access,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Access {
    Guarded,
    /// The route exposes nothing, or does its own authentication like the gate API.
    NeedsNone,
    Public,
    Open,
}

pub struct ExposedRoute {
    pub site: usize,
    pub route: usize,
    /// The path prefix of that route to close.
    pub path: String,
    pub reason: String,
}

impl SiteRecord {
    pub fn from_site(site: &Site) -> Self {
        Self {
            hosts: site.hosts.iter().map(ToString::to_string).collect(),
            routes: (site
                .routes
                .iter()
                .map(|route| RouteRecord::from_route(site, route)))
            .collect(),
        }
    }

    pub fn has_guard(&self) -> bool {
        self.routes.iter().any(RouteRecord::is_guarded)
    }

    /// The length of the longest unconditional prefix that matches this path.
    fn longest_prefix(&self, path: &str) -> usize {
        let around =
            (self.routes.iter()).filter(|it| !it.has_conditions && path.starts_with(&it.path));
        around.map(|it| it.path.len()).max().unwrap_or(0)
    }
}

impl RouteRecord {
    fn from_route(site: &Site, route: &Route) -> Self {
        let access = if route.rejects_all()
            || matches!(route.service, Service::Gates | Service::Redirect(_))
        {
            Access::NeedsNone
        } else if route.is_guarded()
            || site.addresses.has_allow()
            || site.client_ca.is_some()
            || matches!(&route.service, Service::Files(files) if files.internal)
        {
            Access::Guarded
        } else if route.public {
            Access::Public
        } else {
            Access::Open
        };
        let name = |origin: &proxy_config::Origin| match &origin.host[..] {
            _ if origin.socket.is_some() => origin.to_string(),
            "127.0.0.1" | "::1" => format!("localhost:{}", origin.port),
            host => format!("{host}:{}", origin.port),
        };
        Self {
            path: route.path.clone(),
            name: route.name(),
            has_conditions: !route.conditions.is_empty(),
            origins: match &route.service {
                Service::Proxy(upstream) => upstream.origins().map(name).collect(),
                Service::Files(files) => vec![
                    std::path::absolute(&files.root)
                        .unwrap_or_default()
                        .display()
                        .to_string(),
                ],
                _ => Vec::new(),
            },
            access,
        }
    }

    fn is_guarded(&self) -> bool {
        self.access == Access::Guarded
    }

    fn holds_folder_of(&self, other: &Self) -> bool {
        let pair = self.origins.first().zip(other.origins.first());
        pair.is_some_and(|(own, other)| own.starts_with('/') && Path::new(other).starts_with(own))
    }

    fn shares_origin_with(&self, other: &Self) -> bool {
        // One folder may hold another.
        let overlap =
            |a: &str, b: &str| a == b || a.starts_with('/') && Path::new(a).starts_with(b);
        self.origins
            .iter()
            .any(|a| other.origins.iter().any(|b| overlap(a, b) || overlap(b, a)))
    }
}

pub fn exposed(before: &[SiteRecord], config: &Config) -> Vec<ExposedRoute> {
    let now = Vec::from_iter(config.sites.iter().map(SiteRecord::from_site));
    let hosts = HostMap::new(&config.sites);
    let listed = now
        .iter()
        .enumerate()
        .flat_map(|(index, site)| site.hosts.iter().map(move |host| (host, index)));
    let listed = HashMap::<_, _>::from_iter(listed);
    let known = HashSet::<_>::from_iter(before.iter().flat_map(|site| &site.hosts));
    let with_new_hosts = Vec::from_iter(
        (0..now.len()).filter(|it| now[*it].hosts.iter().any(|host| !known.contains(host))),
    );

    let mut found = Vec::new();
    for old in before.iter().filter(|it| it.has_guard()) {
        // The sites that may now get its requests, and whether each lists one of its hosts.
        let mut successors = BTreeMap::new();
        for host in &old.hosts {
            if host.starts_with('*') || !listed.contains_key(host) {
                for site in with_new_hosts.iter().copied().chain(hosts.find_site(host)) {
                    successors.entry(site).or_insert(false);
                }
            }
            successors.extend(listed.get(host).map(|site| (*site, true)));
        }
        for (site, is_same) in successors
            .into_iter()
            .filter(|(site, _)| now[*site].routes != old.routes)
        {
            for (was, route) in exposed_in(old, &now[site], is_same) {
                let open = &now[site].routes[route];
                let how = match open.access {
                    Access::Public => format!(
                        "give {} itself public = true, and reload, before you remove it",
                        was.name
                    ),
                    _ => format!(
                        "give route {} a guard, or api_keys = {{}} to admit nobody, or public = true",
                        open.name
                    ),
                };
                let name = config.sites[site].name();
                found.push(ExposedRoute {
                    site,
                    route,
                    path: if was.path.starts_with(&open.path) {
                        &was.path
                    } else {
                        &open.path
                    }
                    .clone(),
                    reason: format!(
                        "{} had a guard, and would now be open to anyone on site {name}; {how}",
                        was.name
                    ),
                });
            }
        }
    }
    found
}

/// Pairs each guarded route of `old` with the index of each route of `new` that exposes part of it.
fn exposed_in<'a>(
    old: &'a SiteRecord,
    new: &SiteRecord,
    is_same: bool,
) -> Vec<(&'a RouteRecord, usize)> {
    let earlier = HashMap::<_, _>::from_iter(old.routes.iter().map(|it| (&it.name, it)));
    let names = HashSet::<_>::from_iter(new.routes.iter().map(|it| &it.name));
    let mut found = Vec::new();
    for was in old.routes.iter().filter(|it| it.is_guarded()) {
        let nearest = (!names.contains(&was.name)).then(|| new.longest_prefix(&was.path));
        let is_uncovered = nearest.is_some()
            && !(new.routes.iter()).any(|it| it.is_guarded() && it.holds_folder_of(was));
        for (index, route) in new.routes.iter().enumerate() {
            let before = earlier.get(&route.name);
            let itself = before.filter(|_| is_same);
            let shares = route.shares_origin_with(was)
                || itself.is_some_and(|it| it.shares_origin_with(was));
            // This route takes over the paths of a removed one.
            let inherits = shares
                && nearest
                    .is_some_and(|it| route.path.len() >= it && was.path.starts_with(&route.path));
            // Its files were hidden from the route for a folder above them.
            let inherits = inherits
                || is_uncovered && route.holds_folder_of(was) && route.origins != was.origins;
            let opens = match route.access {
                Access::Guarded | Access::NeedsNone => false,
                // An existing `public = true` was not meant for the inherited paths.
                Access::Public => inherits && itself.is_some_and(|it| it.access == Access::Public),
                Access::Open if !(is_same || shares) => false,
                Access::Open if route.name == was.name || inherits => true,
                Access::Open
                    if before.is_some_and(|it| !it.origins.is_empty())
                        || route.origins.is_empty() =>
                {
                    false
                }
                Access::Open => {
                    let is_within = route.path.starts_with(&was.path)
                        && old.longest_prefix(&route.path) <= was.path.len();
                    let was_open =
                        |it: &RouteRecord| !it.is_guarded() && it.shares_origin_with(was);
                    is_within || shares && nearest.is_some() && !old.routes.iter().any(was_open)
                }
            };
            found.extend(opens.then_some((was, index)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Routes are separated by `,`. Each is a path, then its origin's port and other keys. `@`
    /// starts a site.
    fn config(routes: &str) -> Config {
        let table = |text: &str| {
            let mut words = text.split_whitespace();
            let first = words.next().unwrap();
            if let Some(host) = first.strip_prefix('@') {
                return format!("[[site]]\nhosts = [{host:?}]\n");
            }
            let line = |word| match word {
                "key" => "api_keys = {}\n".into(),
                "public" => "public = true\n".into(),
                "canary" => "match_headers.x-canary = true\n".into(),
                "text" => "reply = \"up\"\n".into(),
                "local" => "origins = [\"http://localhost:1\"]\n".into(),
                port => format!("origins = [\"http://127.0.0.1:{port}\"]\n"),
            };
            format!(
                "[[site.route]]\npath = {first:?}\n{}",
                String::from_iter(words.map(line))
            )
        };
        let text = String::from_iter(routes.split(',').map(table));
        Config::parse(&text, "/".as_ref()).unwrap()
    }

    #[test]
    fn an_edit_opens_exactly_what_it_takes_from_a_guard() {
        for (old, new, shut) in [
            ("@*, /api/ 1 key", "@*, /api/ 2", "/api/"),
            ("@*, /api/ 1 key", "@*, /api/ 1 public", ""),
            ("@*, /api/ 1 key", "@*, /api/a/ 1 key, /api/b/ 1", "/api/b/"),
            ("@*, /api/ 1 key", "@*, /v2/ 1", "/v2/"),
            ("@*, /api/ 1 key", "@*, /v2/ 1 key, /site/ 2", ""),
            (
                "@*, /api/ 1 key",
                "@*, /api/ 1 key, /api/ 2 canary",
                "/api/",
            ),
            (
                "@*, /api/ 1 key",
                "@*, /api/ 1 key, /api/docs/ 1",
                "/api/docs/",
            ),
            (
                "@*, /api/ 1 key",
                "@*, /api/ 1 key, /api/docs/ 1 public, /api/up text, /up 1",
                "",
            ),
            (
                "@*, / 1 key, /docs/ 1",
                "@*, / 1 key, /docs/ 2, /docs/img/ 1",
                "",
            ),
            ("@*, / 1, /in/ 1 key", "@*, / 1", "/in/"),
            ("@*, / 1, /in/ 1 key", "@*, / 2", "/in/"),
            ("@*, / local, /in/ 1 key", "@*, / local", "/in/"),
            ("@*, / 1, /in/ 2 key", "@*, / 1", ""),
            ("@*, / 1, /in/ 1 key", "@*, / 1 public", ""),
            ("@*, / 1 public, /in/ 1 key", "@*, / 1 public", "/in/"),
            ("@*, / 1, /in/ 1 key", "@*, / 1, /in/ 1 key canary", "/in/"),
            ("@a.test, / 1, /in/ 1 key", "@b.test, / 1, /in/ 1", "/in/"),
            ("@a.test, / 1, /in/ 1 key", "@b.test, / 1, /in/ 1 key", ""),
            ("@*, / 1 key", "@*, / 1 key, @a.test, / 1", "/"),
            ("@*, / 1 key", "@*, / 1 key, @a.test, / 2", ""),
            ("@*, / 2, @a.test, / 1 key", "@*, / 2", ""),
        ] {
            let before = Vec::from_iter(config(old).sites.iter().map(SiteRecord::from_site));
            let found =
                Vec::from_iter(exposed(&before, &config(new)).into_iter().map(|it| it.path));
            assert_eq!(found.join(" "), shut, "from {old} to {new}");
        }
    }
}
