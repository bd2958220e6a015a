//! Lists the config keys that differ between two configs. Values are omitted, since they may be
//! secrets.

use std::collections::{HashMap, HashSet};

use crate::{Config, Route, Service, Site, Upstream};

/// The names of the fields that differ. Every field must be listed, if only as ignored.
macro_rules! differing {
    ($old:expr, $new:expr, $kind:ident { $($field:ident: $name:literal,)* } $($ignored:ident)*) => {{
        let $kind { $($field,)* $($ignored: _,)* } = $old;
        let fields = [$(($name, *$field != $new.$field)),*];
        Vec::from_iter(fields.into_iter().filter_map(|(name, differs)| differs.then_some(name)))
    }};
}

impl Config {
    /// The changed settings that a reload cannot apply.
    pub fn changes_needing_restart(&self, new: &Self) -> Vec<&'static str> {
        differing!(self, new, Config {
            data_dir: "data_dir",
            master_key_file: "master_key_file",
            workers: "workers",
            admin: "[admin]",
            limits: "[limits]",
            cache: "[cache]",
            recognition: "[recognition]",
            telemetry: "[telemetry]",
            fleet: "[fleet]",
        } key_dir uplinks warm_up delivery oidc backup_dir source folder trusted_proxies dns_servers acme quotas listeners sites)
    }

    /// One line for each reloadable change, except to listeners.
    pub fn changes(&self, new: &Self) -> Vec<String> {
        let keys = differing!(self, new, Config {
            trusted_proxies: "trusted_proxies",
            dns_servers: "dns_servers",
            acme: "[acme]",
            warm_up: "[warm_up]",
            delivery: "[[webhook]] or [mqtt]",
            oidc: "[oidc]",
            backup_dir: "backup_dir",
            quotas: "limits",
        } source key_dir uplinks fleet folder data_dir master_key_file workers admin limits cache recognition telemetry listeners sites);
        let mut lines = Vec::from_iter(changed("the node", &keys));
        let name = |site: &Site| format!("site {}", site.name());
        lines.extend(compare(&self.sites, &new.sites, name, site_changes));
        lines
    }
}

fn compare<T>(
    old: &[T],
    new: &[T],
    name: impl Fn(&T) -> String,
    changes: fn(&str, &T, &T) -> Vec<String>,
) -> Vec<String> {
    let before: HashMap<_, _> = old.iter().map(|each| (name(each), each)).collect();
    let after: HashSet<_> = new.iter().map(&name).collect();
    let present = new.iter().flat_map(|each| match before.get(&name(each)) {
        Some(old) => changes(&name(each), old, each),
        None => vec![format!("added {}", name(each))],
    });
    let gone = old.iter().map(&name).filter(|name| !after.contains(name));
    present
        .chain(gone.map(|name| format!("removed {name}")))
        .collect()
}

fn changed(name: &str, keys: &[&str]) -> Option<String> {
    (!keys.is_empty()).then(|| format!("changed {name}: {}", keys.join(", ")))
}

fn site_changes(name: &str, old: &Site, new: &Site) -> Vec<String> {
    let mut keys = differing!(old, new, Site {
        hosts: "hosts",
        tls: "tls",
        https_only: "https_only",
        addresses: "allow or deny",
        quotas: "limits",
        client_ca: "client_ca",
        client_crl: "client_crl",
        response_headers: "response_headers",
        error_pages: "error_pages",
    } routes);
    if conditional_route_order(old, new) != conditional_route_order(new, old) {
        keys.push("the order of its routes with conditions");
    }
    let route_name = |route: &Route| format!("route {} of {name}", route.name());
    let routes = compare(&old.routes, &new.routes, route_name, route_changes);
    changed(name, &keys).into_iter().chain(routes).collect()
}

/// The names of the conditional routes that both sites have, in `site`'s order.
fn conditional_route_order(site: &Site, other: &Site) -> Vec<String> {
    let shared: HashSet<_> = other.routes.iter().map(Route::name).collect();
    let conditional = site.routes.iter().filter(|it| !it.conditions.is_empty());
    Vec::from_iter(
        conditional
            .map(Route::name)
            .filter(|it| shared.contains(it)),
    )
}

fn route_changes(name: &str, old: &Route, new: &Route) -> Vec<String> {
    let mut keys = differing!(old, new, Route {
        quotas: "limits",
        addresses: "allow or deny",
        auth: "its keys, users or other check",
        error_pages: "error_pages",
        public: "public",
        max_body: "max_body",
        cors: "cors",
        response_headers: "response_headers",
    } path conditions service);
    match (&old.service, &new.service) {
        (Service::Proxy(old), Service::Proxy(new)) => keys.extend(upstream_changes(old, new)),
        (old, new) if old == new => {}
        (_, Service::Proxy(_)) => keys.push("origins"),
        (_, Service::Files(_)) => keys.push("files"),
        (_, Service::Redirect(_)) => keys.push("redirect"),
        (_, Service::Reply(_)) => keys.push("reply"),
        (_, Service::Gates | Service::Welcome) => keys.push("service"),
    }
    Vec::from_iter(changed(name, &keys))
}

fn upstream_changes(old: &Upstream, new: &Upstream) -> Vec<&'static str> {
    differing!(
        old,
        new,
        Upstream {
            members: "origins",
            balance: "balance",
            health_check: "health_check",
            breaker: "breaker",
            slow_start: "slow_start",
            retries: "retries",
            retry_budget: "retry_budget",
            uplinks: "uplinks",
            host: "origin_host",
            sni: "origin_sni",
            client_certificate: "origin_cert",
            rewrite: "rewrite",
            request_headers: "request_headers",
            early_data: "early_data",
            protocol: "origin_protocol",
            ca: "origin_ca",
            connect_timeout: "connect_timeout",
            response_timeout: "response_timeout",
            read_timeout: "read_timeout",
            stream_idle_timeout: "stream_idle_timeout",
            stream_types: "stream_types",
            sse_heartbeat: "sse_heartbeat",
            pool_size: "pool_size",
            pool_timeout: "pool_timeout",
            cache: "cache",
            compress: "compress",
            replace: "replace",
            llm: "llm",
            failover: "retry_on or first_token_timeout",
            resume: "resume",
            affinity: "affinity",
            grpc_web: "grpc_web",
            buffer_requests: "buffer_requests",
            parents: "parents",
        }
    )
}
