//! A node's part in a fleet, and how it reaches NATS.

use std::fmt;
use std::path::PathBuf;

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, choice, quoted};

#[derive(Debug, Clone, PartialEq)]
pub struct Fleet {
    pub role: FleetRole,
    pub nats: Vec<String>,
    /// Trusted for NATS in place of the system's roots.
    pub nats_ca: Option<PathBuf>,
    pub nats_login: Option<(String, Password)>,
    /// Read only until the edge has joined.
    pub join_token_file: Option<PathBuf>,
    /// The NATS servers that keep each stream.
    pub replicas: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FleetRole {
    Centre,
    Edge,
}

#[derive(Clone, PartialEq)]
pub struct Password(pub String);

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Fleet {
    pub(crate) fn read(section: &mut Section<'_>) -> Option<Self> {
        section.require("role", "role = \"centre\" or \"edge\"");
        section.require("nats", &format!("nats = [{}]", Server::EXAMPLE));
        let nats = Vec::from_iter(section.list("nats").into_iter().map(|Server(url)| url));
        let (user, password) = (
            section.get::<String>("nats_user"),
            section.secret("nats_password"),
        );
        if section.has("nats_user") != section.has("nats_password") {
            section.reject(
                "nats_user",
                "it goes with nats_password",
                "give both, or neither",
            );
        }
        let usual = if nats.len() >= 3 { 3 } else { 1 };
        Some(Self {
            nats_ca: section.file("nats_ca"),
            nats_login: user.zip(password.map(Password)),
            join_token_file: section.path("join_token_file"),
            replicas: section.count("replicas", 1..=5).unwrap_or(usual),
            role: section.get("role")?,
            nats,
        })
    }
}

impl Value for FleetRole {
    const EXAMPLE: &str = "\"edge\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(value, &[("centre", Self::Centre), ("edge", Self::Edge)])
    }
}

struct Server(String);

impl Value for Server {
    const EXAMPLE: &str = "\"nats://127.0.0.1:4222\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let text = quoted::<Self>("a URL", value)?;
        let url = text
            .parse::<http::Uri>()
            .ok()
            .filter(|_| !text.contains('@'));
        match url.as_ref().and_then(http::Uri::scheme_str) {
            Some("nats" | "tls") => Ok(Self(text.to_owned())),
            _ => Err(Invalid::new(
                "this is not a NATS server's URL",
                format!(
                    "write it like {}, or with tls://; a login goes in nats_user",
                    Self::EXAMPLE
                ),
            )),
        }
    }
}
