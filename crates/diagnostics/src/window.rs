//! Accumulates one subject's latest records. Every request passes through here, so it must be
//! cheap.

use menshen_exchange::Phase;
use menshen_metrics::{Record, RecordKind};

use crate::activity::Activity;
use crate::histogram::HistogramBuilder;

#[derive(Default)]
pub(super) struct Window {
    latency: HistogramBuilder,
    phases: [HistogramBuilder; Phase::STAGES.len()],
    /// Data that few records have.
    rest: Activity,
}

impl Window {
    #[inline]
    pub fn observe(&mut self, record: &Record, failed: bool) {
        let is_timed = record.kind != RecordKind::StreamEnd;
        if is_timed {
            self.latency.observe(record.latency);
            for (times, (_, spent)) in self.phases.iter_mut().zip(&record.phases.0) {
                if *spent > 0 {
                    times.observe(*spent);
                }
            }
        }
        self.rest.failed += u64::from(failed);
        if let Some(extra) = &record.details {
            self.rest.observe(extra, is_timed);
        }
    }

    pub fn into_activity(self) -> Activity {
        let mut activity = self.rest;
        activity.latency = self.latency.build();
        for (stage, times) in Phase::STAGES
            .into_iter()
            .zip(self.phases.map(HistogramBuilder::build))
        {
            if times.count() > 0 {
                activity
                    .stages
                    .entry(stage as u32)
                    .or_default()
                    .merge(&times);
            }
        }
        activity
    }
}
