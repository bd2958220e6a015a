//! Finds the response to a request: in memory, from a concurrent fetch, on disk, or at the origin.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use menshen_exchange::{Caller, Failure, Response};
use tokio::time::timeout;

use super::RouteCache;
use super::key::Key;
use super::object::Object;
use super::origin_fetch::{FetchOutcome, OriginFetch};
use super::policy::{Freshness, VaryKey};
use super::request::CacheRequest;
use super::singleflight::{Follower, Leader, Role};
use super::status::{CacheStatus, ForwardReason};
use super::storage::FlightResult;

/// How long a collapsed request waits for the leader's response head before it fetches for itself.
const COLLAPSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times a request may wait for a leader whose response turns out not to match it.
const MAX_COLLAPSE_ATTEMPTS: usize = 4;

type FlightKey = (Key, VaryKey);

/// The result of waiting for the leader's fetch.
enum FollowOutcome {
    Object(Arc<Object>),
    Failed(Failure),
    ServerError(StatusCode),
    /// Repeat the lookup, with the response's vary key if it is now known.
    Retry(Option<VaryKey>),
    FetchAlone,
}

enum FollowerAction {
    Respond(Result<Response, Failure>),
    Retry(Option<VaryKey>),
    FetchAlone,
}

impl RouteCache {
    pub(super) async fn lookup(
        self: &Rc<Self>,
        request: CacheRequest,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let (mut from_disk, mut varies_on, mut attempts_left) = (None, None, MAX_COLLAPSE_ATTEMPTS);
        let mut leader = None;
        loop {
            let version = self.storage.version(&request.key);
            let (slot, now) = (self.storage.get(&request.key), SystemTime::now());
            let variants = slot.as_ref().map_or(&[][..], |slot| &slot.variants);
            let stored = variants
                .iter()
                .chain(from_disk.iter().flatten())
                .find(|object| request.can_use(object))
                .cloned();
            if let Some(object) = &stored {
                let freshness = object.lifetime.at(now, &request.directives);
                if freshness != Freshness::Expired {
                    drop(leader);
                    if freshness == Freshness::StaleWhileRevalidate {
                        self.refresh(&request, caller, object);
                    }
                    let response = self
                        .respond(
                            &request,
                            caller,
                            (object.clone(), None),
                            CacheStatus::default(),
                        )
                        .await?;
                    if from_disk.is_none() {
                        self.worker_cache.insert_if_hot(
                            &request,
                            (object, version),
                            now,
                            &response,
                        );
                    }
                    return Ok(response);
                }
            }
            // Wait for the handshake of a 0-RTT request. As leader, it would make others wait for a
            // client that may never complete it.
            if caller.is_handshake_pending() && !self.allows_early_data {
                caller.wait_for_handshake().await?;
                continue;
            }
            let reason = match &stored {
                Some(object)
                    if object.lifetime.ttl(now) >= 0 && !object.lifetime.always_revalidates() =>
                {
                    ForwardReason::Request
                }
                Some(_) => ForwardReason::Stale,
                None if variants.is_empty() => ForwardReason::UriMiss,
                None => ForwardReason::VaryMiss,
            };
            let uncacheable =
                stored.is_none() && slot.as_ref().is_some_and(|slot| slot.is_uncacheable(now));
            if uncacheable && variants.is_empty() {
                self.worker_cache.mark_uncacheable(&request, version);
            }
            let skip_collapsing = match &stored {
                Some(object) => object.lifetime.always_revalidates(),
                None => uncacheable || request.credentials.token,
            };

            if leader.is_none()
                && attempts_left > 0
                && !skip_collapsing
                && !request.skips_collapsing()
                && !request.directives.only_if_cached
            {
                let known = varies_on.as_ref().or(stored
                    .as_ref()
                    .or(variants.first())
                    .map(|object| &object.head.vary_key));
                let vary_key = known
                    .map(|known| known.for_request(&request.headers))
                    .unwrap_or_default();
                match self.storage.flights.join((request.key.clone(), vary_key)) {
                    // The previous flight may have finished since the lookup, so repeat it.
                    Role::Leader(new_leader) => leader = Some(new_leader),
                    Role::Follower(flight) => {
                        attempts_left -= 1;
                        match Box::pin(
                            self.serve_collapsed(&request, caller, flight, stored, reason),
                        )
                        .await
                        {
                            FollowerAction::Respond(answer) => return answer,
                            FollowerAction::Retry(vary_key) => varies_on = vary_key.or(varies_on),
                            FollowerAction::FetchAlone => attempts_left = 0,
                        }
                    }
                }
            } else if stored.is_none() && from_disk.is_none() && !uncacheable {
                from_disk = Some(
                    Box::pin(
                        self.storage
                            .load(&request.key, &request.headers, &self.rules),
                    )
                    .await,
                );
                if let Some(Some(_)) = from_disk {
                    // The followers now find it in memory, and collapse again if it is stale.
                    leader = None;
                }
            } else if request.directives.only_if_cached {
                return Err(Failure::NotCached);
            } else {
                return Box::pin(self.fetch_from_origin(
                    &request,
                    caller,
                    stored,
                    leader,
                    uncacheable,
                    reason,
                ))
                .await;
            }
        }
    }

