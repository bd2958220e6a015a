//! Fetches from the origin for a miss, a revalidation or a background refresh, and stores the
//! response if it is cacheable.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body as _;
use menshen_exchange::headers::names::{
    ACCEPT_RANGES, AGE, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, TRAILER,
};
use menshen_exchange::headers::{Name, is_stream, list_contains};
use menshen_exchange::{Caller, Failure, Headers, Request, Response};

use super::fill::Fill;
use super::key::Key;
use super::object::{BodyId, Content, Head, Object};
use super::policy::conditions::{ByteRange, opaque_tag, strong_validator};
use super::policy::{Credentials, Directives, Freshness, VaryKey, generation_time};
use super::request::CacheRequest;
use super::singleflight::Leader;
use super::slice_reader::SliceReader;
use super::slices::{SLICE_SIZE, SlicedObject};
use super::storage::{FlightResult, PurgeEpoch};
use super::{RouteCache, slices};

pub enum FetchOutcome {
    /// Stored or being stored, with the origin's status and a reader for any slices received.
    Object(Arc<Object>, StatusCode, Option<SliceReader>),
    /// Only for the request that fetched it.
    Uncacheable(Response),
}

pub struct OriginFetch<'a> {
    cache: &'a Rc<RouteCache>,
    request: &'a CacheRequest,
    caller: &'a Caller,
    stored: Option<Arc<Object>>,
    leader: Option<Leader<(Key, VaryKey), FlightResult>>,
    epoch: PurgeEpoch,
    sent_at: SystemTime,
}

impl<'a> OriginFetch<'a> {
    pub fn new(
        cache: &'a Rc<RouteCache>,
        request: &'a CacheRequest,
        caller: &'a Caller,
        stored: Option<Arc<Object>>,
        leader: Option<Leader<(Key, VaryKey), FlightResult>>,
    ) -> Self {
        Self {
            cache,
            request,
            caller,
            stored,
            leader,
            epoch: cache.storage.epoch(),
            sent_at: SystemTime::now(),
        }
    }

    /// With `pass_through`, the client's own conditions and range go to the origin.
    pub async fn run(mut self, pass_through: bool) -> Result<FetchOutcome, Failure> {
        if pass_through {
            return self.run_pass_through().await;
        }
        let (mut request, slice) = (
            self.request.to_fill_request(self.stored.as_deref()),
            self.range_to_fetch(),
        );
        slice
            .into_iter()
            .for_each(|(first, last)| slices::set_slice_range(request.headers_mut(), first, last));
        let response = self.send(request).await?;
        let outcome = match (response.status(), slice) {
            (StatusCode::NOT_MODIFIED, _) => self.handle_not_modified(response).await?,
            (StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE, Some((first, _))) => {
                self.handle_partial_response(response, first)?
            }
            _ => Some(self.handle_full_response(response)),
        };
        if let Some(outcome) = outcome {
            return Ok(outcome);
        }
        // The response to the cache's own request is no use to the client, so send the original
        // request.
        self.abandon(true);
        Ok(FetchOutcome::Uncacheable(
            self.send(self.request.to_original()).await?,
        ))
    }

    pub async fn run_pass_through(&mut self) -> Result<FetchOutcome, Failure> {
        let fetching = self
            .cache
            .next
            .fetch(self.request.to_original(), self.caller);
        let response = self.on_response(fetching.await)?;
        Ok(self.handle_full_response(response))
    }

    async fn send(&mut self, request: Request) -> Result<Response, Failure> {
        self.on_response(self.cache.next.fetch(request, self.caller).await)
    }

    fn on_response(&self, fetched: Result<Response, Failure>) -> Result<Response, Failure> {
        let mut response =
            fetched.inspect_err(|failure| self.publish(FlightResult::Failed(failure.clone())))?;
        // RFC 9110 §6.6.1.
        if !response.headers().contains_key(DATE) {
            response
                .headers_mut()
                .append(DATE, httpdate::fmt_http_date(SystemTime::now()));
        }
        Ok(response)
    }

    /// The first and last byte to request instead of the whole body, if the object may be large.
    fn range_to_fetch(&self) -> Option<(u64, u64)> {
        let wanted = ByteRange::from_request(&self.request.headers).map(|wanted| match wanted {
            ByteRange::From { first, last } => (first, last),
            ByteRange::Suffix(_) => (0, 0),
        });
        match self.stored.as_ref().map(|stored| &stored.content) {
            None => wanted,
            Some(Content::Sliced { .. }) => wanted,
            Some(_) => None,
        }
    }

