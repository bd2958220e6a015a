//! The origins of a config, shared by all workers. An origin that a reload leaves unchanged is
//! carried over, along with each worker's connections to it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use menshen_net::tls;
use menshen_net::tls::{Identity, Roots};
use proxy_config::{
    Auth, CertificateFiles, Config, HostPattern, Origin, OriginProtocol, Route, Service, Site,
    Upstream,
};
use rustls::ClientConfig;

use super::Cooldowns;
use super::monitor::{HealthChecker, NetworkPath, NetworkPathKey, TaskGuard, UpstreamMonitor};

/// One origin of one route.
pub struct Target {
    pub network_path: Arc<NetworkPath>,
    pub protocol: OriginProtocol,
    pub server_name: String,
    /// For ordinary requests, and for WebSockets.
    pub tls: Option<[Arc<ClientConfig>; 2]>,
    /// True without a health check.
    pub healthy: AtomicBool,
    pub cooldowns: Cooldowns,
}

/// Every setting that a connection depends on.
#[derive(PartialEq, Eq, Hash)]
struct TargetKey {
    route: String,
    network_path: NetworkPathKey,
    protocol: OriginProtocol,
    server_name: String,
    /// A hash of the trusted certificates, which may change under the same file name.
    roots: Option<u64>,
    client_certificate: Option<CertificateFiles>,
    is_checked: bool,
}

#[derive(Default)]
pub struct UpstreamRegistry {
    /// By the names that [`named_upstreams`] gives.
    routes: HashMap<String, Vec<Arc<Target>>>,
    targets: HashMap<TargetKey, Arc<Target>>,
    network_paths: HashMap<NetworkPathKey, (Arc<NetworkPath>, Arc<TaskGuard>)>,
    health_checkers: HashMap<(String, Origin), (Arc<HealthChecker>, Arc<TaskGuard>)>,
    roots: HashMap<Option<PathBuf>, (Arc<Roots>, u64)>,
    identities: HashMap<CertificateFiles, Arc<Identity>>,
}

pub fn upstream_name(site: &Site, route: &Route) -> String {
    format!("{}{}", site.name(), route.name())
}

pub fn auth_upstream_name(site: &Site, route: &Route) -> String {
    let kind = if matches!(route.auth, Some(Auth::Jwt(_))) {
        "jwks"
    } else {
        "forward_auth"
    };
    format!("{} ({kind})", upstream_name(site, route))
}

pub fn parents_name(site: &Site, route: &Route) -> String {
    format!("{} (parents)", upstream_name(site, route))
}

