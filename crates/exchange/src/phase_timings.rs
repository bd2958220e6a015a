//! The proxy's own stages. Every request pays for them, so they are whole microseconds from the
//! request's head, in fixed places, where an attempt's [`Timings`](menshen_runtime::timings::Timings) are a list.

use menshen_runtime::timings::Stage;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Leg {
    Edge,
    OriginConnect,
    Upload,
    OriginWait,
    OriginBody,
    Delivery,
}

impl Leg {
    /// In the order of the variants.
    pub const STAGES: [Stage; 6] = [
        Stage::Edge,
        Stage::OriginConnect,
        Stage::Upload,
        Stage::OriginWait,
        Stage::OriginBody,
        Stage::Delivery,
    ];

    /// The node's own work is left out under this many microseconds, as it nearly always is.
    fn least(self) -> u64 {
        match self {
            Self::Edge | Self::Delivery => 250,
            _ => 1,
        }
    }
}

/// When each first began, and all its time, which is 0 if it never ran.
#[derive(Debug, Clone, Copy, Default)]
pub struct Legs(pub [(u64, u64); 6]);

impl Legs {
    #[inline]
    pub fn add(&mut self, leg: Leg, began: u64, spent: u64) {
        if spent >= leg.least() {
            match &mut self.0[leg as usize] {
                unused @ (_, 0) => *unused = (began, spent),
                (_, total) => *total += spent,
            }
        }
    }

    pub fn spent(&self, leg: Leg) -> u64 {
        self.0[leg as usize].1
    }

    pub fn clear(&mut self, leg: Leg) {
        self.0[leg as usize] = (0, 0);
    }
}
