//! The whole config, from a file or from `serve`'s flags.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;

use crate::listener::overlap;
use crate::section::{Section, read_document};
use crate::site::Surroundings;
use crate::uplink::DnsServer;
use crate::{
    Acme, Cache, ConfigError, Diagnostic, Limits, Listener, Origin, OriginHost, Quota, Recognition,
    Route, Service, Site, Telemetry, Uplink, Upstream, quota, read_text,
};
use crate::{Fleet, FleetRole, WarmUp};

const A_SITE: &str = "at least one [[site]], with hosts and a [[site.route]]";

/// The rest of `/v1/` may be an origin's, as a language model's is.
const GATE_CALLS: [&str; 6] = ["recognize", "events", "tickets", "hello", "watch", "outbox"];

pub const DEFAULT_DATA_DIR: &str = "data";
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9901);
pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8443);

/// A QUIC connection id names its worker's socket in one byte.
pub const MAX_WORKERS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    /// Left out: in the data folder.
    pub master_key_file: Option<PathBuf>,
    /// Left out: the cores that recognition leaves.
    pub workers: Option<usize>,
    pub admin: SocketAddr,
    /// Peers whose forwarding headers are believed.
    pub trusted_proxies: Vec<IpNet>,
    /// Empty for the system's.
    pub dns_servers: Vec<SocketAddr>,
    pub acme: Option<Acme>,
    pub uplinks: Vec<Uplink>,
    pub fleet: Option<Fleet>,
    pub warm_up: Option<WarmUp>,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub limits: Limits,
    pub quotas: Vec<Quota>,
    pub cache: Cache,
    pub listeners: Vec<Listener>,
    pub sites: Vec<Site>,
    pub recognition: Recognition,
    pub telemetry: Telemetry,
}

/// What `serve` takes in place of a file.
#[derive(Debug, Default)]
pub struct Flags {
    pub origin: Option<Origin>,
    /// Left out: its own for an HTTPS origin, which is most likely one of many at its address.
    pub origin_host: Option<OriginHost>,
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
            let usual = if origin.tls {
                OriginHost::Origin
            } else {
                OriginHost::Client
            };
            Service::Proxy(Box::new(Upstream {
                host: flags.origin_host.unwrap_or(usual),
                ..Upstream::of(origin)
            }))
        });
        let mut gates = Route::new("/v1/", Service::Gates);
        if rest != Service::Welcome {
            gates.conditions.paths = GATE_CALLS.map(|call| format!("/v1/{call}")).into();
        }
        let routes = vec![gates, Route::new("/", rest)];
        let listen = if flags.listen.is_empty() {
            vec![DEFAULT_LISTEN]
        } else {
            flags.listen
        };
        Self {
            data_dir: DEFAULT_DATA_DIR.into(),
            master_key_file: None,
            workers: None,
            admin: DEFAULT_ADMIN,
            trusted_proxies: Vec::new(),
            dns_servers: Vec::new(),
            acme: None,
            uplinks: Vec::new(),
            fleet: None,
            warm_up: None,
            folder: PathBuf::new(),
            limits: Limits::default(),
            quotas: Vec::new(),
            cache: Cache::default(),
            listeners: listen.into_iter().map(Listener::new).collect(),
            sites: vec![Site::for_any_host(routes)],
            recognition: Recognition::default(),
            telemetry: Telemetry::default(),
        }
    }

    fn read(top: &mut Section<'_>, folder: &Path) -> Self {
        let admin = top
            .table("admin", |admin| admin.get("address"))
            .flatten()
            .unwrap_or(DEFAULT_ADMIN);

        let trusted_proxies = top.list("trusted_proxies");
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
            if listener.proxy_protocol && trusted_proxies.is_empty() {
                let suggestion = "list the balancers in trusted_proxies, at the top level";
                section.reject(
                    "proxy_protocol",
                    "no peer is trusted to send it",
                    suggestion,
                );
            }
            taken.push(listener.address);
            Some(listener)
        });
        if listeners.is_empty() {
            listeners.push(Listener::new(DEFAULT_LISTEN));
        }

        let (uplinks, acme) = (Uplink::read_all(top), top.table("acme", Acme::read));
        let fleet = top.table("fleet", Fleet::read).flatten();
        let around = Surroundings {
            uplinks: &uplinks,
            acme: acme.as_ref(),
            is_edge: fleet
                .as_ref()
                .is_some_and(|fleet| fleet.role == FleetRole::Edge),
        };
        let sites = Site::read_all(top, &around);
        if !top.has("fleet") {
            top.require("site", A_SITE);
        }

        Self {
            data_dir: top
                .path("data_dir")
                .unwrap_or_else(|| folder.join(DEFAULT_DATA_DIR)),
            master_key_file: top.path("master_key_file"),
            workers: top.count("workers", 1..=MAX_WORKERS),
            admin,
            trusted_proxies,
            dns_servers: Vec::from_iter(
                top.list("dns_servers").into_iter().map(|DnsServer(it)| it),
            ),
            acme,
            uplinks,
            fleet,
            warm_up: top.table("warm_up", WarmUp::read),
            folder: folder.to_owned(),
            limits: top.table("limits", Limits::read).unwrap_or_default(),
            quotas: Quota::read_all(top, quota::OF_NODE),
            cache: top.table("cache", Cache::read).unwrap_or_default(),
            listeners,
            sites,
            recognition: top
                .table("recognition", Recognition::read)
                .unwrap_or_default(),
            telemetry: top.table("telemetry", Telemetry::read).unwrap_or_default(),
        }
    }

    /// The same, with the sites in this text in place of its own. That is what a rollout brings.
    pub fn with_sites(self, text: &str) -> Result<Self, Vec<Diagnostic>> {
        let sites = read_document(text, &self.folder, |top| {
            top.require("site", A_SITE);
            let (uplinks, acme) = (&self.uplinks[..], self.acme.as_ref());
            Site::read_all(
                top,
                &Surroundings {
                    uplinks,
                    acme,
                    is_edge: true,
                },
            )
        })?;
        Ok(Self { sites, ..self })
    }

    /// All that can be known of such a text away from the edges, whose files and uplinks it may name.
    pub fn check_sites(text: &str) -> Result<(), Vec<Diagnostic>> {
        read_document(text, Path::new(""), |top| {
            top.require("site", A_SITE);
            top.skip("site");
        })
    }

    pub fn is(&self, role: FleetRole) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.role == role)
    }

    /// A centre enrols, and an edge may be sent a gates route at any time.
    pub fn needs_engine(&self) -> bool {
        self.serves_gates() || self.fleet.is_some()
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
        let glues = |route: &Route| {
            let new = match &route.service {
                Service::Proxy(upstream) => upstream.rewrite.as_ref(),
                Service::Redirect(redirect) => Some(&redirect.to).filter(|_| redirect.keep_path),
                _ => None,
            };
            new.is_some_and(|new| route.path.ends_with('/') && !new.ends_with('/'))
        };
        [
            (self.routes().any(glues), "a path ends with a slash and its rewrite or redirect does not, so /old/x would become /newx"),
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
