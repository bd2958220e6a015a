//! Fetches from a route's origins: picks one, sends the request, and waits for the head.

mod affinity;
mod balance;
mod connection_limit;
mod cooldowns;
mod dial;
mod endpoint;
mod endpoint_health;
pub mod heartbeat;
mod http1;
mod liveness;
mod location;
mod monitor;
mod multiplexed;
mod pool;
mod registry;
mod response_body;
mod retry;
mod timeouts;
mod upload;
mod worker_upstreams;

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use http::{HeaderValue, StatusCode, Uri, Version};
use menshen_exchange::headers::names::{CONTENT_LENGTH, EARLY_DATA, HOST};
use menshen_exchange::headers::{
    GrpcKind, apply_edits, expects_continue, is_connection_auth, remove_hop_by_hop,
};
use menshen_exchange::{
    Caller, Failure, Head, Headers, PinnedOrigin, Request, RequestHead, Response,
};
use menshen_metrics::Counter;
use menshen_runtime::log::Throttle;
use proxy_config::{Balance, HashOn, Limits, OriginHost};
use smallvec::SmallVec;
use tokio::time::Instant;

use self::affinity::Sessions;
use self::balance::Candidate;
pub use self::balance::{StableHasher, hash};
pub use self::cooldowns::Cooldowns;
use self::dial::RequiredProtocol;
use self::endpoint::{ActiveRequest, Endpoint};
use self::endpoint_health::Availability;
pub use self::monitor::UpstreamMonitor;
use self::pool::Lease;
pub use self::registry::{
    Target, UpstreamRegistry, auth_upstream_name, parents_name, upstream_name,
};
use self::retry::{FailedAttempt, FailureCause, RetryBudget, RetryCounters, RetryTarget};
use self::timeouts::{Deadline, ResponseTimer, SpareTimers};
use self::upload::Upload;
pub use self::worker_upstreams::Upstreams;
use crate::route::{escape_path, replace_prefix};

/// One route's origins on one worker.
pub struct Upstream {
    route: Rc<Route>,
    endpoints: Vec<Rc<Endpoint>>,
    /// One counter per endpoint. Empty if the route has no use for a breaker.
    breaker_opened: Vec<Counter>,
    /// For hashing, one per endpoint.
    seeds: Vec<u64>,
    sessions: Option<Sessions>,
    host: Option<HeaderValue>,
    /// Whether some origin has `request_headers` or a `rewrite` of its own.
    has_edits: bool,
    /// What an origin's own `rewrite` replaces, escaped.
    prefix: String,
    budget: RetryBudget,
}

/// A request extension that names the origin to try first, and has a bit for each that may follow.
#[derive(Clone, Copy)]
pub struct OriginChoice {
    pub first: usize,
    pub allowed: u64,
}

/// What a route's requests and responses share.
struct Route {
    settings: proxy_config::Upstream,
    /// Its site and path, for the log.
    name: String,
    limits: Limits,
    /// `None` for a health check, which logs only a change.
    log: Option<Throttle>,
    /// For the origins' own 5xx, which must not crowd out the other failures.
    status_log: Option<Throttle>,
    timers: Rc<SpareTimers>,
}

/// A request on its way to an origin.
struct OriginRequest<'a> {
    head: RequestHead,
    upload: Upload,
    deadline: Option<Deadline>,
    is_connection_auth: bool,
    /// The headers and the target before per-origin edits, on a route that has such edits.
    unedited: Option<Box<(Headers, Uri)>>,
    caller: &'a Caller,
}

impl OriginRequest<'_> {
    fn required_protocol(&self) -> RequiredProtocol {
        if self.caller.websocket || self.is_connection_auth {
            RequiredProtocol::Http1
        } else if self.head.version >= Version::HTTP_2
            && GrpcKind::from_headers(&self.head.headers) == Some(GrpcKind::Native)
        {
            RequiredProtocol::Http2
        } else {
            RequiredProtocol::Any
        }
    }

    fn relay_interim(&self, mut head: Head) {
        if head.status == StatusCode::CONTINUE {
            self.send_continue();
        } else if head.status != StatusCode::SWITCHING_PROTOCOLS {
            remove_hop_by_hop(&mut head.headers);
            head.headers.remove(CONTENT_LENGTH);
            self.caller.send_interim(head);
        }
    }

    /// Tells a client that sent `Expect: 100-continue` to go ahead.
    fn send_continue(&self) {
        if !self.caller.websocket && self.upload.release() {
            self.caller.send_continue();
        }
    }
}

