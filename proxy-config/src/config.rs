//! The whole config, from a file or from `serve`'s flags.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use crate::listener::overlap;
use crate::section::{Section, read_document};
use crate::{
    Cache, ConfigError, Diagnostic, HostPattern, Limits, Listener, Origin, Recognition, Route,
    Service, Site, Upstream, read_text,
};

pub const DEFAULT_DATA_DIR: &str = "data";
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9901);
pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8443);

/// A QUIC connection id names its worker's socket in one byte.
pub const MAX_WORKERS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Left out: the cores that recognition leaves.
    pub workers: Option<usize>,
    pub admin: SocketAddr,
    /// Peers whose forwarding headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    pub limits: Limits,
    pub cache: Cache,
    pub listeners: Vec<Listener>,
    pub sites: Vec<Site>,
    pub recognition: Recognition,
}

/// What `serve` takes in place of a file.
#[derive(Debug, Default)]
pub struct Flags {
    pub origin: Option<Origin>,
    pub listen: Vec<SocketAddr>,
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let text = read_text(file).map_err(|cause| ConfigError::Unreadable {
            file: file.to_owned(),
            cause,
        })?;
        Self::parse(&text, file.parent().unwrap_or(Path::new(""))).map_err(|mistakes| {
            ConfigError::Mistakes {
                file: file.to_owned(),
                mistakes,
            }
        })
    }

    /// Relative paths start at `folder`.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, Vec<Diagnostic>> {
        read_document(text, folder, |top| Self::read(top, folder))
    }

    /// One site for every host: the gate API on `/v1/`, and the origin or a welcome page elsewhere.
    pub fn from_flags(flags: Flags) -> Self {
        let rest = flags.origin.map_or(Service::Welcome, |origin| {
            Service::Proxy(Box::new(Upstream::new(vec![origin])))
        });
        let route = |path: &str, service| Route {
            path: path.to_owned(),
            service,
        };
        let listen = if flags.listen.is_empty() {
            vec![DEFAULT_LISTEN]
        } else {
            flags.listen
        };
        Self {
            data_dir: DEFAULT_DATA_DIR.into(),
            workers: None,
            admin: DEFAULT_ADMIN,
            trusted_proxies: Vec::new(),
            limits: Limits::default(),
            cache: Cache::default(),
            listeners: listen.into_iter().map(Listener::new).collect(),
            sites: vec![Site {
                hosts: vec![HostPattern::Any],
                tls: None,
                routes: vec![route("/v1/", Service::Gates), route("/", rest)],
            }],
            recognition: Recognition::default(),
        }
    }

    fn read(top: &mut Section<'_>, folder: &Path) -> Self {
        let admin = top
            .table("admin", |admin| admin.get("address"))
            .flatten()
            .unwrap_or(DEFAULT_ADMIN);

        let mut taken = vec![admin];
        let mut listeners = top.tables("listener", |section| {
            let listener = Listener::read(section)?;
            if let Some(other) = taken
                .iter()
                .find(|other| overlap(**other, listener.address))
            {
                let suggestion =
                    "give each listener and the admin API a port of its own; [::] covers IPv4 too";
                section.reject(
                    "address",
                    format!("{other} has this port already"),
                    suggestion,
                );
            }
            taken.push(listener.address);
            Some(listener)
        });
        if listeners.is_empty() {
            listeners.push(Listener::new(DEFAULT_LISTEN));
        }

        let mut hosts = HashSet::new();
        let sites = top.tables("site", |section| Some(Site::read(section, &mut hosts)));
        top.require(
            "site",
            "at least one [[site]], with hosts and a [[site.route]]",
        );

        Self {
            data_dir: top
                .path("data_dir")
                .unwrap_or_else(|| folder.join(DEFAULT_DATA_DIR)),
            workers: top.count("workers", 1..=MAX_WORKERS),
            admin,
            trusted_proxies: top.list("trusted_proxies"),
            limits: top.table("limits", Limits::read).unwrap_or_default(),
            cache: top.table("cache", Cache::read).unwrap_or_default(),
            listeners,
            sites,
            recognition: top
                .table("recognition", Recognition::read)
                .unwrap_or_default(),
        }
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.sites.iter().flat_map(|site| &site.routes)
    }

    pub fn serves_gates(&self) -> bool {
        self.routes().any(|route| route.service == Service::Gates)
    }

    pub fn caches(&self) -> bool {
        self.routes().any(
            |route| matches!(&route.service, Service::Proxy(upstream) if upstream.cache.is_some()),
        )
    }

    /// Settings that are valid but will not do what the operator may expect.
    pub fn warnings(&self) -> Vec<&'static str> {
        let mute_heartbeat = |route: &Route| {
            matches!(&route.service, Service::Proxy(upstream)
                if upstream.sse_heartbeat >= Some(upstream.stream_idle_timeout))
        };
        let exposed = |listener: &Listener| !listener.tls && !listener.address.ip().is_loopback();
        [
            (self.routes().any(mute_heartbeat), "an sse_heartbeat is no shorter than its stream_idle_timeout, so it is never sent"),
            (
                self.serves_gates() && self.listeners.iter().any(exposed),
                "a listener with tls = false is open to the network, so gates that use it send tokens and faces in the clear",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .collect()
    }
}
