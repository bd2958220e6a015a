//! The loaded models, and the state that is carried from one attempt to the next.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use menshen_access::{CampusId, Fingerprint, PersonKey, Reason, Template, Zone};
use models::{Direction, Engine, ModelError, ModelSet};
use proxy_config::{Device, ImageLimit, Recognition};

use crate::calibration::Fitted;
use crate::frame_scorer::precision;
use crate::hot_set::HotSet;
use crate::inference_cache::Repeats;
use crate::liveness::History;
use crate::model::{Model, Models};
use crate::retry_tracker::Approaches;
use crate::thresholds::Among;
use crate::{Candidate, Case, Probe, RecognizeError, Snapshot, hot_set, model};

/// The comparisons that one [`Recognizer::maintain`] may spend on hot sets: a few milliseconds.
const VETTING_BUDGET: usize = 500_000;
const MAX_VETTED: usize = 256;

pub struct Recognizer {
    pub(super) engine: Engine,
    pub(super) models: Models,
    pub(super) limit: ImageLimit,
    pub(super) min_quality: f32,
    pub(super) caches: bool,
    /// Only engine threads take this lock, and never during inference or a gallery scan.
    recent: Mutex<Recent>,
}

pub(super) struct Recent {
    pub approaches: Approaches,
    pub liveness: History,
    pub fits: HashMap<(Fingerprint, CampusId), Fitted>,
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
    /// Rejects a device that is unusable whatever the models.
    pub fn check_device(config: &Recognition) -> anyhow::Result<()> {
        (device(config).check()).map_err(|error| anyhow::anyhow!("{error} (recognition.device)"))
    }

    pub fn load(dir: &Path, config: &Recognition) -> Result<Self, ModelError> {
        let (embedder, no_sface) = model::first(dir, config);
        let engine = Engine::load(&ModelSet {
            dir: dir.to_owned(),
            detector: config.detector.clone(),
            embedder,
            precision: precision(config),
            device: device(config),
        })?;
        Ok(Self {
            models: Models::load(&engine, config, no_sface)?,
            engine,
            limit: config.gate_image,
            min_quality: config.min_quality,
            caches: !config.repeat_cache.is_zero(),
            recent: Mutex::new(Recent {
                approaches: Approaches::default(),
                liveness: History::default(),
                fits: HashMap::new(),
                repeats: Repeats::new(config.repeat_cache),
                hot: HashMap::new(),
                hot_capacity: config.hot_set,
            }),
        })
    }

    /// The kernels and precision in use.
    pub fn arithmetic(&self) -> String {
        let precision = match self.engine.precision() {
            models::Precision::Int8 => "int8",
            models::Precision::F32 => "f32",
        };
        format!("{} kernels in {precision}", self.engine.kernels())
    }

    /// The primary embedder's fingerprint.
    pub fn model(&self) -> &Fingerprint {
        &self.models.first.id
    }

    /// The models whose templates can identify someone, starting with the primary.
    pub fn deciding_models(&self) -> Vec<&Fingerprint> {
        self.models.deciding().map(|model| &model.id).collect()
    }

    /// The models that make a template of each photo, starting with the primary.
    pub fn all_models(&self) -> Vec<&Fingerprint> {
        self.models.all().map(|model| &model.id).collect()
    }

    /// Why SFace is not loaded, so that Intel's embedder decides alone, at higher thresholds.
    pub fn lacks_sface(&self) -> Option<&str> {
        self.models.no_sface.as_deref()
    }

    pub fn vector_len(&self) -> usize {
        self.engine.embedding_len()
    }

    /// Runs after a claim is answered. Returns someone else on the campus who matches the face
    /// better than the claimed person does.
    pub fn cross_check(
        &self,
        probe: &Probe,
        claimed: PersonKey,
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<Candidate> {
        let first = &self.models.first;
        let best = self
            .matches(first, probe.vector(&first.id)?, zone, snapshot)?
            .next();
        best.filter(|best| best.person != claimed)
    }

    /// The best match on the campus for this person's face, other than themselves.
    pub fn taken_for(
        &self,
        person: PersonKey,
        face: &Template,
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<PersonKey> {
        let model = self.models.deciding().find(|it| it.id == face.model)?;
        let two = self.matches(model, &face.vector, zone, snapshot)?;
        two.map(|it| it.person).find(|other| *other != person)
    }

    /// Of the two nearest people, those who reach the zone's threshold.
    fn matches(
        &self,
        model: &Model,
        face: &[f32],
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<impl Iterator<Item = Candidate> + use<>> {
        let gallery = snapshot.gallery(&model.id, &zone.campus)?;
        let threshold = (self.thresholds(model, &zone.campus, gallery)).to_match(
            zone.false_accept_target,
            Among::People(gallery.people()),
            1,
        );
        let two = gallery.nearest(&Direction::of(face)?).into_iter().flatten();
        Some(two.filter(move |it| it.score >= threshold))
    }

    /// The primary face's embedding and liveness signals, or why there is none.
    pub fn face_in(&self, mut case: Case) -> Result<Result<Probe, Reason>, RecognizeError> {
        Ok(self.read(&mut case)?.0.face)
    }

    /// Marks these people as recently seen, the last as the latest.
    pub fn expect(&self, people: impl IntoIterator<Item = (CampusId, PersonKey)>) {
        for (campus, person) in people {
            self.recent().saw(&campus, person, self.vector_len());
        }
    }

    /// Drops expired and erased state, checks recent people for the hot sets, and refits
    /// thresholds. No decision's safety depends on it. Call it about once a second.
    pub fn tidy(&self, snapshot: &Snapshot, now: Instant) {
        self.refit(snapshot);
        let mut recent = self.recent();
        recent.approaches.tidy(now);
        recent.liveness.tidy(now);
        recent.repeats.tidy(snapshot.removals(), now);
        let budget = VETTING_BUDGET / recent.hot.len().max(1);
        let unvetted = recent.hot.iter_mut().filter_map(|(campus, hot)| {
            let gallery = snapshot.gallery(self.model(), campus)?;
            let most = (budget / gallery.people().max(1)).clamp(1, MAX_VETTED);
            Some((campus.clone(), gallery, hot.take_unvetted(gallery, most)))
        });
        let unvetted: Vec<_> = unvetted.filter(|(.., people)| !people.is_empty()).collect();
        drop(recent);
        for (campus, gallery, people) in unvetted {
            let thresholds = self.thresholds(&self.models.first, &campus, gallery);
            let vetted = hot_set::vet(gallery, people, thresholds.look_alike(gallery.people()));
            if let Some(hot) = self.recent().hot.get_mut(&campus) {
                hot.hold(gallery, vetted);
            }
        }
    }

    pub(super) fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
