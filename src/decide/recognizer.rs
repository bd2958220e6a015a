//! The loaded models, and what is remembered from one attempt to the next.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use models::{Direction, Embedder, EmbedderSpec, Engine, ModelError, ModelSet};
use proxy_config::{Alignment, Channels, Device, ImageLimit, Recognition};

use super::approach::Approaches;
use super::hot::{self, HotSet};
use super::matching::{Among, Thresholds};
use super::repeats::Repeats;
use super::scout::precision;
use super::{Candidate, Snapshot};
use crate::store::{CampusId, Fingerprint, PersonKey, Template, Zone};

/// The comparisons that one [`Recognizer::tidy`] may spend on a hot set: a few milliseconds' worth.
const VETTING_BUDGET: usize = 500_000;
const MAX_VETTED: usize = 256;

pub struct Recognizer {
    pub(super) engine: Engine,
    pub(super) model: Fingerprint,
    pub(super) thresholds: Thresholds,
    pub(super) second: Option<Second>,
    pub(super) limit: ImageLimit,
    pub(super) min_quality: f32,
    pub(super) caches: bool,
    /// Only engine threads take it, and never across a network or a gallery's scan.
    recent: Mutex<Recent>,
}

/// The heavy pass's own embedder.
pub(super) struct Second {
    pub embedder: Embedder,
    pub model: Fingerprint,
    pub thresholds: Thresholds,
}

pub(super) struct Recent {
    pub approaches: Approaches,
    pub repeats: Repeats,
    pub hot: HashMap<CampusId, HotSet>,
    hot_capacity: usize,
}

impl Recent {
    pub fn saw(&mut self, campus: &CampusId, person: PersonKey, width: usize) {
        if self.hot_capacity > 0 {
            let hot = self.hot.entry(campus.clone());
            hot.or_insert_with(|| HotSet::new(self.hot_capacity, width))
                .saw(person);
        }
    }
}

fn device(config: &Recognition) -> models::Device {
    match config.device {
        Device::Cpu => models::Device::Cpu,
        Device::Gpu => models::Device::Gpu,
    }
}

impl Recognizer {
    /// Refuses a device that no models would make usable.
    pub fn check_device(config: &Recognition) -> anyhow::Result<()> {
        (device(config).check()).map_err(|error| anyhow::anyhow!("{error} (recognition.device)"))
    }

    pub fn load(dir: &Path, config: &Recognition) -> Result<Self, ModelError> {
        let engine = Engine::load(&ModelSet {
            dir: dir.to_owned(),
            detector: config.detector.clone(),
            embedder: config.embedder.as_ref().map(spec),
            precision: precision(config),
            device: device(config),
        })?;
        let second = config.second_embedder.as_ref().map(|second| {
            engine.load_embedder(&spec(second)).map(|embedder| Second {
                model: Fingerprint(embedder.fingerprint().to_owned()),
                thresholds: Thresholds::new(Some(second)),
                embedder,
            })
        });
        let second = second.transpose()?;
        let model = Fingerprint(engine.fingerprint().to_owned());
        Ok(Self {
            // The first embedder again would add nothing, where the mirrored look does.
            second: second.filter(|second| second.model != model),
            engine,
            model,
            thresholds: Thresholds::new(config.embedder.as_ref()),
            limit: config.gate_image,
            min_quality: config.min_quality,
            caches: !config.repeat_cache.is_zero(),
            recent: Mutex::new(Recent {
                approaches: Approaches::default(),
                repeats: Repeats::new(config.repeat_cache),
                hot: HashMap::new(),
                hot_capacity: config.hot_set,
            }),
        })
    }

    /// What the networks run on, in words.
    pub fn arithmetic(&self) -> String {
        let precision = match self.engine.precision() {
            models::Precision::Int8 => "int8",
            models::Precision::F32 => "f32",
        };
        format!("{} kernels in {precision}", self.engine.kernels())
    }

