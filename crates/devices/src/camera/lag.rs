//! Tells from a stream's timestamps how late its pictures arrive, as after a stall or on a slow link.

use std::time::Duration;

/// How much slower than ours a camera's clock may run.
const DRIFT: f64 = 0.02;
/// Pictures take different times to encode, and are sent out of order.
const JITTER_SECONDS: f64 = 0.25;

#[derive(Default)]
pub struct Lag {
    /// The last picture's arrival, the latest timestamp so far, and the delay beyond the least.
    last: Option<(f64, f64, f64)>,
}

impl Lag {
    /// Both are in seconds, from any start.
    pub fn measure(&mut self, arrival: f64, stamp: f64) -> Duration {
        let (arrived, stamped, delay) = self.last.unwrap_or((arrival, stamp, 0.0));
        // A long step back is the camera setting its clock.
        let stamped = if stamp < stamped - 1.0 {
            stamp
        } else {
            stamped
        };
        let stamp = stamp.max(stamped);
        let delay = (delay + (arrival - arrived) * (1.0 - DRIFT) - (stamp - stamped)).max(0.0);
        self.last = Some((arrival, stamp, delay));
        Duration::try_from_secs_f64(delay - JITTER_SECONDS).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lag of each of a minute's pictures in milliseconds, given its arrival and its timestamp.
    fn lags(times: impl Fn(f64) -> (f64, f64)) -> Vec<u128> {
        let (mut lag, pictures) = (
            Lag::default(),
            (0..1500).map(|it| times(f64::from(it) / 25.0)),
        );
        pictures
            .map(|(arrival, stamp)| lag.measure(arrival, stamp).as_millis())
            .collect()
    }

    #[test]
    fn the_pictures_of_a_stall_are_late_and_those_after_it_are_not() {
        let lags = lags(|at| (if (10.0..15.0).contains(&at) { 15.0 } else { at }, at));

        assert_eq!((lags[249], lags[250] / 100, lags[375]), (0, 46, 0));
    }

    #[test]
    fn a_slow_link_lags_ever_more_and_a_clock_that_drifts_or_jumps_does_not() {
        assert_eq!(lags(|at| (at * 1.2, at))[1499] / 1000, 10);
        for jump in [-3600.0, 0.0, 3600.0] {
            let lags = lags(|at| (at * 1.01, at + if at > 30.0 { jump } else { 0.0 }));
            assert_eq!(lags.iter().max(), Some(&0));
        }
    }
}
