//! The stage of a route with `resume`: an event stream, or any answer to a request with an
//! `Idempotency-Key`, is read into memory by a task of its own, and clients read it from there.
//! docs/llm.md describes what they see.

mod binding;
mod framer;
mod id;
mod log;
mod mcp;
mod process_link;
mod protocol;
mod reader;
mod recording;
mod recordings;
mod relay;

use std::rc::Rc;
use std::time::Duration;

use http::{Method, StatusCode};
use menshen_exchange::headers::names::{ACCEPT_ENCODING, CONTENT_TYPE, SET_COOKIE};
use menshen_exchange::headers::{Name, accepts_event_stream};
use menshen_exchange::sse::is_plain_event_stream;
use menshen_exchange::{
    Body, Caller, Failure, Fetch, Fetching, Head, Phase, Refusal, Request, RequestHead, Response,
};
use proxy_config::{API_KEY_HEADERS, LimitKind, Route, Upstream};
use scopeguard::ScopeGuard;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use self::binding::{Binding, Digest, IDEMPOTENCY_KEY};
pub use self::framer::Framer;
pub use self::id::{EventId, StreamId};
use self::protocol::Opened;
pub use self::protocol::{Action, POLL_TIME, Query, Reply};
use self::reader::{Holder, Reader};
use self::recording::{Recording, Terms};
pub use self::recordings::Recordings;
pub use self::relay::{FleetCall, Relay};
use crate::auth::Principal;
use crate::buffered_body::{BodyBuffer, Buffered, examine};
use crate::llm::SHOULD_RETRY;

const LAST_EVENT_ID: Name = Name::from_static("last-event-id");
const REPLAYED: Name = Name::from_static("idempotent-replayed");
/// Without a `stream_limit`, one key may have this many unread answers on each worker.
const MAX_UNREAD: usize = 10_000;
/// How many failing first attempts a retry waits for, one after another, before it gives up.
const MAX_JOINS: usize = 16;

pub struct Resume {
    next: Rc<dyn Fetch>,
    window: Duration,
    max_unread: usize,
    is_llm: bool,
    recordings: Rc<Recordings>,
    bodies: BodyBuffer,
}