impl Upstream {
    fn new(
        route: Route,
        endpoints: Vec<Rc<Endpoint>>,
        breaker_opened: Vec<Counter>,
        retries: RetryCounters,
    ) -> Self {
        Self {
            host: match &route.settings.host {
                OriginHost::Named(host) => host.as_str().try_into().ok(),
                _ => None,
            },
            has_edits: (route.settings.members.iter())
                .any(|it| !it.request_headers.is_empty() || it.rewrite.is_some()),
            prefix: String::new(),
            seeds: balance::seeds(&route.settings),
            sessions: route.settings.affinity.as_ref().and_then(Sessions::new),
            budget: RetryBudget::new(&route.settings, retries),
            route: Rc::new(route),
            endpoints,
            breaker_opened,
        }
    }

    /// An upstream of this one origin, which ignores its health.
    fn for_health_check(
        settings: &proxy_config::Upstream,
        target: &Arc<Target>,
        limits: Limits,
    ) -> Self {
        let (mut settings, name) = (settings.clone(), String::new());
        settings
            .members
            .retain(|it| it.origin == target.network_path.key.origin);
        // The check's path is sent as it is written.
        settings.members.iter_mut().for_each(|it| it.rewrite = None);
        let endpoints = vec![Endpoint::new(target, limits.keep_alive)];
        let route = Route {
            settings,
            name,
            limits,
            log: None,
            status_log: None,
            timers: Rc::default(),
        };
        Self::new(route, endpoints, Vec::new(), RetryCounters::default())
    }

    /// Dropping the future, or the response's body, cancels the exchange.
    pub async fn fetch(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let (mut head, body) = request.into_parts();
        // RFC 8470 §6.1.
        if caller.is_handshake_pending() && self.route.settings.early_data {
            head.headers.insert(EARLY_DATA, "1");
        } else {
            caller.wait_for_handshake().await?;
        }
        // Saved because `Host` is about to be replaced.
        let public = (self.route.settings.host != OriginHost::Client)
            .then(|| head.headers.get(HOST).map(HeaderValue::from));
        let held = caller.websocket || expects_continue(&head.headers);
        let mut request = OriginRequest {
            upload: Upload::new(body, held, &self.route.limits),
            deadline: Deadline::from_headers(&head.headers),
            is_connection_auth: is_connection_auth(&head.headers),
            unedited: (self.has_edits).then(|| (head.headers.clone(), head.uri.clone()).into()),
            head,
            caller,
        };
        let (mut wait, mut spent) = (
            ResponseTimer::new(&request, &self.route.settings, &self.route.timers),
            self.budget.deposit(),
        );
        // A bit for each origin that has been tried.
        let (mut tried, mut fresh) = (0u64, false);
        let choose =
            |request: &OriginRequest<'_>, tried| self.choose(&request.head, caller, tried, None);
        let mut index = (self.pinned_endpoint(&request, &mut tried))
            .or_else(|| choose(&request, tried))
            .ok_or(Failure::OriginsDown)?;
        loop {
            tried |= 1 << index;
            let (active, began) = self.begin_attempt(index, &mut request)?;
            let FailedAttempt { failure, cause } =
                match Self::attempt(&active, &request, &mut wait, fresh).await {
                    Ok((mut response, lease)) => {
                        if response.status() != StatusCode::OK {
                            let origins = self.route.settings.origins();
                            location::rewrite_locations(
                                &mut response,
                                &request,
                                public.flatten(),
                                origins,
                            );
                            if response.status().is_server_error() {
                                active.note_error_status(response.status(), &caller.context);
                            }
                        }
                        if let Some(sessions) =
                            self.sessions.as_ref().filter(|_| self.seeds.len() > 1)
                        {
                            sessions.mark(response.headers_mut(), self.seeds[index]);
                        }
                        self.record_outcome(index, began, !self.is_fault(response.status()));
                        return Ok(response_body::wrap(response, request, lease, active));
                    }
                    Err(failed) => failed,
                };
            if let Some(client_failure) = request.upload.failure() {
                return Err(client_failure);
            }
            let failure = Deadline::map_failure(request.deadline, failure);
            let is_local_fault = matches!(
                failure,
                Failure::PoolFull(_) | Failure::OutOfDescriptors | Failure::Deadline(_)
            );
            let is_origin_fault = !is_local_fault
                && matches!(
                    cause,
                    FailureCause::Unsent | FailureCause::Broken | FailureCause::NotRetryable
                );
            if is_origin_fault {
                self.record_outcome(index, began, false);
            }
            let (another, idempotent) =
                (choose(&request, tried), request.head.method.is_idempotent());
            let retry = (!is_local_fault && request.upload.can_rewind()).then(|| {
                self.budget
                    .retry(&mut spent, cause, idempotent, another.is_some())
            });
            let logged = || active.log_failure(failure, &caller.context);
            (index, fresh) = match (retry.flatten(), another) {
                (Some(RetryTarget::SameOrigin), _) => (index, true),
                (Some(RetryTarget::AnotherOrigin), Some(another)) => {
                    logged();
                    (another, false)
                }
                _ => return Err(logged()),
            };
            request.upload.rewind();
        }
    }

