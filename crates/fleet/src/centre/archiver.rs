//! Writes the batches that edges upload to the centre's store.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{Message, stream};
use futures_util::StreamExt;
use menshen_access::{Digest, Faces};
use menshen_store::StoreError;
use menshen_store::fleet::{Journal, Rows};
use tokio::sync::Semaphore;

use super::Work;
use crate::bus;
use crate::crypto::Label;
use crate::wire::{Batch, Load};

const AT_ONCE: usize = 32;

impl Work<'_> {
    pub(super) async fn archive(&self) -> Result<()> {
        // Edges resend whatever these limits drop.
        let stream = self.jetstream.get_or_create_stream(stream::Config {
            name: bus::UP.to_owned(),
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
        self.keep_replicas(&stream).await;
        let consumer = stream.get_or_create_consumer("centre", config).await?;
        // Limits the rows that an urgent write, such as a suspension, can queue behind.
        let rows = Semaphore::new(Rows::MOST as usize);
        let mut chunks = bus::messages(&consumer, 2 * AT_ONCE)
            .await?
            .ready_chunks(AT_ONCE);
        while let Some(chunk) = chunks.next().await {
            let messages = chunk.into_iter().collect::<Result<Vec<_>, _>>()?;
            // The store's write queue keeps each journal in order, and a chunk shares its fsyncs.
            let each = messages.iter().map(async |message| {
                let taken = self.take(message, &rows).await;
                // Deleting a message overwrites its frames on NATS's disk; an ack would not.
                let is_overwritten = match (&taken, message.info()) {
                    (Ok(Journal::Kept), Ok(info)) => {
                        stream.delete_message(info.stream_sequence).await.is_ok()
                    }
                    _ => false,
                };
                if let Err(error) = taken {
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

    async fn take(&self, message: &Message, room: &Semaphore) -> Result<Journal> {
        let parts = &self.centre.parts;
        let (member, campus) = self.sender("up", &message.subject).await?;
        anyhow::ensure!(!member.revoked, "that edge has been revoked");
        let channel = self.centre.secrets.channel(
            &member.public_key.context("that edge has not joined")?,
            member.serial,
        )?;
        let Batch {
            journal,
            after,
            through,
            mut load,
        } = channel.open(Label::Batch, &message.payload)?;
        tracing::debug!(edge = %member.id, after, through = through.number, "received a batch");
        let mut frames = None;
        match &mut load {
            Load::Usage(first_serial, lines) => {
                let hash = Digest::of([
                    member.campus.as_str().as_bytes(),
                    &first_serial.to_be_bytes(),
                ])
                .0;
                let node = u32::from_be_bytes([hash[0], hash[1], hash[2], hash[3] | 1]);
                let (telemetry, lines) = (parts.telemetry.clone(), std::mem::take(lines));
                tokio::task::spawn_blocking(move || telemetry.archive_usage(node, &lines))
                    .await??;
            }
            Load::Kept(kept) if campus.faces != Faces::Pinned => {
                let own = kept.take_frames();
                if !own.is_empty() {
                    frames = Some(parts.store.spool(own).await?);
                }
            }
            _ => {}
        }
        let storage = self
            .running
            .blueprint
            .borrow()
            .config
            .recognition
            .capture_storage;
        let rows = match &load {
            Load::Events(rows) | Load::Audit(rows) => rows.count().min(Rows::MOST as usize),
            _ => 1,
        };
        let _room = room.acquire_many(rows as u32).await?;
        let forged = parts.store.write(move |db| {
            let forged = match (load, frames) {
                (Load::Events(rows), _) => db.archive_events(&member, rows)?,
                (Load::Audit(rows), _) => db.archive_audit(&member, rows).map(|()| 0)?,
                (Load::Kept(kept), Some(frames)) => db
                    .archive_kept(&member, *kept, frames, storage)
                    .map(|()| 0)?,
                _ => 0,
            };
            db.note_archived(member.serial, journal, after, through)?;
            Ok::<_, StoreError>(forged)
        });
        match forged.await? {
            0 => Ok(journal),
            count => bail!("{count} of its events are of another campus's doors"),
        }
    }
}
