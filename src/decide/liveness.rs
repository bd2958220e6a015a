//! What each liveness tier runs, and how it scores.

use models::LivenessNet;

use crate::store::{Liveness, Score, Zone};

/// The nets judge by what surrounds a face, such as a screen's edge. A frame that is under this
/// many faces across could have been cropped to hide it.
pub const MIN_CONTEXT: f32 = 1.5;

pub struct Verdict {
    pub live: bool,
    /// `None` where no net ran.
    pub score: Option<Score>,
}

/// `strict` takes the lower of the near net and the mean of both, so it never passes a face that
/// `balanced` refuses.
pub fn check<E>(
    zone: &Zone,
    mut run: impl FnMut(LivenessNet) -> Result<f32, E>,
) -> Result<Verdict, E> {
    if zone.liveness == Liveness::Off {
        return Ok(Verdict {
            live: true,
            score: None,
        });
    }
    let passes = |score: f32| f64::from(score) >= zone.liveness_cut.get();
    let mut score = run(LivenessNet::Near)?;
    if zone.liveness == Liveness::Strict && passes(score) {
        let wide = run(LivenessNet::Wide)?;
        score = if wide >= score {
            score
        } else {
            score.midpoint(wide)
        };
    }
    Ok(Verdict {
        live: passes(score),
        score: Some(Score(score)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ZoneId;

    /// Whether the face passes, and how many nets ran.
    fn judge(liveness: Liveness, near: f32, wide: f32) -> (bool, u8) {
        let zone = Zone {
            liveness,
            ..Zone::new(ZoneId::default())
        };
        let mut runs = 0;
        let verdict = check::<()>(&zone, |net| {
            runs += 1;
            Ok(match net {
                LivenessNet::Near => near,
                LivenessNet::Wide => wide,
            })
        });
        (verdict.unwrap().live, runs)
    }

    #[test]
    fn each_tier_runs_its_nets_and_is_no_laxer_than_the_one_below() {
        assert_eq!(judge(Liveness::Off, 0.0, 0.0), (true, 0));
        assert_eq!(judge(Liveness::Balanced, 0.6, 0.0), (true, 1));
        assert_eq!(judge(Liveness::Balanced, 0.4, 1.0), (false, 1));
        assert_eq!(judge(Liveness::Strict, 0.4, 1.0), (false, 1));
        assert_eq!(judge(Liveness::Strict, 0.6, 0.0), (false, 2));
        assert_eq!(judge(Liveness::Strict, 0.9, 0.3), (true, 2));
    }

    #[test]
    fn a_net_that_answers_nonsense_passes_nobody() {
        assert!(!judge(Liveness::Balanced, f32::NAN, 1.0).0);
        assert!(!judge(Liveness::Strict, 1.0, f32::NAN).0);
    }
}
