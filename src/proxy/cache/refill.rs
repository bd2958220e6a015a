//! One trip to the origin for the cache's sake, and what becomes of its answer. A miss, a
//! validation and a background refresh are all this.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::header::{
    ACCEPT_RANGES, AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, TRAILER,
};
use http::{HeaderMap, HeaderName, StatusCode};
use http_body::Body as _;

use super::Stage;
use super::ask::Ask;
use super::fill::Fill;
use super::flights::Lead;
use super::key::Key;
use super::object::{BodyId, Content, Head, Object};
use super::policy::conditions::{Wanted, opaque, strong_validator};
use super::policy::{Directives, Freshness, Selector, born_at};
use super::slices::{self, SLICE, Slices};
use super::storage::{Landing, Part, Stamp};
use crate::exchange::fields::{is_stream, lists};
use crate::exchange::{Caller, Failure, Request, Response};

pub enum Refilled {
    /// Stored, or on its way to being. With the status that the origin sent.
    Object(Arc<Object>, StatusCode),
    /// For this request alone.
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

    /// With `unchanged`, the client's own conditions and range go to the origin.
    pub async fn run(mut self, unchanged: bool) -> Result<Refilled, Failure> {
        if unchanged {
            return self.run_unchanged().await;
        }
        let (mut request, slice) = (
            self.ask.for_storing(self.stored.as_deref()),
            self.first_slice(),
        );
        slice
            .into_iter()
            .for_each(|index| slices::ask_for_slice(request.headers_mut(), index));
        let response = self.send(request).await?;
        let refilled = match (response.status(), slice) {
            (StatusCode::NOT_MODIFIED, _) => self.take_validation(response).await?,
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, Some(index)) => {
                self.take_slice(response, index).await?
            }
            _ => Some(self.take_whole(response)),
        };
        if let Some(refilled) = refilled {
            return Ok(refilled);
        }
        // That answered our question and not the client's, so ask again in the client's words.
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

    /// The slice to ask for in place of the whole, if the object is or may be large.
    fn first_slice(&self) -> Option<u64> {
        let wanted = Wanted::of(&self.ask.headers).map(|wanted| match wanted {
            Wanted::From { first, .. } => first / SLICE,
            Wanted::Last(_) => 0,
        });
        match self.stored.as_ref().map(|stored| &stored.content) {
            None => wanted,
            Some(Content::Sliced { .. }) => wanted.or(Some(0)),
            Some(_) => None,
        }
    }

    /// `None` unless it may be shared.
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
        // A validated response stays the answer to the requests that it answered before.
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
        Object::from_record(head.encode(), content, &self.stage.rules)
            .filter(|object| object.lifetime.is_shared_with(&self.ask.headers))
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

    /// Sends the followers off on their own. With `lasting`, later requests do not gather either.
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
        // An error does not displace a response that may stand in for it.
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
            // The mark is left to lapse on a large object, so that its ranges are tried again.
            let awaits_ranges = can_slice && large.is_some() && self.is_marked();
            self.give_up(!(says_nothing_of_the_url || awaits_ranges));
            return Refilled::Unshared(response);
        };
        if large.is_some() || response.body().is_end_stream() {
            return Refilled::Object(self.keep(object), status);
        }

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
        self.stage.storage.fill(fill, move |bytes| {
            whole.content = Content::Whole(bytes);
            storage.put(&key, &Arc::new(whole), stamp, replaced);
            drop(lead);
        });
        Refilled::Object(object, status)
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
        // These describe the bytes that we hold (§3.2).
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
            )));
        }
        // It has become personal, perhaps by a new cookie, which this client must still get.
        self.give_up(true);
        let mut response = Response::new(match stored.content {
            Content::Sliced { length } => {
                Slices::new(self.stage, self.ask, self.caller, &stored, length)
                    .read(0..length)
                    .await?
            }
            ref content => content.read(None),
        });
        (*response.status_mut(), *response.headers_mut()) = (stored.head.status, headers);
        Ok(Some(Refilled::Unshared(response)))
    }

    /// `None` if this is not a slice that can be kept.
    async fn take_slice(
        &mut self,
        mut response: Response,
        index: u64,
    ) -> Result<Option<Refilled>, Failure> {
        let Some(length) = slices::length_if_slice(&response, index) else {
            return Ok(None);
        };
        response.headers_mut().remove(CONTENT_RANGE);
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        let mut whole = Response::default();
        *whole.headers_mut() = std::mem::take(response.headers_mut());
        let body = slices::slice_body(response, index, length)?;
        if length <= SLICE {
            *whole.body_mut() = body;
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
        // Before anyone knows of the object, so that nobody fetches this slice again.
        self.stage
            .storage
            .part(object.head.id, Part::Slice(index), async || Ok(body))
            .await?;
        Ok(Some(Refilled::Object(
            self.keep(object),
            StatusCode::PARTIAL_CONTENT,
        )))
    }
}
