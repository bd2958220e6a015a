//! The `watch` stream: a gate's settings and orders and, with the `offline` right, its replica and
//! each change to it.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use menshen_access::{Digest, Gate, PersonKey, Right, Template, Zone};
use menshen_exchange::headers::names::CONTENT_TYPE;
use menshen_exchange::{Body, Response};
use menshen_gate_protocol::wire::{GateConfig, WATCH_HEARTBEAT, WatchItem, WatchPage, WatchUpdate};
use menshen_recognition::{Recognizer, Snapshot, centroid};
use menshen_runtime::memory_budget::Reservation;
use menshen_store::{Db, GalleryFilter, StoreError};
use tokio::time::{Instant, timeout_at};

use super::DeviceApi;
use crate::response::json;
use crate::{Feed, GateError};

/// The epoch of the gate's replica, and the last change applied to it.
type Cursor = (String, i64);

struct Watch {
    device_api: DeviceApi,
    feed: Feed,
    changes: tokio::sync::watch::Receiver<()>,
    token_hash: Digest,
    checks_pins: bool,
    /// `None` for a gate that has no replica.
    cursor: Option<Cursor>,
    /// People outside the zone who changed up to this number were already in the gallery when their
    /// look-alikes were sent.
    look_alikes_through: i64,
    /// The last change sent, once the gate has caught up.
    sent_through: Option<i64>,
    gate_config: Option<GateConfig>,
    heartbeat_at: Instant,
    _slot: Reservation,
}

struct ZoneFaces<'a> {
    recognizer: Option<&'a Recognizer>,
    snapshot: &'a Snapshot,
    zone: &'a Zone,
    look_alikes_through: i64,
}

impl ZoneFaces<'_> {
    /// The person's centroid for each model, and anyone else it matches. Look-alikes are searched
    /// for only if the zone excludes part of its campus.
    fn faces_and_look_alike(
        &self,
        person: PersonKey,
        templates: &[Template],
    ) -> (Vec<Template>, Option<PersonKey>) {
        let Some(recognizer) = self.recognizer else {
            return Default::default();
        };
        let faces = recognizer
            .deciding_models()
            .into_iter()
            .map(|model| Template {
                vector: centroid(templates.iter().filter(|it| it.model == *model)),
                model: model.clone(),
            });
        let faces = Vec::from_iter(faces.filter(|face| !face.vector.is_empty()));
        let other = (faces.iter().filter(|_| !self.zone.groups.is_empty()))
            .find_map(|face| recognizer.look_alike_of(person, face, self.zone, self.snapshot));
        (faces, other)
    }
}

impl GalleryFilter for ZoneFaces<'_> {
    fn faces(&self, person: PersonKey, templates: &[Template]) -> Vec<Template> {
        match self.faces_and_look_alike(person, templates) {
            (faces, None) => faces,
            _ => Vec::new(),
        }
    }

    fn look_alike(
        &self,
        outsider: PersonKey,
        change: i64,
        templates: &[Template],
    ) -> Option<PersonKey> {
        (change > self.look_alikes_through)
            .then(|| self.faces_and_look_alike(outsider, templates))?
            .1
    }
}

impl DeviceApi {
    pub(super) fn watch(
        &self,
        (gate, checks_pins): (Gate, bool),
        cursor: Option<Cursor>,
        feed: &Feed,
    ) -> Result<Response, GateError> {
        let holder = self
            .snapshot
            .read(|now| now.gate_usage(gate.key, |it| &it.watches));
        let mut slot = self.watch_slots.reservation_for(holder);
        if !slot.grow(1) {
            return Err(GateError::Overloaded);
        }
        let watch = Watch {
            device_api: self.clone(),
            changes: feed.changes(),
            feed: feed.clone(),
            token_hash: gate.token_hash,
            look_alikes_through: 0,
            sent_through: None,
            gate_config: None,
            heartbeat_at: Instant::now(),
            _slot: slot,
            checks_pins,
            cursor,
        };
        let lines = futures_util::stream::unfold(watch, async |mut watch| {
            Some((watch.next().await?, watch))
        });
        let mut response = Response::new(Body::stream(lines));
        response
            .headers_mut()
            .insert(CONTENT_TYPE, "application/x-ndjson");
        Ok(response)
    }
}

