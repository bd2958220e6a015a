//! How a node reaches origins: its uplinks and its DNS servers.

use std::net::{IpAddr, SocketAddr};

use toml::de::DeValue;

use crate::InvalidValue;
use crate::section::Section;
use crate::value::{Value, closest_match, is_name, quoted};

const MAX_UPLINKS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Uplink {
    pub name: String,
    pub source: Option<IpAddr>,
    pub interface: Option<String>,
    pub backup: bool,
}

impl Uplink {
    pub(crate) fn read_all(top: &mut Section<'_>) -> Vec<Self> {
        let mut names = Vec::new();
        top.key("uplink", "A network path to origins.")
            .doc_link("origins.md#uplinks")
            .tables(|section| {
                section.require("name", "name = \"telecom\"");
                if !section.has("interface") {
                    section.require("source", "source = \"192.0.2.7\", or interface = \"eth1\"");
                }
                let name = section.key("name", "What routes call it.").get();
                let uplink = Self {
                    source: section
                        .key("source", "The local address to bind.")
                        .describe_default("Required without `interface`")
                        .get(),
                    interface: section.key("interface", "The interface to bind.").get(),
                    backup: section
                        .key("backup", "Used only while the others fail.")
                        .get_or(false),
                    name: name?,
                };
                if !is_name(&uplink.name) || names.contains(&uplink.name) {
                    let suggestion =
                        "give each its own, of letters, digits, dashes and underscores";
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
        let names = route
            .key("uplinks", "Names of the uplinks to use.")
            .describe_default("The system's routing")
            .doc_link("origins.md#uplinks")
            .list::<String>();
        for name in names {
            match all.iter().find(|uplink| uplink.name == name) {
                Some(uplink) if chosen.contains(uplink) => {}
                Some(uplink) => chosen.push(uplink.clone()),
                None => {
                    let meant = closest_match(&name, all.iter().map(|uplink| uplink.name.as_str()));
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

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        match quoted::<Self>("an IP address", value)?.parse() {
            Ok(with_port) => Ok(Self(with_port)),
            Err(_) => Ok(Self((IpAddr::read(value)?, 53).into())),
        }
    }
}
