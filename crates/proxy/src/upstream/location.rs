//! Keeps an origin's own address out of the redirects that clients get.

use http::uri::Authority;
use http::{HeaderValue, Uri};
use menshen_exchange::Response;
use menshen_exchange::headers::names::{CONTENT_LOCATION, HOST, LOCATION, X_FORWARDED_PROTO};
use menshen_exchange::headers::{Value, list_items};
use proxy_config::Origin;

use super::OriginRequest;

/// `public` is the client's host, if the origin was sent a different one.
pub(super) fn rewrite_locations<'a>(
    response: &mut Response,
    request: &OriginRequest<'_>,
    public: Option<HeaderValue>,
    origins: impl Iterator<Item = &'a Origin> + Clone,
) {
    let headers = &request.head.headers;
    let authority = |host: Value<'_>| Authority::try_from(host.as_bytes()).ok();
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(location) = response.headers().get(name)
            && let Some(sent_host) = headers.get(HOST).and_then(authority)
        {
            let forwarded_proto = list_items(headers, X_FORWARDED_PROTO).next();
            let is_secure = request.caller.tls
                || forwarded_proto.is_some_and(|it| it.eq_ignore_ascii_case(b"https"));
            let public = public
                .as_ref()
                .and_then(|it| authority(it.into()))
                .unwrap_or(sent_host.clone());
            let public_url = (location.to_str())
                .and_then(|it| public_url(it, &sent_host, (is_secure, &public), origins.clone()));
            if let Some(public_url) = public_url {
                response.headers_mut().insert(name, public_url);
            }
        }
    }
}

/// `None` for a location that is not an origin's own. nginx builds its redirects from the `Host`
/// that it received, with its own scheme and port.
fn public_url<'a>(
    location: &str,
    sent_host: &Authority,
    (is_secure, public): (bool, &Authority),
    mut origins: impl Iterator<Item = &'a Origin>,
) -> Option<String> {
    let (scheme, rest) = location.split_once("://")?;
    let (named, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let url: Uri = format!("{scheme}://{named}").parse().ok()?;
    let (tls, named) = (scheme.eq_ignore_ascii_case("https"), url.authority()?);
    let (host, port) = (
        named.host(),
        named.port_u16().unwrap_or(if tls { 443 } else { 80 }),
    );
    let is_public_host = host.eq_ignore_ascii_case(public.host());
    let is_own = |origin: &Origin| {
        let names = [&origin.host, sent_host.host(), public.host(), "localhost"];
        let bare = host.trim_matches(['[', ']']);
        (origin.tls, origin.port) == (tls, port)
            && names
                .iter()
                .any(|it| it.trim_matches(['[', ']']).eq_ignore_ascii_case(bare))
    };
    // A redirect from plain HTTP to HTTPS is deliberate, so it is kept.
    let is_upgrade = tls && !is_secure && is_public_host && port == 443;
    let is_hidden = sent_host != public && named == sent_host || origins.any(is_own) && !is_upgrade;
    let is_web = tls || scheme.eq_ignore_ascii_case("http");
    (is_web && is_hidden).then(|| {
        format!(
            "{}://{public}{rest}",
            if is_secure { "https" } else { "http" }
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_origins_own_address_is_replaced() {
        let origins = ["http://10.0.0.1:3000", "http://app", "https://b.internal"]
            .map(|it| it.parse().unwrap());
        let public = "site.test".parse().unwrap();
        for (location, is_secure, expected) in [
            (
                "http://site.test:3000/docs/",
                true,
                Some("https://site.test/docs/"),
            ),
            (
                "http://10.0.0.1:3000?a=门",
                true,
                Some("https://site.test?a=门"),
            ),
            (
                "http://LOCALHOST:3000/#x",
                false,
                Some("http://site.test/#x"),
            ),
            ("http://site.test/a", true, Some("https://site.test/a")),
            ("https://b.internal/a", false, Some("http://site.test/a")),
            ("https://site.test/a", false, None),
            ("http://localhost:5173/callback", true, None),
            ("https://login.test/?to=http://10.0.0.1:3000/", true, None),
            ("app://app/x", true, None),
            ("/docs/", true, None),
        ] {
            let found = public_url(location, &public, (is_secure, &public), origins.iter());
            assert_eq!(found.as_deref(), expected, "{location}");
        }
    }
}
