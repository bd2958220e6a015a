//! Finds the pairs of people on a campus who could be taken for each other. Each person costs a
//! search, so it goes a step at a time, and compares again only those whose face has changed.

use std::collections::{BTreeMap, HashMap};

use menshen_access::{CampusId, Fingerprint, PersonKey, Score};

use crate::gallery::{Gallery, Version};
use crate::{Recognizer, Snapshot};

/// One step takes some tens of milliseconds.
const COMPARISONS_PER_STEP: usize = 5_000_000;
/// Another photo of either may well score this much more.
const MARGIN: f32 = 0.03;

#[derive(Debug, Clone, PartialEq)]
pub struct LookAlikePair {
    pub campus: CampusId,
    pub people: [PersonKey; 2],
    pub score: Score,
}

#[derive(Default)]
pub struct LookAlikes {
    campuses: HashMap<(Fingerprint, CampusId), Campus>,
}

#[derive(Default)]
struct Campus {
    version: Option<Version>,
    unchecked: Vec<PersonKey>,
    /// For each person, a checksum of their face and who was then nearest to it.
    nearest: HashMap<PersonKey, (u64, Option<PersonKey>)>,
}

impl Campus {
    fn sync_with(&mut self, gallery: &Gallery) {
        if self.version.replace(gallery.version()) == Some(gallery.version()) {
            return;
        }
        let mut checked = std::mem::take(&mut self.nearest);
        self.unchecked.clear();
        for (person, checksum) in gallery.checksums() {
            match checked.remove(&person) {
                Some(known @ (same, other))
                    if same == checksum && other.is_none_or(|it| gallery.contains(it)) =>
                {
                    self.nearest.insert(person, known);
                }
                _ => self.unchecked.push(person),
            }
        }
    }
}

impl LookAlikes {
    /// Returns how many people are still to be compared.
    pub fn step(&mut self, recognizer: &Recognizer, snapshot: &Snapshot) -> usize {
        let (model, mut budget) = (recognizer.model(), COMPARISONS_PER_STEP);
        self.campuses.retain(|(known, _), _| known == model);
        for (id, gallery) in snapshot.campuses(model) {
            let campus = self
                .campuses
                .entry((model.clone(), id.clone()))
                .or_default();
            campus.sync_with(gallery);
            while budget > 0
                && let Some(person) = campus.unchecked.pop()
                && let Some(row) = gallery.row(person)
            {
                let two = gallery.nearest(&row).into_iter().flatten();
                let other = two.map(|it| it.person).find(|it| *it != person);
                campus.nearest.insert(person, (row.checksum(), other));
                budget = budget.saturating_sub(gallery.people());
            }
        }
        self.campuses.values().map(|it| it.unchecked.len()).sum()
    }

    /// The pairs found so far that score near their campus's lowest threshold, most alike first.
    pub fn pairs(&self, recognizer: &Recognizer, snapshot: &Snapshot) -> Vec<LookAlikePair> {
        let mut pairs = Vec::new();
        for ((model, id), campus) in &self.campuses {
            let zones = snapshot.zones().filter(|zone| zone.campus == *id);
            let thresholds = zones.filter_map(|zone| recognizer.false_accepts(zone, snapshot));
            let lowest = thresholds.map(|it| it.threshold.0).reduce(f32::min);
            let Some((gallery, lowest)) = snapshot.gallery(model, id).zip(lowest) else {
                continue;
            };
            let found = campus.nearest.iter().filter_map(|(person, (_, other))| {
                let other = gallery.compare((*other)?, &gallery.row(*person)?)?;
                let people = [other.person.min(*person), other.person.max(*person)];
                (other.score.0 >= lowest - MARGIN).then_some((people, other.score))
            });
            pairs.extend(
                BTreeMap::from_iter(found)
                    .into_iter()
                    .map(|(people, score)| {
                        let campus = id.clone();
                        LookAlikePair {
                            campus,
                            people,
                            score,
                        }
                    }),
            );
        }
        pairs.sort_by(|a, b| b.score.0.total_cmp(&a.score.0));
        pairs
    }
}
