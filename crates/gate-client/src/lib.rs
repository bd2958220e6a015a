//! The program on a gate. [`Burst`] turns camera frames into payloads, `net` connects to the nodes,
//! `offline` holds the replica, clock and outbox, and `Controller` decides with both.

pub mod api;
mod attempt;
mod burst;
mod controller;
mod device_status;
mod door_monitor;
mod error;
mod keypad;
mod net;
mod node_url;
mod offline;
mod payload;
mod presence;
mod recording;
mod screen;
mod settings;
mod sight;
mod sync;
pub mod unattended;

pub use attempt::{Attempt, Intent};
pub use burst::{Burst, Camera};
pub use controller::MAX_PAYLOADS;
pub use menshen_devices::camera::Frame;
pub use net::{Link, LinkSettings, Reply, diagnostics};
pub use node_url::NodeUrl;
pub use payload::{Format, Framing, Payload};
