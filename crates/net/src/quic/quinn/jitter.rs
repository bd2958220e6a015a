//! quinn does not expose the RTT variance, so this recomputes it in a wrapper around the congestion
//! controller, which is the only hook that sees every acknowledgement.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory, ControllerMetrics};

pub struct JitterControllerFactory(pub Arc<dyn ControllerFactory + Send + Sync>);

impl ControllerFactory for JitterControllerFactory {
    fn build(self: Arc<Self>, now: Instant, mtu: u16) -> Box<dyn Controller> {
        Box::new(JitterController {
            controller: self.0.clone().build(now, mtu),
            variance: RttVariance::default(),
        })
    }
}

pub fn rtt_variance(connection: &quinn_proto::Connection) -> Duration {
    let measured = connection
        .congestion_state()
        .clone_box()
        .into_any()
        .downcast::<JitterController>();
    measured.map_or(Duration::ZERO, |measured| measured.variance.jitter)
}

#[derive(Clone, Copy, Default)]
struct RttVariance {
    smoothed: Duration,
    /// The first two values are the initial estimate and the first sample, which are not smoothed.
    values_seen: u8,
    jitter: Duration,
}

impl RttVariance {
    /// A sample moves the smoothed RTT an eighth of the way towards it, and the variance a quarter
    /// of the way towards their difference (RFC 9002 §5.3).
    fn update(&mut self, smoothed: Duration) {
        if smoothed != self.smoothed {
            match self.values_seen {
                0 | 1 => self.values_seen += 1,
                _ => self.jitter = (self.jitter * 3 + smoothed.abs_diff(self.smoothed) * 8) / 4,
            }
            self.smoothed = smoothed;
        }
    }
}

struct JitterController {
    controller: Box<dyn Controller>,
    variance: RttVariance,
}

impl Controller for JitterController {
    fn on_ack(
        &mut self,
        now: Instant,
        sent: Instant,
        bytes: u64,
        limited: bool,
        rtt: &RttEstimator,
    ) {
        self.variance.update(rtt.get());
        self.controller.on_ack(now, sent, bytes, limited, rtt);
    }

    fn on_sent(&mut self, now: Instant, bytes: u64, last_packet: u64) {
        self.controller.on_sent(now, bytes, last_packet);
    }

    fn on_end_acks(&mut self, now: Instant, in_flight: u64, limited: bool, largest: Option<u64>) {
        self.controller
            .on_end_acks(now, in_flight, limited, largest);
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, persistent: bool, lost: u64) {
        self.controller
            .on_congestion_event(now, sent, persistent, lost);
    }

    fn on_mtu_update(&mut self, mtu: u16) {
        self.controller.on_mtu_update(mtu);
    }

    fn window(&self) -> u64 {
        self.controller.window()
    }

    fn initial_window(&self) -> u64 {
        self.controller.initial_window()
    }

    fn metrics(&self) -> ControllerMetrics {
        self.controller.metrics()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self {
            controller: self.controller.clone_box(),
            variance: self.variance,
        })
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_variation_of_the_samples_themselves() {
        let (mut random, mut variance) = (fastrand::Rng::with_seed(1), RttVariance::default());
        let (mut smoothed, mut expected) = (0.05, 0.0);
        variance.update(Duration::from_millis(333));
        variance.update(Duration::from_secs_f64(smoothed));
        for _ in 0..50 {
            let sample = 0.02 + 0.2 * random.f64();
            expected = 0.75 * expected + 0.25 * (smoothed - sample).abs();
            smoothed = 0.875 * smoothed + 0.125 * sample;
            variance.update(Duration::from_secs_f64(smoothed));
            assert!((variance.jitter.as_secs_f64() - expected).abs() < 1e-6);
        }
    }
}
