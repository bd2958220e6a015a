//! Turns request records into traces, percentiles, usage, the access log, OTLP spans and the
//! doctor's advice. It all runs on dedicated threads.

mod access_log;
mod activity;
mod doctor;
mod export_queue;
mod histogram;
mod history;
mod otlp;
mod period;
mod recorder;
mod request_metrics;
mod route_metrics;
mod service;
mod tail;
mod trace;
mod window;

pub use doctor::{Breakdown, Checkup, Finding, ModelHealth};
pub use history::activity::Minutes;
pub use history::generations::{TokenRow, TokenUsage};
pub use history::spending::SpendingLine;
pub use history::timeline::Timeline;
pub use history::usage::UsageLine;
pub use history::usage_report::{Grouping, Usage, UsageRow};
pub use history::{FILE as HISTORY_FILE, catch_up as catch_up_history};
pub use period::{Period, parse_time};
pub use route_metrics::RouteTraffic;
pub use service::Telemetry;
pub use tail::{Tail, TailQuery};
pub use trace::Trace;
