//! Responses that need no origin: redirects and fixed replies.

use bytes::Bytes;
use http::uri::Authority;
use http::{HeaderValue, StatusCode};
use ipnet::IpNet;
use menshen_exchange::headers::list_items;
use menshen_exchange::headers::names::{CONTENT_TYPE, HOST, LOCATION, X_FORWARDED_PROTO};
use menshen_exchange::{Caller, Failure, Request, Response};
use proxy_config::{FixedResponse, Redirect, Route};

use crate::route::{escape_path, expand, replace_prefix};

pub fn redirect(to: &Redirect, route: &Route, request: &Request) -> Result<Response, Failure> {
    let target = request.uri();
    let location = match to.captures.as_ref().zip(route.conditions.regex.as_ref()) {
        Some((template, regex)) => expand(
            regex,
            template,
            target.path(),
            target.query().filter(|_| to.keep_path),
        )?,
        None if to.keep_path => replace_prefix(target, &escape_path(&route.path), &to.to)?,
        None => to.to.clone(),
    };
    redirect_response(to.status, location)
}

/// Whether the client itself used TLS, to us or to a trusted proxy.
pub fn is_secure(request: &Request, caller: &Caller, trusted: &[IpNet]) -> bool {
    let forwarded_proto = || list_items(request.headers(), X_FORWARDED_PROTO).next();
    caller.tls
        || trusted
            .iter()
            .any(|range| range.contains(&caller.address.ip()))
            && forwarded_proto().is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"https"))
}

/// A client that named no port gets none, since a balancer may have mapped it.
pub fn to_https(request: &Request, tls_port: Option<u16>) -> Result<Response, Failure> {
    let host = request.headers().get(HOST);
    let host = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = host.ok_or(Failure::Malformed("the request has no host"))?;
    let port = tls_port.filter(|port| *port != 443 && host.port_u16().is_some_and(|it| it != 80));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let target = Some(request.uri()).filter(|target| target.path().starts_with('/'));
    let target = target.map(ToString::to_string).unwrap_or_default();
    redirect_response(
        StatusCode::PERMANENT_REDIRECT,
        format!("https://{}{port}{target}", host.host()),
    )
}

pub fn redirect_response(status: StatusCode, location: String) -> Result<Response, Failure> {
    let location = HeaderValue::try_from(location);
    let location = location.map_err(|_| Failure::Malformed("the request's path is invalid"))?;
    let mut response = Response::default();
    *response.status_mut() = status;
    response.headers_mut().insert(LOCATION, location);
    Ok(response)
}

pub struct PreparedResponse(FixedResponse, Bytes);

impl PreparedResponse {
    pub fn new(mut reply: FixedResponse) -> Self {
        let body = std::mem::take(&mut reply.body).into();
        Self(reply, body)
    }

    pub fn response(&self) -> Response {
        let mut response = Response::new(self.1.clone().into());
        *response.status_mut() = self.0.status;
        (response.headers_mut()).insert(CONTENT_TYPE, &self.0.content_type);
        response
    }
}
