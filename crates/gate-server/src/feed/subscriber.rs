//! One subscriber's stream: its cursor, its heartbeats and its revocation check.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use menshen_access::{ChangeNumber, Role};
use menshen_exchange::Timer;
use menshen_runtime::memory_budget::Reservation;
use menshen_store::{Db, EventFilter, EventNumber, EventRange, StoreError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Feed;
use super::page::Page;
use crate::auth::Caller;

/// Under the 30 s after which QUIC peers and many NATs forget a quiet connection.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);

pub struct Subscriber {
    feed: Feed,
    _slot: Reservation,
    caller: Caller,
    filter: Arc<EventFilter>,
    changes: watch::Receiver<()>,
    /// The change number at which the caller's token was last found valid.
    token_checked_at: Option<ChangeNumber>,
    /// Everything up to here has been sent or filtered out.
    cursor: EventNumber,
    /// The id that the client would resume from.
    last_sent_id: Option<EventNumber>,
    caught_up: bool,
    /// Until then the cursor is the client's own value, and may not be in the journal.
    has_caught_up: bool,
    heartbeat_at: Instant,
    timer: Timer,
}

impl Subscriber {
    pub fn new(
        feed: Feed,
        slot: Reservation,
        caller: Caller,
        filter: EventFilter,
        last_event_id: Option<EventNumber>,
        retained: EventRange,
    ) -> Self {
        Self {
            changes: feed.changes.subscribe(),
            token_checked_at: None,
            timer: Timer::default(),
            feed,
            _slot: slot,
            caller,
            filter: Arc::new(filter),
            cursor: match last_event_id {
                None => retained.last,
                Some(EventNumber(0)) => retained.expired,
                Some(number) => number,
            },
            last_sent_id: last_event_id,
            caught_up: false,
            has_caught_up: false,
            heartbeat_at: Instant::now() + HEARTBEAT,
        }
    }

    /// The next piece of the stream, or `None` at its end.
    pub async fn next(&mut self) -> Option<Bytes> {
        let text = loop {
            if self.feed.draining.is_cancelled() {
                return self.id_only_message().map(Bytes::from);
            }
            if self.caught_up {
                tokio::select! {
                    biased;
                    () = poll_fn(|cx| self.timer.poll_until(cx, self.heartbeat_at)) => {
                        break format!(": heartbeat\n\n{}", self.id_only_message().unwrap_or_default()).into();
                    }
                    changed = self.changes.changed() => changed.ok()?,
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
            self.token_checked_at.replace(now.as_of()) != self.token_checked_at
                && !self.caller.may_still_follow_events(now)
        })
    }

    /// An id with no event, which advances the client's `Last-Event-ID`. Without it, a client whose
    /// filter matches little would resume from an expired id, or from none.
    fn id_only_message(&mut self) -> Option<String> {
        let moved = self.last_sent_id.replace(self.cursor) != Some(self.cursor);
        moved.then(|| format!("id: {}\n\n", self.cursor.0))
    }

    /// Reads the shared tail if the subscriber is keeping up, and otherwise the journal.
    async fn read_page(&mut self) -> Result<Option<Bytes>, StoreError> {
        let cursor = self.cursor;
        let with_details = matches!(&self.caller, Caller::Staff(it) if it.role != Role::Subscriber);
        self.changes.mark_unchanged();
        let shared = (self.has_caught_up).then(|| {
            self.feed
                .tail
                .load()
                .page(cursor, &self.filter, with_details)
        });
        let page = match shared.flatten() {
            Some(page) => page,
            None => {
                let filter = self.filter.clone();
                let read = move |db: &Db| Page::read(db, cursor, &filter, with_details);
                Box::pin(self.feed.store.read_bulk(read)).await?
            }
        };
        (self.cursor, self.caught_up) = (page.through, page.is_last);
        self.has_caught_up |= page.is_last;
        self.last_sent_id = page.last_id.or(self.last_sent_id);
        Ok(page.into_text())
    }
}
