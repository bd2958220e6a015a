//! Counters that workers update without a lock, and the one [`Record`] that each request leaves.

pub mod exposition;
pub mod families;
mod health_summary;
mod record;
mod record_queue;
mod registry;
mod token_counters;
mod usage_counters;

pub use families::*;
pub use health_summary::HealthSummary;
pub use record::{LogFields, Outcome, Record, RecordDetails, RecordKind, RetentionReason};
pub use record_queue::{RecordQueue, RecordSink};
pub use registry::{Counter, Gauge, Histogram, Metrics};
pub use token_counters::{
    OTHER_MODELS, TOKEN_COUNTS, TokenCount, TokenCounters, TokenCounts, TokenLabels, TokenShard,
};
pub use usage_counters::{Count, Kind, Subject, USAGE_COUNTS, UsageCounters, UsageShard};