    /// Skips the lookup, for a key whose recent responses were uncacheable.
    pub(super) async fn fetch_uncacheable(
        self: &Rc<Self>,
        request: CacheRequest,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let (mut origin_fetch, status) = (
            OriginFetch::new(self, &request, caller, None, None),
            CacheStatus::forwarded(ForwardReason::UriMiss),
        );
        match origin_fetch.run_pass_through().await? {
            FetchOutcome::Uncacheable(response) => Ok(status.add_to(response, caller)),
            FetchOutcome::Object(object, code, reader) => {
                Box::pin(self.respond(&request, caller, (object, reader), status.stored(code)))
                    .await
            }
        }
    }

    /// Responds from the leader's fetch, or with the stale object if that fetch failed.
    async fn serve_collapsed(
        self: &Rc<Self>,
        request: &CacheRequest,
        caller: &Caller,
        flight: Follower<FlightKey, FlightResult>,
        stored: Option<Arc<Object>>,
        reason: ForwardReason,
    ) -> FollowerAction {
        let mut status = CacheStatus {
            collapsed: true,
            ..CacheStatus::forwarded(reason)
        };
        let object = match self.wait_for_leader(request, flight).await {
            FollowOutcome::Object(object) => object,
            FollowOutcome::Failed(failure) => {
                return FollowerAction::Respond(
                    self.serve_stale_on_error(request, caller, stored, status, Err(failure))
                        .await,
                );
            }
            FollowOutcome::ServerError(code)
                if let Some(stale) = stored.clone().filter(|stale| {
                    stale
                        .lifetime
                        .allows_stale_on_error(SystemTime::now(), false)
                }) =>
            {
                status.origin_status = Some(code);
                stale
            }
            FollowOutcome::Retry(vary_key) => return FollowerAction::Retry(vary_key),
            FollowOutcome::ServerError(_) | FollowOutcome::FetchAlone => {
                return FollowerAction::FetchAlone;
            }
        };
        FollowerAction::Respond(self.respond(request, caller, (object, None), status).await)
    }

    async fn wait_for_leader(
        &self,
        request: &CacheRequest,
        flight: Follower<FlightKey, FlightResult>,
    ) -> FollowOutcome {
        match timeout(COLLAPSE_TIMEOUT, flight.result()).await {
            Ok(Some(FlightResult::Object(object, epoch, received))) => {
                let lifetime = &object.lifetime;
                // A response received while this request waited is as fresh as its own fetch would
                // have been.
                let usable = lifetime.at(SystemTime::now(), &request.directives)
                    != Freshness::Expired
                    || (*received >= request.arrived_at && !lifetime.always_revalidates());
                if self.storage.was_purged(&request.key, &object.head, *epoch) {
                    flight.close();
                    FollowOutcome::Retry(None)
                } else if !object.head.matches(&request.headers) {
                    FollowOutcome::Retry(Some(object.head.vary_key.clone()))
                } else if usable && request.can_use(object) {
                    FollowOutcome::Object(object.clone())
                } else {
                    FollowOutcome::FetchAlone
                }
            }
            Ok(Some(FlightResult::Failed(failure))) => FollowOutcome::Failed(failure.clone()),
            Ok(Some(FlightResult::ServerError(status))) => FollowOutcome::ServerError(*status),
            Ok(None) => FollowOutcome::Retry(None),
            Ok(Some(FlightResult::Uncacheable)) | Err(_) => FollowOutcome::FetchAlone,
        }
    }

    async fn fetch_from_origin(
        self: &Rc<Self>,
        request: &CacheRequest,
        caller: &Caller,
        stored: Option<Arc<Object>>,
        leader: Option<Leader<FlightKey, FlightResult>>,
        uncacheable: bool,
        reason: ForwardReason,
    ) -> Result<Response, Failure> {
        let status = CacheStatus::forwarded(reason);
        let fetched = match request.is_head {
            true => self
                .next
                .fetch(request.to_original(), caller)
                .await
                .map(FetchOutcome::Uncacheable),
            false => {
                OriginFetch::new(self, request, caller, stored.clone(), leader)
                    .run(uncacheable)
                    .await
            }
        };
        match fetched {
            Ok(FetchOutcome::Object(object, code, reader)) => {
                self.respond(request, caller, (object, reader), status.stored(code))
                    .await
            }
            Ok(FetchOutcome::Uncacheable(response)) => {
                self.serve_stale_on_error(request, caller, stored, status, Ok(response))
                    .await
            }
            Err(failure) => {
                self.serve_stale_on_error(request, caller, stored, status, Err(failure))
                    .await
            }
        }
    }

    /// Serves the stale object in place of an error, where that is allowed (RFC 5861 §4).
    async fn serve_stale_on_error(
        self: &Rc<Self>,
        request: &CacheRequest,
        caller: &Caller,
        stored: Option<Arc<Object>>,
        status: CacheStatus,
        outcome: Result<Response, Failure>,
    ) -> Result<Response, Failure> {
        let origin_status = outcome.as_ref().ok().map(Response::status);
        let is_error = origin_status.is_none_or(|code| code.is_server_error());
        match stored.filter(|stored| {
            is_error
                && stored
                    .lifetime
                    .allows_stale_on_error(SystemTime::now(), outcome.is_err())
        }) {
            Some(stored) => {
                self.respond(
                    request,
                    caller,
                    (stored, None),
                    CacheStatus {
                        origin_status,
                        ..status
                    },
                )
                .await
            }
            None => outcome.map(|response| status.add_to(response, caller)),
        }
    }
}
