//! Reads a request's body into memory, so that it can be examined or sent more than once.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use menshen_exchange::headers::names::{CONTENT_LENGTH, EXPECT};
use menshen_exchange::headers::{GrpcKind, has_content_type};
use menshen_exchange::{
    Body, BodyTimeout, Caller, CollectError, Failure, Headers, Refusal, Request, RequestHead,
    collect,
};
use proxy_config::Limits;

use crate::shared_memory::SharedMemory;

/// Parsing or hashing more than this would hold up the worker's other streams.
const INLINE_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub struct BodyBuffer {
    limits: Limits,
    memory: SharedMemory,
}

/// A request extension: an outer stage has read the body already, and this is it.
#[derive(Clone)]
pub struct Buffered(pub Bytes);

pub fn is_json(headers: &Headers) -> bool {
    has_content_type(headers, |it| {
        it == "application/json" || it.ends_with("+json")
    })
}

impl BodyBuffer {
    pub fn new(limits: Limits) -> Self {
        Self {
            memory: SharedMemory::new(limits.prompt_memory),
            limits,
        }
    }

    /// False for a body that is too large, or whose client may wait for the answer to send the rest.
    pub fn accepts(&self, request: &Request, caller: &Caller) -> bool {
        let fits = match request.body().size_hint().exact() {
            Some(length) => length <= self.limits.prompt_size as u64,
            None => is_json(request.headers()),
        };
        fits && !caller.websocket && GrpcKind::from_headers(request.headers()).is_none()
    }

    fn accept(&self, request: Request, caller: &Caller) -> Result<Request, Failure> {
        if request.body().size_hint().lower() > self.limits.prompt_size as u64 {
            return Err(self.too_large());
        }
        Ok(caller.accept_body(request, |it| BodyTimeout::for_request(it, &self.limits)))
    }

    fn too_large(&self) -> Failure {
        let limit = self.limits.prompt_size;
        let detail = format!("the request body is over {limit} bytes (limits.prompt_size)");
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail).into()
    }

    /// The bytes count against the budget until their last copy is dropped.
    pub async fn read(
        &self,
        mut request: Request,
        caller: &Caller,
    ) -> Result<(RequestHead, Bytes), Failure> {
        if let Some(Buffered(bytes)) = request.extensions_mut().remove() {
            return Ok((request.head, bytes));
        }
        let (mut head, body) = self.accept(request, caller)?.into_parts();
        let mut reservation = self.memory.reservation(self.memory.owner_of(&head, caller));
        let bytes = match collect(body, self.limits.prompt_size, |more| reservation.grow(more))
            .await
        {
            Ok(bytes) => bytes,
            Err(CollectError::Failed(failure)) => return Err(failure),
            Err(CollectError::TooLarge) => return Err(self.too_large()),
            Err(CollectError::OutOfMemory) => {
                let detail = "too many large requests are in progress (limits.prompt_memory)";
                let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", detail);
                return Err(refusal.retry_after(Duration::from_secs(1)).into());
            }
        };
        head.headers.remove(EXPECT);
        if !bytes.is_empty() {
            head.headers.insert(CONTENT_LENGTH, bytes.len() as u64);
        }
        Ok((head, reservation.attach_to(bytes)))
    }

    /// A body that is too large, or has trailers, goes on as a stream from its start.
    pub async fn read_if_it_fits(
        &self,
        request: Request,
        caller: &Caller,
    ) -> Result<Request, Failure> {
        let (mut head, mut body) = self.accept(request, caller)?.into_parts();
        head.headers.remove(EXPECT);
        let mut reservation = self.memory.reservation(self.memory.owner_of(&head, caller));
        let mut start = Vec::new();
        while let Some(frame) = body.frame().await.transpose()? {
            let fits = |data: &&Bytes| {
                start.len() + data.len() <= self.limits.prompt_size && reservation.grow(data.len())
            };
            let Some(data) = frame.data_ref().filter(fits) else {
                let start = Some(reservation.attach_to(start.into())).filter(|it| !it.is_empty());
                let read = start.map(Frame::data).into_iter().chain([frame]).map(Ok);
                let whole = StreamBody::new(stream::iter(read).chain(BodyStream::new(body)));
                return Ok(Request::from_parts(head, Body::new(whole)));
            };
            start.extend_from_slice(data);
        }
        head.headers.insert(CONTENT_LENGTH, start.len() as u64);
        Ok(Request::from_parts(
            head,
            reservation.attach_to(start.into()).into(),
        ))
    }

    /// Reads and drops a body, since many clients send all of it before they read anything.
    pub async fn discard(&self, request: Request, caller: &Caller) -> Result<(), Failure> {
        let (mut body, mut length) = (self.accept(request, caller)?.into_body(), 0);
        while let Some(frame) = body.frame().await {
            length += frame?.data_ref().map_or(0, Bytes::len);
            if length > self.limits.prompt_size {
                return Err(self.too_large());
            }
        }
        Ok(())
    }
}

/// Runs `work` on the body, on another thread if it is large.
pub async fn examine<T: Send + 'static>(
    body: &Bytes,
    work: impl FnOnce(&[u8]) -> T + Send + 'static,
) -> Result<T, Failure> {
    if body.len() <= INLINE_BYTES {
        return Ok(work(body));
    }
    let body = body.clone();
    let done = tokio::task::spawn_blocking(move || work(&body)).await;
    done.map_err(|_| Failure::Malformed("the request body could not be examined"))
}
