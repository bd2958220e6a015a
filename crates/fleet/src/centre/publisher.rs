//! Keeps each campus's stream in sync with the store, and recreates the stream if NATS loses it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{object_store, stream};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use menshen_access::{CampusId, Digest, RecordKind};
use menshen_people::migration::Plan;
use menshen_store::fleet::{Campus, Outgoing};
use menshen_store::{Db, Key, StoreError, random};
use tokio::time::{sleep, timeout};

use super::{Centre, Work, lock};
use crate::{bus, keep_trying};

/// For changes that the store sends no notification of.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Bounds how long a lost stream goes unnoticed while there is nothing to send.
const CHECK_EVERY: Duration = Duration::from_secs(5);
/// Description prefix of streams in which old versions of people are overwritten on disk.
const OVERWRITTEN: &str = "overwritten-";
/// A clustered stream is recreated no sooner than this.
const RENEW_AFTER: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

impl Centre {
    /// Keeps running while NATS is down.
    pub(super) async fn route(&self) -> Result<()> {
        let (store, mut news) = (&self.parts.store, self.parts.store.news());
        loop {
            let at = Instant::now();
            match store
                .read(|db| db.is_routed()?.then(|| db.tallies()).transpose())
                .await?
            {
                Some(tallies) => {
                    for (campus, tally) in tallies {
                        lock(&self.roll).note_current(&campus, tally, at);
                    }
                    // Debounce, because every archived event also triggers a notification.
                    sleep(LOOK_EVERY / 10).await;
                    let _ = timeout(LOOK_EVERY, news.changed()).await;
                }
                None => {
                    store.write(Db::route_changes).await?;
                    self.routed.send_replace(());
                }
            }
        }
    }
}

