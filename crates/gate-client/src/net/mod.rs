//! A gate's connections to its nodes, and the choice of uplink, protocol and node.

mod connection;
pub mod diagnostics;
mod link;
mod nodes;
mod paths;

pub use link::{Link, LinkSettings, Reply};
pub use nodes::{AttemptError, Nodes, Outcome, Peer, PeerStatus};
