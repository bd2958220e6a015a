//! The steps from a job to its result: run inference, search the gallery, take a second look if in
//! doubt, and check liveness.

use std::time::Instant;

use menshen_access::{
    Digest, Liveness, MatchResult, PersonKey, Reason, Score, Search, SecondLook, Template,
};
use menshen_runtime::timings::Stage;
use models::QuantisedEmbedding;

use crate::frames::FaceImage;
use crate::gallery::{Gallery, Nearest};
use crate::inference::Inference;
use crate::liveness::Presentation;
use crate::model::Model;
use crate::thresholds::SearchScope;
use crate::{
    BadVector, Input, Job, JobResult, Probe, RecognizeError, Recognizer, Snapshot, matching,
};

/// A smaller gallery stays in the CPU cache, so waiting to share a scan with the rest of the batch
/// would gain nothing.
pub(super) const SHARED_SCAN_MIN_PEOPLE: usize = if cfg!(test) { 300 } else { 50_000 };

pub(super) struct Pipeline<'a> {
    pub recognizer: &'a Recognizer,
    pub snapshot: &'a Snapshot,
    now: Instant,
    pub job: Job,
    /// `None` if the job is not cacheable.
    cache_key: Option<Digest>,
    pub inference: Inference,
    picture: Option<FaceImage>,
    pub finding: MatchResult,
    missing_templates: Vec<PersonKey>,
}

/// A probe, the gallery to search, and the score that it needs.
pub(super) struct Query<'a> {
    pub model: &'a Model,
    pub gallery: &'a Gallery,
    probe: QuantisedEmbedding,
    pub threshold: Score,
}

impl Recognizer {
    pub fn recognize_one(&self, job: Job, snapshot: &Snapshot, now: Instant) -> JobResult {
        let mut pipeline = Pipeline::new(self, snapshot, now, job);
        match pipeline.prepare_query() {
            Err(error) => pipeline.finish(Err(error)),
            Ok(None) => pipeline.finish_without_search(),
            Ok(Some(query)) => {
                let nearest = pipeline.search_alone(&query);
                pipeline.decide(
                    &query,
                    nearest.unwrap_or_else(|| query.gallery.nearest(&query.probe)),
                )
            }
        }
    }

    /// Takes the jobs one at a time, and calls `done` as soon as each has its result. Those that
    /// must search a large gallery share one scan, after the last job's inference.
    pub fn recognize_batch<T>(
        &self,
        batch: impl IntoIterator<Item = (Job, T)>,
        snapshot: &Snapshot,
        now: Instant,
        mut done: impl FnMut(T, JobResult),
    ) {
        let mut waiting: Vec<(Pipeline<'_>, Query<'_>, T)> = Vec::new();
        for (job, tag) in batch {
            // One frame in memory is enough. The few that need theirs again decode it again.
            if let Some((earlier, ..)) = waiting.last_mut() {
                earlier.picture = None;
            }
            let mut pipeline = Pipeline::new(self, snapshot, now, job);
            match pipeline.prepare_query() {
                Err(error) => done(tag, pipeline.finish(Err(error))),
                Ok(None) => done(tag, pipeline.finish_without_search()),
                Ok(Some(query)) => match pipeline.search_alone(&query) {
                    Some(nearest) => done(tag, pipeline.decide(&query, nearest)),
                    None => waiting.push((pipeline, query, tag)),
                },
            }
        }
        while let Some(gallery) = waiting.first().map(|(_, query, _)| query.gallery) {
            let campus =
                waiting.extract_if(.., |(_, query, _)| std::ptr::eq(query.gallery, gallery));
            let mut campus: Vec<_> = campus.collect();
            (campus.iter_mut()).for_each(|(pipeline, ..)| pipeline.job.timings.lap(Stage::Queue));
            let probes: Vec<_> = campus.iter().map(|(_, query, _)| &query.probe).collect();
            let found = gallery.nearest_each(&probes);
            (campus.iter_mut()).for_each(|(pipeline, ..)| pipeline.job.timings.lap(Stage::Search));
            for ((mut pipeline, query, tag), nearest) in campus.into_iter().zip(found) {
                pipeline.job.timings.lap(Stage::Queue);
                done(tag, pipeline.decide(&query, nearest));
            }
        }
    }
}

