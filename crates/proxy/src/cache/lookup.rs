//! Finds the response to a request: in memory, from a concurrent fetch, on disk, or at the origin.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use menshen_exchange::{Caller, Failure, Response};
use tokio::time::timeout;

use super::Stage;
use super::key::Key;
use super::object::Object;
use super::origin_fetch::{Refill, Refilled};
use super::policy::{Freshness, Selector};
use super::request::Ask;
use super::singleflight::{Follow, Lead, Role};
use super::status::{Reason, Status};
use super::storage::Landing;

/// How long a collapsed request waits for the leader's response head before it fetches for itself.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(5);
/// How many times a request may wait for a leader whose response turns out not to match it.
const MAX_FOLLOWS: usize = 4;

type FlightKey = (Key, Selector);

/// The result of waiting for the leader's fetch.
enum Followed {
    Object(Arc<Object>),
    Failed(Failure),
    ServerError(StatusCode),
    /// Repeat the lookup, with the response's vary key if it is now known.
    Again(Option<Selector>),
    GoAlone,
}

enum Waited {
    Answer(Result<Response, Failure>),
    Again(Option<Selector>),
    GoAlone,
}

impl Stage {
    pub(super) async fn answer(
        self: &Rc<Self>,
        ask: Ask,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let (mut from_disk, mut varies_on, mut follows_left) = (None, None, MAX_FOLLOWS);
        let mut lead = None;
        loop {
            let edition = self.storage.edition(&ask.key);
            let (slot, now) = (self.storage.get(&ask.key), SystemTime::now());
            let variants = slot.as_ref().map_or(&[][..], |slot| &slot.variants);
            let stored = variants
                .iter()
                .chain(from_disk.iter().flatten())
                .find(|object| ask.may_have(object))
                .cloned();
            if let Some(object) = &stored {
                let freshness = object.lifetime.at(now, &ask.wish);
                if freshness != Freshness::Expired {
                    drop(lead);
                    if freshness == Freshness::StaleWhileRevalidate {
                        self.refresh(&ask, caller, object);
                    }
                    let response = self
                        .deliver(&ask, caller, (object.clone(), None), Status::default())
                        .await?;
                    if from_disk.is_none() {
                        self.recent.offer(&ask, (object, edition), now, &response);
                    }
                    return Ok(response);
                }
            }
            // Wait for the handshake of a 0-RTT request. As leader, it would make others wait for a
            // client that may never complete it.
            if caller.is_unproven() && !self.takes_early_data {
                caller.prove().await?;
                continue;
            }
            let reason = match &stored {
                Some(object)
                    if object.lifetime.ttl(now) >= 0 && !object.lifetime.is_checked_each_time() =>
                {
                    Reason::Request
                }
                Some(_) => Reason::Stale,
                None if variants.is_empty() => Reason::UriMiss,
                None => Reason::VaryMiss,
            };
            let unchanged =
                stored.is_none() && slot.as_ref().is_some_and(|slot| slot.is_uncacheable(now));
            if unchanged && variants.is_empty() {
                self.recent.note_passing(&ask, edition);
            }
            let alone = match &stored {
                Some(object) => object.lifetime.is_checked_each_time(),
                None => unchanged || ask.credentials.token,
            };

            if lead.is_none()
                && follows_left > 0
                && !alone
                && !ask.goes_alone()
                && !ask.wish.only_if_cached
            {
                let known = varies_on.as_ref().or(stored
                    .as_ref()
                    .or(variants.first())
                    .map(|object| &object.head.selector));
                let selector = known
                    .map(|known| known.for_request(&ask.headers))
                    .unwrap_or_default();
                match self.storage.flights.join((ask.key.clone(), selector)) {
                    // The previous flight may have finished since the lookup, so repeat it.
                    Role::Leader(seat) => lead = Some(seat),
                    Role::Follower(flight) => {
                        follows_left -= 1;
                        match Box::pin(self.as_follower(&ask, caller, flight, stored, reason)).await
                        {
                            Waited::Answer(answer) => return answer,
                            Waited::Again(selector) => varies_on = selector.or(varies_on),
                            Waited::GoAlone => follows_left = 0,
                        }
                    }
                }
            } else if stored.is_none() && from_disk.is_none() && !unchanged {
                from_disk =
                    Some(Box::pin(self.storage.load(&ask.key, &ask.headers, &self.rules)).await);
                if let Some(Some(_)) = from_disk {
                    // The followers now find it in memory, and collapse again if it is stale.
                    lead = None;
                }
            } else if ask.wish.only_if_cached {
                return Err(Failure::NotCached);
            } else {
                return Box::pin(self.go_to_origin(&ask, caller, stored, lead, unchanged, reason))
                    .await;
            }
        }
    }

