//! Writes the batches that edges upload to the centre's store.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{Message, stream};
use futures_util::StreamExt;
use menshen_access::Faces;
use menshen_store::StoreError;
use menshen_store::fleet::{Journal, JournalRows};
use tokio::sync::Semaphore;

use super::CentreTasks;
use crate::bus;
use crate::crypto::Label;
use crate::wire::{Batch, BatchPayload};

const CHUNK_SIZE: usize = 32;

impl CentreTasks<'_> {
    pub(super) async fn archive(&self) -> Result<()> {
        // Edges resend whatever these limits drop.
        let stream = self.jetstream.get_or_create_stream(stream::Config {
            name: bus::UPLOAD_STREAM.to_owned(),
            subjects: vec!["menshen.up.*.*".to_owned()],
            retention: stream::RetentionPolicy::WorkQueue,
            max_messages_per_subject: 256,
            max_age: Duration::from_secs(600),
            max_bytes: 256 << 20,
            num_replicas: self.centre.settings.replicas,
            ..Default::default()
        });
        let config = pull::Config {
            durable_name: Some("centre".to_owned()),
            ..Default::default()
        };
        let stream = stream.await?;
        self.ensure_replica_count(&stream).await;
        let consumer = stream.get_or_create_consumer("centre", config).await?;
        // Limits the rows that an urgent write, such as a suspension, can queue behind.
        let rows = Semaphore::new(JournalRows::MAX_ROWS as usize);
        let mut chunks = bus::messages(&consumer, 2 * CHUNK_SIZE)
            .await?
            .ready_chunks(CHUNK_SIZE);
        while let Some(chunk) = chunks.next().await {
            let messages = chunk.into_iter().collect::<Result<Vec<_>, _>>()?;
            // The store's write queue keeps each journal in order, and a chunk shares its fsyncs.
            let each = messages.iter().map(async |message| {
                let result = self.archive_batch(message, &rows).await;
                // Deleting a message overwrites its frames on NATS's disk; an ack would not.
                let is_overwritten = match (&result, message.info()) {
                    (Ok(Journal::Kept), Ok(info)) => {
                        stream.delete_message(info.stream_sequence).await.is_ok()
                    }
                    _ => false,
                };
                if let Err(error) = result {
                    self.reject(&message.subject, error);
                }
                if !is_overwritten {
                    let _ = message.ack().await;
                }
            });
            futures_util::future::join_all(each).await;
        }
        bail!("the stream ended")
    }

    async fn archive_batch(&self, message: &Message, row_permits: &Semaphore) -> Result<Journal> {
        let services = &self.centre.services;
        let (node, campus) = self.lookup_sender("up", &message.subject).await?;
        anyhow::ensure!(!node.revoked, "that edge has been revoked");
        let channel = self.centre.keys.channel(
            &node.public_key.context("that edge has not joined")?,
            node.serial,
        )?;
        let Batch {
            journal,
            after,
            through,
            mut load,
        } = channel.open(Label::Batch, &message.payload)?;
        tracing::debug!(edge = %node.id, after, through = through.number, "received a batch");
        let mut frames = None;
        match &mut load {
            BatchPayload::Usage(first_serial, lines) => {
                let usage_source = super::usage_source(&node, *first_serial);
                let (telemetry, lines) = (services.telemetry.clone(), std::mem::take(lines));
                tokio::task::spawn_blocking(move || telemetry.archive_usage(usage_source, &lines))
                    .await??;
            }
            BatchPayload::Kept(kept) if campus.faces != Faces::Pinned => {
                let own = kept.take_frames();
                if !own.is_empty() {
                    frames = Some(services.store.spool(own).await?);
                }
            }
            _ => {}
        }
        let storage = self
            .handles
            .builder
            .borrow()
            .config
            .recognition
            .capture_storage;
        let rows = match &load {
            BatchPayload::Events(rows) | BatchPayload::Audit(rows) => {
                rows.count().min(JournalRows::MAX_ROWS as usize)
            }
            _ => 1,
        };
        let _permit = row_permits.acquire_many(rows as u32).await?;
        let forged = services.store.write(move |db| {
            // The edge sends it again behind those that were lost, so that the feed keeps its order.
            if journal == Journal::Events
                && after > db.archived_positions(node.serial)?[journal as usize].number
            {
                return Ok(0);
            }
            let forged = match (load, frames) {
                (BatchPayload::Events(rows), _) => db.archive_events(&node, rows)?,
                (BatchPayload::Audit(rows), _) => db.archive_audit(&node, rows).map(|()| 0)?,
                (BatchPayload::Kept(kept), Some(frames)) => db
                    .archive_retained(&node, *kept, frames, storage)
                    .map(|()| 0)?,
                _ => 0,
            };
            db.advance_archived(node.serial, journal, after, through)?;
            Ok::<_, StoreError>(forged)
        });
        match forged.await? {
            0 => Ok(journal),
            count => bail!("{count} of its events are of another campus's doors"),
        }
    }
}
