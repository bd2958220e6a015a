//! People, gates, decisions and events.

mod admin;
mod commands;
mod decisions;
mod enrolment;
mod events;
mod photos;
mod requests;
mod retries;
mod support;
