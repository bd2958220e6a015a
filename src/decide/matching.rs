//! When a score is a match. The figures are the default embedder's; docs/recognition.md has the
//! measurements behind them.

use super::Candidate;
use crate::store::{FalseAcceptTarget, PersonKey, Reason, Score, Template};

const FLOOR: f64 = 0.45;

/// The share of stranger-to-person comparisons that may pass, and a score that no more of them
/// reached when measured.
const CALIBRATION: [(f64, f64); 4] = [(1e-3, 0.355), (1e-4, 0.455), (3e-5, 0.505), (8e-6, 0.55)];
/// Beyond the table, each tenfold rarer false accept costs this much more.
const PER_DECADE: f64 = 0.06;

/// The lead over the runner-up without which two people cannot be told apart.
const MIN_LEAD: f32 = 0.08;
/// The same where the runner-up is a match too, as a twin is: light and pose alone move one
/// person's score by more than the smaller lead.
const MIN_LEAD_OVER_A_MATCH: f32 = 0.2;

/// A stranger is compared with everyone, so each comparison gets its share of the target.
pub fn threshold(target: FalseAcceptTarget, people: usize) -> Score {
    let rate = target.get() / people.max(1) as f64;
    let decades_below = |known: f64| (known / rate).log10();
    let [.., (last_rate, last_score)] = CALIBRATION;
    let score = CALIBRATION
        .array_windows()
        .find(|[_, (rarer, _)]| rate >= *rarer)
        .map_or(
            last_score + PER_DECADE * decades_below(last_rate),
            |[(common, low), (rarer, high)]| {
                low + (high - low) * decades_below(*common) / (common / rarer).log10()
            },
        );
    Score(score.max(FLOOR) as f32)
}

pub fn identify(nearest: [Option<Candidate>; 2], threshold: Score) -> Result<PersonKey, Reason> {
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

/// The direction that stands for a person: the sum of their templates.
pub fn centre<'a>(templates: impl IntoIterator<Item = &'a Template>) -> Vec<f32> {
    let mut sum = Vec::new();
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

    fn at(target: f64, people: usize) -> f32 {
        threshold(target.try_into().unwrap(), people).0
    }

    #[test]
    fn the_default_target_gives_the_documented_thresholds() {
        for (people, expected) in [
            (0, 0.45),
            (10, 0.45),
            (100, 0.519),
            (250, 0.55),
            (2_000, 0.604),
            (20_000, 0.664),
            (100_000, 0.706),
        ] {
            assert!((at(0.002, people) - expected).abs() < 0.001, "{people}");
        }
    }

    #[test]
    fn more_people_or_a_tighter_target_never_lower_the_threshold() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let target = 10f64.powf(-1.4 - 4.0 * rng.f64());
            let people = 10f64.powf(6.0 * rng.f64()) as usize;
            let base = at(target, people);

            assert!((0.45..1.0).contains(&base));
            assert!(at(target, people + 1) >= base && at(target * 0.9, people) >= base);
        }
    }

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
