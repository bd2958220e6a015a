//! Fetches from a route's origins: picks one, sends the request, and waits for the head.

mod dial;
mod heartbeat;
mod http1;
mod multiplexed;
mod patience;
mod places;
mod pool;
mod reads_on;
mod reply;
mod trust;
mod upload;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use futures_util::future::LocalBoxFuture;
use http::StatusCode;
use http::request::Parts;
use proxy_config::Limits;

use self::patience::{Deadline, HeadWait};
use self::pool::{Lease, Pool};
pub use self::trust::Trust;
use self::upload::Upload;
use crate::exchange::fields::{expects_continue, remove_hop_by_hop};
use crate::exchange::{Caller, Failure, Fetch, Head, Request, Response};
use crate::telemetry::log::Throttle;

/// How often a request is sent again because a connection closed under it.
const RESENDS: usize = 2;

/// One route's origins on one worker.
pub struct Upstream {
    route: Rc<Route>,
    pools: Vec<Rc<Pool>>,
    next: Cell<usize>,
}

/// What a route's pools and responses share.
struct Route {
    settings: proxy_config::Upstream,
    /// Its site and path, for the log.
    name: String,
    limits: Limits,
    log: Throttle,
}

/// A request on its way to an origin.
struct Outgoing<'a> {
    head: Parts,
    upload: Upload,
    deadline: Option<Deadline>,
    caller: &'a Caller,
}

impl Outgoing<'_> {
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
        } else {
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
    pub fn new(
        settings: &proxy_config::Upstream,
        name: String,
        limits: Limits,
        trust: &Trust,
    ) -> Self {
        let route = Rc::new(Route {
            settings: settings.clone(),
            name,
            limits,
            log: Throttle::default(),
        });
        let pool = |origin| Pool::start(dial::Dialler::new(origin, route.clone(), trust));
        Self {
            pools: settings.origins.iter().map(pool).collect(),
            route,
            next: 0.into(),
        }
    }

    /// Origins take turns. One that cannot be reached is passed over, as nothing was sent to it.
    async fn fetch_from_any(&self, request: Request, caller: &Caller) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let held = caller.websocket || expects_continue(&head.headers);
        let request = Outgoing {
            upload: Upload::new(body, held, &self.route.limits),
            deadline: Deadline::of(&head.headers),
            head,
            caller,
        };
        let mut wait = HeadWait::new(&request, &self.route.settings);

        let first = self.next.replace(self.next.get().wrapping_add(1));
        let mut failure = Failure::NoRoute;
        for turn in 0..self.pools.len() {
            let pool = &self.pools[first.wrapping_add(turn) % self.pools.len()];
            let fetched = {
                let mut fetching = pin!(Self::fetch_from(pool, &request));
                poll_fn(|cx| match fetching.as_mut().poll(cx) {
                    Poll::Pending => wait
                        .poll_expired(cx, &request)
                        .map(|failure| Err(Miss::Final(failure))),
                    ready => ready,
                })
                .await
            };
            match fetched {
                Ok((response, lease)) => return Ok(reply::watch(response, request, lease, pool)),
                Err(Miss::Unsent(unsent)) => failure = pool.logged(unsent),
                Err(Miss::Final(last)) => {
                    return Err(request.upload.failure().unwrap_or_else(|| {
                        pool.logged(Deadline::explain(request.deadline, last))
                    }));
                }
            }
        }
        Err(failure)
    }

    async fn fetch_from(
        pool: &Rc<Pool>,
        request: &Outgoing<'_>,
    ) -> Result<(Response, Lease), Miss> {
        let mut resends = 0;
        loop {
            let mut lease = pool
                .lease(request.caller.websocket, resends > 0)
                .await
                .map_err(Miss::Unsent)?;
            let reused = lease.is_reused();
            let failure = match lease.send(request).await {
                Ok(response) => return Ok((response, lease)),
                Err(failure) => failure,
            };
            // An origin may close an idle connection just as we use it (RFC 9112 §9.3.1).
            let harmless = match failure {
                Failure::OriginRefused => true,
                Failure::OriginAborted => reused && request.head.method.is_idempotent(),
                _ => false,
            };
            if !(harmless && resends < RESENDS && request.upload.rewind()) {
                return Err(Miss::Final(failure));
            }
            resends += 1;
        }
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

enum Miss {
    /// No connection could be had.
    Unsent(Failure),
    Final(Failure),
}
