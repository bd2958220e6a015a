//! Scores a face's image quality, and names its worst flaw.

use menshen_access::{Reason, Score};
use models::Appearance;

/// Under this many pixels a face holds too little to match.
pub const MIN_FACE: f32 = 40.0;
/// What a measure scores where it is `poor`. It is the default of `recognition.min_quality`.
const POOR: f32 = 0.25;

/// Beyond `poor` hardly any face matches, and beyond `good` matching no longer improves.
/// docs/recognition.md has the measurements.
struct Scale {
    poor: f32,
    good: f32,
}

const SIZE: Scale = Scale::new(MIN_FACE, 80.0);
const SHARPNESS: Scale = Scale::new(0.08, 0.22);
const BRIGHTNESS: Scale = Scale::new(9.0, 50.0);
const CONTRAST: Scale = Scale::new(2.2, 14.0);
const OVEREXPOSURE: Scale = Scale::new(0.8, 0.2);
/// No labelled face is turned further than 0.5, so this one is a judgement.
const TURN: Scale = Scale::new(0.6, 0.2);

/// A dim face is backlit if the scene around it is this many levels brighter.
const BACKLIGHT: f32 = 100.0;

impl Scale {
    const fn new(poor: f32, good: f32) -> Self {
        Self { poor, good }
    }

    fn score(&self, value: f32) -> f32 {
        let score = POOR + (1.0 - POOR) * (value - self.poor) / (self.good - self.poor);
        if score > 0.0 { score.min(1.0) } else { 0.0 }
    }
}

/// The lowest of the face's quality scores, from 0 to 1, and the corresponding reason. `size` is
/// the face's side in pixels.
pub fn assess(size: f32, face: &Appearance) -> (Score, Reason) {
    let scores = scores(size, face);
    let worse = |a: (f32, Reason), b: (f32, Reason)| if b.0 < a.0 { b } else { a };
    let (score, reason) = scores.into_iter().fold(scores[0], worse);
    (Score(score), reason)
}

/// Each measure's score, with the reason that a low one gives.
pub fn scores(size: f32, face: &Appearance) -> [(f32, Reason); 6] {
    let light = if face.brightness > 170.0 {
        Reason::TooBright
    } else if face.background_brightness > face.brightness + BACKLIGHT {
        Reason::Backlit
    } else {
        Reason::TooDark
    };
    [
        (BRIGHTNESS.score(face.brightness), light),
        (OVEREXPOSURE.score(face.overexposed), Reason::TooBright),
        (CONTRAST.score(face.contrast), light),
        (SIZE.score(size), Reason::FaceTooSmall),
        (SHARPNESS.score(face.sharpness), Reason::Blurred),
        (TURN.score(face.head_turn), Reason::FaceTurned),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(size: f32, spoil: fn(&mut Appearance)) -> Option<Reason> {
        let mut face = Appearance {
            brightness: 130.0,
            contrast: 30.0,
            overexposed: 0.0,
            background_brightness: 150.0,
            sharpness: 0.2,
            head_turn: 0.1,
        };
        spoil(&mut face);
        let (score, reason) = assess(size, &face);
        assert!((0.0..=1.0).contains(&score.0));
        (score.0 < proxy_config::Recognition::default().min_quality).then_some(reason)
    }

    #[test]
    fn each_fault_has_the_reason_that_mends_it() {
        let dark =
            |face: &mut Appearance| (face.brightness, face.background_brightness) = (5.0, 9.0);
        assert_eq!(flaw(MIN_FACE, |_| {}), None);
        assert_eq!(flaw(39.0, |_| {}), Some(Reason::FaceTooSmall));
        assert_eq!(flaw(99.0, dark), Some(Reason::TooDark));
        assert_eq!(flaw(99.0, |f| f.brightness = 5.0), Some(Reason::Backlit));
        assert_eq!(flaw(99.0, |f| f.overexposed = 1.0), Some(Reason::TooBright));
        assert_eq!(flaw(99.0, |f| f.sharpness = 0.01), Some(Reason::Blurred));
        assert_eq!(flaw(99.0, |f| f.head_turn = 2.0), Some(Reason::FaceTurned));
        assert_eq!(
            flaw(99.0, |f| f.head_turn = f32::NAN),
            Some(Reason::FaceTurned)
        );
    }
}
