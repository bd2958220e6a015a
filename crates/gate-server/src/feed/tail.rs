//! The newest events, read and encoded once for all the subscribers that are keeping up.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use menshen_store::{Event, EventFilter, EventNumber, Store, StoreError};
use tokio::time::{Instant, timeout};

use super::Feed;
use super::page::{Page, encode};

/// Short, because the text holds names. A subscriber further behind reads the journal.
const RETENTION: Duration = Duration::from_secs(2);
const MAX_EVENTS: usize = 1024;

/// Every event after `after`.
#[derive(Clone, Default)]
pub struct Tail {
    /// `None` while nothing is known.
    after: Option<EventNumber>,
    events: VecDeque<Arc<Encoded>>,
}

struct Encoded {
    /// Without its person.
    event: Event,
    plain: Bytes,
    with_details: Bytes,
    read_at: Instant,
}

impl Tail {
    fn through(&self) -> Option<EventNumber> {
        self.events
            .back()
            .map(|last| last.event.number)
            .or(self.after)
    }

    /// `None` if the cursor is older than the tail.
    pub fn page(
        &self,
        cursor: EventNumber,
        filter: &EventFilter,
        with_details: bool,
    ) -> Option<Page> {
        let passed = usize::try_from(cursor.0 - self.after?.0).ok()?;
        let mut page = Page::after(cursor);
        page.is_last = self.events.len() <= passed + Page::EVENTS;
        for encoded in self.events.iter().skip(passed).take(Page::EVENTS) {
            page.through = encoded.event.number;
            if filter.matches(&encoded.event) {
                let text = if with_details {
                    &encoded.with_details
                } else {
                    &encoded.plain
                };
                page.push(encoded.event.number, text.clone());
            }
        }
        Some(page)
    }

    /// Updates the tail and wakes the subscribers on each commit, until the store closes.
    pub async fn follow(feed: Feed) {
        let (mut commits, mut tail) = (feed.store.subscribe(), Self::default());
        loop {
            let changed = match tail.events.is_empty() {
                true => Ok(commits.changed().await),
                false => timeout(RETENTION, commits.changed()).await,
            };
            let has_new_events = match changed {
                Ok(Err(_)) => return,
                changed => changed.is_ok(),
            };
            if has_new_events
                && (!feed.has_subscribers() || tail.extend(&feed.store).await.is_err())
            {
                tail = Self::default();
            }
            let count = tail.events.len();
            let is_old = |index, each: &Encoded| {
                count - index > MAX_EVENTS || each.read_at.elapsed() >= RETENTION
            };
            let old = (tail.events.iter().enumerate())
                .take_while(|(index, each)| is_old(*index, each))
                .count();
            tail.after = tail
                .events
                .drain(..old)
                .next_back()
                .map(|last| last.event.number)
                .or(tail.after);
            feed.tail.store(Arc::new(tail.clone()));
            feed.changes.send_if_modified(|()| has_new_events);
        }
    }

    async fn extend(&mut self, store: &Store) -> Result<(), StoreError> {
        let known = self.through();
        let read = store.read_bulk(move |db| {
            let retained = db.event_range()?;
            // After a gap it starts a little way back, where the subscribers are likely to be.
            let first = retained.expired.max(db.end_of_gaps()?);
            let back = |events: usize| first.max(EventNumber(retained.last.0 - events as i64));
            let after = known.filter(|known| (back(MAX_EVENTS)..=retained.last).contains(known));
            let after = after.unwrap_or(back(Page::EVENTS));
            let events = db.events(after, retained.last, &EventFilter::default())?;
            Ok::<_, StoreError>((after, Vec::from_iter(events.into_iter().map(Encoded::new))))
        });
        let (after, events) = read.await?;
        if known != Some(after) {
            (self.after, self.events) = (Some(after), VecDeque::new());
        }
        self.events.extend(events);
        Ok(())
    }
}

impl Encoded {
    fn new(event: Event) -> Arc<Self> {
        Arc::new(Self {
            plain: encode(&event, false),
            with_details: encode(&event, true),
            read_at: Instant::now(),
            event: Event {
                person: None,
                ..event
            },
        })
    }
}
