//! Counters that workers update without a lock, and the one [`Record`] that each request leaves.

pub mod exposition;
pub mod families;
mod health_summary;
mod record;
mod record_queue;
mod registry;
mod usage_counters;

pub use families::*;
pub use health_summary::Vitals;
pub use record::{Extra, Notable, Outcome, Part, Record};
pub use record_queue::{Chute, RecordSink};
pub use registry::{Counter, Gauge, Histogram, Metrics};
pub use usage_counters::{Count, Kind, Ledger, Subject, Tally, USAGE_COUNTS};