    pub fn model(&self) -> &Fingerprint {
        &self.model
    }

    pub fn second_model(&self) -> Option<&Fingerprint> {
        self.second.as_ref().map(|second| &second.model)
    }

    pub fn vector_len(&self) -> usize {
        self.engine.embedding_len()
    }

    /// The search that follows a claim's answer. Names someone else on the campus whom the face
    /// matches, and matches better than it does the claimed person.
    pub fn cross_check(
        &self,
        probe: &Template,
        claimed: PersonKey,
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<Candidate> {
        let gallery = snapshot.gallery(&probe.model, &zone.campus)?;
        let [best, _] = gallery.nearest(&Direction::of(&probe.vector)?);
        let everyone = Among::People(gallery.people());
        let threshold = self
            .thresholds
            .to_match(zone.false_accept_target, everyone, 1);
        best.filter(|best| best.person != claimed && best.score >= threshold)
    }

    /// Whom else on the campus this person's face matches, the best first.
    pub fn taken_for(
        &self,
        person: PersonKey,
        face: &Template,
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<PersonKey> {
        let gallery = snapshot.gallery(&face.model, &zone.campus)?;
        let threshold =
            self.thresholds
                .to_match(zone.false_accept_target, Among::People(gallery.people()), 1);
        let mut two = gallery
            .nearest(&Direction::of(&face.vector)?)
            .into_iter()
            .flatten();
        two.find(|it| it.person != person && it.score >= threshold)
            .map(|it| it.person)
    }

    /// The subject's vector if it passes the zone's liveness, or else why there is none.
    pub fn face_in(
        &self,
        mut case: super::Case,
    ) -> Result<Result<Template, crate::store::Reason>, super::RecognizeError> {
        let face = self.read(&mut case)?.0.face;
        Ok(face.map(|vector| Template {
            model: self.model.clone(),
            vector,
        }))
    }

    /// Takes these people for recent ones, the last for the latest.
    pub fn expect(&self, people: impl IntoIterator<Item = (CampusId, PersonKey)>) {
        for (campus, person) in people {
            self.recent().saw(&campus, person, self.vector_len());
        }
    }

    /// Wipes what has expired or was erased, and vets recent people for the hot sets. No answer's
    /// safety depends on it. Call it about once a second.
    pub fn tidy(&self, snapshot: &Snapshot, now: Instant) {
        let mut recent = self.recent();
        recent.approaches.tidy(now);
        recent.repeats.tidy(snapshot.removals(), now);
        let budget = VETTING_BUDGET / recent.hot.len().max(1);
        let unvetted = recent.hot.iter_mut().filter_map(|(campus, hot)| {
            let gallery = snapshot.gallery(&self.model, campus)?;
            let most = (budget / gallery.people().max(1)).clamp(1, MAX_VETTED);
            Some((campus.clone(), gallery, hot.take_unvetted(gallery, most)))
        });
        let unvetted: Vec<_> = unvetted.filter(|(.., people)| !people.is_empty()).collect();
        drop(recent);
        for (campus, gallery, people) in unvetted {
            let vetted = hot::vet(
                gallery,
                people,
                self.thresholds.look_alike(gallery.people()),
            );
            if let Some(hot) = self.recent().hot.get_mut(&campus) {
                hot.hold(gallery, vetted);
            }
        }
    }

    pub(super) fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn spec(embedder: &proxy_config::Embedder) -> EmbedderSpec {
    EmbedderSpec {
        file: embedder.file.clone(),
        alignment: match embedder.alignment {
            Alignment::ArcFace => models::Alignment::ArcFace,
            Alignment::Intel => models::Alignment::Intel,
        },
        channels: match embedder.channels {
            Channels::Rgb => models::Channels::Rgb,
            Channels::Bgr => models::Channels::Bgr,
        },
        mean: embedder.mean,
        std: embedder.std,
    }
}
