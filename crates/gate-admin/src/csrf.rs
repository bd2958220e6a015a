//! CSRF protection and the session cookie for the console.

use std::net::IpAddr;

use axum::extract::Request;
use http::header::{COOKIE, HOST, ORIGIN};
use http::uri::Authority;
use menshen_admin::OverTls;
use menshen_exchange::Problem;
use menshen_exchange::problem::forbidden;
use menshen_gate_server::auth::SessionKey;

const CSRF_HEADER: &str = "x-csrf-token";

fn header_text<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    Some(request.headers().get(name)?.to_str().unwrap_or_default())
}

fn authority(request: &Request) -> Option<Authority> {
    (request.uri().authority().cloned())
        .or_else(|| header_text(request, HOST.as_str())?.parse().ok())
}

/// Prevents DNS rebinding to loopback. Over TLS, the browser's certificate check already does.
pub fn check_host(request: &Request) -> Result<(), Problem> {
    let is_loopback = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|it| it.is_loopback())
    };
    match request.extensions().get::<OverTls>().is_some()
        || authority(request).is_some_and(|it| is_loopback(it.host()))
    {
        true => Ok(()),
        false => Err(forbidden(
            "open the console as localhost or 127.0.0.1; a proxy in front must send that as Host",
        )),
    }
}

/// SameSite is not enough: cookies treat a page on another port of this host as the same site.
pub fn check_same_origin(request: &Request) -> Result<(), Problem> {
    check_host(request)?;
    let is_same_origin = match (
        header_text(request, "sec-fetch-site"),
        header_text(request, ORIGIN.as_str()),
    ) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => (origin.split_once("://").zip(authority(request)))
            .is_some_and(|((_, from), to)| to == from),
        (None, None) => true,
    };
    is_same_origin
        .then_some(())
        .ok_or_else(|| forbidden("a session is for the console's own pages"))
}

/// Includes the port, because cookies ignore ports and tunnels can put several nodes on one host.
fn cookie_name(request: &Request) -> String {
    format!(
        "menshen_{}",
        authority(request).and_then(|it| it.port_u16()).unwrap_or(0)
    )
}

/// Returns a function that builds `Set-Cookie` from a value and a lifetime in seconds.
pub fn cookie_writer(request: &Request) -> impl Fn(&str, i64) -> String + use<> {
    let is_secure = request.extensions().get::<OverTls>().is_some()
        || header_text(request, ORIGIN.as_str()).is_some_and(|it| it.starts_with("https:"));
    let name = cookie_name(request);
    let secure = if is_secure { "; Secure" } else { "" };
    move |value, seconds| {
        format!("{name}={value}; Max-Age={seconds}; Path=/v1/; HttpOnly; SameSite=Strict{secure}")
    }
}

/// `None` unless the request has both the cookie and the CSRF header.
pub fn session_key(request: &Request) -> Option<SessionKey> {
    let (name, csrf) = (cookie_name(request), header_text(request, CSRF_HEADER)?);
    let lines = request.headers().get_all(COOKIE).iter();
    let mut cookies = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    let value = cookies.find_map(|cookie| {
        cookie
            .trim_ascii()
            .strip_prefix(name.as_bytes())?
            .strip_prefix(b"=")
    })?;
    Some(SessionKey::new(value, csrf))
}
