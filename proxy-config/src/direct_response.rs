//! Responses that a route gives without an origin: redirects and fixed replies.

use http::{HeaderValue, StatusCode, Uri};
use toml::de::DeValue;

use crate::headers::field_value;
use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{InvalidValue, PathPattern, Template, read_text};

const PAGE: &str = "routes.md#answers-without-an-origin";
const MAX_BODY: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct Redirect {
    /// A URL that has a path, or a path alone.
    pub to: String,
    pub status: StatusCode,
    pub keep_path: bool,
    /// `to`, on a route with `regex`.
    pub captures: Option<Template<usize>>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct FixedResponse {
    pub status: StatusCode,
    pub content_type: HeaderValue,
    pub body: String,
}

impl Redirect {
    const DEFAULT_STATUS: StatusCode = StatusCode::PERMANENT_REDIRECT;

    fn to(location: Location) -> Self {
        Self {
            keep_path: location.can_take_path(),
            status: Self::DEFAULT_STATUS,
            to: location.0,
            captures: None,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>, regex: Option<&PathPattern>) -> Option<Self> {
        let mut redirect = route
            .key(
                "site.route.redirect",
                "Redirects to this URL or path; or a table.",
            )
            .doc_link(PAGE)
            .value_or_table(Self::to, Self::read_table)?;
        match regex.map(|it| it.target(&redirect.to)) {
            Some(Ok(target)) => redirect.captures = Some(target),
            Some(Err(invalid)) => route.reject("redirect", invalid.problem, invalid.suggestion),
            None if redirect.to.contains("${") && !route.has("regex") => {
                route.reject(
                    "redirect",
                    "only a regex has groups",
                    "leave it out: the rest of the path is added",
                );
            }
            None => {}
        }
        Some(redirect)
    }

    fn read_table(section: &mut Section<'_>) -> Option<Self> {
        section.require("to", &format!("to = {}", Location::EXAMPLE));
        let to = section.key("to", "A URL or a path.").get();
        let status = read_status(section, "301, 302, 303, 307 or 308.", Self::DEFAULT_STATUS);
        let can_take_path = to.as_ref().is_none_or(Location::can_take_path);
        let keep_path = section
            .key(
                "keep_path",
                "Appends the remaining path, unless `to` has a query or fragment.",
            )
            .get_or(can_take_path);
        let Location(to) = to?;
        if !matches!(status.as_u16(), 301..=303 | 307 | 308) {
            let suggestion = "use 301, 302, 303, 307 or 308";
            section.reject("status", "this is no redirect", suggestion);
        }
        if keep_path && !can_take_path {
            let problem = "no path can follow a query or a fragment";
            section.reject("keep_path", problem, "remove this line");
        }
        Some(Self {
            to,
            status,
            keep_path,
            captures: None,
        })
    }
}

impl FixedResponse {
    fn with_body(body: String) -> Self {
        Self {
            status: StatusCode::OK,
            content_type: HeaderValue::from_static("text/plain; charset=utf-8"),
            body,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Option<Self> {
        let reply = route
            .key("site.route.reply", "Answers with this text; or a table.")
            .doc_link(PAGE)
            .value_or_table(Self::with_body, |section| Some(Self::read_table(section)))?;
        if reply.body.len() > MAX_BODY {
            route.reject("reply", "its body is over 1 MiB", "serve it from an origin");
        }
        Some(reply)
    }

    fn read_table(section: &mut Section<'_>) -> Self {
        let body = section
            .key("body", "Text of up to 1 MiB; or a table.")
            .value_or_table(|text| text, read_body_file);
        let default = Self::with_body(body.unwrap_or_default());
        Self {
            status: read_status(section, "The status code.", default.status),
            content_type: section
                .key("content_type", "The body's media type.")
                .get_or(default.content_type),
            body: default.body,
        }
    }
}

fn read_body_file(section: &mut Section<'_>) -> Option<String> {
    section.require("file", "file = \"page.html\"");
    let file = section.key("file", "Holds the text.").file()?;
    read_text(&file)
        .map_err(|cause| {
            let problem = format!("it cannot be read: {cause}");
            section.reject("file", problem, "name a text file")
        })
        .ok()
}

fn read_status(section: &mut Section<'_>, description: &str, default: StatusCode) -> StatusCode {
    let code = section
        .key("status", description)
        .count_or(200..=599, default.as_u16().into());
    StatusCode::from_u16(code as u16).unwrap_or(default)
}

impl Value for HeaderValue {
    const EXAMPLE: &str = "\"application/json\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        field_value(quoted::<Self>("text", value)?)
    }
}

struct Location(String);

impl Location {
    fn can_take_path(&self) -> bool {
        !self.0.contains(['?', '#'])
    }
}

impl Value for Location {
    const EXAMPLE: &str = "\"https://www.example.com/\" or \"/new/\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a URL", value)?;
        let literal = crate::foreign_syntax::without_our_variables(text);
        crate::foreign_syntax::reject_variables(
            &literal,
            "leave it out: the rest of the path, and the query, are added",
        )?;
        let url = literal.parse::<Uri>().ok().filter(|_| text.is_ascii());
        match url.as_ref().map(Uri::scheme_str) {
            // Without the slash, a request's path would be appended to the host name.
            Some(Some("http" | "https")) if text.matches(['/', '?', '#']).count() == 2 => {
                Ok(Self(format!("{text}/")))
            }
            Some(Some("http" | "https")) => Ok(Self(text.to_owned())),
            Some(None) if text.starts_with('/') && !text.starts_with("//") => Ok(Self(text.into())),
            _ => Err(InvalidValue::new(
                format!("{text:?} is not a URL or a path"),
                format!(
                    "write it like {}, with spaces and all but ASCII escaped",
                    Self::EXAMPLE
                ),
            )),
        }
    }
}
