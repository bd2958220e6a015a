//! The answers that a route gives by itself: redirects and fixed replies.

use http::{HeaderValue, StatusCode, Uri};
use toml::de::DeValue;

use crate::Invalid;
use crate::headers::field_value;
use crate::section::Section;
use crate::value::{Value, quoted};

const MAX_BODY: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Redirect {
    /// A URL that has a path, or a path alone.
    pub to: String,
    pub status: StatusCode,
    /// Whether the path after the route's prefix, and the query, are added.
    pub keep_path: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Reply {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: String,
}

impl Redirect {
    fn to(Location(to): Location) -> Self {
        Self {
            keep_path: !to.contains(['?', '#']),
            status: StatusCode::PERMANENT_REDIRECT,
            to,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        route.short_or_table("site.route.redirect", Self::to, |section| {
            section.require("to", &format!("to = {}", Location::EXAMPLE));
            let (status, keep_path) = (status(section), section.get("keep_path"));
            let default = Self::to(section.get("to")?);
            if status.is_some_and(|status| !matches!(status.as_u16(), 301..=303 | 307 | 308)) {
                let suggestion = "use 301, 302, 303, 307 or 308";
                section.reject("status", "this is no redirect", suggestion);
            }
            if keep_path == Some(true) && !default.keep_path {
                let problem = "no path can follow a query or a fragment";
                section.reject("keep_path", problem, "remove this line");
            }
            Some(Self {
                status: status.unwrap_or(default.status),
                keep_path: keep_path.unwrap_or(default.keep_path),
                to: default.to,
            })
        })
    }
}

impl Reply {
    fn of(body: String) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: HeaderValue::from_static("text/plain; charset=utf-8"),
            body,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        let reply = route.short_or_table("site.route.reply", Self::of, |section| {
            let default = Self::of(section.text_or_file("body").unwrap_or_default());
            Some(Self {
                status: status(section).unwrap_or(default.status),
                content_type: section.get("content_type").unwrap_or(default.content_type),
                body: default.body,
            })
        })?;
        if reply.body.len() > MAX_BODY {
            route.reject("reply", "its body is over 1 MiB", "serve it from an origin");
        }
        Some(reply)
    }
}

fn status(section: &mut Section<'_>) -> Option<StatusCode> {
    StatusCode::from_u16(section.count("status", 200..=599)? as u16).ok()
}

impl Value for HeaderValue {
    const EXAMPLE: &str = "\"application/json\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        field_value(quoted::<Self>("text", value)?)
    }
}

struct Location(String);

impl Value for Location {
    const EXAMPLE: &str = "\"https://www.example.com/\" or \"/new/\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        let text = quoted::<Self>("a URL", value)?;
        crate::foreign_syntax::check_text(
            text,
            "leave it out: the rest of the path, and the query, are added",
        )?;
        let url = text.parse::<Uri>().ok().filter(|_| text.is_ascii());
        match url.as_ref().map(Uri::scheme_str) {
            // Without the slash, a request's path would run on into the host's name.
            Some(Some("http" | "https")) if text.matches(['/', '?', '#']).count() == 2 => {
                Ok(Self(format!("{text}/")))
            }
            Some(Some("http" | "https")) => Ok(Self(text.to_owned())),
            Some(None) if text.starts_with('/') && !text.starts_with("//") => Ok(Self(text.into())),
            _ => Err(Invalid::new(
                format!("{text:?} is not a URL or a path"),
                format!(
                    "write it like {}, with spaces and all but ASCII escaped",
                    Self::EXAMPLE
                ),
            )),
        }
    }
}
