//! Uploads an edge's journals. A row counts as delivered only once the centre has stored it.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use menshen_access::Faces;
use menshen_store::fleet::{Journal, JournalPosition};
use menshen_store::{Db, StoreError};
use tokio::time::sleep;

use super::{EdgeTasks, next_pong};
use crate::retry_forever;
use crate::wire::{Batch, BatchPayload};

/// Events that arrive within this time share a batch.
const BATCH_DELAY: Duration = Duration::from_millis(50);
/// Unconfirmed batches are resent after this many pongs without progress.
const RESEND_AFTER_PONGS: u8 = 3;
const USAGE_INTERVAL: Duration = Duration::from_secs(5);
/// Space reserved for everything in a retained attempt except its frames.
const ATTEMPT_OVERHEAD_BYTES: usize = 8 << 10;
/// Heartbeats queue behind a message, so on a slow link a larger one would drop the connection.
const MAX_ATTEMPT_BYTES: usize = 1 << 20;

/// How far one journal has been sent.
#[derive(Default)]
struct SendWindow {
    confirmed: i64,
    /// The last row number of each unconfirmed batch.
    in_flight: VecDeque<i64>,
    stalled_pongs: u8,
}

impl SendWindow {
    fn sent(&self) -> i64 {
        self.in_flight.back().copied().unwrap_or(self.confirmed)
    }

    fn on_ack(&mut self, confirmed: i64) {
        let is_stuck = confirmed == self.confirmed && !self.in_flight.is_empty();
        self.stalled_pongs = if is_stuck { self.stalled_pongs + 1 } else { 0 };
        if confirmed < self.confirmed || self.stalled_pongs >= RESEND_AFTER_PONGS {
            (self.in_flight, self.stalled_pongs) = Default::default();
        }
        self.in_flight.retain(|end| *end > confirmed);
        self.confirmed = confirmed;
    }
}

impl EdgeTasks<'_> {
    pub(super) async fn upload(&self) {
        let send = |journal, max_in_flight| {
            retry_forever("send records to the centre", async move || {
                self.send_journal(journal, max_in_flight).await
            })
        };
        let usage = retry_forever("send usage to the centre", async || self.send_usage().await);
        tokio::join!(
            send(Journal::Events, 64),
            send(Journal::Audit, 32),
            send(Journal::Kept, 8),
            usage
        );
    }

    async fn confirmed(&self, journal: Journal) -> Result<i64, StoreError> {
        let replica_state = self.edge.services.store.read(Db::replica_state).await?;
        Ok(replica_state.map_or(0, |it| it.archived[journal as usize]))
    }

    async fn send_journal(&self, journal: Journal, max_in_flight: usize) -> Result<()> {
        let store = &self.edge.services.store;
        let mut pongs = self.pongs.subscribe();
        let mut news = store.subscribe();
        let mut window = SendWindow::default();
        let mut faces = next_pong(&mut pongs).await?.faces;
        window.on_ack(self.confirmed(journal).await?);
        loop {
            while window.in_flight.len() < max_in_flight
                && !(journal == Journal::Kept && faces == Faces::Pinned)
            {
                let after = window.sent();
                let max_bytes = self
                    .rpc
                    .max_payload()
                    .min(MAX_ATTEMPT_BYTES)
                    .saturating_sub(ATTEMPT_OVERHEAD_BYTES);
                let Some((load, through)) = store
                    .read_bulk(move |db| next_payload(db, journal, after, max_bytes))
                    .await?
                else {
                    break;
                };
                tracing::debug!(
                    ?journal,
                    after,
                    through = through.number,
                    "sending a batch to the centre"
                );
                window.in_flight.push_back(through.number);
                self.rpc
                    .upload(&Batch {
                        journal,
                        after,
                        through,
                        load,
                    })
                    .await?;
            }
            sleep(BATCH_DELAY).await;
            tokio::select! {
                pong = next_pong(&mut pongs) => {
                    faces = pong?.faces;
                    window.on_ack(self.confirmed(journal).await?);
                }
                _ = news.changed(), if journal == Journal::Events => {}
            }
        }
    }

    /// Each minute's usage is resent until that minute is two minutes old.
    async fn send_usage(&self) -> Result<()> {
        let mut pongs = self.pongs.subscribe();
        loop {
            next_pong(&mut pongs).await?;
            let after = self.confirmed(Journal::Usage).await?;
            let telemetry = self.edge.services.telemetry.clone();
            let closed = Timestamp::now().as_second() / 60 - 2;
            let lines = tokio::task::spawn_blocking(move || telemetry.usage_after(after)).await??;
            if let Some(last) = lines.last() {
                let through = JournalPosition {
                    number: last.minute.min(closed).max(after),
                    ..JournalPosition::default()
                };
                let load = BatchPayload::Usage(self.identity.first_serial, lines);
                self.rpc
                    .upload(&Batch {
                        journal: Journal::Usage,
                        after,
                        through,
                        load,
                    })
                    .await?;
            }
            sleep(USAGE_INTERVAL).await;
        }
    }
}

fn next_payload(
    db: &Db,
    journal: Journal,
    after: i64,
    max_bytes: usize,
) -> Result<Option<(BatchPayload, JournalPosition)>, StoreError> {
    Ok(match journal {
        Journal::Events => db
            .rows_after(journal, after)?
            .map(|(rows, end)| (BatchPayload::Events(rows), end)),
        Journal::Audit => db
            .rows_after(journal, after)?
            .map(|(rows, end)| (BatchPayload::Audit(rows), end)),
        Journal::Kept => db
            .retained_after(after, max_bytes)?
            .map(|(kept, end)| (BatchPayload::Kept(kept.into()), end)),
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
            let (mut window, mut centre, mut rows) = (SendWindow::default(), 0, std::collections::BTreeSet::new());
            let mut faults = faults.into_iter();
            for _ in 0..300 {
                while window.in_flight.len() < 4 && window.sent() < 30 {
                    let after = window.sent();
                    window.in_flight.push_back(after + 1);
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
                window.on_ack(centre);
                prop_assert!((1..=window.confirmed).all(|row| rows.contains(&row)));
            }
            prop_assert_eq!(window.confirmed, 30);
        }
    }
}
