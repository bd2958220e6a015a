//! One subscriber's way through the journal.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Feed;
use crate::exchange::Share;
use crate::gates::answer::{Published, json};
use crate::store::{EventFilter, EventNumber, Gate, Kept, StoreError};

/// Under the 30 s after which QUIC peers and many NATs forget a quiet connection.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(15);
/// Events read at a time, which is all the memory that a stalled subscriber holds.
const PAGE: i64 = 128;

pub struct Subscriber {
    feed: Feed,
    _seat: Share,
    gate: Option<Gate>,
    filter: Arc<EventFilter>,
    news: watch::Receiver<()>,
    /// Everything up to here has been sent or filtered out.
    place: EventNumber,
    /// The id that the client would resume from.
    told: Option<EventNumber>,
    caught_up: bool,
    heartbeat_at: Instant,
}

impl Subscriber {
    pub fn new(
        feed: Feed,
        seat: Share,
        gate: Option<Gate>,
        filter: EventFilter,
        last_seen: Option<EventNumber>,
        kept: Kept,
    ) -> Self {
        Self {
            news: feed.store.news(),
            feed,
            _seat: seat,
            gate,
            filter: Arc::new(filter),
            place: match last_seen {
                None => kept.last,
                Some(EventNumber(0)) => kept.expired,
                Some(number) => number,
            },
            told: last_seen,
            caught_up: false,
            heartbeat_at: Instant::now() + HEARTBEAT,
        }
    }

    /// The next piece of the stream, or `None` at its end.
    pub async fn next(&mut self) -> Option<String> {
        let text = loop {
            if self.feed.draining.is_cancelled() {
                return self.bookmark();
            }
            if self.caught_up {
                tokio::select! {
                    biased;
                    () = self.feed.draining.cancelled() => continue,
                    () = tokio::time::sleep_until(self.heartbeat_at) => {
                        break format!(": heartbeat\n\n{}", self.bookmark().unwrap_or_default());
                    }
                    news = self.news.changed() => news.ok()?,
                }
            }
            let page = self.read_page().await;
            let page = page.inspect_err(|error| tracing::error!("a feed ended: {error}"));
            if self.is_revoked() {
                return None;
            }
            if let Some(text) = Some(page.ok()?).filter(|text| !text.is_empty()) {
                break text;
            }
        };
        self.heartbeat_at = Instant::now() + HEARTBEAT;
        Some(text)
    }

    fn is_revoked(&self) -> bool {
        let is_gone = |gate: &Gate| self.feed.snapshot.now().gate(&gate.token_hash).is_none();
        self.gate.as_ref().is_some_and(is_gone)
    }

    /// An id with no event, which moves a client's place on. Without it, one whose filter matches
    /// little would resume from an id that has expired, and one that has had no event from none.
    fn bookmark(&mut self) -> Option<String> {
        let moved = self.told.replace(self.place) != Some(self.place);
        moved.then(|| format!("id: {}\n\n", self.place.0))
    }

    async fn read_page(&mut self) -> Result<String, StoreError> {
        self.news.mark_unchanged();
        let (place, filter) = (self.place, self.filter.clone());
        let page = self.feed.store.read_bulk(move |db| {
            let kept = db.kept_events()?;
            let mut page = Page::default();
            // An id beyond the last is from another store, or from before a restore.
            let known = (kept.expired..=kept.last).contains(&place);
            let after = if known { place } else { kept.expired };
            if !known {
                let reason = if place < after {
                    "expired"
                } else {
                    "unknown_id"
                };
                let gap = json!({ "reason": reason });
                page.push(after, "gap", &gap.to_string());
            }
            let through = kept.last.min(EventNumber(after.0.saturating_add(PAGE)));
            for event in db.events(after, through, &filter)? {
                page.push(event.number, "decision", &json(&Published::of(&event)));
            }
            Ok((page, through, through == kept.last))
        });
        let (page, through, caught_up) = page.await?;
        (self.place, self.caught_up) = (through, caught_up);
        self.told = page.last_id.or(self.told);
        Ok(page.text)
    }
}

#[derive(Default)]
struct Page {
    text: String,
    last_id: Option<EventNumber>,
}

impl Page {
    fn push(&mut self, id: EventNumber, kind: &str, data: &str) {
        let _ = write!(self.text, "id: {}\nevent: {kind}\ndata: {data}\n\n", id.0);
        self.last_id = Some(id);
    }
}
