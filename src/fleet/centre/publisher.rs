//! Keeps each campus's stream equal to the store, and makes it again if NATS has lost it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_nats::jetstream::{object_store, stream};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::{Centre, Work, lock};
use crate::fleet::bus;
use crate::people::migration::Plan;
use crate::store::fleet::{Campus, Outgoing};
use crate::store::{CampusId, Db, Digest, Key, StoreError, random};

/// For what the store does not announce.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// How soon a lost stream is noticed with nothing to send.
const CHECK_EVERY: Duration = Duration::from_secs(5);

impl Centre {
    /// It goes on while NATS is down.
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
                    // Every archived event is news too.
                    sleep(LOOK_EVERY / 10).await;
                    let _ = timeout(LOOK_EVERY, news.changed()).await;
                }
                None => {
                    store.write(Db::route_changes).await?;
                    self.routed.notify_one();
                }
            }
        }
    }
}

impl Work<'_> {
    pub(super) async fn publish(&self) -> Result<()> {
        let store = &self.centre.parts.store;
        let mut checked: HashMap<CampusId, ([u8; 32], Instant)> = HashMap::new();
        loop {
            for campus in store.read(Db::campuses).await? {
                if checked
                    .get(&campus.id)
                    .is_none_or(|(key, at)| *key != campus.key || at.elapsed() > CHECK_EVERY)
                {
                    self.check_stream(&campus).await?;
                    checked.insert(campus.id, (campus.key, Instant::now()));
                }
            }
            let (campuses, page) = store
                .read_bulk(|db| Ok::<_, StoreError>((db.campuses()?, db.unsent()?)))
                .await?;
            let keys = campuses
                .into_iter()
                .filter(|it| checked.get(&it.id).is_some_and(|(key, _)| *key == it.key));
            let keys: HashMap<_, _> = keys
                .map(|it| Ok((it.id, Key::new(&it.key)?)))
                .collect::<Result<_>>()?;
            if page.is_empty() {
                let _ = timeout(LOOK_EVERY, self.centre.routed.notified()).await;
                continue;
            }
            let page = page
                .into_iter()
                .filter_map(|it| Some((keys.get(&it.campus)?, it)));
            let outcomes =
                join_all(page.map(async |(key, it)| self.send(key, &it).await.map(|()| it))).await;
            let (sent, failed): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
            let sent = Vec::from_iter(
                sent.into_iter()
                    .flatten()
                    .map(|it| (it.campus, it.record.replica)),
            );
            store
                .write(move |db| {
                    sent.iter()
                        .try_for_each(|(campus, replica)| db.mark_sent(campus, replica))
                })
                .await?;
            failed.into_iter().try_for_each(|it| it.map(drop))?;
        }
    }

    async fn check_stream(&self, campus: &Campus) -> Result<()> {
        let stream = self.jetstream.get_or_create_stream(stream::Config {
            name: bus::down(&campus.id),
            // It tells a stream that was made again from the one before.
            description: Some(hex::encode(random::<16>()?)),
            subjects: bus::LANES
                .map(|lane| bus::lane(&campus.id, lane, "*"))
                .into(),
            max_messages_per_subject: 1,
            num_replicas: self.centre.settings.replicas,
            ..Default::default()
        });
        let stream = stream
            .await
            .with_context(|| format!("the stream of campus {}", campus.id))?;
        let name = stream
            .cached_info()
            .config
            .description
            .as_deref()
            .unwrap_or_default();
        let (epoch, id) = (
            Digest::of([name.as_bytes(), &campus.key]),
            campus.id.clone(),
        );
        let (store, note) = (
            &self.centre.parts.store,
            format!("published/{}", id.as_str()),
        );
        let name = note.clone();
        if store.read(move |db| db.note(&name)).await? != Some(epoch) {
            store
                .write(move |db| db.send_again(&id).and_then(|()| db.put_note(&note, &epoch)))
                .await?;
        }
        Ok(())
    }

    async fn send(
        &self,
        key: &Key,
        Outgoing {
            campus,
            record,
            is_first,
        }: &Outgoing,
    ) -> Result<()> {
        let secrets = &self.centre.secrets;
        let (subject, sealed) = (
            secrets.subject_of(campus, &record.replica),
            secrets.publish(campus, key, record)?,
        );
        for lane in &bus::LANES[usize::from(!is_first)..] {
            self.jetstream
                .publish(bus::lane(campus, lane, &subject), sealed.clone())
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
