//! Counters that workers update without a lock, and the one [`Record`] that each request leaves.

pub mod exposition;
pub mod families;
mod health_summary;
mod record;
mod record_queue;
mod registry;
mod usage_counters;

pub use families::*;
pub use health_summary::HealthSummary;
pub use record::{RecordDetails, RetentionReason, Outcome, RecordKind, Record};
pub use record_queue::{RecordQueue, RecordSink};
pub use registry::{Counter, Gauge, Histogram, Metrics};
pub use usage_counters::{Count, Kind, UsageCounters, Subject, UsageShard, USAGE_COUNTS};
