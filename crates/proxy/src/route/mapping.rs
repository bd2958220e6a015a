//! Turns a request's target into the one that an origin, a folder or a redirect gets.

use http::Uri;
use menshen_exchange::Failure;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use proxy_config::{PathPattern, Rewrite, Route, Template};

use super::path::{self, PathMode};
use super::prefix_rewrite::{ESCAPES_ROUTE, has_dot_dot};
use super::{escape_path, replace_prefix};

pub enum PathMapping {
    /// Both are escaped.
    Prefix {
        from: String,
        to: String,
    },
    Captures(PathPattern, Template<usize>),
}

impl PathMapping {
    pub fn new(route: &Route, rewrite: &Rewrite) -> Self {
        match (rewrite, &route.conditions.regex) {
            (Rewrite::Captures(target), Some(regex)) => {
                Self::Captures(regex.clone(), target.clone())
            }
            _ => Self::Prefix {
                from: escape_path(&route.path),
                to: escape_path(rewrite.as_prefix().unwrap_or("/")),
            },
        }
    }

    pub fn apply(&self, target: &Uri) -> Result<String, Failure> {
        match self {
            Self::Prefix { from, to } => replace_prefix(target, from, to),
            Self::Captures(regex, template) => {
                expand(regex, template, target.path(), target.query())
            }
        }
    }
}

/// Fills in the groups, escaped so that none can end its part of the URL. `query` follows the template's.
pub fn expand(
    regex: &PathPattern,
    template: &Template<usize>,
    path: &str,
    query: Option<&str>,
) -> Result<String, Failure> {
    let canonical = PathMode::CANONICAL.normalize(path)?;
    // A restricted route also matches other spellings.
    let other = canonical
        .strip_suffix(b"/")
        .map_or([&canonical, &b"/"[..]].concat(), Vec::from);
    let groups = (regex
        .captures(&canonical)
        .or_else(|| regex.captures(&other)))
    .ok_or(ESCAPES_ROUTE)?;
    let filled = template.render(|index, out| {
        let group = groups.get(*index).map_or(&[][..], |it| it.as_bytes());
        let escaped = match out.contains(&b'?') || out.contains(&b'#') {
            true => percent_encode(group, NON_ALPHANUMERIC).to_string(),
            false => path::escape(group),
        };
        out.extend_from_slice(escaped.as_bytes());
    });
    let mut target = String::from_utf8_lossy(&filled).into_owned();
    // Two slashes would begin another host's URL.
    target.drain(
        ..target
            .bytes()
            .take_while(|it| *it == b'/')
            .count()
            .saturating_sub(1),
    );
    if has_dot_dot(target.split('?').next().unwrap_or_default()) {
        return Err(ESCAPES_ROUTE);
    }
    let separator = if target.contains('?') { "&" } else { "?" };
    target.extend(query.into_iter().flat_map(|query| [separator, query]));
    Ok(target)
}
