//! A set of host names with their certificate and routes.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use toml::de::DeValue;

use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{Invalid, Route};

#[derive(Debug, Clone, PartialEq)]
pub struct Site {
    pub hosts: Vec<HostPattern>,
    /// Left out: signed by the node's own CA.
    pub tls: Option<CertificateFiles>,
    pub routes: Vec<Route>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Names are lower case, with no final dot; an IPv6 address has no brackets.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Any,
    Exact(String),
    /// One label before this name, as in a wildcard certificate.
    Under(String),
}

impl Site {
    /// `taken` holds the hosts of the sites before this one.
    pub(crate) fn read(section: &mut Section<'_>, taken: &mut HashSet<HostPattern>) -> Self {
        section.require(
            "hosts",
            "hosts = [\"example.com\"], or [\"*\"] for any host",
        );
        section.require("route", "a [[site.route]] below it");
        let hosts: Vec<HostPattern> = section.list("hosts");
        for host in &hosts {
            if !taken.insert(host.clone()) {
                section.reject(
                    "hosts",
                    format!("\"{host}\" is listed twice"),
                    "give each host to one site",
                );
            }
        }
        let tls = section.table("site.tls", |tls| {
            tls.require("cert", "cert = \"cert.pem\"");
            tls.require("key", "key = \"key.pem\"");
            let (cert, key) = (tls.file("cert"), tls.file("key"));
            Some(CertificateFiles {
                cert: cert?,
                key: key?,
            })
        });
        let mut paths = HashSet::new();
        let routes = section.tables("site.route", |section| {
            let route = Route::read(section)?;
            if !paths.insert(route.path.clone()) {
                section.reject(
                    "path",
                    format!("{:?} has a route already", route.path),
                    "merge the two routes",
                );
            }
            Some(route)
        });
        Self {
            hosts,
            tls: tls.flatten(),
            routes,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("*"),
            Self::Exact(name) => f.write_str(name),
            Self::Under(name) => write!(f, "*.{name}"),
        }
    }
}

impl Value for HostPattern {
    const EXAMPLE: &str = "\"example.com\", \"*.example.com\" or \"*\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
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
                Self::Under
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
        Err(Invalid::new(
            format!("{written:?} is not a host name"),
            suggestion,
        ))
    }
}
