//! The rules that turn the two nearest people's scores into a match, a near tie or a second look.

use menshen_access::{PersonKey, Reason, Score, Template};
use zeroize::Zeroizing;

use crate::Candidate;
use crate::gallery::{Gallery, Nearest};

/// The lead over the runner-up without which two people cannot be told apart.
const MIN_LEAD: f32 = 0.08;
/// The lead needed when the runner-up also matches, as a twin does: light and pose alone move a
/// score by more than `MIN_LEAD`.
const MIN_LEAD_OVER_A_MATCH: f32 = 0.2;

/// A second look hardly ever lifts a score by more.
const DOUBT_MARGIN: f32 = 0.075;
/// The first pass is final only this far above the threshold, which a quarter as many strangers
/// reach.
const CLEAR_MARGIN: f32 = 0.03;
/// Hardly any face scores less against its own template.
const MIN_PLAUSIBLE_SCORE: f32 = 0.3;
/// The hot set's margin over the gallery's threshold, and its minimum threshold.
const HOT_MARGIN: f32 = 0.05;
const HOT_FLOOR: f32 = 0.6;
/// Added when part of the campus cannot be searched, since the runner-up could be in that part.
pub const PARTIAL_GALLERY_MARGIN: f32 = 0.05;

/// Over the gallery's own threshold, so the hot set admits no stranger whom the gallery would not.
pub fn hot_set_threshold(threshold: Score) -> Score {
    Score((threshold.0 + HOT_MARGIN).max(HOT_FLOOR))
}

/// A second look might change the answer, either way.
pub fn is_doubtful(nearest: Nearest, threshold: Score) -> bool {
    nearest[0].is_some_and(|best| {
        let lead = best.score.0 - threshold.0;
        lead >= -DOUBT_MARGIN && (lead < CLEAR_MARGIN || identify(nearest, threshold).is_err())
    })
}

/// Moving the best score by this much might change the answer.
pub fn is_within_margin(nearest: Nearest, threshold: Score, margin: f32) -> bool {
    nearest[0].is_some_and(|best| (best.score.0 - threshold.0).abs() <= margin)
        || identify(nearest, threshold) == Err(Reason::NearTie)
}

/// The person whom a second look might have matched.
pub fn near_match(nearest: Nearest, threshold: Score) -> Option<PersonKey> {
    let best = nearest[0].filter(|best| best.score.0 >= threshold.0 - DOUBT_MARGIN)?;
    Some(best.person)
}

/// The people whom a better embedder might match.
pub fn contenders(nearest: Nearest) -> Vec<PersonKey> {
    let least = nearest[0].map_or(0.0, |best| {
        (best.score.0 - MIN_LEAD_OVER_A_MATCH).max(MIN_PLAUSIBLE_SCORE)
    });
    let close = nearest
        .into_iter()
        .flatten()
        .filter(|it| it.score.0 >= least);
    close.map(|it| it.person).collect()
}

pub fn identify(nearest: Nearest, threshold: Score) -> Result<PersonKey, Reason> {
    let [best, second] = nearest;
    let best = best
        .filter(|best| best.score >= threshold)
        .ok_or(Reason::Unknown)?;
    let is_close = |second: Candidate| {
        let lead = best.score.0 - second.score.0;
        lead < MIN_LEAD || (second.score >= threshold && lead < MIN_LEAD_OVER_A_MATCH)
    };
    match second.is_some_and(is_close) {
        true => Err(Reason::NearTie),
        false => Ok(best.person),
    }
}

/// The two were enrolled with faces that match each other. Light and pose then decide which of them
/// leads, and by how much.
pub fn are_twins(nearest: Nearest, gallery: &Gallery, same_person: Score) -> bool {
    let likeness = || gallery.compare(nearest[1]?.person, &gallery.row(nearest[0]?.person)?);
    likeness().is_some_and(|it| it.score >= same_person)
}

/// The sum of a person's templates, whose direction is their row in the gallery.
pub fn centroid<'a>(templates: impl IntoIterator<Item = &'a Template>) -> Zeroizing<Vec<f32>> {
    let mut sum = Zeroizing::new(Vec::new());
    for template in templates {
        sum.resize(template.vector.len(), 0.0);
        for (total, value) in sum.iter_mut().zip(template.vector.iter()) {
            *total += value;
        }
    }
    sum
}

pub fn cosine(a: &[f32], b: &[f32]) -> Score {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    Score(dot(a, b) / (dot(a, a) * dot(b, b)).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_winner_above_the_threshold_is_named() {
        let ann = PersonKey([1; 16]);
        let judge = |best, second: Option<f32>| {
            let candidate = |person, score| Candidate {
                person,
                score: Score(score),
            };
            let second = second.map(|score| candidate(PersonKey([2; 16]), score));
            identify([Some(candidate(ann, best)), second], Score(0.55))
        };

        assert_eq!(judge(0.55, None), Ok(ann));
        assert_eq!(judge(0.9, Some(0.6)), Ok(ann));
        assert_eq!(judge(0.6, Some(0.5)), Ok(ann));
        assert_eq!(judge(0.9, Some(0.75)), Err(Reason::NearTie));
        assert_eq!(judge(0.56, Some(0.53)), Err(Reason::NearTie));
        assert_eq!(judge(0.54, Some(0.53)), Err(Reason::Unknown));
        assert_eq!(judge(f32::NAN, None), Err(Reason::Unknown));
        assert_eq!(identify([None, None], Score(0.55)), Err(Reason::Unknown));
    }
}