    /// Skips the lookup, for a key whose recent responses were uncacheable.
    pub(super) async fn pass_on(
        self: &Rc<Self>,
        ask: Ask,
        caller: &Caller,
    ) -> Result<Response, Failure> {
        let (mut refill, status) = (
            Refill::new(self, &ask, caller, None, None),
            Status::forwarded(Reason::UriMiss),
        );
        match refill.run_unchanged().await? {
            Refilled::Unshared(response) => Ok(status.add_to(response, caller)),
            Refilled::Object(object, said, run) => {
                Box::pin(self.deliver(&ask, caller, (object, run), status.stored(said))).await
            }
        }
    }

    /// Responds from the leader's fetch, or with the stale object if that fetch failed.
    async fn as_follower(
        self: &Rc<Self>,
        ask: &Ask,
        caller: &Caller,
        flight: Follow<FlightKey, Landing>,
        stored: Option<Arc<Object>>,
        reason: Reason,
    ) -> Waited {
        let mut status = Status {
            collapsed: true,
            ..Status::forwarded(reason)
        };
        let object = match self.follow(ask, flight).await {
            Followed::Object(object) => object,
            Followed::Failed(failure) => {
                return Waited::Answer(
                    self.stand_in(ask, caller, stored, status, Err(failure))
                        .await,
                );
            }
            Followed::ServerError(said)
                if let Some(stale) = stored
                    .clone()
                    .filter(|stale| stale.lifetime.covers_error(SystemTime::now(), false)) =>
            {
                status.origin_said = Some(said);
                stale
            }
            Followed::Again(selector) => return Waited::Again(selector),
            Followed::ServerError(_) | Followed::GoAlone => return Waited::GoAlone,
        };
        Waited::Answer(self.deliver(ask, caller, (object, None), status).await)
    }

    async fn follow(&self, ask: &Ask, flight: Follow<FlightKey, Landing>) -> Followed {
        match timeout(FOLLOW_TIMEOUT, flight.result()).await {
            Ok(Some(Landing::Object(object, stamp, received))) => {
                let lifetime = &object.lifetime;
                // A response received while this request waited is as fresh as its own fetch would
                // have been.
                let usable = lifetime.at(SystemTime::now(), &ask.wish) != Freshness::Expired
                    || (*received >= ask.arrived && !lifetime.is_checked_each_time());
                if self.storage.was_purged(&ask.key, &object.head, *stamp) {
                    flight.close();
                    Followed::Again(None)
                } else if !object.head.matches(&ask.headers) {
                    Followed::Again(Some(object.head.selector.clone()))
                } else if usable && ask.may_have(object) {
                    Followed::Object(object.clone())
                } else {
                    Followed::GoAlone
                }
            }
            Ok(Some(Landing::Failed(failure))) => Followed::Failed(failure.clone()),
            Ok(Some(Landing::ServerError(status))) => Followed::ServerError(*status),
            Ok(None) => Followed::Again(None),
            Ok(Some(Landing::NotForSharing)) | Err(_) => Followed::GoAlone,
        }
    }

    async fn go_to_origin(
        self: &Rc<Self>,
        ask: &Ask,
        caller: &Caller,
        stored: Option<Arc<Object>>,
        lead: Option<Lead<FlightKey, Landing>>,
        unchanged: bool,
        reason: Reason,
    ) -> Result<Response, Failure> {
        let status = Status::forwarded(reason);
        let fetched = match ask.is_head {
            true => self
                .next
                .fetch(ask.unchanged(), caller)
                .await
                .map(Refilled::Unshared),
            false => {
                Refill::new(self, ask, caller, stored.clone(), lead)
                    .run(unchanged)
                    .await
            }
        };
        match fetched {
            Ok(Refilled::Object(object, said, run)) => {
                self.deliver(ask, caller, (object, run), status.stored(said))
                    .await
            }
            Ok(Refilled::Unshared(response)) => {
                self.stand_in(ask, caller, stored, status, Ok(response))
                    .await
            }
            Err(failure) => {
                self.stand_in(ask, caller, stored, status, Err(failure))
                    .await
            }
        }
    }

    /// Serves the stale object in place of an error, where that is allowed (RFC 5861 §4).
    async fn stand_in(
        self: &Rc<Self>,
        ask: &Ask,
        caller: &Caller,
        stored: Option<Arc<Object>>,
        status: Status,
        outcome: Result<Response, Failure>,
    ) -> Result<Response, Failure> {
        let origin_said = outcome.as_ref().ok().map(Response::status);
        let is_error = origin_said.is_none_or(|said| said.is_server_error());
        match stored.filter(|stored| {
            is_error
                && stored
                    .lifetime
                    .covers_error(SystemTime::now(), outcome.is_err())
        }) {
            Some(stored) => {
                self.deliver(
                    ask,
                    caller,
                    (stored, None),
                    Status {
                        origin_said,
                        ..status
                    },
                )
                .await
            }
            None => outcome.map(|response| status.add_to(response, caller)),
        }
    }
}
