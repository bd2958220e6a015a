//! When a score is a match. The figures are the default embedder's; docs/recognition.md has the
//! measurements behind them.

use proxy_config::USUAL_STRANGER_SCORE;
use zeroize::Zeroizing;

use super::Candidate;
use super::gallery::Nearest;
use crate::store::{FalseAcceptTarget, PersonKey, Reason, Score, Template};

const FLOOR: f64 = 0.45;
/// Far stricter than one comparison needs, because an impostor chooses whom to claim to be.
const CLAIM_FLOOR: f64 = 0.4;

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

/// The share of the target that a face's first try may spend. Most people need no other.
const FIRST_TRY: f64 = 2.0 / 3.0;
/// A second look hardly ever lifts a score by more.
const DOUBT: f32 = 0.1;
/// How much stricter the hot set is than the whole gallery, and the least that it asks.
const HOT_MARGIN: f32 = 0.05;
const HOT_FLOOR: f32 = 0.6;
/// How much stricter a gate is that lacks some of the campus, who could have been the runner-up.
pub const PART_MARGIN: f32 = 0.05;
/// Someone has a look-alike if another person scores what this share of strangers would.
const LOOK_ALIKE_RATE: f64 = 0.05;

/// Whom a face is compared with.
#[derive(Debug, Clone, Copy)]
pub enum Among {
    People(usize),
    Claimed,
}

/// One embedder's thresholds: the default embedder's, moved by how much higher its strangers score.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    stranger_score: f32,
}

impl Thresholds {
    pub fn new(embedder: Option<&proxy_config::Embedder>) -> Self {
        let stranger_score = embedder.map_or(USUAL_STRANGER_SCORE, |own| own.stranger_score);
        Self { stranger_score }
    }

    /// A stranger is compared with everyone, and may try again and again. So each comparison of
    /// each try gets its share of the target, and the shares of all tries add up to the whole.
    pub fn to_match(self, target: FalseAcceptTarget, among: Among, tries: u32) -> Score {
        let (people, floor) = match among {
            Among::People(people) => (people.max(1), FLOOR),
            Among::Claimed => (1, CLAIM_FLOOR),
        };
        self.moved(reached_by(target.get() * share(tries) / people as f64).max(floor))
    }

    pub fn look_alike(self, people: usize) -> Score {
        self.moved(reached_by(LOOK_ALIKE_RATE / people.max(1) as f64).max(CLAIM_FLOOR))
    }

    /// What `score`, from the embedder of `other`, is worth here.
    pub fn convert(self, score: Score, other: Self) -> Score {
        Score(score.0 - other.stranger_score + self.stranger_score)
    }

    fn moved(self, usual: f64) -> Score {
        Score(usual as f32 + (self.stranger_score - USUAL_STRANGER_SCORE))
    }
}

fn share(tries: u32) -> f64 {
    match f64::from(tries) {
        ..=1.0 => FIRST_TRY,
        tries => (1.0 - FIRST_TRY) / (tries * (tries - 1.0)),
    }
}

/// The score that this share of comparisons with a stranger reach, both passes counted.
fn reached_by(rate: f64) -> f64 {
    let decades_below = |known: f64| (known / rate).log10();
    let [.., (last_rate, last_score)] = CALIBRATION;
    CALIBRATION
        .array_windows()
        .find(|[_, (rarer, _)]| rate >= *rarer)
        .map_or(
            last_score + PER_DECADE * decades_below(last_rate),
            |[(common, low), (rarer, high)]| {
                low + (high - low) * decades_below(*common) / (common / rarer).log10()
            },
        )
}

/// Over the gallery's own threshold, so the hot set admits no stranger whom the gallery would not.
pub fn for_hot_set(threshold: Score) -> Score {
    Score((threshold.0 + HOT_MARGIN).max(HOT_FLOOR))
}

/// Nobody is identified, but a second look might change that.
pub fn is_doubtful(nearest: Nearest, threshold: Score) -> bool {
    identify(nearest, threshold).is_err()
        && nearest[0].is_some_and(|best| best.score.0 >= threshold.0 - DOUBT)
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

/// The direction that stands for a person: the sum of their templates.
pub fn centre<'a>(templates: impl IntoIterator<Item = &'a Template>) -> Zeroizing<Vec<f32>> {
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

    fn on_try(target: f64, among: Among, tries: u32) -> f32 {
        let thresholds = Thresholds::new(None);
        thresholds
            .to_match(target.try_into().unwrap(), among, tries)
            .0
    }

    fn at(target: f64, people: usize) -> f32 {
        on_try(target, Among::People(people), 1)
    }

    #[test]
    fn the_default_target_gives_the_documented_thresholds() {
        for (people, expected) in [
            (0, 0.45),
            (10, 0.45),
            (100, 0.533),
            (250, 0.561),
            (2_000, 0.615),
            (20_000, 0.675),
            (100_000, 0.717),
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
    fn however_often_a_face_tries_its_chances_add_up_to_no_more_than_the_target() {
        let total: f64 = (1..100_000).map(share).sum();
        assert!((0.999..=1.0).contains(&total));

        let by_try = [1, 2, 3, u32::MAX].map(|tries| on_try(0.002, Among::People(250), tries));
        assert!(by_try.is_sorted_by(|a, b| a < b), "{by_try:?}");
        assert_eq!(on_try(0.002, Among::Claimed, 1), 0.4);
        assert!(on_try(0.002, Among::Claimed, 4) > 0.45);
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
