//! A set of host names with their certificate and routes.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, quoted, wrong_type};
use crate::{
    Acme, AddressRules, CLIENT_SUBJECT_HEADER, ErrorPages, HeaderEdits, InvalidValue, Quota, Route,
    Service, Uplink, quota,
};

#[derive(Debug, Clone, PartialEq)]
pub struct Site {
    pub hosts: Vec<HostPattern>,
    pub tls: CertificateSource,
    pub https_only: bool,
    pub addresses: AddressRules,
    pub routes: Vec<Route>,
    pub quotas: Vec<Quota>,
    /// The authorities whose client certificates it admits, if it needs one.
    pub client_ca: Option<PathBuf>,
    pub client_crl: Option<PathBuf>,
    /// For requests that match no route. Each route has inherited them.
    pub response_headers: HeaderEdits,
    pub error_pages: ErrorPages,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum CertificateSource {
    NodeCa,
    Files(CertificateFiles),
    Acme,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl CertificateFiles {
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("cert", "cert = \"cert.pem\"");
        section.require("key", "key = \"key.pem\"");
        let cert = section.key("cert", "The PEM chain.").file();
        let key = section.key("key", "Its private key.").file();
        Some(Self {
            cert: cert?,
            key: key?,
        })
    }
}

impl Value for CertificateSource {
    const EXAMPLE: &str = "\"acme\", or { cert = \"cert.pem\", key = \"key.pem\" }";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        match value.as_str() {
            Some("acme") => Ok(Self::Acme),
            _ => Err(wrong_type::<Self>("\"acme\" or a table", value)),
        }
    }
}

/// Names are lower case, with no final dot; an IPv6 address has no brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Any,
    Exact(String),
    /// One label before this name, as in a wildcard certificate.
    Wildcard(String),
}

/// What a site may refer to.
pub(crate) struct SiteContext<'a> {
    pub uplinks: &'a [Uplink],
    pub acme: Option<&'a Acme>,
    /// An edge needs no `[acme]`, since its centre orders its certificates.
    pub is_edge: bool,
}

impl Site {
    pub(crate) fn read_all(top: &mut Section<'_>, context: &SiteContext<'_>) -> Vec<Self> {
        let mut hosts = HashSet::new();
        top.key("site", "A node outside a fleet needs at least one.")
            .tables(|section| Some(Self::read(section, &mut hosts, context)))
    }

    pub fn for_any_host(routes: Vec<Route>) -> Self {
        Self {
            hosts: vec![HostPattern::Any],
            tls: CertificateSource::NodeCa,
            https_only: false,
            addresses: AddressRules::default(),
            routes,
            quotas: Vec::new(),
            client_ca: None,
            client_crl: None,
            response_headers: HeaderEdits::default(),
            error_pages: ErrorPages::default(),
        }
    }

    /// What metrics and logs call it: its first host.
    pub fn name(&self) -> String {
        self.hosts
            .first()
            .map(ToString::to_string)
            .unwrap_or_default()
    }

