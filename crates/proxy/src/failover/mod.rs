//! Moves a request to another origin when one refuses it or is slow to begin, while nothing has gone
//! to the client. Each origin is tried once at most.

mod first_token;
pub mod retry_after;

use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use http_body::Body as _;
use menshen_exchange::headers::accepts_event_stream;
use menshen_exchange::headers::names::CONTENT_LENGTH;
use menshen_exchange::{
    Body, Caller, Failure, Fetch, Fetching, PinnedOrigin, Refusal, Request, RequestHead, Response,
    Tokens,
};
use tokio::time::timeout;

use self::first_token::Opening;
use self::retry_after::Scopes;
use crate::buffered_body::BodyBuffer;
use crate::meter::OriginMeter;
use crate::upstream::OriginChoice;

pub struct Failover {
    origins: OriginMeter,
    pub bodies: BodyBuffer,
    /// Each origin's URL.
    pub names: Vec<String>,
    scopes: Scopes,
}

/// Where one request may go.
pub struct Plan<'a> {
    /// A bit for each origin that can answer it.
    pub eligible: u64,
    pub affinity: Option<u64>,
    pub model: &'a str,
    pub is_stream: bool,
    /// It names a stored object, which only one of the origins has.
    pub seeks_object: bool,
}

/// A request that can be sent more than once.
pub trait Attempts {
    /// Its body for this origin, to which it is about to go.
    fn begin(&mut self, origin: usize) -> Body;

    /// The last attempt was given up, after its origin had perhaps reported some tokens.
    fn give_up(&mut self, _reported: Option<Tokens>) {}
}

impl Attempts for Bytes {
    fn begin(&mut self, _: usize) -> Body {
        self.clone().into()
    }
}

impl Failover {
    pub fn new(origins: OriginMeter, bodies: &BodyBuffer) -> Self {
        let settings = origins.origins.settings();
        Self {
            names: settings.origins().map(ToString::to_string).collect(),
            scopes: Scopes::new(settings),
            bodies: bodies.clone(),
            origins,
        }
    }

    pub fn settings(&self) -> &proxy_config::Upstream {
        self.origins.origins.settings()
    }

    pub fn all_origins(&self) -> u64 {
        u64::MAX >> (u64::BITS as usize - self.names.len())
    }

