//! Fetches from a route's origins: picks one, sends the request, and waits for the head.

mod balance;
mod connection_limit;
mod dial;
mod endpoint;
mod endpoint_health;
pub mod heartbeat;
pub mod http1;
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

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;

use futures_util::future::LocalBoxFuture;
use http::header::HOST;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use menshen_exchange::headers::{
    Grpc, edit, expects_continue, remove_hop_by_hop, signs_in_connection,
};
use menshen_exchange::{Caller, Failure, Fetch, FromOrigin, Head, Request, Response};
use menshen_metrics::{BREAKER_OPENED, Counter, Metrics};
use menshen_runtime::log::Throttle;
use proxy_config::{Limits, OriginHost};
use smallvec::SmallVec;
use tokio::time::Instant;

use self::balance::Candidate;
use self::dial::Need;
use self::endpoint::{Member, Members, Turn};
use self::endpoint_health::Fitness;
pub use self::monitor::Lookout;
use self::pool::Lease;
pub use self::registry::{Atlas, Target, auth_name, origins_name};
use self::retry::{Again, Budget, Cause, Counters, Miss};
use self::timeouts::{Deadline, HeadWait};
use self::upload::Upload;

const EARLY_DATA: HeaderName = HeaderName::from_static("early-data");

/// One route's origins on one worker.
pub struct Upstream {
    route: Rc<Route>,
    members: Vec<Rc<Member>>,
    /// One counter per endpoint. Empty if the route has no use for a breaker.
    opened: Vec<Counter>,
    host: Option<HeaderValue>,
    /// Whether some origin has `request_headers` of its own.
    has_edits: bool,
    budget: Budget,
}

/// What a route's requests and responses share.
struct Route {
    settings: proxy_config::Upstream,
    /// Its site and path, for the log.
    name: String,
    limits: Limits,
    /// `None` for a health check, which logs only a change.
    log: Option<Throttle>,
}

/// Builds a worker's upstreams, at startup and on each reload.
pub struct Upstreams {
    members: Members,
    /// Each origin but the backups, with its route.
    in_use: Vec<(std::rc::Weak<Member>, std::rc::Weak<Route>)>,
    warming: Option<tokio::task::JoinHandle<()>>,
    retries: Counters,
    limits: Limits,
    metrics: Metrics,
}

impl Upstreams {
    pub fn new(limits: Limits, metrics: &Metrics) -> Self {
        Self {
            members: Members::default(),
            in_use: Vec::new(),
            warming: None,
            retries: Counters::new(metrics),
            metrics: metrics.clone(),
            limits,
        }
    }

    pub fn build(
        &mut self,
        atlas: &Atlas,
        name: String,
        settings: &proxy_config::Upstream,
    ) -> Upstream {
        let member = |target| self.members.of(target, self.limits.keep_alive);
        let members = atlas.targets(&name).iter().map(member).collect();
        let has_choice = settings.members.len() > 1 || settings.breaker.fail_fast;
        let opened = settings.origins().filter(|_| has_choice).map(|origin| {
            let labels = [("route", &*name), ("origin", &origin.to_string())];
            self.metrics.counter(BREAKER_OPENED, &labels)
        });
        let opened = opened.collect();
        let route = Route {
            settings: settings.clone(),
            limits: self.limits,
            log: Some(Throttle::default()),
            name,
        };
        let built = Upstream::new(route, members, opened, self.retries.clone());
        let first = built
            .members
            .iter()
            .zip(&settings.members)
            .filter(|(_, given)| !given.backup);
        self.in_use
            .extend(first.map(|(member, _)| (Rc::downgrade(member), Rc::downgrade(&built.route))));
        built
    }

    /// Does nothing while an earlier warm-up is running.
    pub fn warm(&mut self) {
        const AT_ONCE: usize = 16;
        if self.warming.as_ref().is_none_or(|it| it.is_finished()) {
            let all = futures_util::stream::iter(self.in_use.clone());
            let each = futures_util::StreamExt::for_each_concurrent(
                all,
                AT_ONCE,
                async |(member, route)| {
                    if let Some((member, route)) = member.upgrade().zip(route.upgrade()) {
                        let pool = member.pool.borrow().clone();
                        pool.warm(&route.settings).await;
                    }
                },
            );
            self.warming = Some(tokio::task::spawn_local(each));
        }
    }

    pub fn forget_unused(&mut self) {
        self.members.forget_unused();
        self.in_use.retain(|(_, route)| route.strong_count() > 0);
    }
}

/// A request on its way to an origin.
struct Outgoing<'a> {
    head: Parts,
    upload: Upload,
    deadline: Option<Deadline>,
    signs_in: bool,
    /// The headers before per-origin edits, on a route that has such edits.
    common: Option<Box<HeaderMap>>,
    caller: &'a Caller,
}

