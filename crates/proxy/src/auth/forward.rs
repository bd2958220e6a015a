//! Implements `forward_auth`: asks another server whether to allow a request.

use http::header::*;
use menshen_exchange::headers::{FORWARDED_HOST, remove_any_spelling};
use menshen_exchange::{Caller, CollectError, Failure, Fetch, Request};
use menshen_runtime::log::Throttle;
use proxy_config::ForwardAuth;

use super::Verdict;
use crate::forwarding;
use crate::forwarding::Mark;

const METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const TARGET: HeaderName = HeaderName::from_static("x-forwarded-uri");
/// For the auth server's response. A denial's body goes to the client, and any other is dropped.
const MAX_BODY: usize = 64 << 10;
const MAX_NAME: usize = 128;

pub struct Forward {
    pub settings: ForwardAuth,
    pub server: Box<dyn Fetch>,
    pub mark: Mark,
    pub log: Throttle,
}

impl Forward {
    pub(super) async fn check(
        &self,
        request: &mut Request,
        caller: &Caller,
    ) -> Result<Verdict, Failure> {
        self.mark.check(request.headers())?;
        let asking = async {
            let answer = self
                .server
                .fetch(self.question(request, caller)?, &caller.detached())
                .await;
            let (head, body) = answer.ok()?.into_parts();
            Some((head, body.collect_up_to(MAX_BODY).await))
        };
        let unavailable = |why: std::fmt::Arguments<'_>| {
            if self.log.allows() {
                tracing::warn!(trace_id = %caller.trail.trace_id(), "a forward_auth server {why}");
            }
            Failure::AuthUnavailable
        };
        let timeout = self.settings.server.response_timeout;
        let (head, body) = match tokio::time::timeout(timeout, asking).await {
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
                return Ok(Verdict::Refuse(http::Response::from_parts(
                    head,
                    body.into(),
                )));
            }
            status => return Err(unavailable(format_args!("answered {status}"))),
        }
        for name in &self.settings.copy_headers {
            remove_any_spelling(request.headers_mut(), name);
            for value in head.headers.get_all(name) {
                request.headers_mut().append(name, value.clone());
            }
        }
        let name = self
            .settings
            .key_header
            .as_ref()
            .and_then(|it| head.headers.get(it));
        let name = name.and_then(|name| str::from_utf8(name.as_bytes()).ok());
        let name = name.map(|name| &name[..name.floor_char_boundary(MAX_NAME)]);
        Ok(Verdict::Pass(
            name.filter(|name| !name.is_empty()).map(Into::into),
            None,
        ))
    }

    /// A GET with the original headers, except for body, range and conditional headers.
    fn question(&self, request: &Request, caller: &Caller) -> Option<Request> {
        let mut question = Request::default();
        *question.uri_mut() = self.settings.target.clone().into();
        let headers = question.headers_mut();
        *headers = request.headers().clone();
        let of_body = [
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
        for name in of_body
            .into_iter()
            .chain(conditions)
            .chain([FORWARDED_HOST.clone()])
        {
            headers.remove(name);
        }
        headers.insert(METHOD, request.method().as_str().try_into().ok()?);
        headers.insert(TARGET, request.uri().to_string().try_into().ok()?);
        forwarding::introduce(headers, caller);
        self.mark.add_to(headers);
        Some(question)
    }
}
