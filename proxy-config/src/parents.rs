//! The nodes that a route asks before its origins.

use std::time::Duration;

use crate::section::Section;
use crate::{
    Balance, Breaker, HashOn, HostPattern, MAX_ORIGINS, Origin, OriginProtocol, Upstream,
    UpstreamMember,
};

const PAGE: &str = "cache.md#a-tier-of-parents";

/// A parent that does not connect is passed over, so this is what a dead one costs a request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// `origins` are the route's own settings.
pub(crate) fn read(route: &mut Section<'_>, origins: &Upstream) -> Option<Box<Upstream>> {
    let urls: Vec<Origin> = route
        .key("parents", "Nodes that its cache's misses go to.")
        .doc_link(PAGE)
        .list();
    let protocol = route
        .key("parent_protocol", "Or `\"h3\"`.")
        .doc_link(PAGE)
        .get_or(OriginProtocol::H2);
    let ca = route
        .key("parent_ca", "Certificates to trust.")
        .describe_default("`origin_ca`")
        .doc_link(PAGE)
        .file();
    let sni = route
        .key("parent_sni", "The TLS server name.")
        .describe_default("The URL's")
        .doc_link(PAGE)
        .get();
    if urls.is_empty() {
        return None;
    }
    if origins.cache.is_none() {
        route.reject("parents", "this route does not cache", "add cache = true");
    } else if urls.len() > MAX_ORIGINS {
        route.reject(
            "parents",
            "these are too many",
            format!("use at most {MAX_ORIGINS}"),
        );
    } else if protocol == OriginProtocol::H3 && urls.iter().any(|it| !it.tls) {
        route.reject(
            "parent_protocol",
            "HTTP/3 needs TLS",
            "give https:// parents",
        );
    }
    Some(Box::new(Upstream {
        balance: Balance::Hash(HashOn::Path),
        affinity: None,
        breaker: Breaker {
            failures: 2,
            fail_fast: true,
            ..Breaker::default()
        },
        slow_start: Duration::ZERO,
        uplinks: origins.uplinks.clone(),
        sni: sni.as_ref().map(HostPattern::to_string),
        ca: ca.or(origins.ca.clone()),
        protocol,
        connect_timeout: CONNECT_TIMEOUT,
        response_timeout: origins.response_timeout,
        read_timeout: origins.read_timeout,
        stream_idle_timeout: origins.stream_idle_timeout,
        stream_types: origins.stream_types.clone(),
        ..Upstream::new(urls.into_iter().map(UpstreamMember::new).collect())
    }))
}
