//! How attempts wait for the engine.

use std::time::Duration;

use toml::de::DeValue;

use crate::Invalid;
use crate::section::Section;
use crate::value::{Value, choice};

const MAX_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Schedule {
    pub order: Order,
    /// Attempts that may wait for the engine.
    pub queue: usize,
    pub access_deadline: Duration,
    pub visitor_deadline: Duration,
    pub batch_size: usize,
    /// How long an attempt may wait for others to fill its batch.
    pub batch_wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Order {
    Priority,
    /// First come, first served, with no deadline. Only a full queue refuses.
    Arrival,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            order: Order::Priority,
            queue: 500,
            access_deadline: Duration::from_millis(800),
            visitor_deadline: Duration::from_millis(1500),
            batch_size: 8,
            // A processor gains nothing from a fuller batch that would pay for the wait.
            batch_wait: Duration::ZERO,
        }
    }
}

impl Schedule {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        let deadlines = Duration::from_millis(1)..=MAX_DEADLINE;
        Self {
            order: section.get("order").unwrap_or(default.order),
            queue: section.count("queue", 1..=100_000).unwrap_or(default.queue),
            access_deadline: (section.time("access_deadline", deadlines.clone()))
                .unwrap_or(default.access_deadline),
            visitor_deadline: (section.time("visitor_deadline", deadlines))
                .unwrap_or(default.visitor_deadline),
            batch_size: (section.count("batch_size", 1..=64)).unwrap_or(default.batch_size),
            batch_wait: (section.time("batch_wait", Duration::ZERO..=MAX_DEADLINE))
                .unwrap_or(default.batch_wait),
        }
    }
}

impl Value for Order {
    const EXAMPLE: &str = "\"priority\"";

    fn read(value: &DeValue<'_>) -> Result<Self, Invalid> {
        choice(
            value,
            &[("priority", Self::Priority), ("arrival", Self::Arrival)],
        )
    }
}
