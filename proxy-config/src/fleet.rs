//! A node's role in a fleet, and how it reaches NATS.

use std::fmt;
use std::path::PathBuf;

use toml::de::DeValue;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::{Choice, Value, quoted};

#[derive(Debug, Clone, PartialEq)]
pub struct Fleet {
    pub role: FleetRole,
    pub nats: Vec<String>,
    pub nats_ca: Option<PathBuf>,
    pub nats_login: Option<(String, Password)>,
    pub join_token_file: Option<PathBuf>,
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
        section.require("nats", &format!("nats = [{}]", NatsUrl::EXAMPLE));
        let role = section.key("role", "`\"centre\"` or `\"edge\"`.").get();
        let nats = section.key("nats", "The NATS servers' URLs.").list();
        let user = section.key("nats_user", "The NATS login.").get::<String>();
        let password = section
            .key("nats_password", "Its password, a secret.")
            .secret();
        if section.has("nats_user") != section.has("nats_password") {
            section.reject(
                "nats_user",
                "it goes with nats_password",
                "give both, or neither",
            );
        }
        let default_replicas = if nats.len() >= 3 { 3 } else { 1 };
        Some(Self {
            nats_ca: section
                .key("nats_ca", "Certificates to trust.")
                .describe_default("The system's")
                .file(),
            nats_login: user.zip(password.map(Password)),
            join_token_file: section
                .key("join_token_file", "An edge reads it until it has joined.")
                .path(),
            replicas: section
                .key(
                    "replicas",
                    "Copies of each stream; three by default with three or more servers.",
                )
                .count_or(1..=5, default_replicas),
            role: role?,
            nats: nats.into_iter().map(|NatsUrl(url)| url).collect(),
        })
    }
}

impl Choice for FleetRole {
    const EXAMPLE: &str = "\"edge\"";
    const WORDS: &[(&str, Self)] = &[("centre", Self::Centre), ("edge", Self::Edge)];
}

struct NatsUrl(String);

impl Value for NatsUrl {
    const EXAMPLE: &str = "\"nats://127.0.0.1:4222\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a URL", value)?;
        let url = text
            .parse::<http::Uri>()
            .ok()
            .filter(|_| !text.contains('@'));
        match url.as_ref().and_then(http::Uri::scheme_str) {
            Some("nats" | "tls") => Ok(Self(text.to_owned())),
            _ => Err(InvalidValue::new(
                "this is not a NATS server's URL",
                format!(
                    "write it like {}, or with tls://; a login goes in nats_user",
                    Self::EXAMPLE
                ),
            )),
        }
    }
}
