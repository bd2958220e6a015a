//! Uploads an edge's journals. A row counts as delivered only once the centre has stored it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::Faces;
use menshen_store::fleet::{Journal, Mark};
use menshen_store::{Db, StoreError};
use tokio::time::sleep;

use super::{Work, next_pong};
use crate::keep_trying;
use crate::wire::{Batch, Load};

/// Events that arrive within this time share a batch.
const GATHER: Duration = Duration::from_millis(50);
/// Unconfirmed batches are resent after this many pongs without progress.
const PATIENCE: u8 = 3;
const USAGE_EVERY: Duration = Duration::from_secs(5);
/// Space reserved for everything in a retained attempt except its frames.
const KEPT_HEAD: usize = 8 << 10;
/// Heartbeats queue behind a message, so on a slow link a larger one would drop the connection.
const MOST_KEPT: usize = 1 << 20;

/// How far one journal has been sent.
#[derive(Default)]
struct Window {
    confirmed: i64,
    /// The last row number of each unconfirmed batch.
    flying: VecDeque<i64>,
    waited: u8,
}

impl Window {
    fn sent(&self) -> i64 {
        self.flying.back().copied().unwrap_or(self.confirmed)
    }

    fn hear(&mut self, confirmed: i64) {
        let is_stuck = confirmed == self.confirmed && !self.flying.is_empty();
        self.waited = if is_stuck { self.waited + 1 } else { 0 };
        if confirmed < self.confirmed || self.waited >= PATIENCE {
            (self.flying, self.waited) = Default::default();
        }
        self.flying.retain(|end| *end > confirmed);
        self.confirmed = confirmed;
    }
}

impl Work<'_> {
    pub(super) async fn upload(&self) {
        let send = |journal, most| {
            keep_trying("send records to the centre", async move || {
                self.send_journal(journal, most).await
            })
        };
        let usage = keep_trying("send usage to the centre", async || self.send_usage().await);
        tokio::join!(
            send(Journal::Events, 64),
            send(Journal::Audit, 32),
            send(Journal::Kept, 8),
            usage
        );
    }

    async fn confirmed(&self, journal: Journal) -> Result<i64, StoreError> {
        let footing = self.edge.parts.store.read(Db::footing).await?;
        Ok(footing.map_or(0, |it| it.archived[journal as usize]))
    }

    async fn send_journal(&self, journal: Journal, most: usize) -> Result<()> {
        let store = &self.edge.parts.store;
        let (mut heard, mut news, mut window) =
            (self.heard.subscribe(), store.news(), Window::default());
        let mut faces = next_pong(&mut heard).await?.faces;
        window.hear(self.confirmed(journal).await?);
        loop {
            while window.flying.len() < most
                && !(journal == Journal::Kept && faces == Faces::Pinned)
            {
                let (after, room) = (
                    window.sent(),
                    self.line
                        .max_payload()
                        .min(MOST_KEPT)
                        .saturating_sub(KEPT_HEAD),
                );
                let Some((load, through)) = store
                    .read_bulk(move |db| page(db, journal, after, room))
                    .await?
                else {
                    break;
                };
                tracing::debug!(after, through = through.number, "sending a batch to the centre");
                window.flying.push_back(through.number);
                self.line
                    .send(&Batch {
                        journal,
                        after,
                        through,
                        load,
                    })
                    .await?;
            }
            sleep(GATHER).await;
            tokio::select! {
                pong = next_pong(&mut heard) => {
                    faces = pong?.faces;
                    window.hear(self.confirmed(journal).await?);
                }
                _ = news.changed(), if journal == Journal::Events => {}
            }
        }
    }

    /// Each minute's usage is resent until that minute is two minutes old.
    async fn send_usage(&self) -> Result<()> {
        let mut heard = self.heard.subscribe();
        loop {
            next_pong(&mut heard).await?;
            let (after, telemetry) = (
                self.confirmed(Journal::Usage).await?,
                self.edge.parts.telemetry.clone(),
            );
            let closed = Timestamp::now().as_second() / 60 - 2;
            let lines = tokio::task::spawn_blocking(move || telemetry.usage_after(after)).await??;
            if let Some(last) = lines.last() {
                let through = Mark {
                    number: last.minute.min(closed).max(after),
                    ..Mark::default()
                };
                let load = Load::Usage(self.identity.first_serial, lines);
                self.line
                    .send(&Batch {
                        journal: Journal::Usage,
                        after,
                        through,
                        load,
                    })
                    .await?;
            }
            sleep(USAGE_EVERY).await;
        }
    }
}

fn page(
    db: &Db,
    journal: Journal,
    after: i64,
    room: usize,
) -> Result<Option<(Load, Mark)>, StoreError> {
    Ok(match journal {
        Journal::Events => db
            .rows_after(journal, after)?
            .map(|(rows, end)| (Load::Events(rows), end)),
        Journal::Audit => db
            .rows_after(journal, after)?
            .map(|(rows, end)| (Load::Audit(rows), end)),
        Journal::Kept => db
            .kept_after(after, room)?
            .map(|(kept, end)| (Load::Kept(kept.into()), end)),
        Journal::Usage => None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(menshen_testing::seeded())]

        /// The centre ends up with every row, despite lost batches and restores from backup.
        #[test]
        fn every_row_arrives(faults in prop::collection::vec(0..4u8, 0..60)) {
            let (mut window, mut centre, mut rows) = (Window::default(), 0, std::collections::BTreeSet::new());
            let mut faults = faults.into_iter();
            for _ in 0..300 {
                while window.flying.len() < 4 && window.sent() < 30 {
                    let after = window.sent();
                    window.flying.push_back(after + 1);
                    match faults.next() {
                        Some(0) => {}
                        Some(1) => {
                            centre /= 2;
                            rows.retain(|row| *row <= centre);
                        }
                        _ => {
                            rows.insert(after + 1);
                            centre = if after <= centre { after + 1 } else { centre };
                        }
                    }
                }
                window.hear(centre);
                prop_assert!((1..=window.confirmed).all(|row| rows.contains(&row)));
            }
            prop_assert_eq!(window.confirmed, 30);
        }
    }
}