    /// `None` if the response may not be stored in a shared cache.
    fn build_object(
        &self,
        id: BodyId,
        status: StatusCode,
        headers: &Headers,
        content: Content,
    ) -> Option<Object> {
        if Directives::from_response(headers).forbid_storing(status) {
            return None;
        }
        let mut headers = headers.clone();
        headers.remove(TRAILER);
        headers.remove(const { Name::from_static("proxy-authentication-info") });
        let mut vary_key = VaryKey::new(&headers, &self.request.headers, &self.cache.rules)?;
        // A revalidated response still matches the same requests as before.
        if let Some(stored) = self.stored.as_ref().filter(|stored| stored.head.id == id)
            && stored.head.vary_key.for_request(&self.request.headers) == vary_key
        {
            vary_key = stored.head.vary_key.clone();
        }
        let sliced_length = content
            .length()
            .filter(|_| matches!(content, Content::Sliced { .. }));
        let generated_at = generation_time(&headers, self.sent_at, SystemTime::now());
        let head = Head {
            id,
            status,
            headers,
            vary_key,
            generated_at,
            sliced_length,
        };
        let object = Object::new(head, content, &self.cache.rules)?;
        let (lifetime, credentials) = (&object.lifetime, self.request.credentials);
        // A revalidation brings no new body, so nothing personal can be stored.
        if lifetime.may_store_for(credentials)
            || self.replaced() == Some(id) && lifetime.may_serve_to(credentials)
        {
            return Some(object);
        }
        let storable_without_cookie = lifetime.may_store_for(Credentials {
            cookie: false,
            ..credentials
        });
        (self.cache.cookie_misses)
            .add((storable_without_cookie && !lifetime.always_revalidates()).into());
        None
    }

    fn publish(&self, result: FlightResult) {
        if let Some(leader) = &self.leader {
            leader.publish(result);
        }
    }

    fn publish_object(&self, object: &Arc<Object>) {
        self.publish(FlightResult::Object(
            object.clone(),
            self.epoch,
            SystemTime::now(),
        ));
    }

    fn replaced(&self) -> Option<BodyId> {
        self.stored.as_ref().map(|stored| stored.head.id)
    }

    fn store(&self, object: Object) -> Arc<Object> {
        let object = Arc::new(object);
        self.cache
            .storage
            .put(&self.request.key, &object, self.epoch, self.replaced());
        self.publish_object(&object);
        object
    }

    /// Makes the followers fetch for themselves. With `mark_uncacheable`, later requests are not
    /// collapsed either.
    fn abandon(&mut self, mark_uncacheable: bool) {
        if mark_uncacheable {
            self.replaced()
                .into_iter()
                .for_each(|id| self.cache.storage.remove(&self.request.key, id));
            if !self.cache.worker_cache.is_uncacheable(self.request) {
                (self.cache.storage).mark_uncacheable(&self.request.key, SystemTime::now());
            }
        }
        self.publish(FlightResult::Uncacheable);
        self.leader = None;
    }

    fn handle_full_response(&mut self, response: Response) -> FetchOutcome {
        let (status, headers) = (response.status(), response.headers());
        // An error does not replace a response that may be served stale instead of it.
        let can_serve_stale = |stored: &Arc<Object>| {
            let (lifetime, now) = (&stored.lifetime, SystemTime::now());
            lifetime.allows_stale_on_error(now, false)
                || lifetime.at(now, &Directives::default()) != Freshness::Expired
        };
        let keeps_stale =
            status.is_server_error() && self.stored.as_ref().is_some_and(can_serve_stale);
        let large = response
            .body()
            .size_hint()
            .exact()
            .filter(|length| *length > self.cache.storage.max_body_size as u64);
        let can_slice = status == StatusCode::OK
            && list_contains(headers, ACCEPT_RANGES, "bytes")
            && strong_validator(headers).is_some();
        let content = match large {
            _ if keeps_stale || is_stream(headers, &self.cache.stream_types) => None,
            Some(length) => {
                (can_slice && !self.is_marked_uncacheable()).then_some(Content::Sliced { length })
            }
            None => Some(Content::Complete(Bytes::new())),
        };
        let Some(mut object) =
            content.and_then(|content| self.build_object(BodyId::new(), status, headers, content))
        else {
            let is_transient =
                status.is_server_error() || matches!(status.as_u16(), 206 | 304 | 416 | 429);
            if status.is_server_error() {
                self.publish(FlightResult::ServerError(status));
            }
            // Let a large object's uncacheable mark expire, so that slicing is tried again.
            let awaits_ranges = can_slice && large.is_some() && self.is_marked_uncacheable();
            self.abandon(!(is_transient || awaits_ranges));
            return FetchOutcome::Uncacheable(response);
        };
        if large.is_some() || response.body().is_end_stream() {
            let run =
                large.and_then(|length| SliceReader::new(response.into_body(), 0..length).ok());
            return FetchOutcome::Object(self.store(object), status, run);
        }
        let Some(memory) = self
            .cache
            .storage
            .reserve(response.body().size_hint().lower() as usize)
        else {
            self.abandon(false);
            return FetchOutcome::Uncacheable(response);
        };

        let (fill, in_flight) = Fill::new(response.into_body());
        let mut whole = object.clone();
        object.content = Content::InFlight(in_flight);
        let object = Arc::new(object);
        self.publish_object(&object);
        let (storage, key, epoch, replaced) = (
            self.cache.storage.clone(),
            self.request.key.clone(),
            self.epoch,
            self.replaced(),
        );
        let leader = self.leader.take();
        self.cache.storage.fill(fill, memory, move |bytes| {
            whole.content = Content::Complete(bytes);
            storage.put(&key, &Arc::new(whole), epoch, replaced);
            drop(leader);
        });
        FetchOutcome::Object(object, status, None)
    }