impl Outgoing<'_> {
    fn need(&self) -> Need {
        if self.caller.websocket || self.signs_in {
            Need::Http1
        } else if self.head.version >= Version::HTTP_2
            && Grpc::of(&self.head.headers) == Some(Grpc::Native)
        {
            Need::Http2
        } else {
            Need::Any
        }
    }

    fn head(&self) -> http::Request<()> {
        let mut head = http::Request::new(());
        *head.method_mut() = self.head.method.clone();
        *head.uri_mut() = self.head.uri.clone();
        *head.headers_mut() = self.head.headers.clone();
        head
    }

    fn relay_interim(&self, mut head: Head) {
        if head.status() == StatusCode::CONTINUE {
            self.invite_body();
        } else if head.status() != StatusCode::SWITCHING_PROTOCOLS {
            remove_hop_by_hop(head.headers_mut());
            head.headers_mut().remove(http::header::CONTENT_LENGTH);
            self.caller.send_interim(head);
        }
    }

    /// Tells a client that sent `Expect: 100-continue` to go ahead.
    fn invite_body(&self) {
        if !self.caller.websocket && self.upload.release() {
            self.caller.send_continue();
        }
    }
}

impl Upstream {
    fn new(
        route: Route,
        members: Vec<Rc<Member>>,
        opened: Vec<Counter>,
        retries: Counters,
    ) -> Self {
        Self {
            host: match &route.settings.host {
                OriginHost::Named(host) => host.as_str().try_into().ok(),
                _ => None,
            },
            has_edits: (route.settings.members.iter()).any(|it| !it.request_headers.is_empty()),
            budget: Budget::new(&route.settings, retries),
            route: Rc::new(route),
            members,
            opened,
        }
    }

    /// An upstream of this one origin, which ignores its health.
    fn for_checks(settings: &proxy_config::Upstream, target: &Arc<Target>, limits: Limits) -> Self {
        let (mut settings, name) = (settings.clone(), String::new());
        settings
            .members
            .retain(|it| it.origin == target.way.key.origin);
        let members = vec![Member::new(target, limits.keep_alive)];
        let route = Route {
            settings,
            name,
            limits,
            log: None,
        };
        Self::new(route, members, Vec::new(), Counters::default())
    }

    async fn fetch_from_any(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let (mut head, body) = request.into_parts();
        // RFC 8470 §6.1.
        if caller.is_unproven() && self.route.settings.early_data {
            head.headers
                .insert(EARLY_DATA, HeaderValue::from_static("1"));
        } else {
            caller.prove().await?;
        }
        // Saved because `Host` is about to be replaced.
        let public = (self.route.settings.host != OriginHost::Client)
            .then(|| head.headers.get(HOST).cloned());
        let held = caller.websocket || expects_continue(&head.headers);
        let mut request = Outgoing {
            upload: Upload::new(body, held, &self.route.limits),
            deadline: Deadline::of(&head.headers),
            signs_in: signs_in_connection(&head.headers),
            common: self.has_edits.then(|| head.headers.clone().into()),
            head,
            caller,
        };
        let (mut wait, mut spent) = (
            HeadWait::new(&request, &self.route.settings),
            self.budget.earn(),
        );
        // A bit for each origin that has been tried.
        let (mut tried, mut fresh) = (0u64, false);
        let mut index = (self.bound_to(&request))
            .or_else(|| self.choose(&request, tried))
            .ok_or(Failure::OriginsDown)?;
        loop {
            tried |= 1 << index;
            let (turn, began) = self.begin(index, &mut request);
            let Miss { failure, cause } = match Self::attempt(&turn, &request, &mut wait, fresh)
                .await
            {
                Ok((mut response, lease)) => {
                    if response.status() != StatusCode::OK {
                        let origins = self.route.settings.origins();
                        location::make_public(&mut response, &request, public.flatten(), origins);
                    }
                    self.note(
                        index,
                        began,
                        !matches!(response.status().as_u16(), 502..=504),
                    );
                    return Ok(response_body::watch(response, request, lease, turn));
                }
                Err(miss) => miss,
            };
            if let Some(clients_own) = request.upload.failure() {
                return Err(clients_own);
            }
            let failure = Deadline::explain(request.deadline, failure);
            let is_ours = matches!(
                failure,
                Failure::PoolFull(_) | Failure::Exhausted | Failure::Deadline(_)
            );
            let is_origins =
                !is_ours && matches!(cause, Cause::Unsent | Cause::Broken | Cause::Final);
            if is_origins {
                self.note(index, began, false);
            }
            let (another, idempotent) = (
                self.choose(&request, tried),
                request.head.method.is_idempotent(),
            );
            let again = (!is_ours && request.upload.can_rewind()).then(|| {
                self.budget
                    .again(&mut spent, cause, idempotent, another.is_some())
            });
            let logged = || turn.logged(failure, caller.trail.trace_id());
            (index, fresh) = match (again.flatten(), another) {
                (Some(Again::SameOrigin), _) => (index, true),
                (Some(Again::AnotherOrigin), Some(another)) => {
                    logged();
                    (another, false)
                }
                _ => return Err(logged()),
            };
            request.upload.rewind();
        }
    }

    /// The endpoint that an extension or connection-based authentication requires, if any.
    fn bound_to(&self, request: &Outgoing<'_>) -> Option<usize> {
        match request.head.extensions.get() {
            Some(FromOrigin(index)) => Some(*index).filter(|index| *index < self.members.len()),
            None if request.caller.is_signed_in() => {
                (self.members.iter()).position(|it| it.pool.borrow().has_signed_in(request.caller))
            }
            None => None,
        }
    }