    /// A 429 is none, since it may be about one caller or one model.
    fn is_fault(&self, status: StatusCode) -> bool {
        status.is_server_error()
            && (matches!(status.as_u16(), 502..=504)
                || self.route.settings.failover.statuses.contains(&status))
    }

    pub fn settings(&self) -> &proxy_config::Upstream {
        &self.route.settings
    }

    /// Logs that a request has moved on from this origin.
    pub fn log_failover(&self, index: usize, cause: &str, caller: &Caller) {
        if self.route.log.as_ref().is_some_and(Throttle::allows) {
            let (route, origin) = (&self.route.name, &self.settings().members[index].origin);
            let trace_id = caller.context.trace_id();
            tracing::warn!(route, %origin, %trace_id, "trying another origin: {cause}");
        }
    }

    pub fn cooldowns(&self, index: usize) -> &Cooldowns {
        &self.endpoints[index].target.cooldowns
    }

    /// The endpoint that an extension or connection-based authentication requires, if any.
    fn pinned_endpoint(&self, request: &OriginRequest<'_>, excluded: &mut u64) -> Option<usize> {
        if let Some(OriginChoice { first, allowed }) = request.head.extensions.get() {
            *excluded = !allowed;
            return Some(*first);
        }
        match request.head.extensions.get() {
            Some(PinnedOrigin(index)) => Some(*index).filter(|index| *index < self.endpoints.len()),
            None if request.caller.has_connection_auth() => (self.endpoints.iter())
                .position(|it| it.pool.borrow().has_pinned_connection(request.caller)),
            None => None,
        }
    }

    /// `tried` has a bit for each origin to leave out. Requests with the same `affinity` go to the
    /// same origin, whatever the route's `balance`.
    #[inline]
    pub fn choose(
        &self,
        head: &RequestHead,
        caller: &Caller,
        tried: u64,
        affinity: Option<u64>,
    ) -> Option<usize> {
        if self.breaker_opened.is_empty() {
            return (tried & 1 == 0 && !self.endpoints.is_empty()).then_some(0);
        }
        let (settings, now) = (&self.route.settings, Instant::now());
        let all = self.endpoints.iter().zip(&settings.members).enumerate();
        let untried = all.filter(|(index, _)| tried & 1 << index == 0);
        let candidates = untried.map(|(index, (endpoint, configured))| {
            let mut health = endpoint.health.borrow_mut();
            let healthy = endpoint.target.healthy.load(Ordering::Relaxed);
            Candidate {
                index,
                weight: configured.weight as f64,
                backup: configured.backup,
                availability: health.availability(healthy, settings.slow_start, now),
                is_full: endpoint.pool.borrow().is_full(settings),
                in_flight: endpoint.in_flight.get(),
                latency: health.latency(now),
                seed: self.seeds[index],
                credit: &endpoint.credit,
            }
        });
        let may_try = |it: &Candidate| {
            !settings.breaker.fail_fast || matches!(it.availability, Availability::Ready(_))
        };
        let candidates = SmallVec::<[_; 8]>::from_iter(candidates.filter(may_try));
        let began_at = self
            .sessions
            .as_ref()
            .and_then(|it| it.origin_of(&head.headers, &self.seeds));
        if candidates
            .iter()
            .any(|it| Some(it.index) == began_at && it.availability != Availability::Unhealthy)
        {
            return began_at;
        } else if affinity.is_some() {
            return balance::choose(&Balance::Hash(HashOn::Path), &candidates, affinity);
        }
        let key = balance::hash_key(&settings.balance, head, caller);
        balance::choose(&settings.balance, &candidates, key)
    }

