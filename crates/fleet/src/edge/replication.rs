//! Consumes the campus's stream. It holds the latest version of each record, so reading from the
//! start gives a snapshot, and reading on gives the changes.

use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::StreamExt;
use menshen_access::Digest;
use menshen_access::replica::Record;
use menshen_metrics::FLEET_REJECTED;
use menshen_runtime::log::Throttle;
use menshen_store::{Key, StoreError};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::EdgeTasks;
use crate::{bus, crypto, retry_forever};

/// Records per transaction. A gate's write may have to wait for one.
const BATCH_SIZE: usize = 256;
/// Larger, because a new edge serves no gates yet.
const INITIAL_SYNC_BATCH_SIZE: usize = 8192;
const BATCH_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
struct Cursor {
    /// Hash of the stream's random id and the campus key. If it changes, replication restarts.
    epoch: Digest,
    through: u64,
}

struct RecordBatch {
    records: Vec<Record>,
    cursor: Cursor,
    is_last: bool,
}

impl EdgeTasks<'_> {
    pub(super) async fn replicate(&self) {
        let each = bus::LANES.map(async |lane| {
            retry_forever("follow the centre's changes", async || -> Result<()> {
                let mut keys = self.campus_key.subscribe();
                loop {
                    let key = keys.wait_for(Option::is_some).await?.unwrap_or_default();
                    tokio::select! {
                        failed = self.consume_lane(lane, key) => failed?,
                        _ = keys.changed() => {}
                    }
                }
            })
            .await
        });
        futures_util::future::join_all(each).await;
    }

    async fn consume_lane(&self, lane: &'static str, key: [u8; 32]) -> Result<()> {
        let services = &self.edge.services;
        let campus = &self.identity.campus;
        let cursor_key = format!("lane/{lane}");
        let stream = self
            .rpc
            .jetstream
            .get_stream(bus::replication_stream(campus))
            .await?;
        let (info, name) = (stream.cached_info(), cursor_key.clone());
        let epoch = Digest::of([
            info.config
                .description
                .as_deref()
                .unwrap_or_default()
                .as_bytes(),
            &key,
        ]);
        let stored: Option<Cursor> = services.store.read(move |db| db.kv_get(&name)).await?;
        let stored =
            stored.filter(|it| it.epoch == epoch && it.through <= info.state.last_sequence);
        let consumer = stream.create_consumer(pull::Config {
            filter_subject: bus::lane(campus, lane, "*"),
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: stored.map_or(0, |it| it.through) + 1,
            },
            ack_policy: AckPolicy::None,
            inactive_threshold: Duration::from_secs(30),
            memory_storage: true,
            num_replicas: 1,
            ..Default::default()
        });
        let mut messages = bus::messages(&consumer.await?, 4 * BATCH_SIZE)
            .await?
            .peekable();
        let (key, mut count, log) = (Key::new(&key)?, 0, Throttle::default());
        let rejected = services.telemetry.metrics().counter(FLEET_REJECTED, &[]);
        let mut next_batch = async || -> Result<RecordBatch> {
            let (mut records, first) = (Vec::new(), count);
            let most = if self.edge.services.has_synced.load(Ordering::Relaxed) {
                BATCH_SIZE
            } else {
                INITIAL_SYNC_BATCH_SIZE
            };
            loop {
                let message = messages.next().await.context("the stream ended")??;
                let info = message.info().map_err(|error| anyhow!(error))?;
                count += 1;
                ensure!(info.consumer_sequence == count, "NATS dropped a message");
                match crypto::open_record(campus, &key, &self.identity.signer, &message.payload) {
                    Ok(record) => records.extend(record),
                    Err(error) => {
                        rejected.increment();
                        if log.allows() {
                            tracing::warn!("rejected a record: {error:#}");
                        }
                    }
                }
                let cursor = Cursor {
                    epoch,
                    through: info.stream_sequence,
                };
                let is_last = info.pending == 0;
                // A pending message may be replaced before it is delivered, so wait only briefly.
                if is_last
                    || count - first >= most as u64
                    || timeout(BATCH_IDLE_TIMEOUT, Pin::new(&mut messages).peek())
                        .await
                        .is_err()
                {
                    return Ok(RecordBatch {
                        records,
                        cursor,
                        is_last,
                    });
                }
            }
        };
        let mut batch = next_batch().await?;
        loop {
            let applied = async { Ok(self.apply(batch, cursor_key.clone()).await?) };
            batch = tokio::try_join!(applied, next_batch())?.1;
        }
    }

    async fn apply(
        &self,
        RecordBatch {
            records,
            cursor,
            is_last,
        }: RecordBatch,
        cursor_key: String,
    ) -> Result<(), StoreError> {
        let store = &self.edge.services.store;
        store.apply(&self.identity.campus, records).await?;
        if is_last && !self.edge.services.has_synced.load(Ordering::Relaxed) {
            self.ping_now.notify_one();
        }
        store.write(move |db| db.kv_put(&cursor_key, &cursor)).await
    }
}
