//! The steps from a job to its result: run inference, search the gallery, take a second look if in
//! doubt, and check liveness.

use std::time::Instant;

use menshen_access::{
    Digest, Finding, Liveness, PersonKey, Reason, Score, Search, SecondLook, Template,
};
use menshen_runtime::timings::Stage;
use models::Direction;

use crate::frames::Picture;
use crate::gallery::{Gallery, Nearest};
use crate::inference::Reading;
use crate::liveness::Presentation;
use crate::model::Model;
use crate::thresholds::Among;
use crate::{
    BadVector, Case, Examined, Input, Probe, RecognizeError, Recognizer, Snapshot, matching,
};

/// A smaller gallery stays in the CPU cache, so waiting to share a scan with the rest of the batch
/// would gain nothing.
pub(super) const SHARED_SCAN_FROM: usize = if cfg!(test) { 300 } else { 50_000 };

pub(super) struct Exam<'a> {
    pub recognizer: &'a Recognizer,
    pub snapshot: &'a Snapshot,
    now: Instant,
    pub case: Case,
    /// `None` if the job is not cacheable.
    digest: Option<Digest>,
    pub reading: Reading,
    picture: Option<Picture>,
    pub finding: Finding,
    awaited: Vec<PersonKey>,
}

/// A probe, the gallery to search, and the score that it needs.
pub(super) struct Query<'a> {
    pub model: &'a Model,
    pub gallery: &'a Gallery,
    probe: Direction,
    pub threshold: Score,
}

impl Recognizer {
    pub fn examine_one(&self, case: Case, snapshot: &Snapshot, now: Instant) -> Examined {
        let mut exam = Exam::new(self, snapshot, now, case);
        match exam.read() {
            Err(error) => exam.close(Err(error)),
            Ok(None) => exam.close_unsearched(),
            Ok(Some(query)) => {
                let nearest = exam.search_alone(&query);
                exam.judge(
                    &query,
                    nearest.unwrap_or_else(|| query.gallery.nearest(&query.probe)),
                )
            }
        }
    }

    /// Takes the jobs one at a time, and calls `done` as soon as each has its result. Those that
    /// must search a large gallery share one scan, after the last job's inference.
    pub fn examine<T>(
        &self,
        batch: impl IntoIterator<Item = (Case, T)>,
        snapshot: &Snapshot,
        now: Instant,
        mut done: impl FnMut(T, Examined),
    ) {
        let mut waiting: Vec<(Exam<'_>, Query<'_>, T)> = Vec::new();
        for (case, tag) in batch {
            // One frame in memory is enough. The few that need theirs again decode it again.
            if let Some((earlier, ..)) = waiting.last_mut() {
                earlier.picture = None;
            }
            let mut exam = Exam::new(self, snapshot, now, case);
            match exam.read() {
                Err(error) => done(tag, exam.close(Err(error))),
                Ok(None) => done(tag, exam.close_unsearched()),
                Ok(Some(query)) => match exam.search_alone(&query) {
                    Some(nearest) => done(tag, exam.judge(&query, nearest)),
                    None => waiting.push((exam, query, tag)),
                },
            }
        }
        while let Some(gallery) = waiting.first().map(|(_, query, _)| query.gallery) {
            let campus =
                waiting.extract_if(.., |(_, query, _)| std::ptr::eq(query.gallery, gallery));
            let mut campus: Vec<_> = campus.collect();
            (campus.iter_mut()).for_each(|(exam, ..)| exam.case.timings.lap(Stage::Queue));
            let probes: Vec<_> = campus.iter().map(|(_, query, _)| &query.probe).collect();
            let found = gallery.nearest_each(&probes);
            (campus.iter_mut()).for_each(|(exam, ..)| exam.case.timings.lap(Stage::Search));
            for ((mut exam, query, tag), nearest) in campus.into_iter().zip(found) {
                exam.case.timings.lap(Stage::Queue);
                done(tag, exam.judge(&query, nearest));
            }
        }
    }
}

impl<'a> Exam<'a> {
    fn new(
        recognizer: &'a Recognizer,
        snapshot: &'a Snapshot,
        now: Instant,
        mut case: Case,
    ) -> Self {
        case.timings.lap(Stage::Queue);
        if case.late {
            case.settings.zone.second_look = SecondLook::Always;
        }
        let mut finding = Finding::new(
            Reason::Unknown,
            snapshot.as_of(),
            recognizer.model().clone(),
        );
        finding.peak = case.settings.peak;
        (finding.liveness, finding.detector_side) = match case.input {
            Input::Vector(Probe { signs: None, .. }) => (Liveness::Off, None),
            Input::Vector(_) => (case.settings.zone.liveness, None),
            _ => (
                case.settings.zone.liveness,
                Some(case.settings.detector_side),
            ),
        };
        Self {
            digest: (recognizer.caches && !case.late).then(|| recognizer.digest(&case)),
            reading: Reading::of(Err(Reason::NoFace)),
            picture: None,
            awaited: Vec::new(),
            recognizer,
            snapshot,
            now,
            case,
            finding,
        }
    }