    /// Also returns the start time, if the outcome is to be recorded.
    fn begin_attempt(
        &self,
        index: usize,
        request: &mut OriginRequest<'_>,
    ) -> Result<(ActiveRequest, Option<Instant>), Failure> {
        let (endpoint, settings) = (&self.endpoints[index], &self.route.settings);
        if let Some((headers, uri)) = request.unedited.as_deref() {
            let member = &settings.members[index];
            request.head.headers.clone_from(headers);
            apply_edits(&mut request.head.headers, &member.request_headers);
            request.head.uri = match &member.rewrite {
                Some(to) => (replace_prefix(uri, &self.prefix, &escape_path(to))?.parse())
                    .map_err(|_| Failure::Malformed("the path is too long"))?,
                None => uri.clone(),
            };
        }
        request.caller.context.set_origin(endpoint.label);
        self.sessions
            .iter()
            .for_each(|it| it.unmark(&mut request.head.headers));
        let host = match settings.host {
            OriginHost::Origin => &endpoint.authority,
            _ => &self.host,
        };
        if let Some(host) = host {
            request.head.headers.insert(HOST, host);
        }
        let began = (!self.breaker_opened.is_empty()).then(Instant::now);
        if let Some(now) = began {
            endpoint
                .health
                .borrow_mut()
                .on_request(&settings.breaker, now);
        }
        Ok((ActiveRequest::begin(endpoint, &self.route), began))
    }

    fn record_outcome(&self, index: usize, began: Option<Instant>, succeeded: bool) {
        let Some(began) = began else { return };
        let (endpoint, breaker) = (&self.endpoints[index], &self.route.settings.breaker);
        let mut health = endpoint.health.borrow_mut();
        if succeeded {
            health.on_success(began, Instant::now());
        } else if health.on_failure(breaker, began, Instant::now()) {
            self.breaker_opened[index].increment();
            let (route, origin) = (&self.route.name, &endpoint.target.network_path.key.origin);
            tracing::warn!(route, %origin, "{} requests failed in a row, so the origin's circuit breaker is open", breaker.failures);
        }
    }

    async fn attempt(
        active: &ActiveRequest,
        request: &OriginRequest<'_>,
        wait: &mut ResponseTimer<'_>,
        fresh: bool,
    ) -> Result<(Response, Lease), FailedAttempt> {
        let failed = |cause, failure| FailedAttempt { failure, cause };
        let mut sending = pin!(async {
            let leased = active
                .pool
                .lease(
                    (request.caller, request.required_protocol()),
                    fresh,
                    &active.route.settings,
                )
                .await;
            let mut lease = leased.map_err(|failure| failed(FailureCause::Unsent, failure))?;
            let reused = lease.is_reused();
            match lease.send(request).await {
                Ok(response) => Ok((response, lease)),
                Err(failure @ Failure::OriginRefused) => Err(failed(FailureCause::Unread, failure)),
                Err(failure @ Failure::OriginAborted) if reused => {
                    Err(failed(FailureCause::Stale, failure))
                }
                Err(failure @ Failure::OriginAborted) => Err(failed(FailureCause::Broken, failure)),
                Err(failure) => Err(failed(FailureCause::NotRetryable, failure)),
            }
        });
        let mut uplink_failed = active
            .pool
            .uplink_failed
            .as_ref()
            .map(|uplink_failed| Box::pin(uplink_failed.cancelled()));
        poll_fn(|cx| {
            if let ready @ Poll::Ready(_) = sending.as_mut().poll(cx) {
                return ready;
            }
            if uplink_failed
                .take_if(|uplink_failed| uplink_failed.as_mut().poll(cx).is_ready())
                .is_some()
            {
                let sent = request.upload.last_progress().is_some();
                // A request that cannot be retried may as well wait for its uplink to recover.
                if !sent || request.head.method.is_idempotent() && request.upload.can_rewind() {
                    let failure = Failure::Unreachable(ErrorKind::NetworkDown);
                    return Poll::Ready(Err(failed(FailureCause::UplinkDown { sent }, failure)));
                }
            }
            (wait.poll_expired(cx, request))
                .map(|failure| Err(failed(FailureCause::NotRetryable, failure)))
        })
        .await
    }
}
