//! The header fields that a route sets and removes.

use std::path::Path;

use http::header::COOKIE;
use http::{HeaderName, HeaderValue};
use toml::de::DeValue;

use crate::section::Section;
use crate::{InvalidValue, Template, Variable, foreign_syntax, secret};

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
    /// Lines beside any that are there.
    pub add: Vec<(HeaderName, HeaderValue)>,
    pub remove: Vec<HeaderName>,
    pub variable: Vec<VariableHeader>,
}

/// An entry of `set` or `add` whose value depends on the request.
#[derive(Debug, Clone, PartialEq)]
pub struct VariableHeader {
    pub name: HeaderName,
    pub value: Template<Variable>,
    pub replaces: bool,
}

enum Entry {
    Fixed(HeaderValue),
    Variable(Template<Variable>),
}

impl HeaderEdits {
    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
            && self.add.is_empty()
            && self.remove.is_empty()
            && self.variable.is_empty()
    }

    /// Takes in a site's edits, but for the headers that these set or remove.
    pub(crate) fn inherit(&mut self, site: &Self) {
        let own = self.clone();
        let is_free = |name: &HeaderName| {
            !own.remove.contains(name)
                && own.set.iter().all(|(it, _)| it != name)
                && own
                    .variable
                    .iter()
                    .all(|it| it.name != name || !it.replaces)
        };
        self.set
            .extend(site.set.iter().filter(|(name, _)| is_free(name)).cloned());
        self.add
            .extend(site.add.iter().filter(|(name, _)| is_free(name)).cloned());
        self.remove
            .extend(site.remove.iter().filter(|name| is_free(name)).cloned());
        self.variable
            .extend(site.variable.iter().filter(|it| is_free(&it.name)).cloned());
    }

    /// Where these edits bring a provider's credential, the provider must not get the client's own,
    /// nor learn who the client is. What `outer` sets is the operator's, and stays.
    pub(crate) fn hide_client(&mut self, outer: &Self) {
        if self.first_credential().is_some() {
            let is_set = |name: &_| {
                self.set.iter().chain(&outer.set).any(|(it, _)| it == name)
                    || self
                        .variable
                        .iter()
                        .chain(&outer.variable)
                        .any(|it| it.name == name)
            };
            let identifying = [
                "cookie",
                "forwarded",
                "x-forwarded-for",
                "x-forwarded-host",
                "x-key-name",
                // They would choose whom the origin's credential bills.
                "openai-organization",
                "openai-project",
            ];
            let others = API_KEY_HEADERS
                .into_iter()
                .chain(identifying.map(HeaderName::from_static));
            let others = others.filter(|name| !is_set(name));
            self.remove.extend(others);
        }
    }

    pub fn first_credential(&self) -> Option<&HeaderName> {
        let mut set = self.set.iter().chain(&self.add);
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
        let mut variable = Vec::new();
        let mut read = |key, about| {
            let entries = section
                .key(key, about)
                .entries("{ x-name = \"value\" }", read_header);
            let fixed = entries.into_iter().filter_map(|(name, entry)| match entry {
                Entry::Fixed(value) => Some((name, value)),
                Entry::Variable(value) => {
                    variable.push(VariableHeader {
                        name,
                        value,
                        replaces: key == "set",
                    });
                    None
                }
            });
            fixed.collect()
        };
        Self {
            set: read("set", "Header names, each with text or a secret."),
            add: read("add", "The same, keeping any other values."),
            remove: editable_list(section, "remove", "Headers to drop."),
            variable,
        }
    }
}

fn read_header(
    name: &str,
    value: &DeValue<'_>,
    folder: &Path,
) -> Result<(HeaderName, Entry), InvalidValue> {
    let name = editable(field_name(name)?)?;
    let Some(text) = value.as_str() else {
        let mut secret = field_value(&secret::read(value, folder)?)?;
        secret.set_sensitive(true);
        return Ok((name, Entry::Fixed(secret)));
    };
    foreign_syntax::reject_variables(
        &foreign_syntax::without_our_variables(text),
        "use ours, like ${client}; the origin also gets X-Forwarded-For, -Host and -Proto",
    )?;
    field_value(text)?;
    let template = Template::parse(text.trim(), Variable::named)?;
    Ok(match template.as_text() {
        Some(text) => (name, Entry::Fixed(field_value(text)?)),
        None => (name, Entry::Variable(template)),
    })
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

pub(crate) fn editable(name: HeaderName) -> Result<HeaderName, InvalidValue> {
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
