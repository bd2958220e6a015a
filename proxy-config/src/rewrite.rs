//! The path that a route's origins or files get in place of the client's.

use crate::route::Prefix;
use crate::section::Section;
use crate::{PathPattern, Template};

#[derive(Debug, Clone, PartialEq)]
pub enum Rewrite {
    /// Replaces the route's prefix.
    Prefix(String),
    /// The whole target, from the groups of the route's `regex`.
    Captures(Template<usize>),
}

impl Rewrite {
    pub fn as_prefix(&self) -> Option<&str> {
        match self {
            Self::Prefix(prefix) => Some(prefix),
            Self::Captures(_) => None,
        }
    }

    pub(crate) fn read(route: &mut Section<'_>, regex: Option<&PathPattern>) -> Option<Self> {
        let has_regex = route.has("regex");
        let mut key = route
            .key(
                "rewrite",
                "Replaces the path's prefix, or with `regex` the whole path.",
            )
            .doc_link("routes.md#changing-a-request-or-a-response");
        if !has_regex {
            return key.get().map(|Prefix(path)| Self::Prefix(path));
        }
        let text: String = key.get()?;
        if !text.starts_with('/') || !text.bytes().all(|it| it.is_ascii_graphic() && it != b'#') {
            let suggestion = "start it with a slash, and escape spaces and all but ASCII";
            route.reject("rewrite", format!("{text:?} is not a path"), suggestion);
            return None;
        }
        let target = regex?.target(&text);
        (target.map(Self::Captures))
            .map_err(|it| route.reject("rewrite", it.problem, it.suggestion))
            .ok()
    }
}