    /// `taken` holds the hosts of the sites before this one.
    fn read(
        section: &mut Section<'_>,
        taken: &mut HashSet<HostPattern>,
        context: &SiteContext<'_>,
    ) -> Self {
        section.require(
            "hosts",
            "hosts = [\"example.com\"], or [\"*\"] for any host",
        );
        section.require("route", "a [[site.route]] below it");
        let hosts: Vec<HostPattern> = section
            .key(
                "hosts",
                "Exact names win, then `*.example.com` (one label), then `\"*\"`; others get 421.",
            )
            .list();
        for host in &hosts {
            if !taken.insert(host.clone()) {
                section.reject(
                    "hosts",
                    format!("\"{host}\" is listed twice"),
                    "give each host to one site",
                );
            }
        }
        let files =
            |tls: &mut Section<'_>| CertificateFiles::read(tls).map(CertificateSource::Files);
        let tls = section
            .key("site.tls", "`\"acme\"`, or a table.")
            .describe_default("The node's CA")
            .doc_link("certificates.md")
            .value_or_table(|source| source, files);
        let has_hook = context.is_edge || context.acme.is_some_and(|acme| acme.dns_hook.is_some());
        let can_validate = |host: &HostPattern| match host {
            HostPattern::Exact(name) => name.parse::<IpAddr>().is_err(),
            HostPattern::Wildcard(_) => has_hook,
            HostPattern::Any => false,
        };
        if tls == Some(CertificateSource::Acme) {
            if context.acme.is_none() && !context.is_edge {
                section.reject(
                    "tls",
                    "there is no [acme]",
                    "add one, with agree_to_terms = true",
                );
            } else if let Some(host) = hosts.iter().find(|host| !can_validate(host)) {
                let problem = format!("the node cannot prove that it is \"{host}\"");
                section.reject(
                    "tls",
                    problem,
                    "list each name, or give a cert and key; a wildcard needs acme.dns_hook",
                );
            }
        }
        let client_ca = section
            .key(
                "client_ca",
                "Admits only clients with a certificate from these authorities.",
            )
            .doc_link("access.md#client-certificates")
            .file();
        let client_crl = section
            .key("client_crl", "Their lists of revoked certificates.")
            .doc_link("access.md#client-certificates")
            .file();
        if client_crl.is_some() && client_ca.is_none() {
            section.reject(
                "client_crl",
                "the site asks for no certificates",
                "add client_ca",
            );
        }
        let request_headers = HeaderEdits::read(section, "site.request_headers");
        if let Some(name) = request_headers.first_credential() {
            let problem = format!("{name} would go to every origin of the site");
            section.reject(
                "request_headers",
                problem,
                "set it on each route that needs it",
            );
        }
        let response_headers = HeaderEdits::read(section, "site.response_headers");
        let mut names = HashSet::new();
        let about = "Each has one of `service`, `redirect`, `reply`, `files` and `origins`. \
            Only a route with `origins` takes the keys below that row, \
            or `request_headers`, `breaker`, `origin_cert` and `replace`; `files` also takes `rewrite` and `compress`.";
        let routes = section.key("site.route", about).tables(|section| {
            let mut route = Route::read(section, context.uplinks)?;
            route.response_headers.inherit(&response_headers);
            if let Service::Proxy(upstream) = &mut route.service {
                upstream.request_headers.inherit(&request_headers);
                if let Some(rules) = upstream.cache.as_mut().filter(|_| client_ca.is_some()) {
                    rules.key_headers.push(CLIENT_SUBJECT_HEADER);
                }
                let sources = upstream
                    .request_headers
                    .variable
                    .iter()
                    .flat_map(|it| it.value.source_headers());
                // The origin cannot name them in `Vary`, since it gets their values under other names.
                upstream
                    .cache
                    .iter_mut()
                    .for_each(|rules| rules.key_headers.extend(sources.clone()));
                if upstream.parents.is_some() && client_ca.is_some() {
                    section.reject(
                        "parents",
                        "a parent cannot see the client's certificate",
                        "remove this line",
                    );
                }
            }
            if !names.insert(route.name()) {
                section.reject(
                    "path",
                    format!("{:?} has a route already", route.name()),
                    "merge the two routes, or give one of them methods or match_headers",
                );
            }
            Some(route)
        });
        Self {
            hosts,
            tls: tls.unwrap_or(CertificateSource::NodeCa),
            https_only: section
                .key("https_only", "Redirects plain HTTP.")
                .doc_link("routes.md#answers-without-an-origin")
                .get_or(false),
            addresses: AddressRules::read(section),
            routes,
            client_ca,
            client_crl,
            response_headers,
            error_pages: ErrorPages::read(section, None),
            quotas: Quota::read_all(section, quota::SITE_TABLES),
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(name) => f.write_str(name),
            Self::Wildcard(name) => write!(f, "*.{name}"),
        }
    }
}

impl Value for HostPattern {
    const EXAMPLE: &str = "\"example.com\", \"*.example.com\" or \"*\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let written = quoted::<Self>("a host name", value)?;
        if written == "*" {
            return Ok(Self::Any);
        }
        if let Ok(ip) = written.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(Self::Exact(ip.to_string()));
        }
        let text = written
            .strip_suffix('.')
            .unwrap_or(written)
            .to_ascii_lowercase();
        let wildcard = text.strip_prefix("*.");
        let name = wildcard.unwrap_or(&text);
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        if name.len() <= 253 && name.split('.').all(is_label) {
            return Ok(if wildcard.is_some() {
                Self::Wildcard
            } else {
                Self::Exact
            }(name.to_owned()));
        }
        let suggestion = if name.contains([':', '/']) {
            "leave out the scheme, port and path".to_owned()
        } else if !name.is_ascii() {
            "write an international name in its xn-- form".to_owned()
        } else {
            format!("write it like {}", Self::EXAMPLE)
        };
        Err(InvalidValue::new(
            format!("{written:?} is not a host name"),
            suggestion,
        ))
    }
}
