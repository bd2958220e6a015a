//! The part of serving a request that all HTTP versions share.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{ALT_SVC, CONTENT_LENGTH, DATE, TE};
use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use menshen_exchange::headers::is_connection_specific;
use menshen_exchange::{
    Body, BodyTimeout, Caller, Closed, ContentLength, Failure, Head, Request, RequestContext,
    Response, SendError, Sink, headers, send_body,
};

use super::Listener;

/// The response side of an HTTP/2 or HTTP/3 stream.
pub trait Responder {
    type Sink: Sink;

    fn send_interim(&mut self, head: Head) -> Result<(), Closed>;
    /// Ready when the client cancels.
    fn poll_closed(&mut self, cx: &mut Context<'_>) -> Poll<()>;
    fn send_head(self, head: Head, last: bool) -> Result<Self::Sink, Closed>;
}

/// Polls a stream's future once, and spawns it only if it is pending. A cache hit needs no task.
pub fn poll_or_spawn(stream: impl Future<Output = ()> + 'static) {
    let mut stream = Box::pin(stream);
    if stream
        .as_mut()
        .poll(&mut Context::from_waker(Waker::noop()))
        .is_pending()
    {
        tokio::task::spawn_local(stream);
    }
}

/// `None` for a request that HTTP/2 and HTTP/3 call malformed (RFC 9113 §8.1.1, RFC 9114 §4.1.2).
pub fn validate_request(request: Request) -> Option<Request> {
    let (mut head, body) = request.into_parts();
    let forbidden = head.headers.iter().any(|(name, value)| {
        let padded = value.as_bytes().trim_ascii().len() < value.len();
        padded || is_connection_specific(name) || (name == TE && value != "trailers")
    });
    let length = headers::content_length(&mut head.headers)
        .ok()
        .filter(|_| !forbidden)?;
    let body = ContentLength::enforce(body, length, Failure::Malformed).ok()?;
    Some(Request::from_parts(head, body))
}

impl Listener {
    pub(super) async fn respond<R: Responder>(
        &self,
        request: Request,
        caller: Caller,
        mut responder: R,
    ) -> Result<(), SendError> {
        let (mut sink, body) = {
            let is_head = request.method() == Method::HEAD;
            let mut handling = self.handler.handle(request, &caller);
            let response = poll_fn(|cx| {
                // Checked first, so that an already cancelled request reaches no origin.
                if responder.poll_closed(cx).is_ready() {
                    return Poll::Ready(Err(Closed));
                }
                let response = handling.as_mut().poll(cx);
                for head in caller.take_interim() {
                    responder.send_interim(head)?;
                    cx.waker().wake_by_ref();
                }
                response.map(Ok)
            });
            let (head, body) = self
                .finalize_response(response.await?, is_head)
                .into_parts();
            (
                responder.send_head(Head::from_parts(head, ()), body.is_end_stream())?,
                body,
            )
        };
        let body_timeout = BodyTimeout::for_response(&body, &self.limits);
        let sent = send_response_body(&mut sink, body, body_timeout, &caller.context).await;
        if sent == Err(SendError::BodyFailed) {
            // A reset discards unsent data, so let the connection flush first.
            tokio::task::yield_now().await;
        }
        sent
    }

    /// Adds `Date`, `Alt-Svc` and the length, and drops a forbidden body (RFC 9110 §6.4.1).
    pub(super) fn finalize_response(&self, mut response: Response, is_head: bool) -> Response {
        let (status, length) = (response.status(), response.body().size_hint().exact());
        let bodiless = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let headers = response.headers_mut();
        headers.entry(DATE).or_insert_with(date);
        if let Some(alt_svc) = &self.alt_svc {
            headers.insert(ALT_SVC, alt_svc.clone());
        }
        if status == StatusCode::NO_CONTENT || status.is_informational() {
            headers.remove(CONTENT_LENGTH);
        } else if let Some(length) = length
            && !bodiless
            // An origin's response to HEAD is empty whatever the resource's length.
            && !(is_head && length == 0)
        {
            headers
                .entry(CONTENT_LENGTH)
                .or_insert_with(|| length.into());
        }
        if bodiless || is_head {
            *response.body_mut() = Body::empty();
        }
        response
    }
}

/// Marks a stalled client before the body is dropped, since the drop writes the request's record.
pub fn send_response_body(
    sink: &mut impl Sink,
    body: Body,
    body_timeout: BodyTimeout,
    context: &RequestContext,
) -> impl Future<Output = Result<(), SendError>> {
    let mut sending = send_body(sink, body, body_timeout);
    poll_fn(move |cx| {
        let sent = ready!(Pin::new(&mut sending).poll(cx));
        context.client_stalled.set(sent == Err(SendError::TimedOut));
        Poll::Ready(sent)
    })
}

/// Formatted once a second.
fn date() -> HeaderValue {
    thread_local!(static LAST: RefCell<(u64, HeaderValue)> = const { RefCell::new((0, HeaderValue::from_static(""))) });
    let now = SystemTime::now();
    let second = now
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs());
    LAST.with_borrow_mut(|last| {
        if last.0 != second
            && let Ok(text) = httpdate::fmt_http_date(now).try_into()
        {
            *last = (second, text);
        }
        last.1.clone()
    })
}
