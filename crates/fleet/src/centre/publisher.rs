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
use menshen_people::migration::MigrationPlan;
use menshen_store::fleet::{FleetCampus, OutgoingRecord};
use menshen_store::{Db, Key, StoreError, random};
use tokio::time::{sleep, timeout};

use super::{Centre, CentreTasks, lock};
use crate::{bus, retry_forever};

/// For changes that the store sends no notification of.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Bounds how long a lost stream goes unnoticed while there is nothing to send.
const STREAM_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// Description prefix of streams in which old versions of people are overwritten on disk.
const SECURE_DELETE_PREFIX: &str = "overwritten-";
/// A clustered stream is recreated no sooner than this.
const MIN_AGE_TO_RECREATE: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

impl Centre {
    /// Keeps running while NATS is down.
    pub(super) async fn route_changes(&self) -> Result<()> {
        let (store, mut news) = (&self.services.store, self.services.store.subscribe());
        loop {
            let at = Instant::now();
            match store
                .read(|db| db.is_routed()?.then(|| db.checksums()).transpose())
                .await?
            {
                Some(tallies) => {
                    for (campus, tally) in tallies {
                        lock(&self.registry).record_checksum(&campus, tally, at);
                    }
                    // Debounce, because every archived event also triggers a notification.
                    sleep(POLL_INTERVAL / 10).await;
                    let _ = timeout(POLL_INTERVAL, news.changed()).await;
                }
                None => {
                    store.write(Db::route_changes).await?;
                    self.records_routed.send_replace(());
                }
            }
        }
    }
}

impl CentreTasks<'_> {
    /// Campuses are published independently, so a broken stream blocks only its own campus.
    pub(super) async fn publish(&self) -> Result<()> {
        let (mut known, mut handles) = (HashSet::new(), FuturesUnordered::new());
        loop {
            for FleetCampus { id, .. } in self.centre.services.store.read(Db::campuses).await? {
                if known.insert(id.clone()) {
                    handles.push(async move {
                        let job = format!("publish the changes of campus {id}");
                        retry_forever(&job, async || self.publish_campus(&id).await).await
                    });
                }
            }
            tokio::select! {
                Some(()) = handles.next() => {}
                () = sleep(POLL_INTERVAL) => {}
            }
        }
    }

    async fn publish_campus(&self, id: &CampusId) -> Result<()> {
        let store = &self.centre.services.store;
        let mut routed = self.centre.records_routed.subscribe();
        let mut checked: Option<(Stream, [u8; 32], Instant)> = None;
        loop {
            let wanted = id.clone();
            let read = store.read_bulk(move |db| {
                let campus = db.campus_or_new(&wanted)?;
                Ok::<_, StoreError>((db.unsent(&campus)?, campus))
            });
            let (page, campus) = read.await?;
            let stream = match &checked {
                Some((stream, key, at))
                    if *key == campus.key && at.elapsed() < STREAM_CHECK_INTERVAL =>
                {
                    stream
                }
                _ => {
                    let stream = self.ensure_stream(&campus, page.is_empty()).await?;
                    checked = Some((stream, campus.key, Instant::now()));
                    continue;
                }
            };
            if page.is_empty() {
                let _ = timeout(POLL_INTERVAL, routed.changed()).await;
                continue;
            }
            let key = Key::new(&campus.key)?;
            let outcomes = join_all(
                page.iter()
                    .map(|it| self.publish_record(stream, (id, &key), it)),
            )
            .await;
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

    async fn ensure_stream(&self, campus: &FleetCampus, is_idle: bool) -> Result<Stream> {
        let (store, id) = (&self.centre.services.store, campus.id.clone());
        let config = stream::Config {
            name: bus::replication_stream(&id),
            // The random part distinguishes a recreated stream from its predecessor.
            description: Some(format!(
                "{SECURE_DELETE_PREFIX}{}",
                hex::encode(random::<16>()?)
            )),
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
        self.ensure_replica_count(&stream).await;
        let name = stream
            .cached_info()
            .config
            .description
            .as_deref()
            .unwrap_or_default();
        let epoch = Digest::of([name.as_bytes(), &campus.key]);
        let note = format!("published/{}", id.as_str());
        let name = note.clone();
        if store.read(move |db| db.kv_get(&name)).await? != Some(epoch) {
            store
                .write(move |db| {
                    db.mark_all_unsent(&id)
                        .and_then(|()| db.kv_put(&note, &epoch))
                })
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
            .is_some_and(|it| it.starts_with(SECURE_DELETE_PREFIX));
        let made_at = jiff::Timestamp::from_second(info.created.unix_timestamp())?;
        if is_old
            || info.config.num_replicas < 2
            || made_at + MIN_AGE_TO_RECREATE > jiff::Timestamp::now()
        {
            return Ok(is_old);
        }
        let campus = campus.clone();
        Ok(self
            .centre
            .services
            .store
            .read_bulk(move |db| db.has_restricted_since(&campus, made_at))
            .await?)
    }

    /// Otherwise a stream keeps the replica count that it was created with.
    pub(super) async fn ensure_replica_count(&self, stream: &Stream) {
        let mut config = stream.cached_info().config.clone();
        let wanted = self.centre.settings.replicas;
        if std::mem::replace(&mut config.num_replicas, wanted) != wanted
            && let Err(error) = self.jetstream.update_stream(&config).await
            && self.log_throttle.allows()
        {
            tracing::error!(
                "NATS does not keep {} on {wanted} servers: {error}",
                config.name
            );
        }
    }

    async fn publish_record(
        &self,
        stream: &Stream,
        (campus, key): (&CampusId, &Key),
        OutgoingRecord {
            record,
            is_urgent: is_first,
        }: &OutgoingRecord,
    ) -> Result<()> {
        let secrets = &self.centre.keys;
        let name = secrets.record_subject(campus, &record.replica);
        let sealed = secrets.seal_record(campus, key, record)?;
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
        let services = &self.centre.services;
        loop {
            let plan = services.store.read(MigrationPlan::load).await?;
            for uploaded in [plan.active, plan.target].into_iter().flatten() {
                let bucket = match self.jetstream.get_object_store(bus::MODELS_BUCKET).await {
                    Ok(bucket) => bucket,
                    Err(_) => {
                        let (bucket, num_replicas) =
                            (bus::MODELS_BUCKET.to_owned(), self.centre.settings.replicas);
                        self.jetstream
                            .create_object_store(object_store::Config {
                                bucket,
                                num_replicas,
                                ..Default::default()
                            })
                            .await?
                    }
                };
                self.ensure_replica_count(
                    &self
                        .jetstream
                        .get_stream(format!("OBJ_{}", bus::MODELS_BUCKET))
                        .await?,
                )
                .await;
                if bucket.info(&uploaded.sha256).await.is_err() {
                    let file = services.migration.file(&uploaded.sha256)?;
                    let bytes = tokio::task::spawn_blocking(|| std::fs::read(file)).await??;
                    bucket.put(&*uploaded.sha256, &mut &bytes[..]).await?;
                }
            }
            sleep(STREAM_CHECK_INTERVAL / 2).await;
        }
    }
}
