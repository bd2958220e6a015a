//! Remembers which routes had a guard, so that none becomes public unless its config says so.

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use proxy_config::{Auth, Config, HostMap, HostPattern, Route, Service, Site};
use serde::{Deserialize, Serialize};

use crate::net::tls::write_whole;

const FILE: &str = "guards.json";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Guarded {
    hosts: Vec<String>,
    path: String,
    name: String,
    origins: Vec<String>,
}

/// The routes that had a guard.
#[derive(Debug, Default, PartialEq)]
pub struct Guards(Vec<Guarded>);

/// A route that would take, from anyone, requests that needed a key or an address.
struct Opened<'a> {
    was: &'a Guarded,
    site: usize,
    route: usize,
}

fn file(config: &Config) -> PathBuf {
    config.data_dir.join(FILE)
}

fn origins(route: &Route) -> Vec<String> {
    match &route.service {
        Service::Proxy(upstream) => upstream.origins().map(ToString::to_string).collect(),
        _ => Vec::new(),
    }
}

/// The gate API has tokens of its own.
fn needs_none(route: &Route) -> bool {
    route.is_closed() || matches!(route.service, Service::Gates | Service::Redirect(_))
}

fn is_guarded(site: &Site, route: &Route) -> bool {
    route.is_guarded() || site.addresses.has_allow()
}

impl Guards {
    pub fn of(config: &Config) -> Self {
        let routes = (config.sites.iter())
            .flat_map(|site| site.routes.iter().map(move |route| (site, route)));
        let guarded = routes.filter(|(site, route)| is_guarded(site, route) && !needs_none(route));
        Self(Vec::from_iter(guarded.map(|(site, route)| Guarded {
            hosts: site.hosts.iter().map(ToString::to_string).collect(),
            path: route.path.clone(),
            name: route.name(),
            origins: origins(route),
        })))
    }

    /// Those of the last config that this data folder served.
    pub fn read(config: &Config) -> Result<Self> {
        let file = file(config);
        let read = || Ok::<_, anyhow::Error>(Self(serde_json::from_slice(&std::fs::read(&file)?)?));
        match file.exists() {
            true => read().map_err(|error| {
                error.context(format!(
                    "cannot read {file:?}; delete it, if the config has every guard that it should"
                ))
            }),
            false => Ok(Self::default()),
        }
    }

    /// A full disk must not stop a reload, which may be what revokes a key.
    pub fn save(config: &Config) {
        let now = Self::of(config);
        if Self::read(config).ok().as_ref() != Some(&now) {
            let text = serde_json::to_string(&now.0).unwrap_or_default();
            if let Err(error) = write_whole(&file(config), &text, 0o600) {
                tracing::warn!("cannot note which routes are guarded: {error}");
            }
        }
    }

    /// For a reload or an upgrade.
    pub fn check(&self, config: &Config) -> Result<()> {
        match self.opened(config).first() {
            Some(opened) => bail!(opened.describe(config)),
            None => Ok(()),
        }
    }

    /// For a start, at which the other routes must serve.
    pub fn shut(&self, mut config: Config) -> Config {
        for opened in self.opened(&config) {
            tracing::error!("{}; until then it admits nobody", opened.describe(&config));
            let routes = &mut config.sites[opened.site].routes;
            let mut shut = routes[opened.route].clone();
            (shut.path, shut.auth) = (opened.was.path.clone(), Some(Auth::Keys(Vec::new())));
            match routes.iter_mut().find(|it| it.name() == shut.name()) {
                Some(own) => *own = shut,
                None => routes.push(shut),
            }
        }
        config
    }

    fn opened(&self, config: &Config) -> Vec<Opened<'_>> {
        let (hosts, mut found) = (HostMap::new(&config.sites), Vec::new());
        let listed =
            config.sites.iter().enumerate().flat_map(|(index, site)| {
                site.hosts.iter().map(move |host| (host.to_string(), index))
            });
        let listed = HashMap::<_, _>::from_iter(listed);
        for was in &self.0 {
            let mut sites = Vec::from_iter(
                was.hosts
                    .iter()
                    .filter_map(|host| listed.get(host).copied().or_else(|| hosts.site_of(host))),
            );
            // A site for any host may have been given its names.
            if sites.is_empty() && was.hosts.contains(&HostPattern::Any.to_string()) {
                sites.extend(0..config.sites.len());
            }
            sites.dedup();
            for site in sites {
                let open = was.open_in(&config.sites[site]);
                found.extend(open.into_iter().map(|route| Opened { was, site, route }));
            }
        }
        found
    }
}

impl Guarded {
    /// The route of its name or, if that has gone, those that would lead its paths to the same origins.
    fn open_in(&self, site: &Site) -> Vec<usize> {
        let around =
            || (site.routes.iter().enumerate()).filter(|(_, it)| self.path.starts_with(&it.path));
        let own = around().find(|(_, it)| it.path == self.path && it.name() == self.name);
        let nearest = around().map(|(_, it)| it.path.len()).max();
        let is_heir = |route: &Route| {
            Some(route.path.len()) == nearest
                && origins(route).iter().any(|it| self.origins.contains(it))
        };
        let heirs = around()
            .filter(|(index, route)| own.map_or_else(|| is_heir(route), |(own, _)| own == *index));
        let open = heirs.filter(|(_, it)| !(it.public || is_guarded(site, it) || needs_none(it)));
        open.map(|(index, _)| index).collect()
    }
}

impl Opened<'_> {
    fn describe(&self, config: &Config) -> String {
        let site = &config.sites[self.site];
        format!(
            "{} of site {} had a guard, and would now be open to anyone; write api_keys = {{}} to admit nobody, or \
             give route {} public = true",
            self.was.name,
            site.name(),
            site.routes[self.route].name()
        )
    }
}
