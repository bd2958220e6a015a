//! The part of serving a request that all HTTP versions share.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::{SystemTime, UNIX_EPOCH};

use http::{HeaderValue, Method, StatusCode};
use http_body::Body as _;
use menshen_exchange::headers::names::{ALT_SVC, CONTENT_LENGTH, DATE, PRIORITY};
use menshen_exchange::{
    Body, BodyTimeout, Caller, Closed, ContentLength, ErrorFormat, Failure, Head, Headers,
    Priority, Request, Response, SendError, Sink, headers, send_body,
};

use super::Listener;

/// Where the response to one request goes.
pub trait Responder: Sink {
    /// Whether the client is already known to have cancelled.
    fn is_cancelled(&mut self) -> bool;

    fn send_interim(&mut self, head: Head) -> Result<(), Closed>;

    fn send_head(&mut self, head: &mut Head, body: &Body, priority: Priority)
    -> Result<(), Closed>;

    /// Returns the timeout, unless the responder applies it by itself.
    fn time_writes(&mut self, timeout: BodyTimeout) -> Option<BodyTimeout> {
        Some(timeout)
    }
}

/// What a request asks of the way that its response is sent.
#[derive(Clone, Copy)]
struct Delivery {
    is_head: bool,
    priority: Priority,
}

/// `None` if the request is malformed, since its length is invalid or its body is missing.
pub fn enforce_length(request: &mut Request) -> Option<()> {
    if let length @ Some(_) = headers::content_length(request.headers_mut()).ok()? {
        request.body =
            ContentLength::enforce(take(&mut request.body), length, Failure::Malformed).ok()?;
    }
    Some(())
}

/// The status to send over HTTP/2 or HTTP/3, where a WebSocket opens with `CONNECT` (RFC 8441 §5).
pub fn connect_status(status: StatusCode, is_websocket: bool) -> StatusCode {
    match status {
        StatusCode::SWITCHING_PROTOCOLS if is_websocket => StatusCode::OK,
        // This client would mistake an ordinary 2xx for an accepted WebSocket.
        _ if is_websocket && status.is_success() => StatusCode::BAD_GATEWAY,
        _ => status,
    }
}

impl Listener {
    /// The request is borrowed because each future that owned it would be larger by its size.
    pub(super) async fn respond(
        &self,
        request: &mut Request,
        caller: &Caller,
        responder: &mut impl Responder,
    ) -> Result<(), SendError> {
        if responder.is_cancelled() {
            return Err(SendError::Cancelled);
        }
        let delivery = Delivery {
            is_head: request.method() == Method::HEAD,
            priority: (request.headers().get(PRIORITY)).map_or(Priority::UNSTATED, |it| {
                Priority::from_client(it.as_bytes())
            }),
        };
        let mut response = {
            let mut handling = self.handler.handle(take(request), caller);
            poll_fn(|cx| {
                let response = handling.as_mut().poll(cx);
                caller
                    .take_interim()
                    .into_iter()
                    .try_for_each(|head| responder.send_interim(head))?;
                if response.is_pending() {
                    let _ = responder.poll_flush(cx)?;
                    return responder.poll_closed(cx).map(|()| Err(Closed));
                }
                response.map(Ok)
            })
            .await?
        };
        self.send_response(
            &mut response,
            delivery,
            &caller.context.client_stalled,
            responder,
        )
        .await
    }

    /// Answers a request that never reaches the handler.
    pub(super) async fn refuse(&self, failure: &Failure, responder: &mut impl Responder) {
        let (mut response, delivery) = (
            ErrorFormat::Http.render(failure),
            Delivery {
                is_head: false,
                priority: Priority::UNSTATED,
            },
        );
        let _ = Box::pin(self.send_response(&mut response, delivery, &Cell::default(), responder))
            .await;
    }

    async fn send_response(
        &self,
        response: &mut Response,
        Delivery {
            is_head,
            mut priority,
        }: Delivery,
        client_stalled: &Cell<bool>,
        responder: &mut impl Responder,
    ) -> Result<(), SendError> {
        self.finalize_response(response, is_head);
        if let Some(wanted) = response.headers().get(PRIORITY) {
            priority = priority.overridden_by(wanted.as_bytes());
        }
        responder.send_head(&mut response.head, &response.body, priority)?;
        response.head = Head::default();
        let timeout =
            responder.time_writes(BodyTimeout::for_response(&response.body, &self.limits));
        let sent = {
            let mut sending = send_body(responder, take(&mut response.body), timeout);
            // A stall is marked before the body is dropped, since that writes the request's record.
            poll_fn(move |cx| {
                let sent = ready!(Pin::new(&mut sending).poll(cx));
                client_stalled.update(|it| it || sent == Err(SendError::TimedOut));
                Poll::Ready(sent)
            })
        }
        .await;
        if sent == Err(SendError::BodyFailed) {
            // A reset discards unsent data, so let the connection flush first.
            tokio::task::yield_now().await;
        }
        sent
    }

    /// Adds `Date`, `Alt-Svc` and the length, and drops a forbidden body (RFC 9110 §6.4.1).
    fn finalize_response(&self, response: &mut Response, is_head: bool) {
        let (status, length) = (response.status(), response.body().size_hint().exact());
        let bodiless = matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let headers = response.headers_mut();
        if !headers.contains_key(DATE) {
            add_date(headers);
        }
        if let Some(alt_svc) = &self.alt_svc {
            headers.insert(ALT_SVC, alt_svc);
        }
        if status == StatusCode::NO_CONTENT || status.is_informational() {
            headers.remove(CONTENT_LENGTH);
        } else if let Some(length) = length
            && !bodiless
            // An origin's response to HEAD is empty whatever the resource's length.
            && !(is_head && length == 0)
        {
            headers.insert_if_absent(CONTENT_LENGTH, length);
        }
        if bodiless || is_head {
            *response.body_mut() = Body::empty();
        }
    }
}

/// It is formatted once a second.
fn add_date(headers: &mut Headers) {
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
        headers.append(DATE, &last.1);
    });
}
