//! Finds the site of a host name: an exact name first, then a wildcard, then `*`.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::{HostPattern, Site};

#[derive(Debug, Clone)]
pub struct HostMap {
    exact: HashMap<String, usize>,
    wildcard: HashMap<String, usize>,
    any: Option<usize>,
}

impl HostMap {
    pub fn new(sites: &[Site]) -> Self {
        let (mut exact, mut wildcard, mut any) = (HashMap::new(), HashMap::new(), None);
        for (index, site) in sites.iter().enumerate() {
            for host in &site.hosts {
                match host {
                    HostPattern::Exact(name) => exact.insert(name.clone(), index),
                    HostPattern::Wildcard(name) => wildcard.insert(name.clone(), index),
                    HostPattern::Any => any.replace(index),
                };
            }
        }
        Self {
            exact,
            wildcard,
            any,
        }
    }

    /// The site's index in the list. `host` has no port, and is otherwise as a client wrote it.
    pub fn find_site(&self, host: &str) -> Option<usize> {
        if self.exact.is_empty() && self.wildcard.is_empty() {
            return self.any;
        }
        let name = match host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            Some(literal) => literal
                .parse::<std::net::Ipv6Addr>()
                .ok()?
                .to_string()
                .into(),
            None => match host.strip_suffix('.').unwrap_or(host) {
                name if name.bytes().any(|byte| byte.is_ascii_uppercase()) => {
                    name.to_ascii_lowercase().into()
                }
                name => Cow::Borrowed(name),
            },
        };
        let parent = || name.split_once('.').filter(|(label, _)| !label.is_empty());
        let named = (self.exact.get(&*name)).or_else(|| self.wildcard.get(parent()?.1));
        named.copied().or(self.any)
    }
}
