//! The loaded models, and the state that is carried from one attempt to the next.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use menshen_access::{CampusId, Fingerprint, PersonKey, Reason, Template, Zone};
use models::{Engine, ModelError, ModelSet, QuantisedEmbedding};
use proxy_config::{Device, ImageLimit, Recognition};

use crate::calibration::CachedFit;
use crate::frame_scorer::precision;
use crate::hot_set::HotSet;
use crate::inference_cache::InferenceCache;
use crate::liveness::History;
use crate::model::{Model, Models};
use crate::retry_tracker::RetryTracker;
use crate::thresholds::SearchScope;
use crate::{Candidate, Job, Probe, RecognizeError, Snapshot, hot_set, model};

/// The comparisons that one [`Recognizer::maintain`] may spend on hot sets: a few milliseconds.
const HOT_SET_CHECK_BUDGET: usize = 500_000;
const MAX_HOT_SET_CHECKS: usize = 256;

pub struct Recognizer {
    pub(super) engine: Engine,
    pub(super) models: Models,
    pub(super) limit: ImageLimit,
    pub(super) min_quality: f32,
    pub(super) has_cache: bool,
    /// Only engine threads take this lock, and never during inference or a gallery scan.
    recent: Mutex<RecentState>,
}

pub(super) struct RecentState {
    pub retry_tracker: RetryTracker,
    pub liveness: History,
    pub fits: HashMap<(Fingerprint, CampusId), CachedFit>,
    pub inference_cache: InferenceCache,
    pub hot_sets: HashMap<CampusId, HotSet>,
    hot_capacity: usize,
}

impl RecentState {
    pub fn touch(&mut self, campus: &CampusId, person: PersonKey, width: usize) {
        if self.hot_capacity > 0 {
            let hot = self.hot_sets.entry(campus.clone());
            hot.or_insert_with(|| HotSet::new(self.hot_capacity, width))
                .touch(person);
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
        let (embedder, sface_error) = model::primary(dir, config);
        let engine = Engine::load(&ModelSet {
            dir: dir.to_owned(),
            detector: config.detector.clone(),
            embedder,
            // Tests with synthetic models have no such files. An optimised build always loads them.
            has_liveness: !(cfg!(debug_assertions)
                && std::env::var_os("MENSHEN_TEST_WITHOUT_LIVENESS").is_some()),
            precision: precision(config),
            device: device(config),
        })?;
        Ok(Self {
            models: Models::load(&engine, config, sface_error)?,
            engine,
            limit: config.gate_image,
            min_quality: config.min_quality,
            has_cache: !config.repeat_cache.is_zero(),
            recent: Mutex::new(RecentState {
                retry_tracker: RetryTracker::default(),
                liveness: History::default(),
                fits: HashMap::new(),
                inference_cache: InferenceCache::new(config.repeat_cache),
                hot_sets: HashMap::new(),
                hot_capacity: config.hot_set,
            }),
        })
    }

    /// The kernels and precision in use.
    pub fn backend_description(&self) -> String {
        let precision = match self.engine.precision() {
            models::Precision::Int8 => "int8",
            models::Precision::F32 => "f32",
        };
        format!("{} kernels in {precision}", self.engine.kernels())
    }

    /// The primary embedder's fingerprint.
    pub fn model(&self) -> &Fingerprint {
        &self.models.primary.id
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
    pub fn sface_error(&self) -> Option<&str> {
        self.models.sface_error.as_deref()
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
        let first = &self.models.primary;
        let best = self
            .matches(first, probe.vector(&first.id)?, zone, snapshot)?
            .next();
        best.filter(|best| best.person != claimed)
    }

    /// The best match on the campus for this person's face, other than themselves.
    pub fn look_alike_of(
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
        let threshold = (self.thresholds(model, &zone.campus, gallery)).match_threshold(
            zone.false_accept_target,
            SearchScope::People(gallery.people()),
            1,
        );
        let two = gallery
            .nearest(&QuantisedEmbedding::new(face)?)
            .into_iter()
            .flatten();
        Some(two.filter(move |it| it.score >= threshold))
    }

    /// The primary face's embedding and liveness signals, or why there is none.
    pub fn extract_probe(&self, mut job: Job) -> Result<Result<Probe, Reason>, RecognizeError> {
        Ok(self.infer(&mut job)?.0.face)
    }

    /// Marks these people as recently seen, the last as the latest.
    pub fn warm_hot_set(&self, people: impl IntoIterator<Item = (CampusId, PersonKey)>) {
        for (campus, person) in people {
            self.recent().touch(&campus, person, self.vector_len());
        }
    }

    /// Drops expired and erased state, checks recent people for the hot sets, and refits
    /// thresholds. No decision's safety depends on it. Call it about once a second.
    pub fn maintain(&self, snapshot: &Snapshot, now: Instant) {
        self.refit(snapshot);
        let mut recent = self.recent();
        recent.retry_tracker.purge(now);
        recent.liveness.purge(now);
        recent.inference_cache.purge(snapshot.removals(), now);
        let budget = HOT_SET_CHECK_BUDGET / recent.hot_sets.len().max(1);
        let unchecked = recent.hot_sets.iter_mut().filter_map(|(campus, hot)| {
            let gallery = snapshot.gallery(self.model(), campus)?;
            let limit = (budget / gallery.people().max(1)).clamp(1, MAX_HOT_SET_CHECKS);
            Some((campus.clone(), gallery, hot.take_unchecked(gallery, limit)))
        });
        let unchecked: Vec<_> = unchecked
            .filter(|(.., people)| !people.is_empty())
            .collect();
        drop(recent);
        for (campus, gallery, people) in unchecked {
            let thresholds = self.thresholds(&self.models.primary, &campus, gallery);
            let checked = hot_set::without_look_alikes(
                gallery,
                people,
                thresholds.look_alike(gallery.people()),
            );
            if let Some(hot) = self.recent().hot_sets.get_mut(&campus) {
                hot.insert(gallery, checked);
            }
        }
    }

    pub(super) fn recent(&self) -> MutexGuard<'_, RecentState> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
