//! The program on a gate. [`Burst`] turns camera frames into payloads, `net` connects to the nodes,
//! `offline` holds the replica, clock and outbox, and `Controller` decides with both.

pub mod api;
mod attempt;
mod burst;
mod controller;
mod device_status;
pub mod devices;
mod error;
mod net;
mod node_url;
mod offline;
mod payload;
pub mod photo_file;
mod presence;
mod recording;
mod settings;
mod sync;
pub mod unattended;

pub use attempt::{Attempt, Intent};
pub use burst::{Burst, Camera};
pub use controller::MAX_PAYLOADS;
pub use net::{Link, LinkSettings, Reply, diagnostics};
pub use node_url::NodeUrl;
pub use payload::{Format, Framing, Payload};