    fn is_marked_uncacheable(&self) -> bool {
        self.cache
            .storage
            .get(&self.request.key)
            .is_some_and(|slot| slot.is_uncacheable(SystemTime::now()))
    }

    /// RFC 9111 §4.3.4. `None` if the 304 is about some other response.
    async fn handle_not_modified(
        &mut self,
        response: Response,
    ) -> Result<Option<FetchOutcome>, Failure> {
        let Some(stored) = self.stored.clone() else {
            return Ok(None);
        };
        let (updates, mut headers) = (response.headers(), stored.head.headers.clone());
        if updates
            .get(ETAG)
            .zip(headers.get(ETAG))
            .is_some_and(|(new, old)| opaque_tag(new.as_bytes()) != opaque_tag(old.as_bytes()))
        {
            return Ok(None);
        }
        // These describe the stored body, so the 304 must not update them (§3.2).
        let mut updates = updates.clone();
        for name in [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE, ETAG] {
            updates.remove(name);
        }
        headers.remove(AGE);
        headers.update(&updates);
        if let Some(object) = self.build_object(
            stored.head.id,
            stored.head.status,
            &headers,
            stored.content.clone(),
        ) {
            return Ok(Some(FetchOutcome::Object(
                self.store(object),
                StatusCode::NOT_MODIFIED,
                None,
            )));
        }
        // The response is no longer cacheable, perhaps because of a new `Set-Cookie`, which this
        // client must still get.
        self.abandon(true);
        let mut response = Response::new(match stored.content {
            Content::Sliced { length } => {
                SlicedObject::new(self.cache, self.request, self.caller, &stored, length)
                    .read(0..length, None)
                    .await?
            }
            ref content => content.read(None),
        });
        (*response.status_mut(), *response.headers_mut()) = (stored.head.status, headers);
        Ok(Some(FetchOutcome::Uncacheable(response)))
    }

    /// `None` if the response does not hold cacheable slices.
    fn handle_partial_response(
        &mut self,
        mut response: Response,
        first: u64,
    ) -> Result<Option<FetchOutcome>, Failure> {
        let Some((range, length)) = slices::slice_range_of(&response, first) else {
            return Ok(None);
        };
        response.headers_mut().remove(CONTENT_RANGE);
        response.headers_mut().insert(CONTENT_LENGTH, length);
        let mut whole = Response::default();
        *whole.headers_mut() = std::mem::take(response.headers_mut());
        let run = SliceReader::new(response.into_body(), range)?;
        if length <= SLICE_SIZE {
            *whole.body_mut() = run.read_slice(0..length);
            let shared = self
                .build_object(
                    BodyId::new(),
                    StatusCode::OK,
                    whole.headers(),
                    Content::Complete(Bytes::new()),
                )
                .is_some();
            return Ok(shared.then(|| self.handle_full_response(whole)));
        }
        let object = strong_validator(whole.headers()).and_then(|_| {
            self.build_object(
                BodyId::new(),
                StatusCode::OK,
                whole.headers(),
                Content::Sliced { length },
            )
        });
        let Some(object) = object else {
            return Ok(None);
        };
        Ok(Some(FetchOutcome::Object(
            self.store(object),
            StatusCode::PARTIAL_CONTENT,
            Some(run),
        )))
    }
}