    /// `None` if there is no face to search for, or nobody to search.
    fn read(&mut self) -> Result<Option<Query<'a>>, RecognizeError> {
        let (recognizer, case, removals) =
            (self.recognizer, &mut self.case, self.snapshot.removals());
        let known =
            (self.digest).and_then(|key| recognizer.recent().repeats.get(&key, removals, self.now));
        self.finding.cached = known.is_some();
        (self.reading, self.picture) = match known {
            Some(reading) => (reading, None),
            None => recognizer.read(case)?,
        };
        if let Err(reason) = self.reading.face {
            self.finding.reason = reason;
            return Ok(None);
        }
        let (model, unseen) = self.choose_model()?;
        if !self.awaited.is_empty() {
            return Ok(None);
        }
        let probe = self.direction(model)?.ok_or(BadVector::NoDirection)?;
        let Some(gallery) = self.gallery(model) else {
            return Ok(None);
        };
        self.finding.model = model.id.clone();
        let (case, settings) = (&self.case, &self.case.settings);
        let tries = match self.face().filter(|_| !case.late) {
            None => 1,
            Some(face) => {
                (recognizer.recent().approaches).count(case.gate.key, face, case.claim, self.now)
            }
        };
        let thresholds = match settings.campus_people {
            0 => recognizer.thresholds(model, &settings.zone.campus, gallery),
            _ if model.id == *recognizer.model() => model.thresholds.with(settings.campus_fit),
            _ => model.thresholds,
        };
        let everyone = (recognizer.models.deciding()).filter_map(|model| self.gallery(model));
        let held = everyone.map(Gallery::people).max().unwrap_or(0);
        let people = held.max(settings.campus_people);
        let among = case.claim.map_or(Among::People(people), |_| Among::Claimed);
        let mut threshold = thresholds.to_match(settings.zone.false_accept_target, among, tries);
        if case.claim.is_none() && (people > held || unseen) {
            threshold.0 += matching::PART_MARGIN;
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
        let (first, fallback) = (
            &self.recognizer.models.first,
            &self.recognizer.models.fallback,
        );
        let Some(fallback) = fallback else {
            return Ok((first, false));
        };
        if (self.reading.face.as_ref()).is_ok_and(|face| face.vector(&first.id).is_none()) {
            return Ok((fallback, false));
        }
        let known = self.gallery(first);
        let is_ahead = |it: &&Gallery| it.people() > known.map_or(0, Gallery::people);
        let Some(gallery) = self.gallery(fallback).filter(is_ahead) else {
            return Ok((first, false));
        };
        let Some(probe) = self.direction(fallback)? else {
            return Ok((first, true));
        };
        let nearest = match self.case.claim {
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
        if self.case.settings.awaits_templates {
            self.awaited = unknown;
        }
        Ok((model, false))
    }

    pub fn gallery(&self, model: &Model) -> Option<&'a Gallery> {
        self.snapshot
            .gallery(&model.id, &self.case.settings.zone.campus)
    }

    /// The face's first embedding, by which it is tracked from one try to the next.
    fn face(&self) -> Option<&[f32]> {
        Some(&self.reading.face.as_ref().ok()?.templates.first()?.vector)
    }

    /// `None` for a vector, which has no image.
    pub fn picture(&mut self) -> Result<Option<&Picture>, RecognizeError> {
        if self.picture.is_none() && !matches!(self.case.input, Input::Vector(_)) {
            self.picture = self
                .recognizer
                .burst(&mut self.case)?
                .ok()
                .map(|it| it.best);
        }
        Ok(self.picture.as_ref())
    }

    /// The face's embedding by this model, computed now if it is missing and there is an image.
    pub fn direction(&mut self, model: &Model) -> Result<Option<Direction>, RecognizeError> {
        if (self.reading.face.as_ref()).is_ok_and(|face| face.vector(&model.id).is_none())
            && let Some(Picture { image, face, .. }) = self.picture()?
        {
            let vector = model.embedder.embed(image, face)?.into();
            if let Ok(probe) = &mut self.reading.face {
                let model = model.id.clone();
                probe.templates.push(Template { model, vector });
            }
        }
        let face = self.reading.face.as_ref().ok();
        Ok(face.and_then(|face| Direction::of(face.vector(&model.id)?)))
    }

    /// `None` if the search is worth sharing with the rest of the batch.
    fn search_alone(&mut self, query: &Query<'_>) -> Option<Nearest> {
        let (gallery, zone) = (query.gallery, &self.case.settings.zone);
        let always_heavy = zone.second_look == SecondLook::Always;
        let known = (self.reading.nearest).filter(|(version, _)| *version == gallery.version());
        let (search, nearest) = if let Some(claimed) = self.case.claim {
            (
                Search::Claim,
                [gallery.compare(claimed, &query.probe), None],
            )
        } else if let Some((_, nearest)) = known {
            (Search::Campus, nearest)
        } else if !always_heavy
            && query.model.id == *self.recognizer.model()
            && let Some(hot) = self.recognizer.recent().hot.get(&zone.campus)
            && let nearest = hot.nearest(gallery, &query.probe)
            && matching::identify(nearest, matching::for_hot_set(query.threshold)).is_ok()
        {
            (Search::HotSet, nearest)
        } else if gallery.people() < SHARED_SCAN_FROM || (always_heavy && self.picture.is_some()) {
            (Search::Campus, gallery.nearest(&query.probe))
        } else {
            return None;
        };
        self.finding.search = Some(search);
        self.case.timings.lap(Stage::Search);
        Some(nearest)
    }

