//! How attempts queue for the engine: order, deadlines and batching.

use std::time::Duration;

use crate::section::Section;
use crate::value::Choice;

const PAGE: &str = "scheduling.md";
const MAX_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Scheduling {
    pub order: QueueOrder,
    pub queue: usize,
    pub access_deadline: Duration,
    pub visitor_deadline: Duration,
    pub batch_size: usize,
    pub batch_wait: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum QueueOrder {
    Priority,
    /// First come, first served, with no deadline. Attempts are rejected only by a full queue.
    Arrival,
}

impl Default for Scheduling {
    fn default() -> Self {
        Self {
            order: QueueOrder::Priority,
            queue: 500,
            access_deadline: Duration::from_millis(800),
            visitor_deadline: Duration::from_millis(1500),
            batch_size: 8,
            // On a CPU, a fuller batch saves less time than the wait costs.
            batch_wait: Duration::ZERO,
        }
    }
}

impl Scheduling {
    pub(crate) fn read(section: &mut Section<'_>) -> Self {
        let default = Self::default();
        let deadlines = Duration::from_millis(1)..=MAX_DEADLINE;
        Self {
            order: section
                .key(
                    "order",
                    "The queue's order; `\"arrival\"` has no deadlines.",
                )
                .doc_link(PAGE)
                .get_or(default.order),
            queue: section
                .key("queue", "Attempts that may wait.")
                .doc_link(PAGE)
                .count_or(1..=100_000, default.queue),
            access_deadline: section
                .key("access_deadline", "The time to decide an access attempt.")
                .doc_link(PAGE)
                .duration_or(deadlines.clone(), default.access_deadline),
            visitor_deadline: section
                .key("visitor_deadline", "The same for a visitor.")
                .doc_link(PAGE)
                .duration_or(deadlines, default.visitor_deadline),
            batch_size: section
                .key("batch_size", "The most attempts in a batch.")
                .doc_link(PAGE)
                .count_or(1..=64, default.batch_size),
            batch_wait: section
                .key("batch_wait", "The wait to fill one.")
                .doc_link(PAGE)
                .duration_or(Duration::ZERO..=MAX_DEADLINE, default.batch_wait),
        }
    }
}

impl Choice for QueueOrder {
    const EXAMPLE: &str = "\"priority\"";
    const WORDS: &[(&str, Self)] = &[("priority", Self::Priority), ("arrival", Self::Arrival)];
}
