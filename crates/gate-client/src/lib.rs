//! The program on a gate. A [`Burst`] turns the camera's frames into shots, with no network. `net`
//! keeps its way to the nodes, `offline` its copy, clock and outbox, and `Post` decides with both.

pub mod api;
mod attempt;
mod burst;
pub(crate) mod condition;
mod error;
mod hint;
mod net;
mod node_url;
mod offline;
pub(crate) mod offsets;
mod post;
mod presence;
mod recording;
mod settings;
mod shot;
mod upkeep;
pub mod wire;

pub use attempt::{Attempt, Intent};
pub use burst::{Burst, Camera};
pub use hint::hint;
pub use net::{Link, LinkSettings, Reply, checkup};
pub use node_url::NodeUrl;
pub use post::SHOTS;
pub use shot::{Format, Framing, Shot};
