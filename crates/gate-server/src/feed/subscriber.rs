//! One subscriber's stream: its cursor, its heartbeats and its revocation check.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use menshen_access::{ChangeNumber, Role};
use menshen_exchange::Timer;
use menshen_runtime::memory_budget::Share;
use menshen_store::{Db, EventFilter, EventNumber, Kept, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Feed;
use super::page::Page;
use crate::auth::Caller;

/// Under the 30 s after which QUIC peers and many NATs forget a quiet connection.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);

pub struct Subscriber {
    feed: Feed,
    _seat: Share,
    caller: Caller,
    filter: Arc<EventFilter>,
    bell: watch::Receiver<()>,
    /// The change number at which the caller's token was last found valid.
    vetted: Option<ChangeNumber>,
    /// Everything up to here has been sent or filtered out.
    place: EventNumber,
    /// The id that the client would resume from.
    told: Option<EventNumber>,
    caught_up: bool,
    /// Until then the cursor is the client's own value, and may not be in the journal.
    has_caught_up: bool,
    heartbeat_at: Instant,
    timer: Timer,
}

impl Subscriber {
    pub fn new(
        feed: Feed,
        seat: Share,
        caller: Caller,
        filter: EventFilter,
        last_seen: Option<EventNumber>,
        kept: Kept,
    ) -> Self {
        Self {
            bell: feed.bell.subscribe(),
            vetted: None,
            timer: Timer::default(),
            feed,
            _seat: seat,
            caller,
            filter: Arc::new(filter),
            place: match last_seen {
                None => kept.last,
                Some(EventNumber(0)) => kept.expired,
                Some(number) => number,
            },
            told: last_seen,
            caught_up: false,
            has_caught_up: false,
            heartbeat_at: Instant::now() + HEARTBEAT,
        }
    }

    /// The next piece of the stream, or `None` at its end.
    pub async fn next(&mut self) -> Option<Bytes> {
        let text = loop {
            if self.feed.draining.is_cancelled() {
                return self.bookmark().map(Bytes::from);
            }
            if self.caught_up {
                tokio::select! {
                    biased;
                    () = poll_fn(|cx| self.timer.poll_until(cx, self.heartbeat_at)) => {
                        break format!(": heartbeat\n\n{}", self.bookmark().unwrap_or_default()).into();
                    }
                    rung = self.bell.changed() => rung.ok()?,
                }
            }
            let page = self.read_page().await;
            let page = page.inspect_err(|error| tracing::error!("a feed ended: {error}"));
            if self.is_revoked() {
                return None;
            }
            if let Some(text) = page.ok()? {
                break text;
            }
        };
        self.heartbeat_at = Instant::now() + HEARTBEAT;
        Some(text)
    }

    /// A token's expiry is a change too.
    fn is_revoked(&mut self) -> bool {
        self.feed.snapshot.read(|now| {
            self.vetted.replace(now.as_of()) != self.vetted
                && !self.caller.still_follows_events(now)
        })
    }

    /// An id with no event, which advances the client's `Last-Event-ID`. Without it, a client whose
    /// filter matches little would resume from an expired id, or from none.
    fn bookmark(&mut self) -> Option<String> {
        let moved = self.told.replace(self.place) != Some(self.place);
        moved.then(|| format!("id: {}\n\n", self.place.0))
    }

    /// Reads the shared tail if the subscriber is keeping up, and otherwise the journal.
    async fn read_page(&mut self) -> Result<Option<Bytes>, StoreError> {
        let place = self.place;
        let with_ran = matches!(&self.caller, Caller::Staff(it) if it.role != Role::Subscriber);
        self.bell.mark_unchanged();
        let shared =
            (self.has_caught_up).then(|| self.feed.tail.load().page(place, &self.filter, with_ran));
        let page = match shared.flatten() {
            Some(page) => page,
            None => {
                let filter = self.filter.clone();
                let read = move |db: &Db| Page::read(db, place, &filter, with_ran);
                Box::pin(self.feed.store.read_bulk(read)).await?
            }
        };
        (self.place, self.caught_up) = (page.through, page.is_last);
        self.has_caught_up |= page.is_last;
        self.told = page.last_id.or(self.told);
        Ok(page.into_text())
    }
}
