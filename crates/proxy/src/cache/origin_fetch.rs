//! Fetches from the origin for a miss, a revalidation or a background refresh, and stores the
//! response if it is cacheable.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{
    ACCEPT_RANGES, AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, TRAILER,
};
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Body as _;
use menshen_exchange::headers::{is_stream, lists};
use menshen_exchange::{Caller, Failure, Request, Response};

use super::fill::Fill;
use super::key::Key;
use super::object::{BodyId, Content, Head, Object};
use super::policy::conditions::{Wanted, opaque, strong_validator};
use super::policy::{Credentials, Directives, Freshness, Selector, born_at};
use super::request::Ask;
use super::singleflight::Lead;
use super::slice_reader::Run;
use super::slices::{SLICE, Slices};
use super::storage::{Landing, Stamp};
use super::{Stage, slices};

pub enum Refilled {
    /// Stored or being stored, with the origin's status and a reader for any slices received.
    Object(Arc<Object>, StatusCode, Option<Run>),
    /// Only for the request that fetched it.
    Unshared(Response),
}

pub struct Refill<'a> {
    stage: &'a Rc<Stage>,
    ask: &'a Ask,
    caller: &'a Caller,
    stored: Option<Arc<Object>>,
    lead: Option<Lead<(Key, Selector), Landing>>,
    stamp: Stamp,
    sent: SystemTime,
}

impl<'a> Refill<'a> {
    pub fn new(
        stage: &'a Rc<Stage>,
        ask: &'a Ask,
        caller: &'a Caller,
        stored: Option<Arc<Object>>,
        lead: Option<Lead<(Key, Selector), Landing>>,
    ) -> Self {
        Self {
            stage,
            ask,
            caller,
            stored,
            lead,
            stamp: stage.storage.stamp(),
            sent: SystemTime::now(),
        }
    }

