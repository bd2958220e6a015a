//! Keeps an origin's own address out of the redirects that clients get.

use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderValue, Uri};
use menshen_exchange::Response;
use menshen_exchange::headers::{FORWARDED_PROTO, items};
use proxy_config::Origin;

use super::Outgoing;

/// `public` is the client's host, if the origin was sent a different one.
pub(super) fn make_public<'a>(
    response: &mut Response,
    request: &Outgoing<'_>,
    public: Option<HeaderValue>,
    origins: impl Iterator<Item = &'a Origin> + Clone,
) {
    let headers = &request.head.headers;
    let authority = |host: &HeaderValue| Authority::try_from(host.as_bytes()).ok();
    for name in [LOCATION, CONTENT_LOCATION] {
        if let Some(place) = response.headers_mut().get_mut(name)
            && let Some(told) = headers.get(HOST).and_then(authority)
        {
            let said = items(headers, FORWARDED_PROTO.clone()).next();
            let is_secure =
                request.caller.tls || said.is_some_and(|it| it.eq_ignore_ascii_case(b"https"));
            let public = public.as_ref().and_then(authority).unwrap_or(told.clone());
            let turned = (place.to_str().ok())
                .and_then(|it| turned(it, &told, (is_secure, &public), origins.clone()));
            if let Some(turned) = turned.and_then(|it| it.try_into().ok()) {
                *place = turned;
            }
        }
    }
}

/// `None` for a location that is not an origin's own. nginx builds its redirects from the `Host`
/// that it received, with its own scheme and port.
fn turned<'a>(
    place: &str,
    told: &Authority,
    (is_secure, public): (bool, &Authority),
    mut origins: impl Iterator<Item = &'a Origin>,
) -> Option<String> {
    let (scheme, rest) = place.split_once("://")?;
    let (named, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let url: Uri = format!("{scheme}://{named}").parse().ok()?;
    let (tls, named) = (scheme.eq_ignore_ascii_case("https"), url.authority()?);
    let (host, port) = (
        named.host(),
        named.port_u16().unwrap_or(if tls { 443 } else { 80 }),
    );
    let is_public_host = host.eq_ignore_ascii_case(public.host());
    let is_own = |origin: &Origin| {
        let names = [&origin.host, told.host(), public.host(), "localhost"];
        let bare = host.trim_matches(['[', ']']);
        (origin.tls, origin.port) == (tls, port)
            && names
                .iter()
                .any(|it| it.trim_matches(['[', ']']).eq_ignore_ascii_case(bare))
    };
    // A redirect from plain HTTP to HTTPS is deliberate, so it is kept.
    let is_upgrade = tls && !is_secure && is_public_host && port == 443;
    let is_hidden = told != public && named == told || origins.any(is_own) && !is_upgrade;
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
        for (place, is_secure, expected) in [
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
            let found = turned(place, &public, (is_secure, &public), origins.iter());
            assert_eq!(found.as_deref(), expected, "{place}");
        }
    }
}