impl<'a> Pipeline<'a> {
    fn new(recognizer: &'a Recognizer, snapshot: &'a Snapshot, now: Instant, mut job: Job) -> Self {
        job.timings.lap(Stage::Queue);
        if job.late {
            job.settings.zone.second_look = SecondLook::Always;
        }
        let mut finding = MatchResult::new(
            Reason::Unknown,
            snapshot.as_of(),
            recognizer.model().clone(),
        );
        finding.peak = job.settings.peak;
        (finding.liveness, finding.detector_side) = match job.input {
            Input::Vector(Probe { signs: None, .. }) => (Liveness::Off, None),
            Input::Vector(_) => (job.settings.zone.liveness, None),
            _ => (job.settings.zone.liveness, Some(job.settings.detector_side)),
        };
        Self {
            cache_key: (recognizer.has_cache && !job.late).then(|| recognizer.cache_key(&job)),
            inference: Inference::new(Err(Reason::NoFace)),
            picture: None,
            missing_templates: Vec::new(),
            recognizer,
            snapshot,
            now,
            job,
            finding,
        }
    }

    /// `None` if there is no face to search for, or nobody to search.
    fn prepare_query(&mut self) -> Result<Option<Query<'a>>, RecognizeError> {
        let (recognizer, job, removals) =
            (self.recognizer, &mut self.job, self.snapshot.removals());
        let known = (self.cache_key).and_then(|key| {
            recognizer
                .recent()
                .inference_cache
                .get(&key, removals, self.now)
        });
        self.finding.cached = known.is_some();
        (self.inference, self.picture) = match known {
            Some(inference) => (inference, None),
            None => recognizer.infer(job)?,
        };
        if let Err(reason) = self.inference.face {
            self.finding.reason = reason;
            return Ok(None);
        }
        let (model, unseen) = self.choose_model()?;
        if !self.missing_templates.is_empty() {
            return Ok(None);
        }
        let probe = self.embedding(model)?.ok_or(BadVector::NoDirection)?;
        let Some(gallery) = self.gallery(model) else {
            return Ok(None);
        };
        self.finding.model = model.id.clone();
        let (job, settings) = (&self.job, &self.job.settings);
        let tries = match self.face().filter(|_| !job.late) {
            None => 1,
            Some(face) => (recognizer.recent().retry_tracker).count_try(
                job.gate.key,
                face,
                job.claim,
                self.now,
            ),
        };
        let thresholds = match settings.campus_people {
            0 => recognizer.thresholds(model, &settings.zone.campus, gallery),
            _ if model.id == *recognizer.model() => model.thresholds.with_fit(settings.campus_fit),
            _ => model.thresholds,
        };
        let everyone = (recognizer.models.deciding()).filter_map(|model| self.gallery(model));
        let held = everyone.map(Gallery::people).max().unwrap_or(0);
        let people = held.max(settings.campus_people);
        let among = job
            .claim
            .map_or(SearchScope::People(people), |_| SearchScope::Claimed);
        let mut threshold =
            thresholds.match_threshold(settings.zone.false_accept_target, among, tries);
        if job.claim.is_none() && (people > held || unseen) {
            threshold.0 += matching::PARTIAL_GALLERY_MARGIN;
        }
        Ok(Some(Query {
            model,
            gallery,
            probe,
            threshold,
        }))
    }

    /// The primary embedder decides, unless the fallback finds a close candidate who has no primary
    /// template. The flag is true if such people exist and could not be ruled out.
    fn choose_model(&mut self) -> Result<(&'a Model, bool), RecognizeError> {
        let first = &self.recognizer.models.primary;
        let fallback = &self.recognizer.models.fallback;
        let Some(fallback) = fallback else {
            return Ok((first, false));
        };
        if (self.inference.face.as_ref()).is_ok_and(|face| face.vector(&first.id).is_none()) {
            return Ok((fallback, false));
        }
        let known = self.gallery(first);
        let is_ahead = |it: &&Gallery| it.people() > known.map_or(0, Gallery::people);
        let Some(gallery) = self.gallery(fallback).filter(is_ahead) else {
            return Ok((first, false));
        };
        let Some(probe) = self.embedding(fallback)? else {
            return Ok((first, true));
        };
        let nearest = match self.job.claim {
            Some(claimed) => [gallery.compare(claimed, &probe), None],
            None => gallery.nearest(&probe),
        };
        let mut unknown = matching::contenders(nearest);
        unknown.retain(|person| known.is_none_or(|it| !it.contains(*person)));
        let model = if unknown.is_empty() && known.is_some() {
            first
        } else {
            fallback
        };
        if self.job.settings.awaits_templates {
            self.missing_templates = unknown;
        }
        Ok((model, false))
    }

    pub fn gallery(&self, model: &Model) -> Option<&'a Gallery> {
        self.snapshot
            .gallery(&model.id, &self.job.settings.zone.campus)
    }

    /// The face's first embedding, by which it is tracked from one try to the next.
    fn face(&self) -> Option<&[f32]> {
        Some(&self.inference.face.as_ref().ok()?.templates.first()?.vector)
    }

    /// `None` for a vector, which has no image.
    pub fn picture(&mut self) -> Result<Option<&FaceImage>, RecognizeError> {
        if self.picture.is_none() && !matches!(self.job.input, Input::Vector(_)) {
            self.picture = self
                .recognizer
                .score_burst(&mut self.job)?
                .ok()
                .map(|it| it.best);
        }
        Ok(self.picture.as_ref())
    }

    /// The face's embedding by this model, computed now if it is missing and there is an image.
    pub fn embedding(
        &mut self,
        model: &Model,
    ) -> Result<Option<QuantisedEmbedding>, RecognizeError> {
        if (self.inference.face.as_ref()).is_ok_and(|face| face.vector(&model.id).is_none())
            && let Some(FaceImage { image, face, .. }) = self.picture()?
        {
            let vector = model.embedder.embed(image, face)?.into();
            if let Ok(probe) = &mut self.inference.face {
                let model = model.id.clone();
                probe.templates.push(Template { model, vector });
            }
        }
        let face = self.inference.face.as_ref().ok();
        Ok(face.and_then(|face| QuantisedEmbedding::new(face.vector(&model.id)?)))
    }

    /// `None` if the search is worth sharing with the rest of the batch.
    fn search_alone(&mut self, query: &Query<'_>) -> Option<Nearest> {
        let (gallery, zone) = (query.gallery, &self.job.settings.zone);
        let always_heavy = zone.second_look == SecondLook::Always;
        let known = (self.inference.nearest).filter(|(version, _)| *version == gallery.version());
        let (search, nearest) = if let Some(claimed) = self.job.claim {
            (
                Search::Claim,
                [gallery.compare(claimed, &query.probe), None],
            )
        } else if let Some((_, nearest)) = known {
            (Search::Campus, nearest)
        } else if !always_heavy
            && query.model.id == *self.recognizer.model()
            && let Some(hot) = self.recognizer.recent().hot_sets.get(&zone.campus)
            && let nearest = hot.nearest(gallery, &query.probe)
            && matching::identify(nearest, matching::hot_set_threshold(query.threshold)).is_ok()
        {
            (Search::HotSet, nearest)
        } else if gallery.people() < SHARED_SCAN_MIN_PEOPLE
            || (always_heavy && self.picture.is_some())
        {
            (Search::Campus, gallery.nearest(&query.probe))
        } else {
            return None;
        };
        self.finding.search = Some(search);
        self.job.timings.lap(Stage::Search);
        Some(nearest)
    }

    fn decide(mut self, query: &Query<'_>, mut nearest: Nearest) -> JobResult {
        let mut threshold = query.threshold;
        match self.finding.search.get_or_insert(Search::Campus) {
            Search::Campus => self.inference.nearest = Some((query.gallery.version(), nearest)),
            Search::HotSet => threshold = matching::hot_set_threshold(threshold),
            Search::Claim => {}
        }
        // A spoof admits nobody, so a rough match is enough to record it against someone.
        let looks_spoofed = self.looks_spoofed();
        let heavy = match self.job.settings.zone.second_look {
            SecondLook::Never => false,
            SecondLook::Always => true,
            _ => !looks_spoofed && matching::is_doubtful(nearest, query.threshold),
        };
        if heavy && let Err(error) = self.second_look(query, &mut nearest) {
            return self.finish(Err(error));
        }
        self.finding.nearest = nearest[0].map(|best| best.person);
        self.finding.score = nearest[0].map(|best| best.score);
        self.finding.threshold = Some(threshold);

        // Access rules apply later, in the store. If only the admitted groups were searched, an
        // outsider could match a look-alike among them.
        let same_person = query.model.thresholds.same_person(query.gallery.people());
        let identified = match matching::identify(nearest, threshold) {
            Ok(_) if matching::are_twins(nearest, query.gallery, same_person) => {
                Err(Reason::NearTie)
            }
            identified => identified,
        };
        self.finding.reason = identified.err().unwrap_or(Reason::Matched);
        let suspect = matching::near_match(nearest, query.threshold).filter(|_| looks_spoofed);
        if let Some(person) = identified.ok().or(suspect)
            && let Some(face) = self.face().filter(|_| !self.job.late)
        {
            if identified.is_ok() {
                (self.recognizer.recent().retry_tracker).clear_face(self.job.gate.key, face);
            }
            self.check_liveness(person);
        } else {
            self.reject_if_spoofed();
        }
        self.finding.person = identified
            .ok()
            .filter(|_| self.finding.reason == Reason::Matched);
        self.finish(Ok(()))
    }

    fn check_liveness(&mut self, person: PersonKey) {
        let settings = &self.job.settings;
        if settings.zone.liveness == Liveness::Off {
            return;
        }
        let presentation = Presentation {
            gate: &self.job.gate,
            zone: &settings.zone,
            person,
            signals: self
                .inference
                .face
                .as_ref()
                .ok()
                .and_then(|it| it.signs.as_ref()),
            is_exit: settings.is_exit,
            has_card: settings.has_card,
        };
        let verdict = self
            .recognizer
            .recent()
            .liveness
            .evaluate(&presentation, self.now);
        (self.finding.reason, self.finding.repeated_spoofs) = (verdict.reason, verdict.alarm);
    }

    /// Judged on this attempt's signals alone.
    fn looks_spoofed(&self) -> bool {
        let face = self.inference.face.as_ref().ok();
        let signs = face.and_then(|it| it.signs.as_ref());
        signs.is_some_and(|it| it.is_spoof(self.job.settings.zone.liveness_cut))
    }

    /// For when there is no person's history to add to, or no way to ask for more frames.
    fn reject_if_spoofed(&mut self) {
        if self.looks_spoofed() {
            self.finding.reason = Reason::Spoof;
        }
    }

    fn finish_without_search(mut self) -> JobResult {
        self.reject_if_spoofed();
        // Embed with every model, since a remote search gets no image.
        let others = (self.recognizer.models.all()).filter(|_| self.missing_templates.is_empty());
        let others = Vec::from_iter(others);
        let embedded = others
            .into_iter()
            .try_for_each(|model| self.embedding(model).map(drop));
        self.finish(embedded)
    }

    fn finish(mut self, outcome: Result<(), RecognizeError>) -> JobResult {
        let job = &self.job;
        let finding = &mut self.finding;
        let face = self.inference.face.as_ref().ok();
        finding.quality = self.inference.quality;
        finding.live_score = face.and_then(|it| Some(it.signs.as_ref()?.score()));
        let is_wanted = job.claim.is_some() || finding.search.is_none();
        let probe = face.filter(|_| is_wanted).cloned();
        if outcome.is_ok() && !job.late {
            let (mut recent, zone) = (self.recognizer.recent(), &job.settings.zone);
            if let Some(person) = finding.person {
                recent.touch(&zone.campus, person, self.recognizer.vector_len());
            }
            if self.missing_templates.is_empty() {
                let (gate, limit) = (job.gate.key, zone.retries.get());
                finding.reason =
                    recent
                        .retry_tracker
                        .limit_retries(gate, finding.reason, limit, self.now);
            }
            if let Some(key) = self.cache_key {
                (recent.inference_cache).put(
                    key,
                    self.inference,
                    self.snapshot.removals(),
                    self.now,
                );
            }
        }
        self.job.timings.lap(Stage::Rules);
        JobResult {
            finding: outcome.map(|()| self.finding),
            timings: self.job.timings,
            missing_templates: self.missing_templates,
            probe,
        }
    }
}