    fn choose(&self, request: &Outgoing<'_>, tried: u64) -> Option<usize> {
        if self.opened.is_empty() {
            return (tried == 0 && !self.members.is_empty()).then_some(0);
        }
        let (settings, now) = (&self.route.settings, Instant::now());
        let all = self.members.iter().zip(&settings.members).enumerate();
        let untried = all.filter(|(index, _)| tried & 1 << index == 0);
        let candidates = untried.map(|(index, (member, given))| {
            let mut standing = member.standing.borrow_mut();
            let healthy = member.target.healthy.load(Ordering::Relaxed);
            Candidate {
                index,
                weight: given.weight as f64,
                backup: given.backup,
                fitness: standing.fitness(healthy, settings.slow_start, now),
                is_full: member.pool.borrow().is_full(settings),
                in_flight: member.in_flight.get(),
                latency: standing.latency(now),
                seed: member.seed,
                credit: &member.credit,
            }
        });
        let may_try =
            |it: &Candidate| !settings.breaker.fail_fast || matches!(it.fitness, Fitness::Ready(_));
        let candidates = SmallVec::<[_; 8]>::from_iter(candidates.filter(may_try));
        let key = balance::key_of(&settings.balance, &request.head, request.caller);
        balance::choose(&settings.balance, &candidates, key)
    }

    /// Also returns the start time, if the outcome is to be recorded.
    fn begin(&self, index: usize, request: &mut Outgoing<'_>) -> (Turn, Option<Instant>) {
        let (member, settings) = (&self.members[index], &self.route.settings);
        if let Some(common) = &request.common {
            request.head.headers.clone_from(common);
            edit(
                &mut request.head.headers,
                &settings.members[index].request_headers,
            );
        }
        let host = match settings.host {
            OriginHost::Origin => &member.authority,
            _ => &self.host,
        };
        if let Some(host) = host {
            request.head.headers.insert(HOST, host.clone());
        }
        let began = (!self.opened.is_empty()).then(Instant::now);
        if let Some(now) = began {
            member.standing.borrow_mut().begin(&settings.breaker, now);
        }
        (Turn::begin(member, &self.route), began)
    }

    fn note(&self, index: usize, began: Option<Instant>, succeeded: bool) {
        let Some(began) = began else { return };
        let (member, breaker) = (&self.members[index], &self.route.settings.breaker);
        let mut standing = member.standing.borrow_mut();
        if succeeded {
            standing.succeeded(began, Instant::now());
        } else if standing.failed(breaker, began, Instant::now()) {
            self.opened[index].increment();
            let (route, origin) = (&self.route.name, &member.target.way.key.origin);
            tracing::warn!(route, %origin, "{} requests failed in a row, so the origin rests", breaker.failures);
        }
    }

    async fn attempt(
        turn: &Turn,
        request: &Outgoing<'_>,
        wait: &mut HeadWait,
        fresh: bool,
    ) -> Result<(Response, Lease), Miss> {
        let miss = |cause, failure| Miss { failure, cause };
        let mut sending = pin!(async {
            let leased = turn
                .pool
                .lease(
                    (request.caller, request.need()),
                    fresh,
                    &turn.route.settings,
                )
                .await;
            let mut lease = leased.map_err(|failure| miss(Cause::Unsent, failure))?;
            let reused = lease.is_reused();
            match lease.send(request).await {
                Ok(response) => Ok((response, lease)),
                Err(failure @ Failure::OriginRefused) => Err(miss(Cause::Unread, failure)),
                Err(failure @ Failure::OriginAborted) if reused => Err(miss(Cause::Stale, failure)),
                Err(failure @ Failure::OriginAborted) => Err(miss(Cause::Broken, failure)),
                Err(failure) => Err(miss(Cause::Final, failure)),
            }
        });
        let mut cut = turn.pool.cut.as_ref().map(|cut| Box::pin(cut.cancelled()));
        poll_fn(|cx| {
            if let ready @ Poll::Ready(_) = sending.as_mut().poll(cx) {
                return ready;
            }
            if cut
                .take_if(|cut| cut.as_mut().poll(cx).is_ready())
                .is_some()
            {
                let sent = request.upload.last_progress().is_some();
                // A request that cannot be retried may as well wait for its uplink to recover.
                if !sent || request.head.method.is_idempotent() && request.upload.can_rewind() {
                    let failure = Failure::Unreachable(ErrorKind::NetworkDown);
                    return Poll::Ready(Err(miss(Cause::Cut { sent }, failure)));
                }
            }
            (wait.poll_expired(cx, request)).map(|failure| Err(miss(Cause::Final, failure)))
        })
        .await
    }
}

impl Fetch for Upstream {
    fn fetch<'a>(
        &'a self,
        request: Request,
        caller: &'a Caller,
    ) -> LocalBoxFuture<'a, Result<Response, Failure>> {
        Box::pin(self.fetch_from_any(request, caller))
    }
}
