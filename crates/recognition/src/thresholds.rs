//! The score that a match needs, from how highly an embedder scores strangers. docs/recognition.md
//! has the measurements.

use menshen_access::{CampusFit, FalseAcceptTarget, Score};
use proxy_config::DEFAULT_STRANGER_SCORE;

/// The share of the target that a face's first try may spend. Most people need no other.
const FIRST_TRY_SHARE: f64 = 2.0 / 3.0;
/// An embedder's `stranger_score` is what this share of strangers reach.
const STRANGER_RATE: f64 = 1e-4;
/// However lax the target, one comparison's false accept rate is at most this. It is far stricter
/// than a claim needs, because an impostor chooses whom to claim to be.
const FLOOR_RATE: f64 = 1e-4;
/// Someone has a look-alike if another person scores what this share of strangers would.
const LOOK_ALIKE_RATE: f64 = 0.05;
/// This share of newcomers falsely matches a barred person, and needs an operator's review.
const BARRED_RATE: f64 = 0.05;
/// A smaller campus enrols as if it were this large, or a cousin could be taken for a duplicate.
const SMALL_CAMPUS: usize = 50;
/// So that a photo still matches itself, however alike a campus's people are.
const CEILING: f64 = 0.95;
/// A fit reads the score that this many comparisons reach, and none rarer than `RAREST_FITTED`, so
/// that a few twins do not move it.
const TAIL_COMPARISONS: usize = 40;
const RAREST_FITTED: f64 = 1e-3;

/// How highly an embedder scores a stranger against one enrolled person.
#[derive(Debug)]
struct Curve {
    /// A share of comparisons, from a half down, and the score that they reach.
    points: &'static [(f64, f64)],
    /// Beyond those, each tenfold rarer score is this much higher.
    per_decade: f64,
    /// At or above the first score two photos are of one person, and below the second they are not.
    enrolment: [f64; 2],
}

const SFACE: Curve = Curve {
    points: &[
        (0.5, 0.102),
        (0.25, 0.162),
        (0.1, 0.216),
        (1e-2, 0.309),
        (1e-3, 0.378),
        (1e-4, 0.435),
    ],
    per_decade: 0.046,
    enrolment: [0.6, 0.27],
};

/// Intel's embedder among people of one region, where it confuses strangers most.
const INTEL: Curve = Curve {
    points: &[
        (0.5, 0.127),
        (0.25, 0.216),
        (0.1, 0.296),
        (1e-2, 0.43),
        (1e-3, 0.53),
        (1e-4, 0.6),
    ],
    per_decade: 0.045,
    enrolment: [0.72, 0.2],
};

/// For a custom embedder, of which one score is known. It has the longest tail that was measured.
const CUSTOM: Curve = Curve {
    points: &[
        (0.5, 0.005),
        (0.25, 0.069),
        (0.1, 0.127),
        (1e-2, 0.24),
        (1e-3, 0.355),
        (1e-4, DEFAULT_STRANGER_SCORE as f64),
        (3e-5, 0.505),
        (8e-6, 0.55),
    ],
    per_decade: 0.06,
    enrolment: [0.65, 0.2],
};

/// Whom a face is compared with.
#[derive(Debug, Clone, Copy)]
pub enum SearchScope {
    People(usize),
    Claimed,
}

#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    curve: &'static Curve,
    shift: f64,
    fit: Option<CampusFit>,
}

impl Thresholds {
    pub const SFACE: Self = Self::new(&SFACE, 0.0);
    pub const INTEL: Self = Self::new(&INTEL, 0.0);

    const fn new(curve: &'static Curve, shift: f64) -> Self {
        let fit = None;
        Self { curve, shift, fit }
    }

    pub fn custom(embedder: &proxy_config::Embedder) -> Self {
        Self::new(
            &CUSTOM,
            (embedder.stranger_score - DEFAULT_STRANGER_SCORE).into(),
        )
    }

