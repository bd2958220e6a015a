//! Detects whether edges perform worse with the new sites than with the old.

use std::time::Duration;

use menshen_metrics::Vitals;

/// Fewer failures than this are treated as noise.
const LEAST_FAILURES: u64 = 5;
const RISE: f64 = 0.02;
const LEAST_TIMED: u64 = 20;
/// The p95 latency may rise to twice the baseline plus this margin.
const SLACK: Duration = Duration::from_millis(50);

/// Describes the regression, if there is one.
pub fn fault(before: &Vitals, since: &Vitals) -> Option<String> {
    let rose = |what, [failed, all]: [u64; 2], [failed_before, all_before]: [u64; 2]| {
        let usual = failed_before as f64 / all_before.max(1) as f64;
        let is_worse = failed >= LEAST_FAILURES && failed as f64 > (usual + RISE) * all as f64;
        is_worse.then(|| {
            format!(
                "{failed} of {all} {what}, against {:.1}% before",
                100.0 * usual
            )
        })
    };
    let slowed = || {
        let (usual, now) = before.p95(LEAST_TIMED).zip(since.p95(LEAST_TIMED))?;
        (now > 2 * usual + SLACK).then(|| {
            format!("the 95th percentile of request time is {now:?}, against {usual:?} before")
        })
    };
    rose(
        "responses were errors",
        [since.errors, since.responses],
        [before.errors, before.responses],
    )
    .or_else(|| {
        rose(
            "streams broke",
            [since.broken_streams, since.streams],
            [before.broken_streams, before.streams],
        )
    })
    .or_else(slowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_measure_is_judged_against_what_it_was() {
        let errors = |errors| Vitals {
            responses: 1000,
            errors,
            ..Vitals::default()
        };
        let broken = |broken_streams| Vitals {
            streams: 100,
            broken_streams,
            ..Vitals::default()
        };
        let timed = |bucket, count| Vitals {
            times: [vec![0; bucket], vec![count]].concat(),
            ..Vitals::default()
        };

        assert_eq!(fault(&errors(100), &errors(119)), None);
        assert!(
            fault(&errors(100), &errors(121))
                .unwrap()
                .starts_with("121 of 1000 responses")
        );
        assert_eq!(fault(&broken(0), &broken(4)), None);
        assert!(
            fault(&broken(0), &broken(5))
                .unwrap()
                .contains("streams broke")
        );
        assert_eq!(fault(&timed(0, 50), &timed(1, 50)), None);
        assert_eq!(fault(&timed(0, 50), &timed(12, 19)), None);
        assert!(
            fault(&timed(0, 50), &timed(12, 50))
                .unwrap()
                .contains("95th")
        );
    }
}
