//! A route's regular expression, and the paths that are built from its captures.

use regex::bytes::{Captures, Regex, RegexBuilder};
use toml::de::DeValue;

use crate::InvalidValue;
use crate::template::{Piece, Template};
use crate::value::{Value, quoted};

const MAX_COMPILED_BYTES: usize = 1 << 20;

/// It is matched against a decoded path, in time linear in the path's length.
#[derive(Debug, Clone)]
pub struct PathPattern {
    strict: Regex,
    any_case: Regex,
}

impl PartialEq for PathPattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl PathPattern {
    pub fn as_str(&self) -> &str {
        self.strict.as_str()
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.strict.is_match(path)
    }

    pub fn matches_in_any_case(&self, path: &[u8]) -> bool {
        self.any_case.is_match(path)
    }

    pub fn captures<'a>(&self, path: &'a [u8]) -> Option<Captures<'a>> {
        (self.strict.captures(path)).or_else(|| self.any_case.captures(path))
    }

    /// What every path that it matches begins with.
    pub(crate) fn literal_prefix(&self) -> String {
        let text = self.as_str();
        let mut depth = 0;
        let has_branches = text.chars().any(|it| {
            depth += i32::from(it == '(') - i32::from(it == ')');
            it == '|' && (depth <= 0 || text.contains(r"\("))
        });
        let Some(rest) = text.strip_prefix("^/").filter(|_| !has_branches) else {
            return "/".into();
        };
        let end = rest.find(|it: char| r"\.+*?()|[]{}^$".contains(it));
        let (literal, after) = rest.split_at(end.unwrap_or(rest.len()));
        let mut prefix = literal.to_owned();
        if after.starts_with(['?', '*', '{']) {
            prefix.pop();
        }
        format!("/{prefix}")
    }

    /// Reads a path or URL in which `${name}` or `${1}` stands for one of its groups.
    pub(crate) fn target(&self, text: &str) -> Result<Template<usize>, InvalidValue> {
        if text
            .split('$')
            .skip(1)
            .any(|it| it.starts_with(|it: char| it.is_ascii_digit()))
        {
            return Err(InvalidValue::new(
                "a group needs braces",
                "write it like ${1}",
            ));
        }
        let template = Template::parse(text, |name| {
            let by_name = self.strict.capture_names().position(|it| it == Some(name));
            let index = by_name.or_else(|| name.parse().ok());
            index
                .filter(|it| *it < self.strict.captures_len())
                .ok_or_else(|| {
                    let suggestion = format!("mark one in regex, like (?<{name}>[^/]+)");
                    InvalidValue::new(format!("the regex has no group {name:?}"), suggestion)
                })
        })?;
        let has_fixed_start = |start: &str| match start.split_once("://") {
            Some((_, rest)) => rest.contains('/'),
            None => start.starts_with('/'),
        };
        match template.0.first() {
            Some(Piece::Text(start)) if has_fixed_start(start) => Ok(template),
            _ => Err(InvalidValue::new(
                "a request could choose the host",
                "begin with a slash, or with a whole host and a slash",
            )),
        }
    }
}

impl Value for PathPattern {
    const EXAMPLE: &str = r"'^/users/(?<id>\d+)$'";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a regular expression", value)?;
        if text.starts_with('~') {
            let suggestion = "leave out the ~, and begin with (?i) to match any case";
            return Err(InvalidValue::new("this is nginx's spelling", suggestion));
        }
        let build = |any_case| {
            let mut builder = RegexBuilder::new(text);
            // A decoded path may hold a line break, which must not hide its end from a guard.
            builder
                .case_insensitive(any_case)
                .dot_matches_new_line(true);
            builder
                .size_limit(MAX_COMPILED_BYTES)
                .build()
                .map_err(|error| {
                    let error = error.to_string();
                    let cause = error
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ");
                    InvalidValue::new(
                        cause,
                        format!("write it in single quotes, like {}", Self::EXAMPLE),
                    )
                })
        };
        Ok(Self {
            strict: build(false)?,
            any_case: build(true)?,
        })
    }
}
