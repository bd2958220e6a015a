//! Implements `forward_auth`: asks another server whether to allow a request.

use menshen_exchange::headers::names::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, IF_MATCH, IF_MODIFIED_SINCE,
    IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE, SET_COOKIE, TE, TRAILER, X_FORWARDED_HOST,
};
use menshen_exchange::headers::{Name, remove_with_aliases};
use menshen_exchange::{Caller, CollectError, Failure, Request, Response};
use menshen_runtime::log::Throttle;
use proxy_config::ForwardAuth;

use super::AuthResult;
use crate::forwarding;
use crate::forwarding::LoopToken;
use crate::upstream::Upstream;

const METHOD: Name = Name::from_static("x-forwarded-method");
const TARGET: Name = Name::from_static("x-forwarded-uri");
/// For the auth server's response. A denial's body goes to the client, and any other is dropped.
const MAX_BODY: usize = 64 << 10;

pub struct ForwardAuthenticator {
    pub settings: ForwardAuth,
    pub server: Upstream,
    pub loop_token: LoopToken,
    pub log: Throttle,
}

impl ForwardAuthenticator {
    pub(super) async fn check(
        &self,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<AuthResult, Failure> {
        self.loop_token.check(request.headers())?;
        let fetching = async {
            let response = self
                .server
                .fetch(self.auth_request(request, caller), &caller.detached())
                .await;
            let (head, body) = response.ok()?.into_parts();
            Some((head, body.collect_up_to(MAX_BODY).await))
        };
        let unavailable = |why: std::fmt::Arguments<'_>| {
            if self.log.allows() {
                tracing::warn!(trace_id = %caller.context.trace_id(), "a forward_auth server {why}");
            }
            Failure::AuthUnavailable
        };
        let timeout = self.settings.server.response_timeout;
        let (head, body) = match tokio::time::timeout(timeout, fetching).await {
            Ok(Some((head, Ok(body)))) => (head, body),
            Ok(Some((_, Err(CollectError::TooLarge)))) => {
                return Err(unavailable(format_args!(
                    "answered with over {MAX_BODY} bytes"
                )));
            }
            // The upstream stage has logged the cause.
            Ok(_) => return Err(Failure::AuthUnavailable),
            Err(_) => {
                return Err(unavailable(format_args!(
                    "did not answer within {timeout:?}"
                )));
            }
        };
        match head.status.as_u16() {
            200..300 => {}
            300..500 => {
                return Ok(AuthResult::Deny(Response::from_parts(head, body.into())));
            }
            status => return Err(unavailable(format_args!("answered {status}"))),
        }
        for name in &self.settings.copy_headers {
            remove_with_aliases(request.headers_mut(), name);
            for value in head.headers.get_all(name) {
                request.headers_mut().append(name, value);
            }
        }
        let name = self
            .settings
            .key_header
            .as_ref()
            .and_then(|it| head.headers.get(it));
        let name = name.and_then(|name| str::from_utf8(name.as_bytes()).ok());
        let cookies = head
            .headers
            .get_all(SET_COOKIE)
            .filter(|_| self.settings.sets_cookies);
        let identity = name
            .filter(|name| !name.is_empty())
            .map(super::Identity::named);
        caller.context.origin.set(None);
        Ok(AuthResult::Allow(
            identity,
            cookies.map(|it| (SET_COOKIE, it)).collect(),
        ))
    }

    /// A GET with the original headers, except for body, range and conditional headers.
    fn auth_request(&self, request: &Request, caller: &Caller) -> Request {
        let mut auth_request = Request::default();
        *auth_request.uri_mut() = self.settings.target.clone().into();
        let headers = auth_request.headers_mut();
        *headers = request.headers().clone();
        let body_headers = [
            CONTENT_LENGTH,
            CONTENT_TYPE,
            CONTENT_ENCODING,
            EXPECT,
            TRAILER,
            TE,
        ];
        let conditions = [
            RANGE,
            IF_MATCH,
            IF_NONE_MATCH,
            IF_MODIFIED_SINCE,
            IF_UNMODIFIED_SINCE,
        ];
        // The server must see the host that chose the route, not one that an earlier proxy sent.
        for name in body_headers
            .into_iter()
            .chain(conditions)
            .chain([X_FORWARDED_HOST])
        {
            headers.remove(name);
        }
        headers.insert(METHOD, request.method().as_str());
        headers.insert(TARGET, request.uri().to_string());
        forwarding::add_forwarded_headers(headers, caller);
        self.loop_token.add_to(headers);
        auth_request
    }
}
