//! Where a node sends its gates' events: webhooks, and an MQTT broker.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::Uri;

use crate::Password;
use crate::section::Section;

const MAX_WEBHOOKS: usize = 32;
/// As Standard Webhooks recommends.
const SECRET_BYTES: std::ops::RangeInclusive<usize> = 24..=64;
/// A test compares these two with the values that events can have.
pub const EVENT_TYPES: [&str; 12] = [
    "decision",
    "door_forced",
    "door_held_open",
    "reader_tampered",
    "door_closed",
    "exit_button",
    "gate_quiet",
    "repeated_spoofs",
    "camera_failed",
    "reader_failed",
    "relay_failed",
    "contact_failed",
];
pub const DECISIONS: [&str; 5] = ["allow", "deny", "retry", "fallback", "pending"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Delivery {
    pub webhooks: Vec<Webhook>,
    pub mqtt: Option<Mqtt>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Webhook {
    pub name: String,
    /// Its path or query may be a secret.
    pub url: Password,
    pub secret: Password,
    pub ca: Option<PathBuf>,
    pub filter: DeliveryFilter,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Mqtt {
    pub host: String,
    pub port: u16,
    pub tls: bool,
    pub ca: Option<PathBuf>,
    pub login: Option<(String, Password)>,
    pub topic: String,
    /// Home Assistant's prefix, or empty.
    pub discovery: String,
    pub filter: DeliveryFilter,
}

/// An event must match every list that is not empty.
#[derive(Debug, Clone, PartialEq)]
pub struct DeliveryFilter {
    pub types: Vec<String>,
    /// It applies to the type `decision` alone.
    pub decisions: Vec<String>,
    pub gates: Vec<String>,
    pub zones: Vec<String>,
}

impl Delivery {
    pub(crate) fn read(top: &mut Section<'_>, is_edge: bool) -> Self {
        let mut names = vec![Mqtt::NAME.to_owned()];
        let webhooks = (top
            .key("webhook", "Each gets the gates' events, signed.")
            .doc_link("events.md#webhooks"))
        .tables(|section| {
            let webhook = Webhook::read(section)?;
            if names.contains(&webhook.name) {
                section.reject(
                    "url",
                    format!("the name {:?} is taken", webhook.name),
                    "give each webhook a `name` of its own",
                );
            } else if names.len() > MAX_WEBHOOKS {
                section.reject(
                    "url",
                    format!("there are over {MAX_WEBHOOKS} webhooks"),
                    "let one receiver pass the events on",
                );
            }
            names.push(webhook.name.clone());
            Some(webhook)
        });
        let mqtt = (top
            .key("mqtt", "A broker that gets the gates' events and states.")
            .doc_link("events.md#mqtt"))
        .table(Mqtt::read)
        .flatten();
        for key in ["webhook", "mqtt"] {
            if is_edge && top.has(key) {
                top.reject(
                    key,
                    "a fleet's events are sent once, by its centre",
                    "move this to the centre's config",
                );
            }
        }
        Self { webhooks, mqtt }
    }
}

/// `None` after an error.
fn read_url(
    section: &mut Section<'_>,
    about: &str,
    schemes: [&str; 2],
    example: &str,
) -> Option<Uri> {
    section.require("url", &format!("url = \"{example}\""));
    let text = section.key("url", about).secret()?;
    let url = text.parse::<Uri>().ok().filter(|url| {
        let is_plain = |it: &http::uri::Authority| {
            !it.as_str().contains('@') && (it.port_u16().is_some() || it.as_str() == it.host())
        };
        url.scheme_str().is_some_and(|it| schemes.contains(&it))
            && url.authority().is_some_and(is_plain)
    });
    if url.is_none() {
        let problem = format!(
            "this is not an {} or {} URL without a login",
            schemes[0], schemes[1]
        );
        section.reject("url", problem, format!("write it like \"{example}\""));
    }
    url
}

fn read_ca(section: &mut Section<'_>) -> Option<PathBuf> {
    section
        .key("ca", "Certificates to trust.")
        .describe_default("The system's")
        .file()
}

impl Webhook {
    fn read(section: &mut Section<'_>) -> Option<Self> {
        const MAKE: &str = "make one with: echo whsec_$(openssl rand -base64 32)";
        let url = read_url(
            section,
            "The receiver. It may be given as a secret.",
            ["http", "https"],
            "https://hr.example.com/menshen",
        );
        section.require("secret", &format!("secret = \"whsec_…\"; {MAKE}"));
        let secret = section
            .key(
                "secret",
                "The signing secret: `whsec_`, and 24 to 64 bytes in base64.",
            )
            .secret();
        let name = (section
            .key("name", "Its name in commands and metrics.")
            .describe_default("The URL's host, and a hash of the URL"))
        .get::<String>();
        if name.as_ref().is_some_and(|it| {
            !(1..=64).contains(&it.len()) || it.contains(|c: char| c.is_control() || c == '/')
        }) {
            section.reject(
                "name",
                "a name has 1 to 64 bytes, and no slash",
                "write it like \"payroll\"",
            );
        }
        let (ca, filter) = (read_ca(section), DeliveryFilter::read(section));
        let (host, url) = (url.as_ref()?.host()?.to_owned(), url?.to_string());
        let webhook = Self {
            name: name.unwrap_or_else(|| format!("{host}-{:08x}", crc32fast::hash(url.as_bytes()))),
            url: Password(url),
            secret: Password(secret?),
            ca,
            filter,
        };
        if !SECRET_BYTES.contains(&webhook.key().len()) {
            section.reject(
                "secret",
                "this is not whsec_ and 24 to 64 bytes in base64",
                MAKE,
            );
        }
        Some(webhook)
    }

    /// The bytes that sign.
    pub fn key(&self) -> Vec<u8> {
        let text = self
            .secret
            .0
            .strip_prefix("whsec_")
            .unwrap_or(&self.secret.0);
        STANDARD_PAD_INDIFFERENT.decode(text).unwrap_or_default()
    }
}

impl Mqtt {
    pub const NAME: &str = "mqtt";

    fn read(section: &mut Section<'_>) -> Option<Self> {
        let url = read_url(
            section,
            "The broker: `mqtt://`, or `mqtts://` for TLS.",
            ["mqtt", "mqtts"],
            "mqtt://127.0.0.1:1883",
        );
        if url
            .as_ref()
            .is_some_and(|it| it.to_string().starts_with("mqtts://["))
        {
            section.reject(
                "url",
                "TLS to an IPv6 address is not supported",
                "give the broker's name",
            );
        }
        let user = section.key("user", "The login.").get::<String>();
        let password = section.key("password", "Its password, a secret.").secret();
        if section.has("password") && !section.has("user") {
            section.reject("password", "it goes with user", "add the user's name");
        }
        let ca = read_ca(section);
        let topic = section
            .key("topic", "The start of every topic.")
            .get_or("menshen".to_owned());
        let discovery = (section.key(
            "discovery",
            "Home Assistant's discovery prefix, or `\"\"` for none.",
        ))
        .get_or("homeassistant".to_owned());
        for (key, text, least) in [("topic", &topic, 1), ("discovery", &discovery, 0)] {
            if !(least..=256).contains(&text.len())
                || text.contains(|c: char| c.is_control() || "+#$".contains(c))
                || text.ends_with('/')
            {
                section.reject(
                    key,
                    "a topic has up to 256 bytes, without +, #, $ or a last slash",
                    "write it like \"office/doors\"",
                );
            }
        }
        let filter = DeliveryFilter::read(section);
        let url = url?;
        let tls = url.scheme_str() == Some("mqtts");
        Some(Self {
            host: url.host()?.to_owned(),
            port: url.port_u16().unwrap_or(if tls { 8883 } else { 1883 }),
            login: user.map(|user| (user, Password(password.unwrap_or_default()))),
            tls,
            ca,
            topic,
            discovery,
            filter,
        })
    }
}

impl DeliveryFilter {
    fn read(section: &mut Section<'_>) -> Self {
        let mut list = |key, about: &str, known: &[&str]| {
            let words: Vec<String> = section.key(key, about).describe_default("All").list();
            if let Some(word) = words
                .iter()
                .find(|it| !known.is_empty() && !known.contains(&it.as_str()))
            {
                section.reject(
                    key,
                    format!("{word:?} is unknown"),
                    format!("use {}", known.join(", ")),
                );
            }
            words
        };
        Self {
            types: list("types", "Only events of these types.", &EVENT_TYPES),
            decisions: list(
                "decisions",
                "Only these decisions. Other types of event still pass.",
                &DECISIONS,
            ),
            gates: list("gates", "Only these gates.", &[]),
            zones: list("zones", "Only these zones.", &[]),
        }
    }
}
