//! The header fields that a route sets and removes.

use std::path::Path;

use http::header::COOKIE;
use http::{HeaderName, HeaderValue};
use toml::de::DeValue;

use crate::section::Section;
use crate::{InvalidValue, foreign_syntax, secret};

/// Framing and hop-by-hop headers, which only the node may write.
const FRAMING_HEADERS: [&str; 8] = [
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Where the SDKs of LLM providers put a key.
pub const API_KEY_HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("authorization"),
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("api-key"),
    HeaderName::from_static("x-goog-api-key"),
];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct HeaderEdits {
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub remove: Vec<HeaderName>,
}

impl HeaderEdits {
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.remove.is_empty()
    }

    /// Where these edits bring a provider's credential, the provider must not get the client's own,
    /// nor learn who the client is. What `outer` sets is the operator's, and stays.
    pub(crate) fn hide_client(&mut self, outer: &Self) {
        if self.first_credential().is_some() {
            let is_set = |name: &_| self.set.iter().chain(&outer.set).any(|(it, _)| it == name);
            let identifying = [
                "cookie",
                "forwarded",
                "x-forwarded-for",
                "x-forwarded-host",
                "x-key-name",
            ];
            let others = API_KEY_HEADERS
                .into_iter()
                .chain(identifying.map(HeaderName::from_static));
            let others = others.filter(|name| !is_set(name));
            self.remove.extend(others);
        }
    }

    pub fn first_credential(&self) -> Option<&HeaderName> {
        let mut set = self.set.iter();
        let found = set.find(|(name, value)| {
            value.is_sensitive() || is_credential(name.as_str()) || name == COOKIE
        });
        found.map(|(name, _)| name)
    }

    pub(crate) fn read(route: &mut Section<'_>, name: &'static str) -> Self {
        route
            .key(name, "Changes headers; an origin's own changes apply last.")
            .doc_link("routes.md#changing-a-request-or-a-response")
            .table(Self::read_table)
            .unwrap_or_default()
    }

    fn read_table(section: &mut Section<'_>) -> Self {
        Self {
            set: section
                .key("set", "Header names, each with text or a secret.")
                .entries("{ x-name = \"value\" }", read_header),
            remove: editable_list(section, "remove", "Headers to drop."),
        }
    }
}

fn read_header(
    name: &str,
    value: &DeValue<'_>,
    folder: &Path,
) -> Result<(HeaderName, HeaderValue), InvalidValue> {
    foreign_syntax::reject_variables(
        value.as_str().unwrap_or_default(),
        "leave it out: the origin is told the client in X-Forwarded-For, -Host and -Proto",
    )?;
    let mut text = field_value(&secret::read(value, folder)?)?;
    text.set_sensitive(value.as_str().is_none());
    Ok((editable(field_name(name)?)?, text))
}

/// Whether a header's name suggests a credential, as `Authorization` and `X-API-Key` do.
pub fn is_credential(name: &str) -> bool {
    let is_credential_word = |word| {
        matches!(
            word,
            "apikey"
                | "auth"
                | "authentication"
                | "authorization"
                | "bearer"
                | "credential"
                | "credentials"
                | "jwt"
                | "key"
                | "passwd"
                | "password"
                | "secret"
                | "session"
                | "sessionid"
                | "sessid"
                | "sid"
                | "signature"
                | "ticket"
                | "token"
                | "accesstoken"
                | "apitoken"
                | "authtoken"
        )
    };
    name != "idempotency-key" && name.split(['-', '_']).any(is_credential_word)
}

pub(crate) fn editable_list(
    section: &mut Section<'_>,
    key: &'static str,
    description: &str,
) -> Vec<HeaderName> {
    let names: Vec<HeaderName> = section.key(key, description).list();
    if let Some(invalid) = names.iter().find_map(|name| editable(name.clone()).err()) {
        section.reject(key, invalid.problem, invalid.suggestion);
    }
    names
}

fn editable(name: HeaderName) -> Result<HeaderName, InvalidValue> {
    let suggestion = match name.as_str() {
        "host" => "use origin_host",
        name if FRAMING_HEADERS.contains(&name) => "leave it out",
        _ => return Ok(name),
    };
    let problem = format!("the node itself writes {name}");
    Err(InvalidValue::new(problem, suggestion))
}

pub(crate) fn field_name(text: &str) -> Result<HeaderName, InvalidValue> {
    text.parse().map_err(|_| {
        let problem = format!("{text:?} is not a header's name");
        InvalidValue::new(problem, "write it like \"x-tenant\"")
    })
}

pub(crate) fn field_value(text: &str) -> Result<HeaderValue, InvalidValue> {
    HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| {
        let suggestion = "leave out line breaks and control characters";
        InvalidValue::new("a header cannot hold this text", suggestion)
    })
}
