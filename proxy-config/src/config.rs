//! The whole config, from a file or from `serve`'s flags.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use toml::de::DeTable;

use crate::listener::overlap;
use crate::section::{Section, read_document};
use crate::site::SiteContext;
use crate::uplink::DnsServer;
use crate::value::Value;
use crate::{
    Acme, Cache, ConfigError, Delivery, Diagnostic, Files, Fleet, FleetRole, HostPattern, Limits,
    Listener, Oidc, Origin, OriginHost, Quota, Recognition, Route, Service, Site, Source,
    Telemetry, Uplink, Upstream, WarmUp, quota, read_text,
};

const MISSING_SITE_HINT: &str = "at least one [[site]], with hosts and a [[site.route]]";

/// Other paths under `/v1/` go to the origin, since many APIs use that prefix.
const GATE_API_ENDPOINTS: [&str; 6] =
    ["recognize", "events", "tickets", "hello", "watch", "outbox"];

pub const DEFAULT_DATA_DIR: &str = "data";
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9901);
pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 8443);

/// A QUIC connection id names its worker's socket in one byte.
pub const MAX_WORKERS: usize = 256;

#[derive(Debug, Clone, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    pub master_key_file: Option<PathBuf>,
    /// From `serve`'s flags.
    pub key_dir: Option<PathBuf>,
    pub workers: Option<usize>,
    pub admin: SocketAddr,
    pub trusted_proxies: Vec<IpNet>,
    /// Empty to use the system's resolvers.
    pub dns_servers: Vec<SocketAddr>,
    pub acme: Option<Acme>,
    pub uplinks: Vec<Uplink>,
    pub fleet: Option<Fleet>,
    pub warm_up: Option<WarmUp>,
    pub delivery: Delivery,
    pub oidc: Option<Oidc>,
    /// `None` for `backups` in the data folder.
    pub backup_dir: Option<PathBuf>,
    pub source: Source,
    /// The base of relative paths.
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
pub struct ServeFlags {
    pub origin: Option<Origin>,
    /// By default an HTTPS origin gets its own name, since it is most likely a virtual host.
    pub origin_host: Option<OriginHost>,
    pub listen: Vec<SocketAddr>,
    /// In place of an origin.
    pub files: Option<Files>,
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
        let config = read_document(text, folder, |top| Self::read(top, folder))?;
        Ok(Self {
            source: Source(Some(text.into())),
            ..config
        })
    }

    /// One site for every host: the gate API on `/v1/`, and the origin or a welcome page elsewhere.
    pub fn from_flags(flags: ServeFlags) -> Self {
        let local = flags
            .files
            .map_or(Service::Welcome, |it| Service::Files(it.into()));
        let fallback = flags.origin.map_or(local, |origin| {
            let default_host = if origin.tls {
                OriginHost::Origin
            } else {
                OriginHost::Client
            };
            Service::Proxy(Box::new(Upstream {
                host: flags.origin_host.unwrap_or(default_host),
                ..Upstream::from_origin(origin)
            }))
        });
        let mut gates = Route::new("/v1/", Service::Gates);
        if fallback != Service::Welcome {
            gates.conditions.paths = GATE_API_ENDPOINTS.map(|call| format!("/v1/{call}")).into();
        }
        let routes = vec![gates, Route::new("/", fallback)];
        let listen = if flags.listen.is_empty() {
            vec![DEFAULT_LISTEN]
        } else {
            flags.listen
        };
        Self {
            data_dir: DEFAULT_DATA_DIR.into(),
            master_key_file: None,
            key_dir: None,
            workers: None,
            admin: DEFAULT_ADMIN,
            trusted_proxies: Vec::new(),
            dns_servers: Vec::new(),
            acme: None,
            uplinks: Vec::new(),
            fleet: None,
            warm_up: None,
            delivery: Delivery::default(),
            oidc: None,
            backup_dir: None,
            source: Source::default(),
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

    pub(crate) fn read(top: &mut Section<'_>, folder: &Path) -> Self {
        let data_dir = top
            .key("data_dir", "Holds the node's CA, token and store.")
            .doc_link("store.md")
            .get_or(DEFAULT_DATA_DIR.to_owned());
        let master_key_file = top
            .key("master_key_file", "The key that encrypts the store.")
            .describe_default("`master.key` in `data_dir`, unless moved")
            .doc_link("privacy.md#the-master-key")
            .path();
        let backup_dir = top
            .key(
                "backup_dir",
                "Holds the backups that the node makes itself.",
            )
            .describe_default("`backups` in `data_dir`")
            .doc_link("privacy.md#scheduled-backups")
            .path();
        let workers = top
            .key("workers", "Threads that serve clients.")
            .describe_default("The cores that recognition leaves")
            .count(1..=MAX_WORKERS);
        let trusted_proxies = top
            .key(
                "trusted_proxies",
                "Address ranges whose forwarding headers the node believes.",
            )
            .doc_link("proxy.md#headers")
            .list();
        let dns_servers = top
            .key("dns_servers", "Servers that resolve origins' names.")
            .describe_default("The system's")
            .doc_link("origins.md#names-and-tls")
            .list();
        let admin = top
            .key("admin", "The admin API.")
            .doc_link("admin-api.md")
            .table(|admin| {
                admin
                    .key(
                        "address",
                        "Plain HTTP on loopback, TLS from the node's CA elsewhere.",
                    )
                    .get_or(DEFAULT_ADMIN)
            })
            .unwrap_or(DEFAULT_ADMIN);

        let mut taken = vec![admin];
        let about =
            format!("Each serves every site. By default the node listens on `{DEFAULT_LISTEN}`.");
        let mut listeners = top.key("listener", about).tables(|section| {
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

        let uplinks = Uplink::read_all(top);
        let acme = top
            .key("acme", "The authority for sites with `tls = \"acme\"`.")
            .doc_link("certificates.md#acme")
            .table(Acme::read);
        let fleet = top
            .key("fleet", "Makes the node a centre or an edge.")
            .doc_link("fleet.md#joining")
            .table(Fleet::read)
            .flatten();
        let context = SiteContext {
            uplinks: &uplinks,
            acme: acme.as_ref(),
            is_edge: fleet
                .as_ref()
                .is_some_and(|fleet| fleet.role == FleetRole::Edge),
        };
        let sites = Site::read_all(top, &context);
        let is_edge = context.is_edge;
        let delivery = Delivery::read(top, is_edge);
        if !top.has("fleet") {
            top.require("site", MISSING_SITE_HINT);
        }

        Self {
            data_dir: folder.join(data_dir),
            master_key_file,
            key_dir: None,
            workers,
            admin,
            trusted_proxies,
            dns_servers: dns_servers.into_iter().map(|DnsServer(it)| it).collect(),
            acme,
            uplinks,
            fleet,
            delivery,
            oidc: Oidc::read(top, is_edge),
            backup_dir,
            source: Source::default(),
            warm_up: top
                .key("warm_up", "Prepares the node for each peak.")
                .doc_link("fleet.md#before-the-peak")
                .table(WarmUp::read),
            folder: folder.to_owned(),
            limits: top
                .key("limits", "These apply on every protocol.")
                .table(Limits::read)
                .unwrap_or_default(),
            quotas: Quota::read_all(top, quota::NODE_TABLES),
            cache: top
                .key("cache", "All routes share one cache.")
                .doc_link("cache.md")
                .table(Cache::read)
                .unwrap_or_default(),
            listeners,
            sites,
            recognition: top
                .key("recognition", "Face recognition for gates.")
                .doc_link("recognition.md#settings")
                .table(Recognition::read)
                .unwrap_or_default(),
            telemetry: top
                .key("telemetry", "Usage, logs and traces.")
                .doc_link("telemetry.md")
                .table(Telemetry::read)
                .unwrap_or_default(),
        }
    }

    /// Replaces its sites with those in `text`, as a rollout does.
    pub fn with_sites(self, text: &str) -> Result<Self, Vec<Diagnostic>> {
        let sites = read_document(text, &self.folder, |top| {
            top.require("site", MISSING_SITE_HINT);
            let (uplinks, acme) = (&self.uplinks[..], self.acme.as_ref());
            Site::read_all(
                top,
                &SiteContext {
                    uplinks,
                    acme,
                    is_edge: true,
                },
            )
        })?;
        Ok(Self { sites, ..self })
    }

    /// Checks a rollout's syntax and top level. Only an edge can check the files and uplinks it names.
    /// Returns the hosts that its sites name.
    pub fn check_sites(text: &str) -> Result<Vec<HostPattern>, Vec<Diagnostic>> {
        read_document(text, Path::new(""), |top| {
            top.require("site", MISSING_SITE_HINT);
            top.accept("site");
        })?;
        let (table, _) = DeTable::parse_recoverable(text);
        let sites = table.get_ref().get("site");
        let sites = sites.and_then(|it| it.get_ref().as_array());
        let lists = sites.into_iter().flatten();
        let lists = lists.filter_map(|site| site.get_ref().get("hosts")?.get_ref().as_array());
        let hosts = lists.flatten().map(|it| HostPattern::read(it.get_ref()));
        let hosts = hosts.flatten().filter(|it| *it != HostPattern::Any);
        Ok(hosts.collect())
    }

    pub fn has_role(&self, role: FleetRole) -> bool {
        self.fleet.as_ref().is_some_and(|fleet| fleet.role == role)
    }

    /// A centre enrols, and an edge may be sent a gates route at any time.
    pub fn needs_engine(&self) -> bool {
        self.serves_gates() || self.fleet.is_some()
    }

    pub fn routes(&self) -> impl Iterator<Item = &Route> {
        self.sites.iter().flat_map(|site| &site.routes)
    }

    /// The node's own files and folders, which no route with `files` may serve.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let keys = self.sites.iter().filter_map(|site| match &site.tls {
            crate::CertificateSource::Files(files) => Some(&files.key),
            _ => None,
        });
        let own = [
            &self.master_key_file,
            &self.key_dir,
            &self.cache.dir,
            &self.telemetry.access_log,
        ];
        (own.into_iter()
            .flatten()
            .chain([&self.data_dir])
            .chain(keys))
        .cloned()
        .collect()
    }

    pub fn serves_gates(&self) -> bool {
        self.routes().any(|route| route.service == Service::Gates)
    }

    pub fn uses_cache(&self) -> bool {
        self.routes().any(
            |route| matches!(&route.service, Service::Proxy(upstream) if upstream.cache.is_some()),
        )
    }

    /// Settings that are valid but will not do what the operator may expect.
    pub fn warnings(&self) -> Vec<&'static str> {
        let heartbeat_is_too_slow = |route: &Route| {
            matches!(&route.service, Service::Proxy(upstream)
                if upstream.sse_heartbeat >= Some(upstream.stream_idle_timeout))
        };
        let is_open_without_tls =
            |listener: &Listener| !listener.tls && !listener.address.ip().is_loopback();
        let drops_slash = |route: &Route| {
            let new = match &route.service {
                _ if route.conditions.is_pattern() => None,
                Service::Proxy(upstream) => upstream
                    .rewrite
                    .as_ref()
                    .and_then(crate::Rewrite::as_prefix),
                Service::Redirect(redirect) => Some(&*redirect.to).filter(|_| redirect.keep_path),
                _ => None,
            };
            new.is_some_and(|new| route.path.ends_with('/') && !new.ends_with('/'))
        };
        let lends_credential = |route: &Route| {
            matches!(&route.service, Service::Proxy(upstream) if upstream.llm.is_some()
                && route.auth.is_none()
                && !route.addresses.has_allow()
                && (upstream.members.iter().map(|it| &it.request_headers))
                    .chain([&upstream.request_headers])
                    .any(|edits| edits.first_credential().is_some()))
        };
        [
            (self.routes().any(lends_credential), "an llm route adds a provider's credential and admits everybody; give it managed_keys = true"),
            (self.routes().any(drops_slash), "a path ends with a slash and its rewrite or redirect does not, so /old/x would become /newx"),
            (self.routes().any(heartbeat_is_too_slow), "an sse_heartbeat is no shorter than its stream_idle_timeout, so it is never sent"),
            (
                self.serves_gates() && self.listeners.iter().any(is_open_without_tls),
                "a listener with tls = false is open to the network, so gates that use it send tokens and faces in the clear",
            ),
        ]
        .into_iter()
        .filter_map(|(applies, warning)| applies.then_some(warning))
        .collect()
    }
}
