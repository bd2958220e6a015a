//! What a request must have, besides its path, to match a route.

use std::fmt;

use http::{HeaderName, HeaderValue, Method};
use toml::de::DeValue;

use crate::headers::{field_name, field_value};
use crate::section::Section;
use crate::value::{Value, quoted};
use crate::{InvalidValue, PathPattern};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Conditions {
    /// Exact paths. Empty for any.
    pub paths: Vec<String>,
    /// The route's path is the whole path.
    pub exact: bool,
    /// With it, the route's path is only what all matches begin with.
    pub regex: Option<PathPattern>,
    /// Empty for any.
    pub methods: Vec<Method>,
    /// `None` for any value.
    pub headers: Vec<(HeaderName, Option<HeaderValue>)>,
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        !self.is_pattern()
            && self.paths.is_empty()
            && self.methods.is_empty()
            && self.headers.is_empty()
    }

    /// Whether the route is chosen by its whole path, and not by a prefix.
    pub fn is_pattern(&self) -> bool {
        self.exact || self.regex.is_some()
    }

    /// `GET` also matches `HEAD`.
    pub fn allows_method(&self, method: &Method) -> bool {
        let listed = |method| self.methods.contains(method);
        self.methods.is_empty() || listed(method) || method == Method::HEAD && listed(&Method::GET)
    }

    pub(crate) fn read(route: &mut Section<'_>) -> Self {
        const EXAMPLE: &str = "{ x-canary = \"1\" }, or { x-canary = true } for any value";
        let exact = route
            .key("exact", "`path` is the whole path.")
            .doc_link("routes.md#matching")
            .get_or(false);
        let regex = route
            .key("regex", "A regular expression, in place of `path`.")
            .doc_link("routes.md#matching")
            .get();
        if route.has("regex") && (exact || route.has("path")) {
            route.reject(
                "regex",
                "a route has either a path or a regex",
                "remove path and exact",
            );
        }
        let mut methods: Vec<Method> = route
            .key("methods", "Methods that it matches.")
            .describe_default("All")
            .doc_link("routes.md#matching")
            .list();
        methods.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        let mut headers = route
            .key("match_headers", "Headers that a request must have.")
            .doc_link("routes.md#matching")
            .entries(EXAMPLE, |name, value, _| {
                let wanted = match (value.as_str(), value.as_bool()) {
                    (Some(text), _) => Some(field_value(text)?),
                    (_, Some(true)) => None,
                    _ => {
                        let suggestion = format!("write it like {EXAMPLE}");
                        return Err(InvalidValue::new("expected text or true", suggestion));
                    }
                };
                Ok((field_name(name)?, wanted))
            });
        headers.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        Self {
            paths: Vec::new(),
            exact,
            regex,
            methods,
            headers,
        }
    }
}

/// Each with a space before it, as in ` POST x-canary=1`.
impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.exact {
            f.write_str(" (exact)")?;
        }
        (self.regex.iter()).try_for_each(|regex| write!(f, " ~{}", regex.as_str()))?;
        (self.methods.iter()).try_for_each(|method| write!(f, " {method}"))?;
        self.headers
            .iter()
            .try_for_each(|(name, value)| match value {
                Some(value) => write!(f, " {name}={}", String::from_utf8_lossy(value.as_bytes())),
                None => write!(f, " {name}"),
            })
    }
}

impl Value for Method {
    const EXAMPLE: &str = "\"GET\"";

    fn read(value: &DeValue<'_>) -> Result<Self, InvalidValue> {
        let text = quoted::<Self>("a method", value)?;
        let method = text.to_ascii_uppercase().parse().ok();
        method.filter(|_| text != "*").ok_or_else(|| {
            let suggestion = "name each, like \"GET\", or leave the key out for all";
            InvalidValue::new(format!("{text:?} is not a method"), suggestion)
        })
    }
}
