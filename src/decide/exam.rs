//! The steps from one case to its finding: read the input, find the nearest people, and look again
//! if in doubt.

use std::time::Instant;

use models::Direction;

use super::gallery::{Gallery, Nearest};
use super::matching::{self, Among};
use super::reading::{Picture, Reading};
use super::{BadVector, Case, Examined, Input, RecognizeError, Recognizer, Snapshot};
use crate::exchange::Stage;
use crate::store::{Digest, Finding, Liveness, Reason, Score, Search, SecondLook, Template};

/// A smaller gallery stays in the processor's cache, so an answer that waited for the rest of its
/// batch to share a scan would gain nothing.
pub(super) const SHARED_SCAN_FROM: usize = if cfg!(test) { 300 } else { 50_000 };

pub(super) struct Exam<'a> {
    pub recognizer: &'a Recognizer,
    pub snapshot: &'a Snapshot,
    now: Instant,
    pub case: Case,
    /// Its key among the repeats, if it may be one.
    digest: Option<Digest>,
    pub reading: Reading,
    pub picture: Option<Picture>,
    pub finding: Finding,
}

/// A face, and what it must score in which gallery.
struct Query<'a> {
    gallery: &'a Gallery,
    probe: Direction,
    threshold: Score,
}

impl Recognizer {
    /// Takes the cases one at a time, and calls `done` for each as soon as it has the answer. Those
    /// that must search a large gallery do so together, after the last has been read.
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
                Ok(None) => done(tag, exam.close(Ok(()))),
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
        let mut finding = Finding::new(Reason::Unknown, snapshot.as_of(), recognizer.model.clone());
        finding.peak = case.settings.peak;
        (finding.liveness, finding.detector_side) = match case.input {
            Input::Vector(_) => (Liveness::Off, None),
            _ => (
                case.settings.zone.liveness,
                Some(case.settings.detector_side),
            ),
        };
        Self {
            digest: (recognizer.caches && !case.late).then(|| recognizer.digest(&case)),
            reading: Reading::of(Err(Reason::NoFace)),
            picture: None,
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
        let face = match &self.reading.face {
            Ok(face) => face,
            Err(reason) => {
                self.finding.reason = *reason;
                return Ok(None);
            }
        };
        let probe = Direction::of(face).ok_or(BadVector::NoDirection)?;
        let zone = &case.settings.zone;
        let Some(gallery) = self.snapshot.gallery(&recognizer.model, &zone.campus) else {
            return Ok(None);
        };
        let tries = match case.late {
            true => 1,
            false => {
                (recognizer.recent().approaches).count(case.gate.key, face, case.claim, self.now)
            }
        };
        let people = gallery.people().max(case.settings.campus_people);
        let among = case.claim.map_or(Among::People(people), |_| Among::Claimed);
        let mut threshold = recognizer
            .thresholds
            .to_match(zone.false_accept_target, among, tries);
        if case.claim.is_none() && people > gallery.people() {
            threshold.0 += matching::PART_MARGIN;
        }
        Ok(Some(Query {
            gallery,
            probe,
            threshold,
        }))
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
        let heavy = match self.case.settings.zone.second_look {
            SecondLook::Never => false,
            SecondLook::Always => true,
            _ => matching::is_doubtful(nearest, query.threshold),
        };
        if heavy && let Err(error) = self.look_again(query.gallery, &mut nearest) {
            return self.close(Err(error));
        }
        self.finding.nearest = nearest[0].map(|best| best.person);
        self.finding.score = nearest[0].map(|best| best.score);
        self.finding.threshold = Some(threshold);

        // The rules come after, in the store: among the admitted groups alone, an outsider's nearest
        // match would be a look-alike.
        let identified = matching::identify(nearest, threshold);
        self.finding.person = identified.ok();
        self.finding.reason = identified.err().unwrap_or(Reason::Matched);
        self.close(Ok(()))
    }

    fn close(mut self, outcome: Result<(), RecognizeError>) -> Examined {
        let (case, finding, face) = (
            &self.case,
            &mut self.finding,
            self.reading.face.as_ref().ok(),
        );
        (finding.quality, finding.live_score) = (self.reading.quality, self.reading.live_score);
        let is_wanted = case.claim.is_some() || finding.search.is_none();
        let probe = face.filter(|_| is_wanted).map(|face| Template {
            model: finding.model.clone(),
            vector: face.clone(),
        });
        if outcome.is_ok() && !case.late {
            let (mut recent, zone) = (self.recognizer.recent(), &case.settings.zone);
            if let (Some(person), Some(face)) = (finding.person, face) {
                recent.approaches.identified(case.gate.key, face);
                recent.saw(&zone.campus, person, face.len());
            }
            let (gate, most) = (case.gate.key, zone.retries.get());
            finding.reason = recent
                .approaches
                .answer(gate, finding.reason, most, self.now);
            if let Some(key) = self.digest {
                (recent.repeats).put(key, self.reading, self.snapshot.removals(), self.now);
            }
        }
        self.case.timings.lap(Stage::Rules);
        Examined {
            finding: outcome.map(|()| self.finding),
            timings: self.case.timings,
            probe,
        }
    }
}