fn named_upstreams<'a>(site: &Site, route: &'a Route) -> [Option<(String, &'a Upstream)>; 3] {
    let origins = match &route.service {
        Service::Proxy(upstream) => Some(&**upstream),
        _ => None,
    };
    [
        origins.map(|it| (upstream_name(site, route), it)),
        origins.and_then(|it| Some((parents_name(site, route), it.parents.as_deref()?))),
        route
            .auth
            .as_ref()
            .and_then(|it| Some((auth_upstream_name(site, route), it.server()?))),
    ]
}

impl UpstreamRegistry {
    /// Reads the files that routes name, and sends nothing.
    pub fn new(config: &Config, previous: &Self) -> Result<Self> {
        let mut registry = Self::default();
        for site in &config.sites {
            let upstreams = site.routes.iter().flat_map(|it| named_upstreams(site, it));
            for (name, settings) in upstreams.flatten() {
                let mut targets = Vec::new();
                for origin in settings.origins() {
                    let network_path = NetworkPathKey {
                        origin: origin.clone(),
                        uplinks: settings.uplinks.clone(),
                        dns_servers: config.dns_servers.clone(),
                    };
                    let target = registry.target(&name, settings, network_path, previous);
                    let target = target.with_context(|| format!("route {name}"))?;
                    registry.add_health_checker(&name, site, settings, &target, previous);
                    targets.push(target);
                }
                registry.routes.insert(name, targets);
            }
        }
        Ok(registry)
    }

    /// Starts any new lookups, probes and checks. Each stops with the last registry that has it.
    pub fn start_monitoring(&self, monitor: &UpstreamMonitor) {
        (self.network_paths.values())
            .for_each(|(network_path, task_guard)| monitor.watch_path(network_path, task_guard));
        (self.health_checkers.values()).for_each(|(health_checker, task_guard)| {
            monitor.watch_health(health_checker, task_guard)
        });
    }

    /// The routes and origins that are failing their health checks.
    pub fn unhealthy(&self) -> Vec<[String; 2]> {
        let unhealthy = self
            .health_checkers
            .iter()
            .filter(|(_, (it, _))| !it.target.healthy.load(Ordering::Relaxed));
        unhealthy
            .map(|((route, origin), _)| [route.clone(), origin.to_string()])
            .collect()
    }

    /// Restores the previous process's health results after an upgrade.
    pub fn mark_unhealthy(&self, unhealthy: &[[String; 2]]) {
        for ((route, origin), (health_checker, _)) in &self.health_checkers {
            if unhealthy
                .iter()
                .any(|[it, at]| it == route && *at == origin.to_string())
            {
                health_checker
                    .target
                    .healthy
                    .store(false, Ordering::Relaxed);
            }
        }
    }

    /// The client certificates that routes present to their origins.
    pub fn identities(&self) -> impl Iterator<Item = &Arc<Identity>> {
        self.identities.values()
    }

    pub(super) fn targets(&self, route: &str) -> &[Arc<Target>] {
        self.routes.get(route).map_or(&[], Vec::as_slice)
    }

    fn target(
        &mut self,
        route: &str,
        settings: &Upstream,
        network_path: NetworkPathKey,
        previous: &Self,
    ) -> Result<Arc<Target>> {
        let roots = network_path
            .origin
            .tls
            .then(|| self.roots(&settings.ca))
            .transpose()?;
        let identity = settings.client_certificate.as_ref();
        let identity = identity
            .map(|files| self.identity(files, previous))
            .transpose()?;
        let key = TargetKey {
            route: route.to_owned(),
            protocol: settings.protocol,
            server_name: settings.server_name(&network_path.origin).to_owned(),
            roots: roots.as_ref().map(|(_, hash)| *hash),
            client_certificate: settings.client_certificate.clone(),
            is_checked: settings.health_check.is_some(),
            network_path: network_path.clone(),
        };
        let (network_path, _) = self
            .network_paths
            .entry(network_path)
            .or_insert_with_key(|key| {
                let new = || (Arc::new(NetworkPath::new(key.clone())), Arc::default());
                previous.network_paths.get(key).cloned().unwrap_or_else(new)
            });
        let target = previous.targets.get(&key).cloned().unwrap_or_else(|| {
            let client = |roots: &Arc<Roots>, offer| {
                tls::client_with_identity(roots.clone(), offer, identity.clone())
            };
            Arc::new(Target {
                network_path: network_path.clone(),
                protocol: key.protocol,
                server_name: key.server_name.clone(),
                tls: roots.map(|(roots, _)| {
                    alpn_protocols(key.protocol).map(|offer| client(&roots, offer))
                }),
                healthy: true.into(),
                cooldowns: Cooldowns::default(),
            })
        });
        self.targets.insert(key, target.clone());
        Ok(target)
    }

    fn roots(&mut self, ca: &Option<PathBuf>) -> Result<(Arc<Roots>, u64)> {
        if let Some(known) = self.roots.get(ca) {
            return Ok(known.clone());
        }
        let roots = tls::roots(ca.as_deref())?;
        let hash = roots.digest();
        self.roots.insert(ca.clone(), (roots.clone(), hash));
        Ok((roots, hash))
    }

    fn identity(&mut self, files: &CertificateFiles, previous: &Self) -> Result<Arc<Identity>> {
        if let Some(known) = self.identities.get(files) {
            return Ok(known.clone());
        }
        let identity = Identity::from_files(files, previous.identities.get(files))?;
        self.identities.insert(files.clone(), identity.clone());
        Ok(identity)
    }

    fn add_health_checker(
        &mut self,
        route: &str,
        site: &Site,
        settings: &Upstream,
        target: &Arc<Target>,
        previous: &Self,
    ) {
        let Some(check) = settings.health_check.clone() else {
            return;
        };
        let origin = &target.network_path.key.origin;
        let named = site.hosts.iter().find_map(|host| match host {
            HostPattern::Exact(name) if !name.contains(':') => Some(name.clone()),
            _ => None,
        });
        let health_checker = HealthChecker {
            route: route.to_owned(),
            host: named.unwrap_or_else(|| origin.authority()),
            settings: settings.clone(),
            target: target.clone(),
            check,
        };
        let key = (route.to_owned(), origin.clone());
        let unchanged = previous
            .health_checkers
            .get(&key)
            .filter(|(old, _)| old.is_same_as(&health_checker));
        let entry = unchanged
            .cloned()
            .unwrap_or((health_checker.into(), Arc::default()));
        self.health_checkers.insert(key, entry);
    }
}

fn alpn_protocols(protocol: OriginProtocol) -> [&'static [&'static [u8]]; 2] {
    match protocol {
        OriginProtocol::Auto => [&[tls::HTTP2, tls::HTTP1], &[tls::HTTP1]],
        OriginProtocol::H1 => [&[tls::HTTP1]; 2],
        OriginProtocol::H2 => [&[tls::HTTP2]; 2],
        OriginProtocol::H3 => [&[tls::HTTP3], &[tls::HTTP1]],
    }
}