    /// With `pass_through`, the client's own conditions and range go to the origin.
    pub async fn run(mut self, unchanged: bool) -> Result<Refilled, Failure> {
        if unchanged {
            return self.run_unchanged().await;
        }
        let (mut request, slice) = (
            self.ask.for_storing(self.stored.as_deref()),
            self.bytes_wanted(),
        );
        slice
            .into_iter()
            .for_each(|(first, last)| slices::ask_for_slices(request.headers_mut(), first, last));
        let response = self.send(request).await?;
        let refilled = match (response.status(), slice) {
            (StatusCode::NOT_MODIFIED, _) => self.take_validation(response).await?,
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, Some((first, _))) => {
                self.take_slices(response, first)?
            }
            _ => Some(self.take_whole(response)),
        };
        if let Some(refilled) = refilled {
            return Ok(refilled);
        }
        // The response to the cache's own request is no use to the client, so send the original
        // request.
        self.give_up(true);
        Ok(Refilled::Unshared(self.send(self.ask.unchanged()).await?))
    }

    pub async fn run_unchanged(&mut self) -> Result<Refilled, Failure> {
        let fetching = self.stage.next.fetch(self.ask.unchanged(), self.caller);
        let response = self.received(fetching.await)?;
        Ok(self.take_whole(response))
    }

    async fn send(&mut self, request: Request) -> Result<Response, Failure> {
        self.received(self.stage.next.fetch(request, self.caller).await)
    }

    fn received(&self, fetched: Result<Response, Failure>) -> Result<Response, Failure> {
        let mut response =
            fetched.inspect_err(|failure| self.publish(Landing::Failed(failure.clone())))?;
        // RFC 9110 §6.6.1.
        if !response.headers().contains_key(DATE) {
            response.headers_mut().extend(
                httpdate::fmt_http_date(SystemTime::now())
                    .parse()
                    .map(|now| (DATE, now)),
            );
        }
        Ok(response)
    }

    /// The first and last byte to request instead of the whole body, if the object may be large.
    fn bytes_wanted(&self) -> Option<(u64, u64)> {
        let wanted = Wanted::of(&self.ask.headers).map(|wanted| match wanted {
            Wanted::From { first, last } => (first, last),
            Wanted::Last(_) => (0, 0),
        });
        match self.stored.as_ref().map(|stored| &stored.content) {
            None => wanted,
            Some(Content::Sliced { .. }) => wanted,
            Some(_) => None,
        }
    }

    /// `None` if the response may not be stored in a shared cache.
    fn object(
        &self,
        id: BodyId,
        status: StatusCode,
        headers: &HeaderMap,
        content: Content,
    ) -> Option<Object> {
        if Directives::of_response(headers).forbid_storing(status) {
            return None;
        }
        let mut headers = headers.clone();
        headers.remove(TRAILER);
        headers.remove(HeaderName::from_static("proxy-authentication-info"));
        let mut selector = Selector::new(&headers, &self.ask.headers, &self.stage.rules)?;
        // A revalidated response still matches the same requests as before.
        if let Some(stored) = self.stored.as_ref().filter(|stored| stored.head.id == id)
            && stored.head.selector.for_request(&self.ask.headers) == selector
        {
            selector = stored.head.selector.clone();
        }
        let sliced_length = content
            .length()
            .filter(|_| matches!(content, Content::Sliced { .. }));
        let born = born_at(&headers, self.sent, SystemTime::now());
        let head = Head {
            id,
            status,
            headers,
            selector,
            born,
            sliced_length,
        };
        let object = Object::from_record(head.encode(), content, &self.stage.rules)?;
        let (lifetime, asker) = (&object.lifetime, self.ask.credentials);
        // A revalidation brings no new body, so nothing personal can be stored.
        if lifetime.may_come_from(asker) || self.replaced() == Some(id) && lifetime.may_go_to(asker)
        {
            return Some(object);
        }
        let but_for_cookie = lifetime.may_come_from(Credentials {
            cookie: false,
            ..asker
        });
        (self.stage.cookie_misses).add((but_for_cookie && !lifetime.is_checked_each_time()).into());
        None
    }

    fn publish(&self, landing: Landing) {
        if let Some(lead) = &self.lead {
            lead.publish(landing);
        }
    }

    fn share(&self, object: &Arc<Object>) {
        self.publish(Landing::Object(
            object.clone(),
            self.stamp,
            SystemTime::now(),
        ));
    }

    fn replaced(&self) -> Option<BodyId> {
        self.stored.as_ref().map(|stored| stored.head.id)
    }

    fn keep(&self, object: Object) -> Arc<Object> {
        let object = Arc::new(object);
        self.stage
            .storage
            .put(&self.ask.key, &object, self.stamp, self.replaced());
        self.share(&object);
        object
    }

    /// Makes the followers fetch for themselves. With `mark_uncacheable`, later requests are not
    /// collapsed either.
    fn give_up(&mut self, lasting: bool) {
        if lasting {
            self.replaced()
                .into_iter()
                .for_each(|id| self.stage.storage.remove(&self.ask.key, id));
            if !self.stage.recent.passes(self.ask) {
                (self.stage.storage).mark_uncacheable(&self.ask.key, SystemTime::now());
            }
        }
        self.publish(Landing::NotForSharing);
        self.lead = None;
    }

    fn take_whole(&mut self, response: Response) -> Refilled {
        let (status, headers) = (response.status(), response.headers());
        // An error does not replace a response that may be served stale instead of it.
        let covered = |stored: &Arc<Object>| {
            let (lifetime, now) = (&stored.lifetime, SystemTime::now());
            lifetime.covers_error(now, false)
                || lifetime.at(now, &Directives::default()) != Freshness::Expired
        };
        let is_covered = status.is_server_error() && self.stored.as_ref().is_some_and(covered);
        let large = response
            .body()
            .size_hint()
            .exact()
            .filter(|length| *length > self.stage.storage.largest as u64);
        let can_slice = status == StatusCode::OK
            && lists(headers, ACCEPT_RANGES, "bytes")
            && strong_validator(headers).is_some();
        let content = match large {
            _ if is_covered || is_stream(headers, &self.stage.stream_types) => None,
            Some(length) => (can_slice && !self.is_marked()).then_some(Content::Sliced { length }),
            None => Some(Content::Whole(Bytes::new())),
        };
        let Some(mut object) =
            content.and_then(|content| self.object(BodyId::new(), status, headers, content))
        else {
            let says_nothing_of_the_url =
                status.is_server_error() || matches!(status.as_u16(), 206 | 304 | 416 | 429);
            if status.is_server_error() {
                self.publish(Landing::ServerError(status));
            }
            // Let a large object's uncacheable mark expire, so that slicing is tried again.
            let awaits_ranges = can_slice && large.is_some() && self.is_marked();
            self.give_up(!(says_nothing_of_the_url || awaits_ranges));
            return Refilled::Unshared(response);
        };
        if large.is_some() || response.body().is_end_stream() {
            let run = large.and_then(|length| Run::new(response.into_body(), 0..length).ok());
            return Refilled::Object(self.keep(object), status, run);
        }
        let Some(memory) = self
            .stage
            .storage
            .reserve(response.body().size_hint().lower() as usize)
        else {
            self.give_up(false);
            return Refilled::Unshared(response);
        };

        let (fill, arriving) = Fill::new(response.into_body());
        let mut whole = object.clone();
        object.content = Content::Arriving(arriving);
        let object = Arc::new(object);
        self.share(&object);
        let (storage, key, stamp, replaced) = (
            self.stage.storage.clone(),
            self.ask.key.clone(),
            self.stamp,
            self.replaced(),
        );
        let lead = self.lead.take();
        self.stage.storage.fill(fill, memory, move |bytes| {
            whole.content = Content::Whole(bytes);
            storage.put(&key, &Arc::new(whole), stamp, replaced);
            drop(lead);
        });
        Refilled::Object(object, status, None)
    }

    fn is_marked(&self) -> bool {
        self.stage
            .storage
            .get(&self.ask.key)
            .is_some_and(|slot| slot.is_uncacheable(SystemTime::now()))
    }

    /// RFC 9111 §4.3.4. `None` if the 304 is about some other response.
    async fn take_validation(&mut self, response: Response) -> Result<Option<Refilled>, Failure> {
        let Some(stored) = self.stored.clone() else {
            return Ok(None);
        };
        let (news, mut headers) = (response.headers(), stored.head.headers.clone());
        if news
            .get(ETAG)
            .zip(headers.get(ETAG))
            .is_some_and(|(new, old)| opaque(new.as_bytes()) != opaque(old.as_bytes()))
        {
            return Ok(None);
        }
        // These describe the stored body, so the 304 must not update them (§3.2).
        let mut news = news.clone();
        for name in [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE, ETAG] {
            news.remove(name);
        }
        headers.remove(AGE);
        headers.extend(news);
        if let Some(object) = self.object(
            stored.head.id,
            stored.head.status,
            &headers,
            stored.content.clone(),
        ) {
            return Ok(Some(Refilled::Object(
                self.keep(object),
                StatusCode::NOT_MODIFIED,
                None,
            )));
        }
        // The response is no longer cacheable, perhaps because of a new `Set-Cookie`, which this
        // client must still get.
        self.give_up(true);
        let mut response = Response::new(match stored.content {
            Content::Sliced { length } => {
                Slices::new(self.stage, self.ask, self.caller, &stored, length)
                    .read(0..length, None)
                    .await?
            }
            ref content => content.read(None),
        });
        (*response.status_mut(), *response.headers_mut()) = (stored.head.status, headers);
        Ok(Some(Refilled::Unshared(response)))
    }

    /// `None` if the response does not hold cacheable slices.
    fn take_slices(
        &mut self,
        mut response: Response,
        first: u64,
    ) -> Result<Option<Refilled>, Failure> {
        let Some((holds, length)) = slices::slices_in(&response, first) else {
            return Ok(None);
        };
        response.headers_mut().remove(CONTENT_RANGE);
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        let mut whole = Response::default();
        *whole.headers_mut() = std::mem::take(response.headers_mut());
        let run = Run::new(response.into_body(), holds)?;
        if length <= SLICE {
            *whole.body_mut() = run.take(0..length);
            let shared = self
                .object(
                    BodyId::new(),
                    StatusCode::OK,
                    whole.headers(),
                    Content::Whole(Bytes::new()),
                )
                .is_some();
            return Ok(shared.then(|| self.take_whole(whole)));
        }
        let object = strong_validator(whole.headers()).and_then(|_| {
            self.object(
                BodyId::new(),
                StatusCode::OK,
                whole.headers(),
                Content::Sliced { length },
            )
        });
        let Some(object) = object else {
            return Ok(None);
        };
        Ok(Some(Refilled::Object(
            self.keep(object),
            StatusCode::PARTIAL_CONTENT,
            Some(run),
        )))
    }
}
