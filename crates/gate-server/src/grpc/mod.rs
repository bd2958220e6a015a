//! The gate API over gRPC: the service of gate.proto, and server reflection.

mod attempt;
mod call;
mod framing;
mod reflection;
mod status;

use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream;
use http::Method;
use http_body::Frame;
use http_body_util::StreamBody;
use menshen_exchange::headers::Name;
use menshen_exchange::headers::names::CONTENT_TYPE;
use menshen_exchange::local_service::{REFLECTION, SERVICE};
use menshen_exchange::{Body, Request, RequestContext, Response};
use menshen_runtime::timings::Timings;
use proxy_config::Limits;

use self::call::Call;
use self::framing::MessageReader;
use self::status::{Code, Status};
use crate::{GateApi, add_common_headers};

const ACCEPT_ENCODING: Name = Name::from_static("grpc-accept-encoding");

impl GateApi {
    /// Applies the body timeout itself, since a stream may be idle between messages.
    pub async fn handle_grpc(
        &self,
        request: Request,
        limits: &Limits,
        context: &Rc<RequestContext>,
    ) -> Response {
        let mut timings = Timings::start();
        let mut response = Response::default();
        match self.call(request, limits, context, &mut timings).await {
            Ok(body) => *response.body_mut() = body,
            Err(status) => {
                *response.headers_mut() = (&status.into_headers(context.trace_id())).into()
            }
        }
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, "application/grpc");
        headers.insert(ACCEPT_ENCODING, "identity");
        add_common_headers(headers, &timings);
        response
    }

    async fn call(
        &self,
        request: Request,
        limits: &Limits,
        context: &Rc<RequestContext>,
        timings: &mut Timings,
    ) -> Result<Body, Status> {
        let credential = crate::auth::CallerCredential::from_request(&request);
        let (head, body) = request.into_parts();
        let messages = MessageReader::new(body, limits);
        // Anything before the last two segments is the route's prefix.
        let mut segments = head
            .uri
            .path()
            .rsplit('/')
            .filter(|_| head.method == Method::POST);
        let (method, service) = (segments.next(), segments.next());
        match service.zip(method) {
            Some((SERVICE, "Recognize")) => {
                let mut call = Call::new(self, (&head.headers, credential), messages, context)?;
                let answer = call.unary(timings).await?;
                Ok(response_body(Some(answer), context, async |mut answer| {
                    (Ok(answer.take()), answer)
                }))
            }
            Some((SERVICE, "RecognizeStream")) => {
                let call = Box::new(Call::new(
                    self,
                    (&head.headers, credential),
                    messages,
                    context,
                )?);
                Ok(response_body(call, context, async |mut call| {
                    (call.next().await, call)
                }))
            }
            Some((service, "ServerReflectionInfo")) if REFLECTION.contains(&service) => {
                Ok(response_body(messages, context, async |mut messages| {
                    (reflection::next(&mut messages).await, messages)
                }))
            }
            _ => Err(Status::new(
                Code::Unimplemented,
                "not_found",
                format!(
                    "this path is the gate API's, whose {SERVICE} has Recognize and RecognizeStream"
                ),
            )),
        }
    }
}

/// Streams each message from `next`, called only when the client can take more, and then the
/// status.
fn response_body<S: 'static>(
    state: S,
    context: &RequestContext,
    next: impl AsyncFn(S) -> (Result<Option<Bytes>, Status>, S) + Copy + 'static,
) -> Body {
    let trace_id = context.trace_id();
    Body::new(StreamBody::new(stream::unfold(
        Some(state),
        move |state| async move {
            let (frame, state) = match next(state?).await {
                (Ok(Some(message)), state) => (Frame::data(message), Some(state)),
                (Ok(None), _) => (Frame::trailers(Status::ok()), None),
                (Err(status), _) => (Frame::trailers(status.into_headers(trace_id)), None),
            };
            Some((Ok(frame), state))
        },
    )))
}
