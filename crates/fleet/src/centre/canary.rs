//! Detects whether edges perform worse with the new sites than with the old.

use std::time::Duration;

use menshen_metrics::HealthSummary;

/// Fewer failures than this are treated as noise.
const MIN_FAILURES: u64 = 5;
const MAX_FAILURE_RATE_INCREASE: f64 = 0.02;
const MIN_LATENCY_SAMPLES: u64 = 20;
/// The p95 latency may rise to twice the baseline plus this margin.
const P95_MARGIN: Duration = Duration::from_millis(50);

/// Describes the regression, if there is one.
pub fn find_regression(before: &HealthSummary, since: &HealthSummary) -> Option<String> {
    let rate_regression = |what, [failed, all]: [u64; 2], [failed_before, all_before]: [u64; 2]| {
        let usual = failed_before as f64 / all_before.max(1) as f64;
        let is_worse = failed >= MIN_FAILURES
            && failed as f64 > (usual + MAX_FAILURE_RATE_INCREASE) * all as f64;
        is_worse.then(|| {
            format!(
                "{failed} of {all} {what}, against {:.1}% before",
                100.0 * usual
            )
        })
    };
    let latency_regression = || {
        let (usual, now) = before
            .p95(MIN_LATENCY_SAMPLES)
            .zip(since.p95(MIN_LATENCY_SAMPLES))?;
        (now > 2 * usual + P95_MARGIN).then(|| {
            format!("the 95th percentile of request time is {now:?}, against {usual:?} before")
        })
    };
    rate_regression(
        "responses were errors",
        [since.errors, since.responses],
        [before.errors, before.responses],
    )
    .or_else(|| {
        rate_regression(
            "streams broke",
            [since.broken_streams, since.streams],
            [before.broken_streams, before.streams],
        )
    })
    .or_else(latency_regression)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_measure_is_judged_against_what_it_was() {
        let errors = |errors| HealthSummary {
            responses: 1000,
            errors,
            ..HealthSummary::default()
        };
        let broken = |broken_streams| HealthSummary {
            streams: 100,
            broken_streams,
            ..HealthSummary::default()
        };
        let timed = |bucket, count| HealthSummary {
            times: [vec![0; bucket], vec![count]].concat(),
            ..HealthSummary::default()
        };

        assert_eq!(find_regression(&errors(100), &errors(119)), None);
        assert!(
            find_regression(&errors(100), &errors(121))
                .unwrap()
                .starts_with("121 of 1000 responses")
        );
        assert_eq!(find_regression(&broken(0), &broken(4)), None);
        assert!(
            find_regression(&broken(0), &broken(5))
                .unwrap()
                .contains("streams broke")
        );
        assert_eq!(find_regression(&timed(0, 50), &timed(1, 50)), None);
        assert_eq!(find_regression(&timed(0, 50), &timed(12, 19)), None);
        assert!(
            find_regression(&timed(0, 50), &timed(12, 50))
                .unwrap()
                .contains("95th")
        );
    }
}
