//! People, gates, decisions and events.

mod admin;
mod attendance;
mod bursts;
mod certificates;
mod commands;
mod decisions;
mod enrolment;
mod events;
mod evidence;
mod grpc;
mod kept;
mod learning;
mod less_work;
mod measures;
pub mod migration;
pub mod photos;
mod requests;
mod retries;
mod scheduling;
pub mod support;
mod thresholds;
mod turned;