    fn judge(mut self, query: &Query<'_>, mut nearest: Nearest) -> Examined {
        let mut threshold = query.threshold;
        match self.finding.search.get_or_insert(Search::Campus) {
            Search::Campus => self.reading.nearest = Some((query.gallery.version(), nearest)),
            Search::HotSet => threshold = matching::for_hot_set(threshold),
            Search::Claim => {}
        }
        // A spoof admits nobody, so a rough match is enough to record it against someone.
        let looks_false = self.looks_false();
        let heavy = match self.case.settings.zone.second_look {
            SecondLook::Never => false,
            SecondLook::Always => true,
            _ => !looks_false && matching::is_doubtful(nearest, query.threshold),
        };
        if heavy && let Err(error) = self.look_again(query, &mut nearest) {
            return self.close(Err(error));
        }
        self.finding.nearest = nearest[0].map(|best| best.person);
        self.finding.score = nearest[0].map(|best| best.score);
        self.finding.threshold = Some(threshold);

        // Access rules apply later, in the store. If only the admitted groups were searched, an
        // outsider could match a look-alike among them.
        let identified = matching::identify(nearest, threshold);
        self.finding.reason = identified.err().unwrap_or(Reason::Matched);
        let suspect = matching::suspect(nearest, query.threshold).filter(|_| looks_false);
        if let Some(person) = identified.ok().or(suspect)
            && let Some(face) = self.face().filter(|_| !self.case.late)
        {
            if identified.is_ok() {
                (self.recognizer.recent().approaches).identified(self.case.gate.key, face);
            }
            self.weigh_liveness(person);
        } else {
            self.refuse_spoof();
        }
        self.finding.person = identified
            .ok()
            .filter(|_| self.finding.reason == Reason::Matched);
        self.close(Ok(()))
    }

    fn weigh_liveness(&mut self, person: PersonKey) {
        let settings = &self.case.settings;
        if settings.zone.liveness == Liveness::Off {
            return;
        }
        let shown = Presentation {
            gate: &self.case.gate,
            zone: &settings.zone,
            person,
            signs: self
                .reading
                .face
                .as_ref()
                .ok()
                .and_then(|it| it.signs.as_ref()),
            is_exit: settings.is_exit,
            has_card: settings.has_card,
        };
        let verdict = self.recognizer.recent().liveness.judge(&shown, self.now);
        (self.finding.reason, self.finding.repeated_spoofs) = (verdict.reason, verdict.alarm);
    }

    /// Judged on this attempt's signals alone.
    fn looks_false(&self) -> bool {
        let face = self.reading.face.as_ref().ok();
        let signs = face.and_then(|it| it.signs.as_ref());
        signs.is_some_and(|it| it.is_spoof(self.case.settings.zone.liveness_cut))
    }

    /// For when there is no person's history to add to, or no way to ask for more frames.
    fn refuse_spoof(&mut self) {
        if self.looks_false() {
            self.finding.reason = Reason::Spoof;
        }
    }

    fn close_unsearched(mut self) -> Examined {
        self.refuse_spoof();
        // Embed with every model, since a remote search gets no image.
        let others = (self.recognizer.models.all()).filter(|_| self.awaited.is_empty());
        let others = Vec::from_iter(others);
        let embedded = others
            .into_iter()
            .try_for_each(|model| self.direction(model).map(drop));
        self.close(embedded)
    }

    fn close(mut self, outcome: Result<(), RecognizeError>) -> Examined {
        let (case, finding, face) = (
            &self.case,
            &mut self.finding,
            self.reading.face.as_ref().ok(),
        );
        finding.quality = self.reading.quality;
        finding.live_score = face.and_then(|it| Some(it.signs.as_ref()?.score()));
        let is_wanted = case.claim.is_some() || finding.search.is_none();
        let probe = face.filter(|_| is_wanted).cloned();
        if outcome.is_ok() && !case.late {
            let (mut recent, zone) = (self.recognizer.recent(), &case.settings.zone);
            if let Some(person) = finding.person {
                recent.saw(&zone.campus, person, self.recognizer.vector_len());
            }
            if self.awaited.is_empty() {
                let (gate, most) = (case.gate.key, zone.retries.get());
                finding.reason = recent
                    .approaches
                    .answer(gate, finding.reason, most, self.now);
            }
            if let Some(key) = self.digest {
                (recent.repeats).put(key, self.reading, self.snapshot.removals(), self.now);
            }
        }
        self.case.timings.lap(Stage::Rules);
        Examined {
            finding: outcome.map(|()| self.finding),
            timings: self.case.timings,
            awaited: self.awaited,
            probe,
        }
    }
}
