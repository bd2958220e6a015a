//! Timings of the proxy's own phases. Every request records them, so they are a fixed array of
//! microseconds, unlike the list in an attempt's [`Timings`](menshen_runtime::timings::Timings).

use menshen_runtime::timings::Stage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Edge,
    OriginConnect,
    Upload,
    OriginWait,
    OriginBody,
    Delivery,
}

impl Phase {
    /// In the order of the variants.
    pub const STAGES: [Stage; 6] = [
        Stage::Edge,
        Stage::OriginConnect,
        Stage::Upload,
        Stage::OriginWait,
        Stage::OriginBody,
        Stage::Delivery,
    ];

    /// Shorter spans are not recorded. The node's own work is nearly always shorter.
    fn min_micros(self) -> u64 {
        match self {
            Self::Edge | Self::Delivery => 250,
            _ => 1,
        }
    }
}

/// Each phase's first start and total duration, which is 0 if the phase never ran.
#[derive(Debug, Clone, Copy, Default)]
pub struct PhaseTimings(pub [(u64, u64); 6]);

impl PhaseTimings {
    #[inline]
    pub fn add(&mut self, phase: Phase, began: u64, spent: u64) {
        if spent >= phase.min_micros() {
            match &mut self.0[phase as usize] {
                unused @ (_, 0) => *unused = (began, spent),
                (_, total) => *total += spent,
            }
        }
    }

    pub fn duration(&self, phase: Phase) -> u64 {
        self.0[phase as usize].1
    }

    pub fn clear(&mut self, phase: Phase) {
        self.0[phase as usize] = (0, 0);
    }
}
