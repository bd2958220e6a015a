//! The ways out of a node: its carriers, and the servers that resolve its origins' names.

use std::net::{IpAddr, SocketAddr};

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, is_name, nearest, quoted};

const MAX_UPLINKS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Uplink {
    pub name: String,
    pub source: Option<IpAddr>,
    pub interface: Option<String>,
    /// Used only while none of the others reaches the origin.
    pub backup: bool,
}

impl Uplink {
    pub(crate) fn read_all(top: &mut Section<'_>) -> Vec<Self> {
        let mut names = Vec::new();
        top.tables("uplink", |section| {
            section.require("name", "name = \"telecom\"");
            if !section.has("interface") {
                section.require("source", "source = \"192.0.2.7\", or interface = \"eth1\"");
            }
            let uplink = Self {
                source: section.get("source"),
                interface: section.get("interface"),
                backup: section.get("backup").unwrap_or(false),
                name: section.get("name")?,
            };
            if !is_name(&uplink.name) || names.contains(&uplink.name) {
                let suggestion = "give each its own, of letters, digits, dashes and underscores";
                section.reject("name", "this cannot name the uplink", suggestion);
            } else if names.len() == MAX_UPLINKS {
                let suggestion = format!("use at most {MAX_UPLINKS}");
                section.reject("name", "there are too many uplinks", suggestion);
            }
            names.push(uplink.name.clone());
            Some(uplink)
        })
    }

    /// The ones that a route names.
    pub(crate) fn read_named(route: &mut Section<'_>, all: &[Self]) -> Vec<Self> {
        let mut chosen = Vec::new();
        for name in route.list::<String>("uplinks") {
            match all.iter().find(|uplink| uplink.name == name) {
                Some(uplink) if chosen.contains(uplink) => {}
                Some(uplink) => chosen.push(uplink.clone()),
                None => {
                    let meant = nearest(&name, all.iter().map(|uplink| uplink.name.as_str()));
                    let suggestion = meant.map_or("add an [[uplink]] for it".into(), |meant| {
                        format!("did you mean {meant:?}?")
                    });
                    route.reject(
                        "uplinks",
                        format!("there is no uplink {name:?}"),
                        suggestion,
                    );
                }
            }
        }
        chosen
    }
}

pub(crate) struct DnsServer(pub SocketAddr);

impl Value for DnsServer {
    const EXAMPLE: &str = "\"192.0.2.53\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        match quoted::<Self>("an IP address", value)?.parse() {
            Ok(with_port) => Ok(Self(with_port)),
            Err(_) => Ok(Self((IpAddr::read(value)?, 53).into())),
        }
    }
}
