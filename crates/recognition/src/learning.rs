//! Whether a frame in which someone was admitted may become another photo of them.

use menshen_access::{Liveness, MatchResult, PersonKey, Score, Template, Zone};
use models::QuantisedEmbedding;
use zeroize::Zeroizing;

use crate::enrolment::{GOOD_QUALITY, MIN_FACE, stored_crop};
use crate::thresholds::SearchScope;
use crate::{Job, LivenessSignals, Recognizer, Snapshot, centroid, cosine};

/// Without a card, the face must beat the threshold by this much, which a hundredth as many
/// strangers do.
const WIDE_MARGIN: f32 = 0.1;
/// The minimum lead over everyone else.
const MIN_LEAD: f32 = 0.2;
/// A photo that scores this against an existing one adds nothing.
const REDUNDANT_SCORE: Score = Score(0.92);

/// A cheap first check of an admitted face.
pub fn may_learn_from(finding: &MatchResult, has_card: bool) -> bool {
    let lead = (finding.score.zip(finding.threshold)).map(|(score, least)| score.0 - least.0);
    finding.liveness != Liveness::Off
        && finding
            .quality
            .is_some_and(|quality| quality >= GOOD_QUALITY)
        && (has_card || lead.is_some_and(|lead| lead >= WIDE_MARGIN))
}

impl Recognizer {
    /// The crop of the attempt's best frame, if that frame is fit to enrol and live on its own.
    pub fn crop_to_learn(&self, mut job: Job) -> Option<Zeroizing<Vec<u8>>> {
        let best = self.score_burst(&mut job).ok()?.ok()?.best;
        let zone = &job.settings.zone;
        let signs = LivenessSignals {
            log_odds: vec![self.log_odds(&best, zone.liveness).ok()?],
            movement: None,
        };
        let is_fit = best.face.bounds.side() >= MIN_FACE && best.quality >= GOOD_QUALITY;
        (is_fit && signs.is_clearly_live(zone.liveness_cut))
            .then(|| stored_crop(&best.image, &best.face).ok())?
    }

    /// The crop's templates, if it is clearly this person. Only `enrolled` templates count for
    /// that, or learned photos could drift away from the person one step at a time.
    pub fn templates_to_learn(
        &self,
        crop: &[u8],
        (person, has_card): (PersonKey, bool),
        [enrolled, learned]: [&[Template]; 2],
        zone: &Zone,
        snapshot: &Snapshot,
    ) -> Option<Vec<Template>> {
        let first = Some(&self.models.primary).filter(|_| self.sface_error().is_none())?;
        let models = Vec::from_iter(self.all_models().into_iter().cloned());
        let templates = self.templates(crop, &models).ok()?;
        let new = &templates.first()?.vector;
        let is_firsts = |template: &&Template| template.model == first.id;

        let gallery = snapshot.gallery(&first.id, &zone.campus)?;
        let threshold = (self.thresholds(first, &zone.campus, gallery)).match_threshold(
            zone.false_accept_target,
            SearchScope::People(gallery.people()),
            1,
        );
        let score = cosine(&centroid(enrolled.iter().filter(is_firsts)), new).0;
        let mut nearest = gallery
            .nearest(&QuantisedEmbedding::new(new)?)
            .into_iter()
            .flatten();
        let mut held = enrolled.iter().chain(learned).filter(is_firsts);
        let is_theirs = gallery.contains(person)
            && score >= threshold.0 + if has_card { 0.0 } else { WIDE_MARGIN }
            && nearest.all(|it| it.person == person || it.score.0 <= score - MIN_LEAD);
        (is_theirs && held.all(|it| cosine(&it.vector, new) < REDUNDANT_SCORE)).then_some(templates)
    }
}