    /// A fit can only raise the thresholds.
    pub fn with_fit(self, fit: Option<CampusFit>) -> Self {
        Self { fit, ..self }
    }

    /// `scores` are between different people. It needs a few hundred.
    pub fn fit(self, scores: &mut [f32]) -> CampusFit {
        let count = scores.len() as f64;
        let rate = (TAIL_COMPARISONS as f64 / count).clamp(RAREST_FITTED, 0.25);
        let [median, tail] = [0.5, rate].map(|rate| {
            let rank = (rate * count) as usize;
            f64::from(*scores.select_nth_unstable_by(rank, |a, b| b.total_cmp(a)).1)
        });
        let spread = (tail - median) / (self.model_score(rate) - self.model_score(0.5));
        CampusFit { median, spread }
    }

    /// A stranger is compared with everyone, and may try again and again. So each comparison of
    /// each try gets its share of the target, and the shares of all tries add up to the whole.
    pub fn match_threshold(
        self,
        target: FalseAcceptTarget,
        scope: SearchScope,
        tries: u32,
    ) -> Score {
        let people = match scope {
            SearchScope::People(people) => people.max(1),
            SearchScope::Claimed => 1,
        };
        self.threshold_for_rate((target.get() * try_share(tries) / people as f64).min(FLOOR_RATE))
    }

    /// The share of strangers' approaches that this first-try threshold admits, using the campus's
    /// fit if there is one.
    pub fn false_accepts(self, threshold: Score, people: usize) -> f64 {
        let (mut common, mut rare) = (0.0, -15.0);
        for _ in 0..40 {
            let middle = f64::midpoint(common, rare);
            let rate = 10f64.powf(middle);
            match self.fitted_score(rate).unwrap_or(self.model_score(rate)) < threshold.0.into() {
                true => common = middle,
                false => rare = middle,
            }
        }
        (10f64.powf(rare) * people as f64 / FIRST_TRY_SHARE).min(1.0)
    }

    pub fn look_alike(self, people: usize) -> Score {
        self.threshold_for_rate((LOOK_ALIKE_RATE / people.max(1) as f64).min(5.0 * FLOOR_RATE))
    }

    /// Above nearly any score of two different people, and no higher than a gate's default
    /// threshold.
    pub fn same_person(self, people: usize) -> Score {
        let door =
            self.model_score(STRANGER_RATE * FIRST_TRY_SHARE / people.max(SMALL_CAMPUS) as f64);
        Score(door.min(self.curve.enrolment[0] + self.shift) as f32)
    }

    /// Lower still, since someone who is barred has reason to try another photo.
    pub fn barred_person(self, barred: usize) -> Score {
        Score(self.model_score(BARRED_RATE / barred.max(10) as f64) as f32)
    }

    /// Below nearly every score of two photos of one person.
    pub fn another_person(self) -> Score {
        Score(self.curve.enrolment[1] as f32)
    }

    /// The offset that puts a score from `other`'s embedder on this embedder's scale.
    pub fn offset_from(self, other: Self) -> f32 {
        (self.model_score(STRANGER_RATE) - other.model_score(STRANGER_RATE)) as f32
    }

    fn threshold_for_rate(self, rate: f64) -> Score {
        let fitted = self
            .fitted_score(rate)
            .map_or(0.0, |score| score.min(CEILING));
        Score(self.model_score(rate).max(fitted) as f32)
    }

    fn fitted_score(self, rate: f64) -> Option<f64> {
        (self.fit)
            .map(|fit| fit.median + fit.spread * (self.model_score(rate) - self.model_score(0.5)))
    }

    /// The score that this share of comparisons with a stranger reach.
    fn model_score(self, rate: f64) -> f64 {
        let (points, decades_below) = (self.curve.points, |known: f64| (known / rate).log10());
        let (last_rate, last_score) = points[points.len() - 1];
        let between = (points.array_windows()).find(|[_, (rarer, _)]| rate >= *rarer);
        let score = between.map_or(
            last_score + self.curve.per_decade * decades_below(last_rate),
            |[(common, low), (rarer, high)]| {
                low + (high - low) * decades_below(*common) / (common / rarer).log10()
            },
        );
        score + self.shift
    }
}

