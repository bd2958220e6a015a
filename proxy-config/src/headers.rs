//! The header fields that a route sets and removes.

use http::{HeaderName, HeaderValue};

use crate::section::Section;
use crate::{Invalid, secret};

/// They frame a message or describe one connection, so the node alone writes them.
const FRAMING: [&str; 8] = [
    "connection",
    "content-encoding",
    "content-length",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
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

    pub(crate) fn read(route: &mut Section<'_>, name: &'static str) -> Self {
        let read = |section: &mut Section<'_>| Self {
            set: section.entries("set", "{ x-name = \"value\" }", |name, value, folder| {
                let mut text = field_value(&secret::read(value, folder)?)?;
                text.set_sensitive(value.as_str().is_none());
                Ok((editable(field_name(name)?)?, text))
            }),
            remove: editable_list(section, "remove"),
        };
        route.table(name, read).unwrap_or_default()
    }
}

pub(crate) fn editable_list(section: &mut Section<'_>, key: &'static str) -> Vec<HeaderName> {
    let names: Vec<HeaderName> = section.list(key);
    if let Some(invalid) = names.iter().find_map(|name| editable(name.clone()).err()) {
        section.reject(key, invalid.problem, invalid.suggestion);
    }
    names
}

fn editable(name: HeaderName) -> Result<HeaderName, Invalid> {
    let suggestion = match name.as_str() {
        "host" => "use origin_host",
        name if FRAMING.contains(&name) => "leave it out",
        _ => return Ok(name),
    };
    let problem = format!("the node itself writes {name}");
    Err(Invalid::new(problem, suggestion))
}

pub(crate) fn field_name(text: &str) -> Result<HeaderName, Invalid> {
    text.parse().map_err(|_| {
        let problem = format!("{text:?} is not a header's name");
        Invalid::new(problem, "write it like \"x-tenant\"")
    })
}

pub(crate) fn field_value(text: &str) -> Result<HeaderValue, Invalid> {
    HeaderValue::from_bytes(text.trim().as_bytes()).map_err(|_| {
        let suggestion = "leave out line breaks and control characters";
        Invalid::new("a header cannot hold this text", suggestion)
    })
}