    /// Sends a request to one origin, and no other.
    pub fn fetch_from<'a>(
        &'a self,
        origin: usize,
        mut request: Request,
        caller: &'a Caller,
    ) -> Fetching<'a> {
        let choice = OriginChoice {
            first: origin,
            allowed: 1 << origin,
        };
        request.extensions_mut().insert(choice);
        self.origins.fetch(request, caller)
    }

    /// The eligible origins that have not asked us to wait, or else the shortest of those waits.
    fn ready(&self, head: &RequestHead, plan: &Plan<'_>) -> Result<u64, Duration> {
        if self.settings().failover.statuses.is_empty() {
            return Ok(plan.eligible);
        }
        let (mut ready, mut shortest) = (0, Duration::MAX);
        for origin in (0..self.names.len()).filter(|it| plan.eligible & 1 << it != 0) {
            let scopes = self.scopes.of(origin, &head.headers, plan.model);
            match self.origins.origins.cooldowns(origin).remaining(scopes) {
                Some(wait) => shortest = shortest.min(wait),
                None => ready |= 1 << origin,
            }
        }
        if ready == 0 { Err(shortest) } else { Ok(ready) }
    }

    fn choose(
        &self,
        head: &RequestHead,
        plan: &Plan<'_>,
        caller: &Caller,
    ) -> Result<OriginChoice, Failure> {
        let allowed = self.ready(head, plan).map_err(|wait| {
            let detail = "every origin has asked for a pause (Retry-After)";
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "origins_busy", detail).retry_after(wait)
        })?;
        let first = self
            .origins
            .origins
            .choose(head, caller, !allowed, plan.affinity);
        let first = first.ok_or(Failure::OriginsDown)?;
        caller.context.stream_state().generation.origin = Some(self.names[first].clone());
        Ok(OriginChoice { first, allowed })
    }

    fn note_retry_after(
        &self,
        origin: usize,
        response: &Response,
        head: &RequestHead,
        plan: &Plan<'_>,
    ) {
        if self
            .settings()
            .failover
            .statuses
            .contains(&response.status())
            && let Some(wait) = retry_after::parse(response.headers())
        {
            let [account, model] = self.scopes.of(origin, &head.headers, plan.model);
            // Providers limit each model separately.
            let is_limit = response.status() == StatusCode::TOO_MANY_REQUESTS;
            let scope = if is_limit { model } else { account };
            self.origins.origins.cooldowns(origin).start(scope, wait);
        }
    }

    /// For a body that is not kept. It moves on only from an origin that it has not reached.
    pub async fn send_once(
        &self,
        mut request: Request,
        plan: &Plan<'_>,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let choice = self.choose(&request.head, plan, caller)?;
        request.extensions_mut().insert(choice);
        self.origins.fetch(request, caller).await
    }

    /// If every origin fails, the client gets the last one's answer.
    pub async fn send(
        &self,
        head: RequestHead,
        attempts: &mut impl Attempts,
        mut plan: Plan<'_>,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let mut origin = self.choose(&head, &plan, caller)?.first;
        // An origin that was never reached is passed over for free.
        let mut retries = self.settings().retries;
        let mut all_lack_object = true;
        loop {
            plan.eligible &= !(1 << origin);
            let mut request = Request::from_parts(head.clone(), attempts.begin(origin));
            if let Some(length) = request.body().size_hint().exact().filter(|it| *it > 0) {
                request.headers_mut().insert(CONTENT_LENGTH, length);
            }
            let patience = (self.settings().failover.first_token_timeout).filter(|_| {
                plan.is_stream
                    && retries > 0
                    && plan.eligible != 0
                    && self.ready(&head, &plan).is_ok()
            });
            let mut opening = Opening::new(
                self.settings().llm.is_some(),
                self.fetch_from(origin, request, caller),
            );
            let verdict = match patience {
                Some(patience) => timeout(patience, opening.first_token())
                    .await
                    .map_err(|_| patience),
                None => {
                    opening.head().await;
                    Ok(())
                }
            };
            // OpenAI answers 400 for an unknown `previous_response_id`.
            let lacks_object = plan.seeks_object
                && matches!(opening.outcome(), Some(Ok(it)) if matches!(it.status().as_u16(), 400 | 404));
            all_lack_object &= lacks_object;
            let cause = match &verdict {
                _ if lacks_object => Some(("it lacks the stored object".into(), true)),
                Err(patience) => Some((Failure::FirstTokenTimeout(*patience).to_string(), false)),
                Ok(()) => self.cause_to_move_on(&opening, &head),
            };
            if let Some(Ok(response)) = opening.outcome() {
                self.note_retry_after(origin, response, &head, &plan);
            }
            let cause =
                cause.filter(|(_, is_free)| plan.eligible != 0 && (*is_free || retries > 0));
            let next = cause.and_then(|it| Some((it, self.choose(&head, &plan, caller).ok()?)));
            let Some(((cause, is_free), next)) = next else {
                if lacks_object && !(all_lack_object && plan.eligible == 0) {
                    let detail = "the origin that may have this stored object is failing or paused";
                    let refusal =
                        Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "origins_busy", detail);
                    return Err(refusal.retry_after(Duration::from_secs(1)).into());
                }
                return opening.into_response().await;
            };
            attempts.give_up(opening.into_reported());
            self.origins.origins.log_failover(origin, &cause, caller);
            let moved = format!("{}: {cause}", self.names[origin]);
            caller
                .context
                .stream_state()
                .generation
                .failed_over
                .push(moved);
            (origin, retries) = (next.first, retries - usize::from(!is_free));
        }
    }

    /// Also says whether the origin certainly never got the request.
    fn cause_to_move_on(
        &self,
        opening: &Opening<'_>,
        head: &RequestHead,
    ) -> Option<(String, bool)> {
        use Failure::*;
        let is_listed = |status| self.settings().failover.statuses.contains(&status);
        match opening.outcome()? {
            Ok(response) if is_listed(response.status()) => {
                Some((format!("it answered {}", response.status().as_u16()), false))
            }
            Ok(_) => opening.early_end().map(|cause| (cause, false)),
            Err(
                failure @ (Dns
                | Unreachable(_)
                | ConnectTimeout(_)
                | Tls { .. }
                | PoolFull(_)
                | OriginRefused),
            ) => Some((failure.to_string(), true)),
            Err(failure @ (OriginAborted | OriginMalformed(_) | ResponseTimeout(_))) => {
                let is_safe = *failure == OriginAborted && head.method.is_idempotent();
                (is_safe || is_listed(failure.status())).then(|| (failure.to_string(), false))
            }
            Err(_) => None,
        }
    }

    async fn run(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        if request.extensions().get::<PinnedOrigin>().is_some() || caller.has_connection_auth() {
            return self.origins.fetch(request, caller).await;
        }
        let plan = Plan {
            eligible: self.all_origins(),
            affinity: None,
            model: "",
            is_stream: accepts_event_stream(request.headers()),
            seeks_object: false,
        };
        if !self.bodies.accepts(&request, caller) {
            return self.send_once(request, &plan, caller).await;
        }
        let (head, mut body) = self.bodies.read(request, caller).await?;
        self.send(head, &mut body, plan, caller).await
    }
}

impl Fetch for Failover {
    fn fetch<'a>(&'a self, request: Request, caller: &'a Caller) -> Fetching<'a> {
        Fetching::new(self.run(request, caller))
    }
}
