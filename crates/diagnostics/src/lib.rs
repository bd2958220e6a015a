//! What a node tells its operator: usage, metrics, traces, logs, and what to change.
//!
//! A worker counts usage in the [`Ledger`], which is exact, and hands one [`Record`] for each
//! request to the recorder's thread, which makes all the rest.

mod access_log;
mod activity;
mod doctor;
mod exposition;
mod families;
mod figures;
mod fresh;
mod history;
mod ledger;
pub mod log;
mod metrics;
mod otlp;
mod outlet;
mod period;
mod record;
mod recorder;
mod service;
mod sketch;
mod trace;
mod vitals;

pub use doctor::{Breakdown, Checkup, Finding};
pub use families::*;
pub use history::FILE as HISTORY_FILE;
pub use history::activity::Minutes;
pub use history::timeline::Timeline;
pub use history::usage::{Usage, UsageLine, UsageRow};
pub use ledger::{Count, Kind, Ledger, Subject, Tally};
pub use metrics::{Counter, Gauge, Histogram, Metrics};
pub use period::{Period, moment};
pub use record::{Extra, Notable, Outcome, Part, Record};
pub use recorder::Chute;
pub use service::Telemetry;
pub use trace::Trace;
pub use vitals::Vitals;
