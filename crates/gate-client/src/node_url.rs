//! Where a node's gate API is.

use std::fmt;
use std::str::FromStr;

use proxy_config::Origin;

/// A node, and the path of its gates route.
#[derive(Debug, Clone)]
pub struct NodeUrl {
    pub origin: Origin,
    pub prefix: String,
}

impl FromStr for NodeUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || "write it like https://localhost:8443".to_owned();
        let rest = text.strip_prefix("https://").ok_or_else(invalid)?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = match path.trim_end_matches('/') {
            "" => "/v1/".to_owned(),
            path => format!("/{path}/"),
        };
        Ok(Self {
            origin: format!("https://{authority}")
                .parse()
                .map_err(|_| invalid())?,
            prefix,
        })
    }
}

impl fmt::Display for NodeUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.origin.fmt(f)
    }
}
