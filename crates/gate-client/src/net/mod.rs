//! A gate's way to its nodes: which uplink, which protocol, and which node.

pub mod checkup;
mod connection;
mod link;
mod nodes;
mod ways;

pub use link::{Link, LinkSettings, Reply};
pub use nodes::{Nodes, Outcome, Peer, Pulse, Unanswered};