impl Work<'_> {
    /// Campuses are published independently, so a broken stream blocks only its own campus.
    pub(super) async fn publish(&self) -> Result<()> {
        let (mut known, mut running) = (HashSet::new(), FuturesUnordered::new());
        loop {
            for Campus { id, .. } in self.centre.parts.store.read(Db::campuses).await? {
                if known.insert(id.clone()) {
                    running.push(async move {
                        let job = format!("publish the changes of campus {id}");
                        keep_trying(&job, async || self.publish_to(&id).await).await
                    });
                }
            }
            tokio::select! {
                Some(()) = running.next() => {}
                () = sleep(LOOK_EVERY) => {}
            }
        }
    }

    async fn publish_to(&self, id: &CampusId) -> Result<()> {
        let (store, mut routed) = (&self.centre.parts.store, self.centre.routed.subscribe());
        let mut checked: Option<(Stream, [u8; 32], Instant)> = None;
        loop {
            let wanted = id.clone();
            let read = store.read_bulk(move |db| {
                let campus = db.campus_or_new(&wanted)?;
                Ok::<_, StoreError>((db.unsent(&campus)?, campus))
            });
            let (page, campus) = read.await?;
            let stream = match &checked {
                Some((stream, key, at)) if *key == campus.key && at.elapsed() < CHECK_EVERY => {
                    stream
                }
                _ => {
                    let stream = self.check_stream(&campus, page.is_empty()).await?;
                    checked = Some((stream, campus.key, Instant::now()));
                    continue;
                }
            };
            if page.is_empty() {
                let _ = timeout(LOOK_EVERY, routed.changed()).await;
                continue;
            }
            let key = Key::new(&campus.key)?;
            let outcomes = join_all(page.iter().map(|it| self.send(stream, (id, &key), it))).await;
            let sent = page
                .into_iter()
                .zip(&outcomes)
                .filter(|(_, outcome)| outcome.is_ok());
            let sent = Vec::from_iter(sent.map(|(it, _)| it.record.replica));
            store
                .write(move |db| sent.iter().try_for_each(|it| db.mark_sent(&campus.id, it)))
                .await?;
            outcomes.into_iter().try_for_each(|it| it)?;
        }
    }

    async fn check_stream(&self, campus: &Campus, is_idle: bool) -> Result<Stream> {
        let (store, id) = (&self.centre.parts.store, campus.id.clone());
        let config = stream::Config {
            name: bus::down(&id),
            // The random part distinguishes a recreated stream from its predecessor.
            description: Some(format!("{OVERWRITTEN}{}", hex::encode(random::<16>()?))),
            subjects: bus::LANES.map(|lane| bus::lane(&id, lane, "*")).into(),
            max_messages_per_subject: 1,
            num_replicas: self.centre.settings.replicas,
            ..Default::default()
        };
        let mut stream = self.jetstream.get_or_create_stream(config.clone()).await?;
        if is_idle && self.may_hold_erased(&id, stream.cached_info()).await? {
            self.jetstream.delete_stream(&config.name).await?;
            stream = self.jetstream.create_stream(config).await?;
        }
        self.keep_replicas(&stream).await;
        let name = stream
            .cached_info()
            .config
            .description
            .as_deref()
            .unwrap_or_default();
        let (epoch, note) = (
            Digest::of([name.as_bytes(), &campus.key]),
            format!("published/{}", id.as_str()),
        );
        let name = note.clone();
        if store.read(move |db| db.note(&name)).await? != Some(epoch) {
            store
                .write(move |db| db.send_again(&id).and_then(|()| db.put_note(&note, &epoch)))
                .await?;
        }
        Ok(stream)
    }

    /// A NATS cluster keeps a log of published messages until the stream itself is deleted.
    async fn may_hold_erased(&self, campus: &CampusId, info: &stream::Info) -> Result<bool> {
        let is_old = !info
            .config
            .description
            .as_deref()
            .is_some_and(|it| it.starts_with(OVERWRITTEN));
        let made_at = jiff::Timestamp::from_second(info.created.unix_timestamp())?;
        if is_old || info.config.num_replicas < 2 || made_at + RENEW_AFTER > jiff::Timestamp::now()
        {
            return Ok(is_old);
        }
        let campus = campus.clone();
        Ok(self
            .centre
            .parts
            .store
            .read_bulk(move |db| db.has_restricted_since(&campus, made_at))
            .await?)
    }

    /// Otherwise a stream keeps the replica count that it was created with.
    pub(super) async fn keep_replicas(&self, stream: &Stream) {
        let (mut config, wanted) = (
            stream.cached_info().config.clone(),
            self.centre.settings.replicas,
        );
        if std::mem::replace(&mut config.num_replicas, wanted) != wanted
            && let Err(error) = self.jetstream.update_stream(&config).await
            && self.log.allows()
        {
            tracing::error!(
                "NATS does not keep {} on {wanted} servers: {error}",
                config.name
            );
        }
    }

    async fn send(
        &self,
        stream: &Stream,
        (campus, key): (&CampusId, &Key),
        Outgoing { record, is_first }: &Outgoing,
    ) -> Result<()> {
        let secrets = &self.centre.secrets;
        let (name, sealed) = (
            secrets.subject_of(campus, &record.replica),
            secrets.publish(campus, key, record)?,
        );
        for lane in &bus::LANES[usize::from(!is_first)..] {
            let subject = bus::lane(campus, lane, &name);
            // NATS leaves a replaced message on disk, but overwrites a deleted one.
            if matches!(record.replica.kind, RecordKind::Person | RecordKind::Gate) {
                match stream.get_last_raw_message_by_subject(&subject).await {
                    Ok(old) => drop(stream.delete_message(old.sequence).await?),
                    Err(error)
                        if error.kind() == stream::LastRawMessageErrorKind::NoMessageFound => {}
                    Err(error) => return Err(error.into()),
                }
            }
            self.jetstream
                .publish(subject, sealed.clone())
                .await?
                .await?;
        }
        Ok(())
    }

    pub(super) async fn publish_models(&self) -> Result<()> {
        let parts = &self.centre.parts;
        loop {
            let plan = parts.store.read(Plan::of).await?;
            for uploaded in [plan.active, plan.target].into_iter().flatten() {
                let bucket = match self.jetstream.get_object_store(bus::MODELS).await {
                    Ok(bucket) => bucket,
                    Err(_) => {
                        let (bucket, num_replicas) =
                            (bus::MODELS.to_owned(), self.centre.settings.replicas);
                        self.jetstream
                            .create_object_store(object_store::Config {
                                bucket,
                                num_replicas,
                                ..Default::default()
                            })
                            .await?
                    }
                };
                self.keep_replicas(
                    &self
                        .jetstream
                        .get_stream(format!("OBJ_{}", bus::MODELS))
                        .await?,
                )
                .await;
                if bucket.info(&uploaded.sha256).await.is_err() {
                    let file = parts.migration.file(&uploaded.sha256)?;
                    let bytes = tokio::task::spawn_blocking(|| std::fs::read(file)).await??;
                    bucket.put(&*uploaded.sha256, &mut &bytes[..]).await?;
                }
            }
            sleep(CHECK_EVERY / 2).await;
        }
    }
}