fn final_refusal(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Failure {
    let mut refusal = Refusal::new(status, code, detail);
    refusal.headers.insert(SHOULD_RETRY, "false");
    refusal.into()
}

/// A revoked key's answer is stopped even while nobody reads it.
async fn fetch_until_revoked(
    next: &dyn Fetch,
    request: Request,
    caller: &Caller,
) -> Result<Response, Failure> {
    let principal = request.extensions().get::<Principal>();
    match principal.and_then(|it| it.revocation.clone()) {
        Some(revocation) => {
            revocation
                .run_until_revoked(next.fetch(request, caller))
                .await
        }
        None => next.fetch(request, caller).await,
    }
}

impl Resume {
    /// Returns `next` itself on a route without `resume`.
    pub fn layer(
        route: &Route,
        settings: &Upstream,
        (recordings, bodies): (&Rc<Recordings>, &BodyBuffer),
        next: Rc<dyn Fetch>,
    ) -> Rc<dyn Fetch> {
        let Some(window) = settings.resume else {
            return next;
        };
        // Otherwise hanging up would get a client any number of generations at once.
        let stream_limits = route.quotas.iter().filter_map(|quota| match quota.amount {
            LimitKind::Streams(max) => Some(max),
            _ => None,
        });
        Rc::new(Self {
            next,
            window,
            max_unread: stream_limits.min().unwrap_or(MAX_UNREAD),
            is_llm: settings.llm.is_some(),
            recordings: recordings.clone(),
            bodies: bodies.clone(),
        })
    }

    async fn run(&self, mut request: Request, caller: &Caller) -> Result<Response, Failure> {
        if caller.websocket || matches!(*request.method(), Method::HEAD | Method::OPTIONS) {
            return self.next.fetch(request, caller).await;
        }
        let binding = Binding::of(&request.head, self.is_llm);
        if request
            .headers()
            .get(LAST_EVENT_ID)
            .is_some_and(|it| !it.as_bytes().is_empty())
            && let Some(response) = Box::pin(self.come_back(&mut request, &binding, caller)).await?
        {
            return Ok(response);
        }
        // A server allows one such stream, so holding it open would lock its client out.
        if request.method() == Method::GET && mcp::is_mcp(request.headers()) {
            return self.next.fetch(request, caller).await;
        }
        // Ids cannot be added to a compressed stream, nor a compressed answer given to any retry.
        if request.method() != Method::GET || accepts_event_stream(request.headers()) {
            request.headers_mut().insert(ACCEPT_ENCODING, "identity");
        }
        let may_join = request
            .headers()
            .get(IDEMPOTENCY_KEY)
            .is_some_and(|it| !it.as_bytes().is_empty())
            && binding.has_credentials()
            && !request.method().is_safe()
            && self.bodies.accepts(&request, caller);
        if may_join {
            return Box::pin(self.join_or_begin(request, binding, caller)).await;
        }
        let terms = self.terms(&request.head, None, caller);
        let response = fetch_until_revoked(&*self.next, request, caller).await?;
        if response.status() != StatusCode::OK || !is_plain_event_stream(response.headers()) {
            return Ok(response);
        }
        let recording = self.recordings.add(binding, terms);
        let reader = self.first_reader(&recording, caller);
        let work = recording.record(response);
        spawn_local(recording.run(work));
        reader
            .into_response()
            .await
            .map_err(|reply| self.refusal(reply))
    }

    fn terms(&self, head: &RequestHead, join_key: Option<Digest>, caller: &Caller) -> Terms {
        let memory = &self.recordings.relay.memory;
        let credential = API_KEY_HEADERS
            .iter()
            .find_map(|name| head.headers.get(name));
        Terms {
            // An answer is kept only if the origin accepts the credential.
            owner: match credential.filter(|_| head.extensions.get::<Principal>().is_none()) {
                Some(credential) => memory.owner_with(credential.as_bytes()),
                None => memory.owner_of(head, caller),
            },
            window: self.window,
            max_unread: self.max_unread,
            context: caller.context.clone(),
            join_key,
            closing_cancels: mcp::closing_cancels(&head.headers),
        }
    }

    fn first_reader(&self, recording: &Recording, caller: &Caller) -> Reader {
        Reader::new(Holder::of(recording.id, &self.recordings), 0, 0, caller)
    }

    fn later_reader(holder: Holder, opened: Opened, offset: u64, caller: &Caller) -> Reader {
        let reader = Reader::new(holder, opened.epoch, offset, caller);
        caller.context.stream_state().generation.resumes = Some(opened.trace_id);
        reader.note(opened.generation);
        reader
    }

    fn refusal(&self, reply: Reply) -> Failure {
        let (outcomes, window) = (&self.recordings.outcomes, self.window);
        let detail = match reply {
            Reply::Unreachable => {
                outcomes.unreachable.increment();
                let detail = "the node that holds this answer cannot be reached";
                let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "stream_unreachable", detail);
                return refusal.retry_after(Duration::from_secs(1)).into();
            }
            Reply::Trimmed => {
                "that part of the answer is no longer kept (limits.resume_size, limits.resume_memory)".into()
            }
            _ => format!(
                "there is no stream to resume with this Last-Event-ID: it was cancelled, or left for \
                 over {window:?}, or begun with another method, URL or credential"
            ),
        };
        outcomes.expired.increment();
        final_refusal(StatusCode::GONE, "stream_expired", detail)
    }

    /// Handles a request with `Last-Event-ID`. `None` leaves it to the origin, with the origin's id.
    async fn come_back(
        &self,
        request: &mut Request,
        binding: &Binding,
        caller: &Caller,
    ) -> Result<Option<Response>, Failure> {
        caller.wait_for_handshake().await?;
        let text = request
            .headers()
            .get(LAST_EVENT_ID)
            .map_or(Vec::new(), |it| it.as_bytes().into());
        // To an origin that does not resume, any other method asks for a second generation.
        let is_get = request.method() == Method::GET;
        let Some(EventId {
            stream,
            offset,
            origin_id,
        }) = EventId::parse(&text)
        else {
            let is_origins = is_get && !EventId::looks_ours(&text);
            return is_origins
                .then_some(None)
                .ok_or_else(|| self.refusal(Reply::Gone));
        };
        let is_cancel = request.method() == Method::DELETE;
        if !is_get {
            self.bodies.discard(std::mem::take(request), caller).await?;
        }
        let (mut holder, binding) = (Holder::of(stream, &self.recordings), binding.clone());
        let action = match is_cancel {
            true => Action::Cancel { binding },
            false => Action::Resume {
                binding,
                from: offset,
            },
        };
        let reply = match holder.ask(action).await {
            Reply::Done => return Ok(Some(no_content())),
            Reply::Opened(mut opened) => {
                let end = opened.end.take();
                let reader = Self::later_reader(holder, *opened, offset, caller);
                let Some(end) = end else {
                    let mut response = reader
                        .into_response()
                        .await
                        .map_err(|it| self.refusal(it))?;
                    (response.headers_mut())
                        .retain(|name| name != SET_COOKIE && !is_outdated(name));
                    self.recordings.outcomes.resumed.increment();
                    return Ok(Some(response));
                };
                match end.into_failure() {
                    Some(failure) => Err(final_refusal(
                        failure.status(),
                        failure.code(),
                        failure.to_string(),
                    )),
                    // This status stops an `EventSource` from trying again.
                    None if is_get => Ok(no_content()),
                    None => Ok(empty_stream()),
                }
            }
            _ if is_get && origin_id.is_some() => Ok(no_content()),
            other => Err(self.refusal(other)),
        };
        match origin_id.filter(|_| is_get) {
            Some(origin_id) => {
                request.headers_mut().insert(LAST_EVENT_ID, origin_id);
                Ok(None)
            }
            None => reply.map(Some),
        }
    }

    async fn join_or_begin(
        &self,
        request: Request,
        binding: Binding,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        caller.wait_for_handshake().await?;
        let (head, body) = self.bodies.read(request, caller).await?;
        let named = head
            .headers
            .get(IDEMPOTENCY_KEY)
            .map_or(Vec::new(), |it| it.as_bytes().into());
        let of_request = binding.clone();
        let key = examine(&body, move |body| of_request.join_key(&named, body)).await?;
        let mut gone = None;
        for _ in 0..MAX_JOINS {
            let detached = caller.detached();
            let recording = self
                .recordings
                .add(binding.clone(), self.terms(&head, Some(key), &detached));
            let recording = scopeguard::guard(recording, |it| it.remove());
            let Some(first) = self.recordings.relay.claim(key, recording.id, gone).await else {
                let mut request = Request::from_parts(head, Body::from(body.clone()));
                request.extensions_mut().insert(Buffered(body));
                return self
                    .begin(ScopeGuard::into_inner(recording), request, detached, caller)
                    .await;
            };
            drop(recording);
            match self.join(first, key, caller).await {
                Ok(response) => return Ok(response),
                Err(Reply::Gone) => gone = Some(first),
                Err(other) => return Err(self.refusal(other)),
            }
        }
        let detail = "other requests with this Idempotency-Key keep failing";
        let refusal = Refusal::new(StatusCode::CONFLICT, "in_use", detail);
        Err(refusal.retry_after(Duration::from_secs(1)).into())
    }

    async fn join(&self, first: StreamId, key: Digest, caller: &Caller) -> Result<Response, Reply> {
        let (mut holder, _wait) = (
            Holder::of(first, &self.recordings),
            caller.context.enter(Phase::OriginWait),
        );
        let opened = match holder.ask(Action::Join { key }).await {
            Reply::Opened(opened) => opened,
            other => return Err(other),
        };
        let mut response = Self::later_reader(holder, *opened, 0, caller)
            .into_response()
            .await?;
        response.headers_mut().retain(|name| !is_outdated(name));
        response.headers_mut().insert(REPLAYED, "true");
        self.recordings.outcomes.joined.increment();
        Ok(response)
    }

    /// An error is not kept, so that a retry gets another chance.
    async fn begin(
        &self,
        recording: Rc<Recording>,
        request: Request,
        detached: Caller,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let (reader, (report, error)) = (self.first_reader(&recording, caller), oneshot::channel());
        let (next, own) = (self.next.clone(), recording.clone());
        spawn_local(recording.run(async move {
            match fetch_until_revoked(&*next, request, &detached).await {
                Ok(response) if response.status().as_u16() < 400 => own.record(response).await,
                outcome => {
                    let _ = report.send(outcome);
                    own.remove();
                }
            }
        }));
        let _wait = caller.context.enter(Phase::OriginWait);
        match reader.into_response().await {
            Ok(response) => Ok(response),
            Err(reply) => error.await.unwrap_or_else(|_| Err(self.refusal(reply))),
        }
    }
}

/// For a replayed head.
fn is_outdated(name: Name<'_>) -> bool {
    name.as_str().starts_with("x-ratelimit-")
}

fn no_content() -> Response {
    Response::from_parts(Head::new(StatusCode::NO_CONTENT), Body::empty())
}

fn empty_stream() -> Response {
    let mut response = Response::default();
    response
        .headers_mut()
        .insert(CONTENT_TYPE, "text/event-stream");
    response
}

impl Fetch for Resume {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        Fetching::new(self.run(request, caller))
    }
}