fn try_share(tries: u32) -> f64 {
    match f64::from(tries) {
        ..=1.0 => FIRST_TRY_SHARE,
        tries => (1.0 - FIRST_TRY_SHARE) / (tries * (tries - 1.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(thresholds: Thresholds, target: f64, people: usize) -> f32 {
        (thresholds.match_threshold(target.try_into().unwrap(), SearchScope::People(people), 1)).0
    }

    /// Normally distributed.
    fn scores(count: usize, mean: f32, deviation: f32) -> Vec<f32> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut normal = || (0..48).map(|_| rng.f32() - 0.5).sum::<f32>() / 2.0;
        (0..count).map(|_| mean + deviation * normal()).collect()
    }

    #[test]
    fn the_default_target_gives_the_documented_thresholds() {
        for (people, sface, intel) in [
            (10, 0.489, 0.653),
            (250, 0.553, 0.716),
            (2_000, 0.595, 0.756),
            (20_000, 0.641, 0.801),
            (100_000, 0.673, 0.833),
        ] {
            for (thresholds, expected) in [(Thresholds::SFACE, sface), (Thresholds::INTEL, intel)] {
                assert!(
                    (at(thresholds, 1e-4, people) - expected).abs() < 0.001,
                    "{people}"
                );
            }
        }
    }

    #[test]
    fn more_people_a_tighter_target_or_any_fit_never_lower_the_threshold() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let target = 10f64.powf(-1.4 - 4.0 * rng.f64());
            let people = 10f64.powf(6.0 * rng.f64()) as usize;
            let (median, spread) = (rng.f64() - 0.3, 3.0 * rng.f64());
            let fitted = Thresholds::SFACE.with_fit(Some(CampusFit { median, spread }));
            let base = at(fitted, target, people);

            assert!((at(Thresholds::SFACE, target, people)..1.0).contains(&base) && base >= 0.435);
            assert!(at(fitted, target, people + 1) >= base);
            assert!(at(fitted, target * 0.9, people) >= base);
        }
    }

    #[test]
    fn however_often_a_face_tries_its_chances_add_up_to_no_more_than_the_target() {
        let total: f64 = (1..100_000).map(try_share).sum();
        assert!((0.999..=1.0).contains(&total));

        let on_try = |n| {
            Thresholds::SFACE.match_threshold(1e-4.try_into().unwrap(), SearchScope::Claimed, n)
        };
        assert!([1, 2, 3, u32::MAX].map(on_try).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_campus_of_people_who_look_alike_gets_the_threshold_that_keeps_its_target() {
        let own = Thresholds::SFACE;
        let fitted = own.with_fit(Some(own.fit(&mut scores(60_000, 0.15, 0.11))));

        // One comparison in 3.75 million lies 5.01 deviations above the mean.
        let threshold = at(fitted, 1e-4, 250);
        assert!(
            (threshold - (0.15 + 5.01 * 0.11)).abs() < 0.02,
            "{threshold}"
        );
        assert!((fitted.false_accepts(Score(threshold), 250) / 1e-4 - 1.0).abs() < 0.01);
        assert!(fitted.false_accepts(Score(at(own, 1e-4, 250)), 250) > 1e-2);
    }

    #[test]
    fn a_few_twins_or_people_who_differ_much_change_nothing() {
        let own = Thresholds::SFACE;
        let mut scores = scores(10_000, 0.05, 0.08);
        scores[..10].fill(0.95);

        assert_eq!(
            at(own.with_fit(Some(own.fit(&mut scores))), 1e-4, 100),
            at(own, 1e-4, 100)
        );
    }
}
