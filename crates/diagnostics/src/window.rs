//! Accumulates one subject's latest records. Every request passes through here, so it must be
//! cheap.

use menshen_exchange::Leg;
use menshen_metrics::{Part, Record};

use crate::activity::Activity;
use crate::histogram::Tallies;

#[derive(Default)]
pub(super) struct Fresh {
    latency: Tallies,
    legs: [Tallies; Leg::STAGES.len()],
    /// Data that few records have.
    rest: Activity,
}

impl Fresh {
    #[inline]
    pub fn observe(&mut self, record: &Record, failed: bool) {
        let is_timed = record.part != Part::Closing;
        if is_timed {
            self.latency.observe(record.latency);
            for (times, (_, spent)) in self.legs.iter_mut().zip(&record.legs.0) {
                if *spent > 0 {
                    times.observe(*spent);
                }
            }
        }
        self.rest.failed += u64::from(failed);
        if let Some(extra) = &record.extra {
            self.rest.observe(extra, is_timed);
        }
    }

    pub fn into_activity(self) -> Activity {
        let mut activity = self.rest;
        activity.latency = self.latency.sketch();
        for (stage, times) in Leg::STAGES.into_iter().zip(self.legs.map(Tallies::sketch)) {
            if times.count() > 0 {
                activity
                    .stages
                    .entry(stage as u32)
                    .or_default()
                    .absorb(&times);
            }
        }
        activity
    }
}
