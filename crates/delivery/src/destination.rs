//! What a webhook and the broker share: a position in the journal, a filter, and retries.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use menshen_store::{Event, EventNumber, Store, StoreError};
use proxy_config::DeliveryFilter;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::{lock, positions};

const PAGE: u32 = 64;
/// Names are read with a page, so an older one could name someone who has since been erased.
const MAX_PAGE_AGE: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(250);
const MAX_DELAY: Duration = Duration::from_secs(15);

pub struct Destination {
    pub name: String,
    pub filter: DeliveryFilter,
    pub store: Store,
    pub progress: Mutex<Progress>,
    moved: Notify,
}

#[derive(Clone, Default)]
pub struct Progress {
    /// Everything up to here has been taken, or filtered out.
    pub position: EventNumber,
    saved: EventNumber,
    pub delivered_at: Option<Timestamp>,
    pub failure: Option<String>,
    /// Failures since the last success.
    failures: u32,
}

/// An error with the delay that the receiver asked for.
#[derive(Debug)]
pub struct RetryAfter(pub Duration);

impl std::fmt::Display for RetryAfter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "it asks for a pause of {:?}", self.0)
    }
}

/// The next events that pass the filter.
pub struct Page {
    pub events: Vec<Event>,
    position: EventNumber,
    through: EventNumber,
    read_at: Instant,
}

impl Destination {
    pub fn new(name: &str, filter: &DeliveryFilter, position: EventNumber, store: &Store) -> Self {
        Self {
            name: name.to_owned(),
            filter: filter.clone(),
            store: store.clone(),
            progress: Progress {
                position,
                saved: position,
                ..Progress::default()
            }
            .into(),
            moved: Notify::new(),
        }
    }

    pub fn covers(&self, gate: &str, zone: &str) -> bool {
        is_listed(&self.filter.gates, gate) && is_listed(&self.filter.zones, zone)
    }

    fn wants(&self, event: &Event) -> bool {
        let kind = event.reason.event_type();
        self.covers(event.gate.as_str(), event.zone.as_str())
            && is_listed(&self.filter.types, kind)
            && (kind != "decision"
                || is_listed(&self.filter.decisions, event.reason.decision().as_str()))
    }

    /// Waits for an event that passes the filter. It can be cancelled.
    pub async fn next_page(&self) -> Result<Page, StoreError> {
        let mut news = self.store.subscribe();
        loop {
            news.mark_unchanged();
            let position = lock(&self.progress).position;
            let mut events = self
                .store
                .read_bulk(move |db| db.events_after(position, PAGE))
                .await?;
            let Some(through) = events.last().map(|it| it.number) else {
                tokio::select! {
                    Ok(()) = news.changed() => {}
                    () = self.moved.notified() => {}
                }
                continue;
            };
            events.retain(|it| self.wants(it));
            let mut page = Page {
                events,
                position,
                through,
                read_at: Instant::now(),
            };
            if !page.events.is_empty() {
                return Ok(page);
            }
            self.advance(&mut page, through);
        }
    }

    /// False if the position was moved meanwhile.
    fn advance(&self, page: &mut Page, to: EventNumber) -> bool {
        let mut progress = lock(&self.progress);
        let is_current = progress.position == page.position;
        if is_current {
            (progress.position, page.position) = (to, to);
        }
        is_current
    }

    /// Notes that the first `count` events have been taken. Returns whether to go on with the page.
    pub fn confirm(&self, page: &mut Page, count: usize) -> bool {
        let last = page.events.drain(..count).next_back().map(|it| it.number);
        lock(&self.progress).delivered_at = Some(Timestamp::now());
        self.clear_failure();
        let to = last
            .filter(|_| !page.events.is_empty())
            .unwrap_or(page.through);
        self.advance(page, to) && !page.events.is_empty() && page.read_at.elapsed() < MAX_PAGE_AGE
    }

    pub fn clear_failure(&self) {
        let mut progress = lock(&self.progress);
        progress.failures = 0;
        if progress.failure.take().is_some() {
            tracing::info!("{} takes events again", self.name);
        }
    }

    pub fn seek(&self, position: EventNumber) {
        lock(&self.progress).position = position;
        self.moved.notify_one();
    }

    pub async fn save(&self) -> Result<(), StoreError> {
        let Progress {
            position, saved, ..
        } = *lock(&self.progress);
        if position != saved {
            let name = self.name.clone();
            self.store
                .write(move |db| positions::save(db, name, position))
                .await?;
            lock(&self.progress).saved = position;
        }
        Ok(())
    }

    /// Runs `deliver` again after each failure, without end, since giving up would lose an event.
    pub async fn keep_trying(&self, deliver: impl AsyncFn() -> Result<()>) {
        loop {
            let Err(error) = deliver().await else {
                continue;
            };
            let cause = format!("{error:#}");
            let failures = {
                let mut progress = lock(&self.progress);
                if progress.failure.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::warn!("events wait for {}: {cause}", self.name);
                }
                progress.failures = progress.failures.saturating_add(1);
                progress.failures
            };
            let backoff = MAX_DELAY.min(FIRST_DELAY * (1 << (failures - 1).min(8)));
            let asked = error
                .downcast_ref()
                .map_or(Duration::ZERO, |RetryAfter(it)| *it);
            let delay = asked.max(backoff.mul_f32(1.0 - fastrand::f32() / 4.0));
            let _ = timeout(delay, self.moved.notified()).await;
        }
    }
}

fn is_listed(list: &[String], item: &str) -> bool {
    list.is_empty() || list.iter().any(|it| it == item)
}

#[cfg(test)]
mod tests {
    use menshen_access::{Decision, Reason};

    #[test]
    fn the_config_knows_every_type_and_decision() {
        assert_eq!(
            Vec::from_iter(Reason::event_types()),
            proxy_config::EVENT_TYPES
        );
        let choices = "".parse::<Decision>().unwrap_err().to_string();
        assert!(
            choices.ends_with(&format!("use {}", proxy_config::DECISIONS.join(", "))),
            "{choices}"
        );
    }
}