impl Watch {
    /// The stream ends when the gate is revoked or the node drains.
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            while self.sent_through == Some(self.device_api.snapshot.read(Snapshot::as_of).0)
                && Instant::now() < self.heartbeat_at
            {
                tokio::select! {
                    () = self.feed.draining() => return None,
                    _ = timeout_at(self.heartbeat_at, self.changes.changed()) => {}
                }
            }
            let snapshot = self.device_api.snapshot.load();
            let gate = snapshot.gate(&self.token_hash)?.clone();
            let read = self.read_update(gate, snapshot).await;
            let update = read
                .inspect_err(|error| tracing::error!("a gate's watch ended: {error}"))
                .ok()??;
            let has_items = update
                .page
                .as_ref()
                .is_some_and(|page| !page.items.is_empty());
            if has_items
                || Instant::now() >= self.heartbeat_at
                || self.gate_config.as_ref() != Some(&update.terms)
                || update.page.as_ref().is_some_and(|it| it.fresh_at.is_some())
            {
                (self.gate_config, self.heartbeat_at) =
                    (Some(update.terms.clone()), Instant::now() + WATCH_HEARTBEAT);
                return Some((json(&update) + "\n").into());
            }
        }
    }

    async fn read_update(
        &mut self,
        mut gate: Gate,
        snapshot: Arc<Snapshot>,
    ) -> Result<Option<WatchUpdate>, StoreError> {
        let (Some(zone), as_of) = (snapshot.zone(&gate.zone).cloned(), snapshot.as_of()) else {
            return Ok(None);
        };
        if zone.card_and_pin && !self.checks_pins {
            gate.rights.remove(&Right::Offline);
        }
        let (now, recognizer) = (Timestamp::now(), self.device_api.recognizer.get());
        // While the models load, the replica would be rebuilt without its faces.
        let is_loading = matches!(recognizer, Err(menshen_recognition::NoModels::Loading));
        let (store, own) = (&self.device_api.store, zone.clone());
        let (recognizer, clock_step) = (recognizer.ok(), store.clock_jump());
        let time_zone = store.read_bulk(move |db| db.time_zone_of(&own)).await?;
        let offsets = menshen_gate_protocol::utc_offsets::from_time_zone(&time_zone, now);
        let models = Vec::from_iter(
            recognizer
                .iter()
                .flat_map(|it| it.deciding_models())
                .cloned(),
        );
        let epoch_inputs = json(&(
            &self.device_api.store_id,
            gate.key,
            &zone.id,
            &zone.campus,
            &zone.groups,
            zone.false_accept_target,
            &models,
            &offsets,
        ));
        let epoch = hex::encode(&Digest::of([epoch_inputs.as_bytes()]).0[..16]);
        let cursor = self
            .cursor
            .as_ref()
            .filter(|_| gate.rights.contains(&Right::Offline) && !is_loading);
        let after = cursor.map(|(its, after)| if *its == epoch { *after } else { 0 });
        if after == Some(0) {
            self.look_alikes_through = as_of.0;
        }
        let look_alikes_through = self.look_alikes_through;
        let read = self.device_api.store.read_bulk(move |db: &Db| {
            let faces = ZoneFaces {
                recognizer: recognizer.as_deref(),
                snapshot: &snapshot,
                zone: &zone,
                look_alikes_through,
            };
            let page = after
                .map(|after| db.replica_page((&gate, &zone), (after, as_of), &faces))
                .transpose()?;
            // An edge reports the age of its own replica.
            let fresh_at = db
                .replica_state()?
                .map_or(Some(now), |it| it.fresh_at.map(|it| it.min(now)));
            let gate_config = GateConfig {
                campus_people: (models.iter())
                    .filter_map(|it| Some(snapshot.gallery(it, &zone.campus)?.people()))
                    .max()
                    .unwrap_or(0),
                campus_fit: recognizer.and_then(|it| it.campus_fit(&zone.campus, &snapshot)),
                model: models.first().cloned(),
                fallback_model: models.get(1).cloned(),
                time_zone: time_zone.iana_name().map(str::to_owned),
                utc_offset: time_zone.to_offset(now).seconds(),
                code_key: db.code_key()?,
                offsets,
                gate,
                zone,
            };
            let page = page.map(|(items, through)| WatchPage {
                items: items
                    .into_iter()
                    .map(|it| WatchItem::new(it, &gate_config))
                    .collect(),
                fresh_at: fresh_at.filter(|_| through >= as_of.0),
                epoch,
                through,
            });
            Ok::<_, StoreError>(WatchUpdate {
                now,
                clock_step,
                terms: gate_config,
                page,
            })
        });
        let update = read.await?;
        self.sent_through = update
            .page
            .as_ref()
            .is_none_or(|page| page.through >= as_of.0)
            .then_some(as_of.0);
        if let Some(page) = &update.page {
            self.cursor = Some((page.epoch.clone(), page.through));
        }
        Ok(Some(update))
    }
}
