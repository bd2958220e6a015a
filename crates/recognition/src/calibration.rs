//! Fits each campus's thresholds to its own people. Every pair of them is a sample of strangers.

use menshen_access::{CampusFit, CampusId, Score, Zone};
use serde::Serialize;

use crate::gallery::{Gallery, Version};
use crate::model::Model;
use crate::thresholds::{SearchScope, Thresholds};
use crate::{Recognizer, Snapshot};

/// With fewer people, the embedder's own curve is the better estimate.
const MIN_PEOPLE: usize = 20;
/// An attempt triggers a refit only once the campus's size has changed by one part in this many. An
/// idle engine refits after every change.
const STALE_DIVISOR: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct CachedFit {
    version: Version,
    people: usize,
    fit: Option<CampusFit>,
}

/// How likely a zone is to admit a stranger.
#[derive(Debug, Clone, PartialEq, Serialize, utoipa::ToSchema)]
pub struct FalseAccepts {
    /// The people on the zone's campus who have an enrolled face.
    pub people: usize,
    /// The score that a face needs on its first try.
    pub threshold: Score,
    /// The threshold without calibration to the campus's people.
    pub model_threshold: Score,
    /// The share of strangers' approaches that are expected to be admitted.
    pub expected_false_accepts: f64,
    /// Whether the figures were calibrated to the campus's own people.
    pub fitted: bool,
}

impl Recognizer {
    /// The model's thresholds, calibrated to the campus's `gallery`.
    pub(super) fn thresholds(
        &self,
        model: &Model,
        campus: &CampusId,
        gallery: &Gallery,
    ) -> Thresholds {
        model
            .thresholds
            .with_fit(self.fit(model, campus, gallery, false))
    }

    /// Sent to a gate whose replica has only part of the campus.
    pub fn campus_fit(&self, campus: &CampusId, snapshot: &Snapshot) -> Option<CampusFit> {
        let first = &self.models.primary;
        self.fit(first, campus, snapshot.gallery(&first.id, campus)?, true)
    }

    /// `None` if nobody on its campus has a face.
    pub fn false_accepts(&self, zone: &Zone, snapshot: &Snapshot) -> Option<FalseAccepts> {
        let gallery = snapshot.gallery(self.model(), &zone.campus)?;
        let own = self.models.primary.thresholds;
        let fit = self.campus_fit(&zone.campus, snapshot);
        let people = Some(gallery.people()).filter(|people| *people > 0)?;
        let [model_threshold, threshold] = [own, own.with_fit(fit)]
            .map(|it| it.match_threshold(zone.false_accept_target, SearchScope::People(people), 1));
        // A campus has too few pairs to prove itself much safer than the embedder's own curve.
        let expected = [own, own.with_fit(fit)].map(|it| it.false_accepts(threshold, people));
        let least = expected[0]
            / if self.sface_error().is_some() {
                1.0
            } else {
                10.0
            };
        Some(FalseAccepts {
            people,
            threshold,
            model_threshold,
            expected_false_accepts: expected[1].max(least),
            fitted: fit.is_some(),
        })
    }

    /// Brings one fit that is in use up to date.
    pub(super) fn refit(&self, snapshot: &Snapshot) {
        let stale = self
            .recent()
            .fits
            .iter()
            .find_map(|((model, campus), fitted)| {
                let gallery = snapshot.gallery(model, campus)?;
                let model = self.models.deciding().find(|it| it.id == *model)?;
                (gallery.version() != fitted.version).then(|| (model, campus.clone(), gallery))
            });
        if let Some((model, campus, gallery)) = stale {
            self.fit(model, &campus, gallery, true);
        }
    }

    fn fit(
        &self,
        model: &Model,
        campus: &CampusId,
        gallery: &Gallery,
        is_exact: bool,
    ) -> Option<CampusFit> {
        let key = (model.id.clone(), campus.clone());
        let version = gallery.version();
        let people = gallery.people();
        let known = self.recent().fits.get(&key).copied().filter(|known| {
            known.version == version
                || !is_exact && known.people.abs_diff(people) * STALE_DIVISOR < people
        });
        let fitted = known.unwrap_or_else(|| {
            let mut scores = gallery.stranger_scores();
            let is_enough = scores.len() >= MIN_PEOPLE * (MIN_PEOPLE - 1);
            let fit = is_enough.then(|| model.thresholds.fit(&mut scores));
            let fitted = CachedFit {
                version,
                people,
                fit,
            };
            self.recent().fits.insert(key, fitted);
            fitted
        });
        fitted.fit
    }
}
