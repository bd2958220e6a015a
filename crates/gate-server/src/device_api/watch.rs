//! The `watch` stream: a gate's settings and orders and, with the `offline` right, its replica and
//! each change to it.

use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::CONTENT_TYPE;
use jiff::Timestamp;
use menshen_access::{Digest, Gate, PersonKey, Right, Template, Zone};
use menshen_exchange::{Body, Response};
use menshen_gate_protocol::wire::{Item, NEWS_EVERY, News, Page, Terms};
use menshen_recognition::{Recognizer, Snapshot, centre};
use menshen_runtime::memory_budget::Share;
use menshen_store::{Db, Sieve, StoreError};
use tokio::time::{Instant, timeout_at};

use super::Office;
use crate::response::json;
use crate::{Feed, Refusal};

/// The epoch of the gate's replica, and the last change applied to it.
type Place = (String, i64);

struct Watch {
    office: Office,
    feed: Feed,
    bell: tokio::sync::watch::Receiver<()>,
    token_hash: Digest,
    /// `None` for a gate that has no replica.
    place: Option<Place>,
    /// People outside the zone who changed up to this number were already in the gallery when their
    /// look-alikes were sent.
    vetted: i64,
    /// The last change sent, once the gate has caught up.
    settled: Option<i64>,
    terms: Option<Terms>,
    due: Instant,
    _seat: Share,
}

struct Faces<'a> {
    recognizer: Option<&'a Recognizer>,
    snapshot: &'a Snapshot,
    zone: &'a Zone,
    vetted: i64,
}

impl Faces<'_> {
    /// The person's centroid for each model, and anyone else it matches. Look-alikes are searched
    /// for only if the zone excludes part of its campus.
    fn read(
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
                vector: centre(templates.iter().filter(|it| it.model == *model)),
                model: model.clone(),
            });
        let faces = Vec::from_iter(faces.filter(|face| !face.vector.is_empty()));
        let other = (faces.iter().filter(|_| !self.zone.groups.is_empty()))
            .find_map(|face| recognizer.taken_for(person, face, self.zone, self.snapshot));
        (faces, other)
    }
}

impl Sieve for Faces<'_> {
    fn faces(&self, person: PersonKey, templates: &[Template]) -> Vec<Template> {
        match self.read(person, templates) {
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
        (change > self.vetted)
            .then(|| self.read(outsider, templates))?
            .1
    }
}

impl Office {
    pub(super) fn watch(
        &self,
        gate: Gate,
        place: Option<Place>,
        feed: &Feed,
    ) -> Result<Response, Refusal> {
        let holder = self
            .snapshot
            .read(|now| now.holding(gate.key, |it| &it.watches));
        let mut seat = self.seats.share_of(holder);
        if !seat.grow(1) {
            return Err(Refusal::Overloaded);
        }
        let watch = Watch {
            office: self.clone(),
            bell: feed.bell(),
            feed: feed.clone(),
            token_hash: gate.token_hash,
            vetted: 0,
            settled: None,
            terms: None,
            due: Instant::now(),
            _seat: seat,
            place,
        };
        let lines = futures_util::stream::unfold(watch, async |mut watch| {
            Some((watch.next().await?, watch))
        });
        let mut response = Response::new(Body::stream(lines));
        response.headers_mut().insert(
            CONTENT_TYPE,
            HeaderValue::from_static("application/x-ndjson"),
        );
        Ok(response)
    }
}

impl Watch {
    /// The stream ends when the gate is revoked or the node drains.
    async fn next(&mut self) -> Option<Bytes> {
        loop {
            while self.settled == Some(self.office.snapshot.read(Snapshot::as_of).0)
                && Instant::now() < self.due
            {
                tokio::select! {
                    () = self.feed.ended() => return None,
                    _ = timeout_at(self.due, self.bell.changed()) => {}
                }
            }
            let snapshot = self.office.snapshot.now();
            let gate = snapshot.gate(&self.token_hash)?.clone();
            let read = self.read(gate, snapshot).await;
            let news = read
                .inspect_err(|error| tracing::error!("a gate's watch ended: {error}"))
                .ok()??;
            let has_items = news
                .page
                .as_ref()
                .is_some_and(|page| !page.items.is_empty());
            if has_items
                || Instant::now() >= self.due
                || self.terms.as_ref() != Some(&news.terms)
                || news.page.as_ref().is_some_and(|it| it.fresh_at.is_some())
            {
                (self.terms, self.due) = (Some(news.terms.clone()), Instant::now() + NEWS_EVERY);
                return Some((json(&news) + "\n").into());
            }
        }
    }

    async fn read(
        &mut self,
        gate: Gate,
        snapshot: Arc<Snapshot>,
    ) -> Result<Option<News>, StoreError> {
        let (Some(zone), as_of) = (snapshot.zone(&gate.zone).cloned(), snapshot.as_of()) else {
            return Ok(None);
        };
        let (now, recognizer) = (Timestamp::now(), self.office.recognizer.get());
        // While the models load, the replica would be rebuilt without its faces.
        let is_loading = matches!(recognizer, Err(menshen_recognition::NoModels::Loading));
        let (store, own) = (&self.office.store, zone.clone());
        let (recognizer, clock_step) = (recognizer.ok(), store.clock_step());
        let time_zone = store.read_bulk(move |db| db.time_zone_of(&own)).await?;
        let offsets = menshen_gate_protocol::utc_offsets::list(&time_zone, now);
        let models = Vec::from_iter(
            recognizer
                .iter()
                .flat_map(|it| it.deciding_models())
                .cloned(),
        );
        let shape = json(&(
            &self.office.life,
            gate.key,
            &zone.id,
            &zone.campus,
            &zone.groups,
            zone.false_accept_target,
            &models,
            &offsets,
        ));
        let epoch = hex::encode(&Digest::of([shape.as_bytes()]).0[..16]);
        let place = self
            .place
            .as_ref()
            .filter(|_| gate.rights.contains(&Right::Offline) && !is_loading);
        let after = place.map(|(its, after)| if *its == epoch { *after } else { 0 });
        if after == Some(0) {
            self.vetted = as_of.0;
        }
        let vetted = self.vetted;
        let read = self.office.store.read_bulk(move |db: &Db| {
            let faces = Faces {
                recognizer: recognizer.as_deref(),
                snapshot: &snapshot,
                zone: &zone,
                vetted,
            };
            let page = after
                .map(|after| db.copy_page((&gate, &zone), (after, as_of), &faces))
                .transpose()?;
            // An edge reports the age of its own replica.
            let fresh_at = db
                .footing()?
                .map_or(Some(now), |it| it.fresh_at.map(|it| it.min(now)));
            let terms = Terms {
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
            let page = page.map(|(items, through)| Page {
                items: items.into_iter().map(|it| Item::new(it, &terms)).collect(),
                fresh_at: fresh_at.filter(|_| through >= as_of.0),
                epoch,
                through,
            });
            Ok::<_, StoreError>(News {
                now,
                clock_step,
                terms,
                page,
            })
        });
        let news = read.await?;
        self.settled = news
            .page
            .as_ref()
            .is_none_or(|page| page.through >= as_of.0)
            .then_some(as_of.0);
        if let Some(page) = &news.page {
            self.place = Some((page.epoch.clone(), page.through));
        }
        Ok(Some(news))
    }
}
